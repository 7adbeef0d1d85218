"""A folder of pictures, and the LabelMe files that hold what a user has accepted."""

import json
import logging
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec

from edgecount.labels.fingerprints import fingerprint
from edgecount.labels.layouts import LAYOUTS, labelme
from edgecount.labels.layouts.collecting import class_name, drawn_objects
from edgecount.labels.layouts.reading import read_json, reading
from edgecount.labels.samples import Sample
from edgecount.runtime.errors import DataError
from edgecount.runtime.files import write_atomically
from edgecount.runtime.images import require_pictures, time_order, upright_size

_log = logging.getLogger(__name__)


class ChangedMeanwhileError(DataError):
    """Another tab or program has saved the picture's labels."""


class Mark(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """One object, at x and y in pixels of the upright picture."""

    x: float
    y: float
    name: Annotated[str, msgspec.Meta(max_length=200)]
    shapes: list[int] = []
    """The numbers of the shapes that stand for it in the present file, which are kept as drawn."""


@dataclass(frozen=True)
class Saved:
    marks: list[Mark]
    version: str


class LabelFolder:
    """Threads may share it."""

    def __init__(self, root: Path) -> None:
        self.root, self._lock = root, threading.Lock()
        everything = sorted(require_pictures(root), key=time_order)
        # Training would not find labels that lie deeper.
        self.pictures = [path for path in everything if len(path.relative_to(root).parts) <= 2]
        if not self.pictures:
            raise DataError(f"{root}: its pictures must be in it, or one folder down")
        if deep := len(everything) - len(self.pictures):
            _log.warning("%d pictures are more than one folder down, and are left out", deep)
        drawn = [sample for split in labelme.read_labelme(root).values() for sample in split]
        existing = {picture.resolve(): file for file, picture, _ in labelme.labelme_files(root)}
        self._files = {p: existing.get(p.resolve(), p.with_suffix(".json")) for p in self.pictures}
        owners = {file: picture for picture, file in existing.items()}
        for picture, file in self._files.items():
            if file not in owners and file.exists():
                raise DataError(f"{file}: is in the way of the labels of {picture.name}; move it")
            if (owner := owners.setdefault(file, picture.resolve())) != picture.resolve():
                raise DataError(f"{picture} and {owner.name} would share {file.name}; rename one")
        self._elsewhere = self._other_labels()
        drawn += [sample for own in self._elsewhere.values() for sample in own]
        self.classes = sorted({sample.name for sample in drawn} - {""})

    def is_accepted(self, picture: Path) -> bool:
        return self._files[picture].exists()

    def saved(self, picture: Path) -> Saved | None:
        file = self._files[picture]
        with self._lock, reading(file):
            if not (version := _version(file)):
                return None
            objects = drawn_objects(map(labelme.as_shape, labelme.read_file(file)[1]))
            return Saved(
                [Mark(x, y, o.name, o.shapes) for o in objects for x, y in [o.centre.tolist()]],
                version,
            )

    def labelled_elsewhere(self, picture: Path) -> list[Mark] | None:
        """What labels in another layout say about it."""
        if (samples := self._elsewhere.get(picture.resolve())) is None:
            return None
        return [Mark(x, y, s.name) for s in samples for x, y in s.require_points().tolist()]

    def accept(self, picture: Path, marks: list[Mark], version: str | None) -> None:
        """`version` is that of the labels from which the user began; None if there were none."""
        file, (width, height) = self._files[picture], upright_size(picture)
        with self._lock, reading(file):
            if _version(file) != version:
                raise ChangedMeanwhileError(
                    f"{file.name} was changed elsewhere. Reload the page to see that; "
                    "Redo then brings your points back"
                )
            document, before = (
                (read_json(file), labelme.read_file(file)[1]) if version else ({}, [])
            )
            shapes = []
            for mark in marks:
                if not (mark.shapes or (0 <= mark.x <= width and 0 <= mark.y <= height)):
                    raise ValueError("a point lies outside the picture")
                shapes += [before[number] for number in mark.shapes] or [_point(mark)]
            fresh: dict[str, Any] = {
                "version": "5.5.0",
                "flags": {},
                "imagePath": picture.name,
                "imageData": None,
            }
            size = {"imageHeight": height, "imageWidth": width}
            text = json.dumps(fresh | document | size | {"shapes": shapes}, indent=2)
            write_atomically(file, text.encode() + b"\n")

    def _other_labels(self) -> dict[Path, list[Sample]]:
        found: dict[Path, list[Sample]] = {}
        for layout in ("COCO", "YOLO", "Pascal VOC", "CVAT", "counts.csv"):
            samples = [s for split in LAYOUTS[layout](self.root).values() for s in split]
            if samples:
                _log.warning(
                    "%s: has labels as %s too. They stay as they are; move them away before you "
                    "train on the pictures that you accept here",
                    *(self.root, layout),
                )
            earlier = set(found)
            for sample in samples:
                if sample.points is not None and (path := sample.path.resolve()) not in earlier:
                    found.setdefault(path, []).append(sample)
        return found


def _version(file: Path) -> str | None:
    return fingerprint(file).hex() if file.exists() else None


def _point(mark: Mark) -> dict[str, Any]:
    return {
        "label": class_name(mark.name),
        "points": [[round(mark.x, 2), round(mark.y, 2)]],
        "group_id": None,
        "shape_type": "point",
        "flags": {},
    }
