"""Turning what labelling tools have drawn into samples."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgecount.evaluation.samples import Sample, Splits, with_boxes, with_points
from edgecount.runtime.errors import DataError
from edgecount.runtime.manifest import class_key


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


def class_name(label: str) -> str:
    if not (name := class_key(label)):
        raise ValueError("a class has no name")
    return name


def box_samples(picture: Path, boxes: dict[str, list[Any]]) -> list[Sample]:
    return [with_boxes(picture, name, found) for name, found in (boxes or {"": []}).items()]


def shape_samples(picture: Path, shapes: Iterable[Shape]) -> list[Sample]:
    """Each object counts as the centre of the box around it."""
    objects: dict[str, dict[Hashable, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for shape in shapes:
        group = object() if shape.group is None else shape.group
        objects[class_name(shape.label)][group].extend(np.reshape(shape.outline, (-1, 2)))
    return [
        with_points(picture, name, [bounds(outline).mean(axis=0) for outline in found.values()])
        for name, found in (objects or {"": {}}).items()
    ]


def bounds(outline: ArrayLike) -> NDArray[np.float64]:
    """(2, 2): the top left and the bottom right corner of (points, 2)."""
    if not np.size(outline):
        raise ValueError("a shape has no points")
    return np.stack([np.min(outline, axis=0), np.max(outline, axis=0)])
