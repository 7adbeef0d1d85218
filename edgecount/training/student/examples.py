"""What a student learns from: pictures with weighted marks, which labels and teachers both give."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree

from edgecount.labels.samples import PEOPLE, WORDS_FOR_PEOPLE, Sample
from edgecount.runtime.errors import DataError

Marks = NDArray[np.float64]
"""(marks, 4): x and y in pixels, the class's number, and the share of an object that lies there.

Where only a count is known, one mark with NaN for x and y holds all of it.
"""

MOST_CLASSES = 32
_CROWD = 20


@dataclass(frozen=True, eq=False)
class Example:
    path: Path
    marks: Marks
    radius: float = 0.0
    """Half the diagonal of a usual object in pixels, where the labels have boxes."""

    @property
    def has_places(self) -> bool:
        return not np.isnan(self.marks).any()

    @property
    def is_labelled(self) -> bool:
        """Whether each mark is one whole object."""
        return self.has_places and bool((self.marks[:, 3] == 1).all())

    @cached_property
    def spacing(self) -> float:
        """The usual distance to the nearest neighbour in pixels, if it is a labelled crowd."""
        if len(self.marks) < _CROWD or not self.is_labelled:
            return np.inf
        return float(np.median(KDTree(self.marks[:, :2]).query(self.marks[:, :2], [2])[0]))

    def counts(self, classes: int) -> NDArray[np.float64]:
        return np.bincount(self.marks[:, 2].astype(int), self.marks[:, 3], classes).astype(float)


def marks_of(points_xy: NDArray[np.floating], number: int, weights: ArrayLike = 1.0) -> Marks:
    marks = np.empty((len(points_xy), 4))
    marks[:, :2], marks[:, 2], marks[:, 3] = points_xy, number, weights
    return marks


def labelled_classes(samples: list[Sample]) -> tuple[str, ...]:
    """Labels that name no class are taken to be of people."""
    names = sorted({_class_of(sample) for sample in samples if sample.count})
    if not 0 < len(names) <= MOST_CLASSES:
        raise DataError(
            f"the labels mark objects of {len(names)} classes; a student takes 1 to {MOST_CLASSES}"
        )
    return tuple(names)


def _marks(sample: Sample, number: int) -> Marks:
    if sample.points is None:
        return marks_of(np.full((1, 2), np.nan), number, sample.count)
    return marks_of(sample.points, number)


def _class_of(sample: Sample) -> str:
    return PEOPLE if sample.name in ("", *WORDS_FOR_PEOPLE) else sample.name


def labelled_examples(samples: list[Sample], classes: tuple[str, ...]) -> list[Example]:
    """One for each picture. A class that is not drawn there is taken to be absent."""
    if len(words := {s.name for s in samples if s.count and _class_of(s) == PEOPLE} - {""}) > 1:
        raise DataError(
            f"the labels have the classes {', '.join(sorted(words))}, which would count a person "
            f"twice; call one of them '{PEOPLE}', and remove or rename the others"
        )
    by_picture: dict[Path, list[Sample]] = {}
    for sample in samples:
        by_picture.setdefault(sample.path, []).append(sample)
    examples = []
    for path, own in by_picture.items():
        lacking = set(classes) - set(map(_class_of, own))
        if lacking and all(sample.points is None and sample.name for sample in own):
            raise DataError(
                f"{path}: has no count of '{min(lacking)}'; add its row, with 0 for none"
            )
        own = [sample for sample in own if sample.count and _class_of(sample) in classes]
        marks = [_marks(sample, classes.index(_class_of(sample))) for sample in own]
        radii = [radius for s in own if s.radii is not None for radius in s.radii]
        radius = float(np.median(radii)) if radii else 0.0
        examples.append(Example(path, np.concatenate([np.zeros((0, 4)), *marks]), radius))
    return examples
