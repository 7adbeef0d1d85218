"""The points that the page shows, and the LabelMe shapes that they stand for."""

import math
from itertools import count
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from edgecount.labels.layouts.collecting import class_name, drawn_objects
from edgecount.labels.layouts.labelme import as_shape

ClassName = Annotated[str, msgspec.Meta(max_length=200)]
Written = dict[str, Any]

# Places are written with two decimals.
_SAME_PLACE_PX = 0.02


class Mark(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """One object, at x and y in pixels of the upright picture."""

    x: float
    y: float
    name: ClassName
    shapes: list[Written] = []
    """What was drawn for it, if it comes from a file. These follow its place and its class."""


def marks_of(shapes: list[Written]) -> list[Mark]:
    marks = []
    for drawn in drawn_objects(map(as_shape, shapes)):
        x, y = drawn.centre.tolist()
        marks.append(Mark(x, y, drawn.name, [shapes[number] for number in drawn.shapes]))
    return marks


def shapes_of(marks: list[Mark]) -> list[Written]:
    groups = {shape.get("group_id") for mark in marks for shape in mark.shapes}
    free_groups = (number for number in count(1) if number not in groups)
    seen = set()
    shapes = []
    for mark in marks:
        own = _following(mark) if mark.shapes else [_point(mark)]
        group = as_shape(own[0]).group
        # Two objects that have come to share a class and a group would be read as one.
        if group is not None and (mark.name, group) in seen:
            group = next(free_groups)
            own = [shape | {"group_id": group} for shape in own]
        seen.add((mark.name, group))
        shapes += own
    return shapes


def renamed(marks: list[Mark], names: dict[str, str | None]) -> list[Mark]:
    """A class whose new name is None loses its marks."""
    pairs = [(mark, names.get(mark.name, mark.name)) for mark in marks]
    return [replace(mark, name=name) for mark, name in pairs if name is not None]


def are_same(marks: list[Mark], others: list[Mark]) -> bool:
    return len(marks) == len(others) and all(
        mark.name == other.name and _is_at(mark, other)
        for mark, other in zip(marks, others, strict=True)
    )


def _is_at(mark: Mark, other: Mark) -> bool:
    return math.dist((mark.x, mark.y), (other.x, other.y)) < _SAME_PLACE_PX


def _following(mark: Mark) -> list[Written]:
    (drawn,) = marks_of(mark.shapes)
    changed = [dict(shape) for shape in mark.shapes]
    for shape in changed:
        if mark.name != drawn.name:
            shape["label"] = class_name(mark.name)
        if not _is_at(mark, drawn):
            shape["points"] = [
                [round(float(x) + mark.x - drawn.x, 2), round(float(y) + mark.y - drawn.y, 2)]
                for x, y in shape["points"]
            ]
    return changed


def _point(mark: Mark) -> Written:
    return {
        "label": class_name(mark.name),
        "points": [[round(mark.x, 2), round(mark.y, 2)]],
        "group_id": None,
        "shape_type": "point",
        "flags": {},
    }
