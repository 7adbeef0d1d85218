"""What a student learns from: pictures with marks, which labels and teachers both give."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from edgecount.labels.samples import PEOPLE, WORDS_FOR_PEOPLE, Sample
from edgecount.runtime.errors import DataError
from edgecount.runtime.polygons import Region
from edgecount.runtime.results import Result
from edgecount.training.student.boxes import CROWD, BoxKind, kind_of_people_boxes, marks_of
from edgecount.training.student.marks import Floats, Marks

MOST_CLASSES = 32
_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Example:
    """Boxes are (boxes, 4): left, top, right and bottom in pixels."""

    path: Path
    marks: Marks = field(default_factory=lambda: Marks.at([]))
    outlines: Floats | None = None
    """The boxes around the whole objects, if all of them have one."""
    ignored: Floats | None = None
    """Boxes in which it is not known what there is."""
    background_weight: float = 1.0
    """Below 1 if objects may have been left unmarked: it weighs the loss away from marks."""
    unlabelled: tuple[int, ...] = ()
    """The classes about which the labels say nothing."""

    @property
    def has_places(self) -> bool:
        return not np.isnan(self.marks.places).any()

    @property
    def is_labelled(self) -> bool:
        """Whether each mark is one whole object."""
        return self.has_places and bool((self.marks.weights == 1).all())

    @cached_property
    def spacing(self) -> float:
        """The usual distance to the nearest neighbour in pixels, if it is a labelled crowd."""
        if len(self.marks) < CROWD or not self.is_labelled:
            return np.inf
        places = self.marks.places
        return float(np.median(KDTree(places).query(places, [2])[0]))

    @property
    def scored_marks(self) -> Marks:
        """Those outside the ignored boxes, where a find is neither right nor wrong."""
        return self.marks[self._scored_region(1, 1).contains(*self.marks.places.T)]

    def scored_part(self, result: Result) -> Result:
        """What is to be compared with `scored_marks`."""
        if self.ignored is None:
            return result
        return result.parts([self._scored_region(result.width, result.height)])[0]

    def _scored_region(self, width: int, height: int) -> Region:
        """In units of this many pixels."""
        if self.ignored is None:
            return Region([], [])
        boxes = self.ignored / (width, height, width, height)
        holes = [[(x0, y0), (x1, y0), (x1, y1), (x0, y1)] for x0, y0, x1, y1 in boxes]
        return Region([], holes)


@dataclass(frozen=True)
class Source:
    """The examples of one data set, and how crops are drawn from them."""

    examples: list[Example]
    share: float = 1.0
    """Of the crops, beside the other sources' shares."""
    scales: tuple[float, float] | None = None
    """The least and the greatest factor on a picture's size, in place of the recipe's."""
    stretch: tuple[float, float] = (0.89, 1.13)
    """The least and the greatest factor on the ratio of its width to its height."""
    turned: float = 0.0
    """The probability that a crop is turned to any angle."""


def labelled_classes(samples: list[Sample]) -> tuple[str, ...]:
    """Labels that name no class are taken to be of people."""
    names = sorted({class_of(sample) for sample in samples if sample.count})
    if not 0 < len(names) <= MOST_CLASSES:
        raise DataError(
            f"the labels mark objects of {len(names)} classes; a student takes 1 to {MOST_CLASSES}"
        )
    return tuple(names)


def class_of(sample: Sample) -> str:
    return PEOPLE if sample.name in ("", *WORDS_FOR_PEOPLE) else sample.name


def labelled_examples(
    samples: list[Sample],
    classes: tuple[str, ...],
    people_boxes: BoxKind | None = None,
    unlabelled: Collection[str] = (),
) -> list[Example]:
    """One for each picture. A class that is not drawn there is absent, unless it is `unlabelled`.

    Without `people_boxes`, the shape of the people's boxes says what they hold.
    """
    people = [sample for sample in samples if sample.count and class_of(sample) == PEOPLE]
    if len(words := {sample.name for sample in people} - {""}) > 1:
        raise DataError(
            f"the labels have the classes {', '.join(sorted(words))}, which would count a person "
            f"twice; call one of them '{PEOPLE}', and remove or rename the others"
        )
    if people_boxes is None:
        people_boxes = kind_of_people_boxes(people)
        if people_boxes == "bodies":
            _log.info("%s: the boxes hold whole bodies; learning heads", people[0].path.parent)
    by_picture: dict[Path, list[Sample]] = {}
    for sample in samples:
        by_picture.setdefault(sample.path, []).append(sample)
    return [_example(own, classes, people_boxes, unlabelled) for own in by_picture.values()]


def _example(
    samples: list[Sample],
    classes: tuple[str, ...],
    people_boxes: BoxKind,
    unlabelled: Collection[str],
) -> Example:
    """`samples` are all that are about one picture."""
    path = samples[0].path
    lacking = set(classes) - set(map(class_of, samples)) - set(unlabelled)
    if lacking and all(sample.points is None and sample.name for sample in samples):
        raise DataError(f"{path}: has no count of '{min(lacking)}'; add its row, with 0 for none")
    parts = []
    outlines = [np.zeros((0, 4))]
    for sample in samples:
        name = class_of(sample)
        if not sample.count or name not in classes:
            continue
        kind = people_boxes if name == PEOPLE else "objects"
        parts.append(marks_of(sample, classes.index(name), kind))
        is_head = name == PEOPLE and kind == "objects"
        if sample.boxes is not None and not is_head:
            outlines.append(sample.boxes)
    marks = Marks.joined(parts)
    boxes = np.concatenate(outlines)
    return Example(
        path,
        marks,
        outlines=boxes if len(boxes) == len(marks) else None,
        unlabelled=tuple(classes.index(name) for name in unlabelled),
    )
