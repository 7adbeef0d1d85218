"""YOLO: `images/` beside `labels/`. The reader returns {} for any other layout."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import yaml

from edgecount.evaluation.layouts.collecting import Collection, bounds, box_samples, class_name
from edgecount.evaluation.layouts.reading import read_lines, read_text, reading, split_of
from edgecount.evaluation.samples import Sample, Splits
from edgecount.runtime.errors import DataError
from edgecount.runtime.images import find_pictures, upright_size


@dataclass(frozen=True)
class _Description:
    file: Path
    names: dict[int, str]
    settings: dict[str, Any]
    """The YAML file's, with every value as text."""


def read_yolo(root: Path) -> Splits:
    """The class names are in a YAML file or in `classes.txt`."""
    if not any(root.glob("labels")) and not any(root.glob("*/labels")):
        return {}
    # A search does not follow links, and data sets are often put together from them.
    folders = [
        root,
        *(p for p in (*root.glob("*"), *root.glob("*/*")) if p.is_symlink() and p.is_dir()),
    ]
    unused = {
        file
        for folder in folders
        for file in folder.rglob("[!.]*.txt")
        if "labels" in file.relative_to(root).parts and file.name != "classes.txt"
    }
    if not unused:
        return {}
    description, found = _description(root), Collection()
    everything = sorted({path for folder in folders for path in find_pictures(folder)})
    pictures = [path for path in everything if "images" in path.relative_to(root).parts]
    listed = _listed_splits(root, description, set(pictures))
    for picture in pictures:
        parts = ("labels" if part == "images" else part for part in picture.relative_to(root).parts)
        unused.discard(labels := root.joinpath(*parts).with_suffix(".txt"))
        splits = [name for name, members in listed.items() if picture in members]
        if not splits and ((by_folder := split_of(picture.parent, root)) != "all" or not listed):
            splits = [] if by_folder in listed else [by_folder]
        for split in splits:
            found.add(labels, split, _samples(picture, labels, description))
    if unused:
        raise DataError(f"{min(unused)}: there is no picture of this name under images/")
    return found.splits


def _samples(picture: Path, labels: Path, description: _Description) -> list[Sample]:
    boxes, size = defaultdict(list), upright_size(picture)
    # By YOLO's convention, a picture without a label file shows nothing.
    for line in read_lines(labels) if labels.exists() else []:
        with reading(labels):
            number, *values = map(float, line.split())
            if not number.is_integer() or (name := description.names.get(int(number))) is None:
                raise ValueError(f"{description.file.name} has no class {number:g}")
            # In a data set of poses, key points follow the box.
            box = _box(values[:4] if "kpt_shape" in description.settings else values)
            boxes[name].append(box * size)
    return box_samples(picture, boxes)


def _box(values: list[float]) -> Any:
    """(2, 2): two corners in shares of the picture, from a centre and a size or from an outline."""
    if not all(-0.5 <= value <= 1.5 for value in values):
        raise ValueError("coordinates must be shares of the picture's size, from 0 to 1")
    if len(values) == 4:
        centre, size = np.reshape(values, (2, 2))
        return np.stack([centre - size / 2, centre + size / 2])
    if len(values) < 6 or len(values) % 2:
        raise ValueError("a line must be 'class x y width height', or a class and an outline")
    return bounds(np.reshape(values, (-1, 2)))


def _description(root: Path) -> _Description:
    found = []
    for file in sorted([*root.glob("[!.]*.yaml"), *root.glob("[!.]*.yml")]):
        with reading(file):
            try:
                # Every value as text, so that a class called "no" or "1" keeps its name.
                settings = yaml.load(read_text(file), yaml.BaseLoader)
            except yaml.YAMLError as error:
                raise ValueError(" ".join(str(error).split())) from error
            if isinstance(settings, dict) and "names" in settings:
                found.append(_Description(file, _numbered(settings["names"]), settings))
    if other := next((each for each in found if each.settings != found[0].settings), None):
        raise DataError(f"both {found[0].file} and {other.file} describe the data; remove one")
    if found:
        return found[0]
    for file in (root / "classes.txt", root / "labels" / "classes.txt"):
        if file.exists():
            with reading(file):
                return _Description(file, _numbered(read_text(file).rstrip().splitlines()), {})
    raise DataError(f"{root}: YOLO labels need their class names in data.yaml or classes.txt")


def _numbered(names: list[str] | dict[str, str]) -> dict[int, str]:
    if isinstance(names, str):
        raise ValueError("its names must be a list")
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    numbered = {int(number): class_name(name) for number, name in pairs}
    for name in (every := list(numbered.values())):
        if every.count(name) > 1:
            raise ValueError(f"two classes are called '{name}'")
    return numbered


def _listed_splits(
    root: Path, description: _Description, pictures: set[Path]
) -> dict[str, set[Path]]:
    """Those that the YAML file gives as folders or as lists of pictures."""
    splits = {}
    for split in ("train", "val", "test"):
        entries, members = description.settings.get(split) or [], set()
        for entry in [entries] if isinstance(entries, str) else entries:
            place = next(filter(Path.exists, _endings(root, entry)), None)
            if not entry.endswith(".txt"):
                members |= {picture for picture in pictures if place in picture.parents}
                continue
            if place is None:
                raise DataError(f"{description.file}: there is no list '{entry}'")
            for line in read_lines(place):
                if not (picture := next((p for p in _endings(root, line) if p in pictures), None)):
                    raise DataError(f"{place}: there is no picture '{line}' under images/")
                members.add(picture)
        if members:
            splits[split] = members
    # YOLO's tools demand both, so a data set without splits names the same pictures twice.
    return {} if splits.get("train") == splits.get("val", ()) else splits


def _endings(root: Path, given: str) -> list[Path]:
    """From the longest: these paths are often relative to another folder, or another machine's."""
    path = PureWindowsPath(given)
    parts = [part for part in path.parts if part not in ("..", path.anchor)]
    return [root.joinpath(*parts[start:]) for start in range(len(parts))]
