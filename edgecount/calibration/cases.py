"""The user's pictures, each with a class, parted into those to calibrate on and those to judge."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from PIL import ImageOps

from edgecount.calibration.drift import Case
from edgecount.runtime.bundle import matching_class
from edgecount.runtime.families.base import Pipeline
from edgecount.runtime.images import read_picture, upright_size
from edgecount.runtime.predictor import Predictor
from edgecount.runtime.progress import Progress

_EVERY = 3
_MOST_CLASSES_TRIED = 8


@dataclass(frozen=True)
class Cases:
    calibration: list[Case]
    held_out: list[Case]
    """Drift is measured on these alone."""

    @classmethod
    def parted(cls, cases: list[Case]) -> "Cases":
        """Every third picture is for calibration."""
        chosen = set(list(dict.fromkeys(case.path for case in cases))[1::_EVERY])
        return cls(
            [c for c in cases if c.path in chosen], [c for c in cases if c.path not in chosen]
        )

    @cached_property
    def held_out_sizes(self) -> list[tuple[int, int]]:
        return [upright_size(case.path) for case in self.held_out]


def make_cases(pictures: list[Path], exact: Predictor, progress: Progress) -> list[Case]:
    if exact.pipeline.fixed_classes:
        # They were learnt together, so any picture may hold all of them.
        return [
            Case(path, entry.name, _scale_for(path, number, exact.pipeline))
            for number, path in enumerate(pictures)
            for entry in exact.classes
        ]
    return [
        Case(path, _class_in(path, number, exact))
        for number, path in enumerate(progress.track("Reading the pictures", pictures))
    ]


def _scale_for(path: Path, number: int, pipeline: Pipeline) -> float | None:
    """Where counting chooses among sizes, the pictures take them in turn, the largest first."""
    ladder = pipeline.ladder(upright_size(path))
    return ladder.scales[-1 - number // _EVERY % len(ladder.scales)] if ladder else None


def _class_in(path: Path, number: int, exact: Predictor) -> str:
    """The class that the folder is named after, else the most numerous in the picture's middle.

    A class that is not in the picture would count next to nothing at any precision.
    """
    classes = exact.classes
    if named := (classes[0] if len(classes) == 1 else matching_class(classes, path.parent.name)):
        return named.name
    tried = [
        classes[(number * _MOST_CLASSES_TRIED + offset) % len(classes)].name
        for offset in range(min(len(classes), _MOST_CLASSES_TRIED))
    ]
    middle = ImageOps.fit(read_picture(path), (exact.pipeline.tile, exact.pipeline.tile))
    return max(exact.count(middle, tried), key=lambda result: result.count).class_name
