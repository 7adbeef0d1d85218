"""LabelMe: one JSON file per picture. The reader returns {} for any other layout."""

from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import msgspec

from edgecount.evaluation.layouts.collecting import Collection, Shape, shape_samples
from edgecount.evaluation.layouts.reading import (
    check_size,
    first_picture,
    json_files,
    read_json,
    reading,
    split_of,
)
from edgecount.evaluation.samples import Splits


class _Shape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None


class _LabelMe(msgspec.Struct, rename="camel"):
    image_path: str
    shapes: list[_Shape]
    image_width: int | None = None
    image_height: int | None = None


def read_labelme(root: Path) -> Splits:
    found = Collection()
    for labels in json_files(root, {"shapes", "imagePath"}):
        entry = read_json(labels, _LabelMe)
        # The path is the one from when it was drawn; both files may have been moved or renamed.
        given = PureWindowsPath(entry.image_path)
        with reading(labels):
            picture = first_picture(
                labels, [entry.image_path, labels.stem + given.suffix, given.name]
            )
            check_size(picture, (entry.image_width, entry.image_height))
            samples = shape_samples(picture, _shapes(entry))
        found.add(labels, split_of(labels.parent, root), samples)
    return found.splits


def _shapes(entry: _LabelMe) -> Iterator[Shape]:
    for shape in entry.shapes:
        if shape.shape_type == "points":
            yield from (Shape(shape.label, point, shape.group_id) for point in shape.points)
        else:
            # A circle is stored as its centre and one point of its rim.
            outline = shape.points[: 1 if shape.shape_type == "circle" else None]
            yield Shape(shape.label, outline, shape.group_id)
