"""What all layout readers share: reading label files, and blaming the right one."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgecount.runtime.errors import DataError, first_line
from edgecount.runtime.images import PICTURE_SUFFIXES, find_pictures, upright_size

_SPLIT_NAME = re.compile(r"(train|val|test)(ing|id|idation)?(\d{4}|_data)?", re.IGNORECASE)
# Python writes a file name's undecodable byte as half of a surrogate pair, which is no valid JSON.
_STRAY_BYTE = re.compile(r"(?<!\\ud[89ab]..)(?<!\\)\\udc[89a-f][0-9a-f]")
# Label Studio puts this before the name of an uploaded file.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report whatever goes wrong while interpreting a label file as that file's fault."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise DataError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except KeyError as error:
        raise DataError(f"{path}: it has no entry for {error}") from error
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        SyntaxError,
        msgspec.MsgspecError,
    ) as error:
        raise DataError(f"{path}: {first_line(error)}") from error


def read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig")


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank, stripped."""
    with reading(path):
        return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def read_json(path: Path, schema: Any = Any) -> Any:
    with reading(path):
        text = _STRAY_BYTE.sub("\N{REPLACEMENT CHARACTER}", read_text(path))
        # Roboflow writes some numbers as text.
        return msgspec.json.decode(text, type=schema, strict=False)


def label_files(root: Path, suffix: str) -> list[Path]:
    """`root` itself, or those in it and one level down."""
    files = [*root.glob(f"*{suffix}"), *root.glob(f"*/*{suffix}")]
    return sorted(f for f in ([root] if root.suffix == suffix else files) if f.name[0] != ".")


def json_files(root: Path, keys: set[str]) -> list[Path]:
    """The JSON files whose top level has these keys."""
    return [
        file
        for file in label_files(root, ".json")
        if isinstance(contents := read_json(file, dict[str, msgspec.Raw] | list[Any]), dict)
        and keys <= contents.keys()
    ]


def read_numbers(path: Path, columns: int) -> NDArray[np.float64]:
    """(lines, columns): the first numbers of every line."""
    with reading(path):
        rows = [[float(word) for word in line.split()[:columns]] for line in read_lines(path)]
        if any(len(row) < columns for row in rows):
            raise ValueError(f"every line must have at least {columns} numbers")
        return np.array(rows).reshape(-1, columns)


def pictures_by_stem(folder: Path) -> dict[str, Path]:
    return {path.stem: path for path in find_pictures(folder)}


def relative_picture(labels: Path, name: str) -> Path:
    """A picture named relative to its label file, perhaps on Windows."""
    name = name.replace("\\", "/")
    # macOS spells an accent as a letter and a mark, and most editors as one character.
    spellings = [labels.parent / unicodedata.normalize(form, name) for form in ("NFC", "NFD")]
    return next(filter(Path.exists, (labels.parent / name, *spellings)), labels.parent / name)


def local_names(path: str) -> list[str]:
    """What a path from another machine may be called here: its endings, from the longest."""
    given = PureWindowsPath(path)
    parts = [part for part in given.parts if part not in ("..", given.anchor)]
    endings = ["/".join(parts[start:]) for start in range(len(parts))]
    return [*endings, _UPLOAD_PREFIX.sub("", given.name)]


def picture_names(given: str, places: Sequence[str]) -> list[str]:
    """Where to look for it, relative to the label file.

    Only a path that leads out of the data set is shortened: `b/1.jpg` is not `1.jpg`.
    """
    path = PureWindowsPath(given)
    leads_out = path.anchor or ".." in path.parts or "://" in given
    names = [given, *local_names(given)] if leads_out else [given]
    return [f"{place}/{name}" for name in names for place in places]


def first_picture(labels: Path, names: list[str]) -> Path:
    """The first of these that is there, relative to the label file."""
    for name in names:
        if (path := relative_picture(labels, name)).is_file():
            return path
    # CVAT names a video's frames without a suffix, as do many VOC files their pictures.
    for name in (n for n in names if Path(n).suffix.lower() not in PICTURE_SUFFIXES):
        suffixes = (form for suffix in PICTURE_SUFFIXES for form in (suffix, suffix.upper()))
        paths = filter(Path.is_file, (relative_picture(labels, name + s) for s in suffixes))
        # Where case is ignored, two spellings find one file.
        if found := list({path.name.lower(): path for path in paths}.values()):
            if len(found) > 1:
                raise ValueError(f"'{name}' may be {found[0].name} or {found[1].name}; remove one")
            return found[0]
    name = PureWindowsPath(names[0]).name
    raise ValueError(f"the picture '{name}' is neither beside it nor in an images folder")


def split_named(name: str) -> str | None:
    return named[1].lower() if (named := _SPLIT_NAME.fullmatch(name)) else None


def split_of(path: Path, root: Path) -> str:
    """The split that a folder is named after, as `valid`, or a file, as `instances_val2017`."""
    parts = path.relative_to(root if root.is_dir() else root.parent).parts
    for name in (*parts, path.stem.rpartition("_")[2]) if path.is_file() else parts:
        if split := split_named(name):
            return split
    return "all"


def check_size(picture: Path, labelled: tuple[int | None, int | None]) -> None:
    """Labels made on a larger, smaller or turned copy of a picture would miss their objects."""
    if all(labelled) and picture.is_file() and (size := upright_size(picture)) != labelled:
        raise ValueError(
            f"{picture.name} is {size[0]}x{size[1]} when upright, "
            f"but was labelled as {labelled[0]}x{labelled[1]}"
        )
