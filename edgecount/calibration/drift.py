"""Drift: the mean absolute change in count, divided by the mean count."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from edgecount.runtime.checks.parity import LEAST_OBJECTS
from edgecount.runtime.errors import NonFiniteError
from edgecount.runtime.families.base import Run, Tensors, Tiles, join_rows, take_rows
from edgecount.runtime.images import read_picture
from edgecount.runtime.predictor import Predictor
from edgecount.runtime.progress import SILENT, Progress

INT8_LIMIT = 0.03
# Neighbouring tiles are much alike, so calibration takes every third.
_TILE_STEP = 3


@dataclass(frozen=True)
class Case:
    """A picture, and what to count in it."""

    path: Path
    class_name: str
    scale: float | None = None
    """Of the pipeline's ladder; by default the full size."""

    def tiles(self, predictor: Predictor) -> Tiles:
        return predictor.prepare(read_picture(self.path), self.scale)


@dataclass(frozen=True)
class Drift:
    share: float
    error: float = 0.0
    """The standard error of the share."""
    is_partial: bool = False
    """Measuring stopped once the budget was spent: the true share is larger."""
    worst_class: tuple[float, str] | None = None
    """Among several, the largest share of one class alone, and its name."""

    @classmethod
    def between(cls, expected: ArrayLike, actual: ArrayLike) -> "Drift":
        changes, sizes = np.abs(np.subtract(actual, expected)), np.abs(expected)
        total = max(float(sizes.sum()), 1.0)
        share = float(changes.sum()) / total
        return cls(share, float(np.linalg.norm(changes - share * sizes)) / total)

    @classmethod
    def by_class(cls, cases: Sequence[Case], expected: ArrayLike, actual: ArrayLike) -> "Drift":
        """In the whole, a class that comes in heaps would hide one that comes in handfuls."""
        names = np.array([case.class_name for case in cases])
        true, found, whole = np.asarray(expected), np.asarray(actual), cls.between(expected, actual)
        shares = [
            (cls.between(true[names == name], found[names == name]).share, str(name))
            for name in set(names)
            if true[names == name].sum() >= LEAST_OBJECTS
        ]
        return replace(whole, worst_class=max(shares)) if len(shares) > 1 else whole

    def keeps(self, budget: float) -> bool:
        """With a margin, since the best of many settings owes some of its figure to luck."""
        worst_share = self.worst_class[0] if self.worst_class else 0
        return max(self.share + self.error, worst_share) <= budget

    def __str__(self) -> str:
        if self.is_partial:
            return f"over {self.share:.1%}"
        worst = ", {:.1%} for {}".format(*self.worst_class) if self.worst_class else ""
        return f"{self.share:.1%} ± {self.error:.1%}{worst}"


def counts_of(predictor: Predictor, cases: Iterable[Case]) -> list[float]:
    return [
        result.count
        for case in cases
        for result in predictor.results(
            predictor.passes([case.class_name])[0], case.tiles(predictor)
        )
    ]


def measure_drifts(
    predictors: Sequence[Predictor],
    cases: Sequence[Case],
    expected: Sequence[float],
    budget: float = np.inf,
    progress: Progress = SILENT,
) -> list[Drift]:
    """One graph's drift with each predictor's tiling. Tiles that they share are computed once."""
    total = max(float(np.abs(expected).sum()), 1.0)
    counts: list[list[float]] = [[] for _ in predictors]

    def spent(found: list[float]) -> float:
        return float(np.abs(np.subtract(found, expected[: len(found)])).sum()) / total

    for case in progress.track(
        f"Measuring drift in {predictors[0].backend.precision.upper()}", cases
    ):
        image, (one_pass,) = read_picture(case.path), predictors[0].passes([case.class_name])
        run = _remembering(partial(predictors[0].infer, one_pass))
        for predictor, found in zip(predictors, counts, strict=True):
            if spent(found) <= budget:
                try:
                    tiles = predictor.prepare(image, case.scale)
                    found.append(predictor.decode(one_pass, tiles, run(tiles.inputs))[0].count)
                except NonFiniteError:
                    found.append(np.inf)
    return [
        Drift.by_class(cases, expected, found)
        if len(found) == len(cases) and np.isfinite(found).all()
        else Drift(spent(found), is_partial=True)
        for found in counts
    ]


def calibration_rows(exact: Predictor, cases: Sequence[Case], each: int = 4) -> Iterator[Tensors]:
    """Up to `each` tiles of every picture, one at a time, as a graph's inputs."""
    for number, case in enumerate(cases):
        tiles, (one_pass,) = case.tiles(exact), exact.passes([case.class_name])
        count = len(tiles.origins)
        order = np.random.default_rng(number).permutation(count)
        for index in order[: min(-(-count // _TILE_STEP), each)]:
            yield one_pass.joined_with(take_rows(tiles.inputs, [index]))


def _remembering(run: Run) -> Run:
    known: dict[bytes, Tensors] = {}

    def run_new_rows(inputs: Tensors) -> Tensors:
        keys = [
            hashlib.sha256(b"".join(part.tobytes() for part in row)).digest()
            for row in zip(*inputs.values(), strict=True)
        ]
        if new := [index for index, key in enumerate(keys) if key not in known]:
            outputs = run(take_rows(inputs, new))
            known.update({keys[at]: take_rows(outputs, [n]) for n, at in enumerate(new)})
        return join_rows([known[key] for key in keys])

    return run_new_rows
