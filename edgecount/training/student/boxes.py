"""From the labels of one class in one picture to marks, each with a size."""

from dataclasses import replace
from typing import Literal

import numpy as np
from scipy.spatial import KDTree

from edgecount.labels.samples import Sample
from edgecount.training.student.marks import Floats, Marks

BoxKind = Literal["objects", "bodies", "bodies from above"]
"""What a box holds. Of a person, the head is what is counted."""

CROWD = 20
"""With this many objects in a picture, their spacing says something about their size."""

# A head's box is about square, and a body's two or three times as high as wide.
_BODY_ASPECT = 1.8
_HEAD_PER_BODY, _HEAD_PER_BODY_FROM_ABOVE = 0.26, 0.45
_NEIGHBOURS = 3


def kind_of_people_boxes(samples: list[Sample]) -> BoxKind:
    """Whether they are around heads or around whole bodies, judged by their usual shape."""
    boxes = [box for sample in samples if sample.boxes is not None for box in sample.boxes]
    if not boxes:
        return "objects"
    widths, heights = _sides(np.array(boxes)).T
    has_heads = any(sample.heads is not None for sample in samples)
    return "bodies" if has_heads or np.median(heights / widths) > _BODY_ASPECT else "objects"


def marks_of(sample: Sample, number: int, kind: BoxKind) -> Marks:
    """`number` is the class's."""
    if sample.points is None:
        return Marks.at([np.nan, np.nan], number, sample.count)
    marks = Marks.at(sample.points, number)
    if sample.boxes is None:
        return replace(marks, sizes=_sizes_from_spacing(sample.points))
    sides = _sides(sample.boxes)
    marks = replace(marks, sizes=np.sqrt(sides.prod(axis=1)), is_measured=np.ones(len(marks), bool))
    if kind == "bodies":
        return _at_heads(marks, sample.boxes, sample.heads)
    if kind == "bodies from above":
        return replace(marks, sizes=_HEAD_PER_BODY_FROM_ABOVE * marks.sizes, slack=sides / 5)
    return marks


def _at_heads(bodies: Marks, boxes: Floats, heads: Floats | None) -> Marks:
    """Without a head's point, the network is asked only for one object near the top of the box."""
    widths, heights = _sides(boxes).T
    tops = boxes[:, 1]
    sizes = _HEAD_PER_BODY * bodies.sizes
    places = np.c_[bodies.places[:, 0], tops + np.minimum(0.55 * sizes, heights / 2)]
    # Whoever is wider than high may be lying down.
    slack = np.c_[0.2 * widths, np.where(widths > heights, 0.25 * heights, 0.3 * sizes)]
    if heads is not None:
        known = ~np.isnan(heads[:, 0])
        places[known] = heads[known]
        slack[known] = 0
        # A portrait's head is larger than its box suggests, and its middle lies lower.
        sizes[known] = np.clip(1.7 * (heads[:, 1] - tops), 0.7 * sizes, 1.8 * sizes)[known]
    return replace(bodies, places=places, sizes=sizes, slack=slack)


def _sizes_from_spacing(points: Floats) -> Floats:
    """A rule of thumb for heads: 8 px where they touch, and 24 px where they are 64 px apart."""
    if len(points) < CROWD:
        return np.full(len(points), np.nan)
    distances = KDTree(points).query(points, _NEIGHBOURS + 1)[0][:, 1:]
    return 3 * np.sqrt(distances.mean(axis=1).clip(1))


def _sides(boxes: Floats) -> Floats:
    """(boxes, 2): width and height, of at least a pixel."""
    return np.abs(boxes[:, 2:] - boxes[:, :2]).clip(1)
