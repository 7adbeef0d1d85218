"""Turning what labelling tools have drawn into samples."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgecount.labels.samples import Sample, Splits, with_boxes, with_points
from edgecount.runtime.errors import DataError
from edgecount.runtime.manifest import class_key

_UNTICKED = ("0", "false", "no")


class Collection:
    """Samples by split, with one source of labels for each picture."""

    def __init__(self) -> None:
        self.splits: Splits = {}
        self._sources: dict[tuple[str, Path], Path] = {}

    def add(self, labels: Path, split: str, samples: list[Sample]) -> None:
        """`samples` are all that the file `labels` says about one picture."""
        picture = samples[0].path
        if earlier := self._sources.get(key := (split, picture.parent.resolve() / picture.name)):
            where = f"twice in {labels}" if earlier == labels else f"in both {earlier} and {labels}"
            raise DataError(f"{picture.name} is labelled {where}; remove one of them")
        self._sources[key] = labels
        self.splits.setdefault(split, []).extend(samples)


@dataclass(frozen=True)
class Shape:
    label: str
    outline: ArrayLike
    """(points, 2) as x, y."""
    group: Hashable | None = None
    """Shapes of one class and group are parts of one object."""


@dataclass(frozen=True)
class DrawnObject:
    name: str
    centre: NDArray[np.float64]
    """(x, y) of the box around it."""
    shapes: list[int]
    """The numbers of its parts."""


def class_name(label: str) -> str:
    if not (name := class_key(label)):
        raise ValueError("a class has no name")
    return name


def box_samples(picture: Path, boxes: dict[str, list[Any]]) -> list[Sample]:
    return [with_boxes(picture, name, found) for name, found in (boxes or {"": []}).items()]


def outline_samples(picture: Path, outlines: Mapping[str, list[Any]]) -> list[Sample]:
    """Each outline is one object, as (points, 2). A class has boxes if none is a single point."""
    if len(outlines) > 1 and "" in outlines:
        raise ValueError(f"an object in {picture.name} has no class, though others have")
    by_class: dict[str, list[NDArray[np.float64]]] = defaultdict(list)
    for label, own in outlines.items():
        by_class[class_key(label)] += [np.asarray(outline, float) for outline in own]
    samples = []
    for name, own in by_class.items():
        corners = np.array([bounds(outline) for outline in own])
        if all(len(outline) > 1 for outline in own):
            samples.append(with_boxes(picture, name, corners))
        else:
            samples.append(with_points(picture, name, corners.mean(axis=1)))
    return samples or box_samples(picture, {})


def check_not_ignored(picture: str, attributes: Mapping[Any, Any]) -> None:
    """`attributes` are an object's, in whichever form its tool stores a tick."""
    for key, value in attributes.items():
        if str(key).lower() == "ignore" and value and str(value).lower() not in _UNTICKED:
            raise ValueError(
                f"{picture} has an object marked 'ignore', which a count cannot do; "
                "take the mark off if it is one object, and else remove it"
            )


def shape_samples(picture: Path, shapes: Iterable[Shape]) -> list[Sample]:
    points = defaultdict(list)
    for each in drawn_objects(shapes):
        points[each.name].append(each.centre)
    return [with_points(picture, name, found) for name, found in (points or {"": []}).items()]


def drawn_objects(shapes: Iterable[Shape]) -> list[DrawnObject]:
    parts: dict[tuple[str, Hashable], dict[int, Any]] = defaultdict(dict)
    for number, shape in enumerate(shapes):
        group = object() if shape.group is None else shape.group
        parts[class_name(shape.label), group][number] = np.reshape(shape.outline, (-1, 2))
    return [
        DrawnObject(name, bounds(np.concatenate(list(own.values()))).mean(axis=0), list(own))
        for (name, _), own in parts.items()
    ]


def bounds(outline: ArrayLike) -> NDArray[np.float64]:
    """(2, 2): the top left and the bottom right corner of (points, 2)."""
    if not np.size(outline):
        raise ValueError("a shape has no points")
    return np.stack([np.min(outline, axis=0), np.max(outline, axis=0)])
