"""LabelMe: one JSON file per picture. The reader returns {} for any other layout."""

from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec

from edgecount.labels.layouts.collecting import Collection, Shape, check_not_ignored, shape_samples
from edgecount.labels.layouts.reading import (
    check_size,
    first_picture,
    json_files,
    read_json,
    reading,
    split_of,
)
from edgecount.labels.samples import Splits


class _Shape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None


class _LabelMe(msgspec.Struct, rename="camel"):
    image_path: str
    shapes: list[dict[str, Any]]
    image_width: int | None = None
    image_height: int | None = None


def read_labelme(root: Path) -> Splits:
    found = Collection()
    for labels in labelme_files(root):
        with reading(labels):
            picture = picture_of(labels)
            shapes = read_shapes(labels, picture)
            for shape in shapes:
                check_not_ignored(picture.name, dict(shape.get("flags") or {}))
            samples = shape_samples(picture, map(as_shape, shapes))
        found.add(labels, split_of(labels.parent, root), samples)
    return found.splits


def labelme_files(root: Path) -> list[Path]:
    return json_files(root, {"shapes", "imagePath"})


def picture_of(labels: Path) -> Path:
    """Raises ValueError if it is not there."""
    written = read_json(labels, _LabelMe).image_path
    # The path is the one from when it was drawn; both files may have been moved or renamed.
    given = PureWindowsPath(written)
    return first_picture(labels, [written, labels.stem + given.suffix, given.name])


def read_shapes(labels: Path, picture: Path | None = None) -> list[dict[str, Any]]:
    """As they are written, but a list of points as single ones. They must fit a given picture."""
    entry = read_json(labels, _LabelMe)
    with reading(labels):
        if picture:
            check_size(picture, (entry.image_width, entry.image_height))
        return [single for shape in entry.shapes for single in _singly(shape)]


def as_shape(written: dict[str, Any]) -> Shape:
    shape = msgspec.convert(written, _Shape, strict=False)
    # A circle is stored as its centre and one point of its rim.
    outline = shape.points[: 1 if shape.shape_type == "circle" else None]
    return Shape(shape.label, outline, shape.group_id)


def _singly(shape: dict[str, Any]) -> list[dict[str, Any]]:
    if shape.get("shape_type") != "points":
        return [shape]
    return [shape | {"shape_type": "point", "points": [point]} for point in shape["points"]]
