"""Comparing the float graphs with the plain PyTorch network."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from edgecount.calibration.cases import Cases
from edgecount.calibration.drift import Drift
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.bundle import Reference
from edgecount.runtime.checks.parity import (
    FP16_LIMIT,
    LEAST_OBJECTS,
    Differences,
    judge,
    tolerance_used,
)
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.errors import ParityError
from edgecount.runtime.families.base import Pipeline, Tensors, Tiles, join_rows, take_rows
from edgecount.runtime.predictor import Predictor
from edgecount.runtime.progress import Progress

Movements = Callable[[Tensors, Tensors, str], Iterator[Differences]]
"""`pytorch_movements`, from a row of inputs, its outputs and a precision."""

_REFERENCE_SIZE = (700, 450)
# One landscape and one portrait, neither of which fills whole tiles.
_SCENE_SIZES = ((600, 470), (330, 400))
# To judge FP16's drift. Points need more than a density: a score at the threshold flips.
_LEAST_POINTS = 500
_REFERENCE_CLASSES = _REFERENCE_ATTEMPTS = 3
# As shares of a tolerance. A GPU rounds in another order, so reference rows need room to spare.
_REFERENCE_MARGIN, _UNSTEADY_MOVEMENT = 0.6, 0.4
# Times the movement of PyTorch itself.
_MOST_EXCUSED = 3
_MOST_UNSTEADY_SHARE = 0.2


@dataclass(frozen=True)
class Verdict:
    parity: Differences
    excused: Differences
    """The largest of each quantity that was past its tolerance on an unsteady tile."""
    unsteady_tiles: int
    drift: Drift | None
    objects_to_judge: int | None
    """How many the held-out pictures would need for the drift's limit to apply; None if it did."""


def make_reference(pytorch: Backend, pipeline: Pipeline, texts: NDArray[np.float32]) -> Reference:
    """One full batch. Each row is from another generated scene, with the texts in another order."""
    rows = []
    # With one row alone, outputs left over from the run before would pass the device's check.
    for row in range(max(pipeline.default_batch, 2)):
        turned = np.roll(texts, -row, axis=0)
        first_pass = pipeline.passes(list(range(len(texts)))[:_REFERENCE_CLASSES], turned)[0]
        rows.append(first_pass.joined_with(_generated_row(pipeline, row, seed=row)))
    inputs = {name: np.ascontiguousarray(values) for name, values in join_rows(rows).items()}
    return Reference(inputs, pytorch.run(inputs))


def _generated_row(pipeline: Pipeline, row: int, seed: int) -> Tensors:
    # The check at a camera's size needs a corner that sees nothing beyond the reference's edges.
    width, height = (max(side, pipeline.reach + 1) for side in _REFERENCE_SIZE)
    tiles = pipeline.cut(generated_scene((width, height), seed))
    return take_rows(tiles.inputs, [row % len(tiles.origins)])


@dataclass
class _Record:
    """What has been measured of one graph."""

    graph: Backend
    differences: list[Differences] = field(default_factory=list)
    excused: list[Differences] = field(default_factory=list)
    """For each unsteady tile, the quantities that are not among `differences`."""
    tiles: int = 0
    counts: list[float] = field(default_factory=list)


class Verifier:
    def __init__(self, graphs: list[Backend], pytorch: Predictor, movements: Movements) -> None:
        self._records = [_Record(graph) for graph in graphs]
        self._pytorch, self._pipeline, self._movements = pytorch, pytorch.pipeline, movements
        self.counts: list[float] = []
        """PyTorch's, of the held-out pictures."""

    def steady_reference(self, reference: Reference) -> Reference:
        """Compare on it, and swap unsteady rows: a sound engine might fail its check on one."""
        batch, rows = len(reference.inputs["tiles"]), []
        for row in range(batch):
            inputs, outputs = (take_rows(side, [row]) for side in vars(reference).values())
            for attempt in range(1, _REFERENCE_ATTEMPTS + 1):
                # The row that stays is not excused, since no device would excuse it.
                is_last = attempt == _REFERENCE_ATTEMPTS
                steady = [self._is_steady(r, inputs, outputs, is_last) for r in self._records]
                if is_last or all(steady):
                    break
                inputs = inputs | _generated_row(self._pipeline, row, row + attempt * batch)
                outputs = self._pytorch.backend.run(inputs)
            rows.append((inputs, outputs))
        return Reference(*(join_rows(list(side)) for side in zip(*rows, strict=True)))

    def compare_pictures(self, cases: Cases, progress: Progress) -> None:
        """Two generated scenes, and the user's pictures."""
        classes = self._pytorch.classes
        for seed, size in enumerate(_SCENE_SIZES):
            scene = generated_scene(size, 100 + seed)
            name = classes[seed % len(classes)].name
            self._compare_picture(self._pytorch.prepare(scene), name, is_held_out=False)
        every = [(case, False) for case in cases.calibration] + [(c, True) for c in cases.held_out]
        for case, is_held_out in progress.track("Comparing with PyTorch", every):
            self._compare_picture(case.tiles(self._pytorch), case.class_name, is_held_out)

    def verdicts(self) -> list[Verdict]:
        return [self._verdict(record) for record in self._records]

    def _compare_picture(self, tiles: Tiles, name: str, is_held_out: bool) -> None:
        (one_pass,) = self._pytorch.passes([name])
        inputs = one_pass.joined_with(tiles.inputs)
        rows = [take_rows(inputs, [row]) for row in range(len(tiles.origins))]
        expected = [self._pytorch.backend.run(row) for row in rows]
        (true,) = self._pytorch.decode(one_pass, tiles, join_rows(expected))
        self.counts += [true.count] * is_held_out
        for record in self._records:
            actual = [record.graph.run(row) for row in rows]
            for row, wanted, given in zip(rows, expected, actual, strict=True):
                self._note(record, row, wanted, self._pipeline.differences(wanted, given))
            (found,) = self._pytorch.using(backend=record.graph).decode(
                one_pass, tiles, join_rows(actual)
            )
            record.differences.append(self._pipeline.count_differences(true.count, found.count))
            record.counts += [found.count] * is_held_out

    def _is_steady(self, record: _Record, row: Tensors, expected: Tensors, is_last: bool) -> bool:
        pipeline, precision = self._pipeline, record.graph.precision
        differences = pipeline.differences(expected, record.graph.run(row))
        used = tolerance_used(pipeline, precision, differences)
        if is_last or used <= _REFERENCE_MARGIN:
            record.differences.append(differences)
            record.tiles += 1
            return True
        if self._note(record, row, expected, differences):
            return False
        movements = self._movements(row, expected, precision)
        return all(tolerance_used(pipeline, precision, m) <= _UNSTEADY_MOVEMENT for m in movements)

    def _note(self, record: _Record, row: Tensors, expected: Tensors, found: Differences) -> bool:
        """Returns whether PyTorch's own movement excuses what is past a tolerance. No count is."""
        precision = record.graph.precision
        counts = self._pipeline.count_differences(0, 0)
        past = {
            name: found[name]
            for name, limit in self._pipeline.tolerances[precision].items()
            if found[name] > limit and name not in counts
        }
        unexplained = past
        for moved in self._movements(row, expected, precision) if past else ():
            unexplained = {k: v for k, v in unexplained.items() if v > _MOST_EXCUSED * moved[k]}
            if not unexplained:
                record.excused.append(past)
                found = {name: value for name, value in found.items() if name not in past}
                break
        record.differences.append(found)
        record.tiles += 1
        return bool(past) and not unexplained

    def _verdict(self, record: _Record) -> Verdict:
        precision, measured = record.graph.precision, record.differences
        drift = Drift.between(self.counts, record.counts) if self.counts else None
        if len(record.excused) > _MOST_UNSTEADY_SHARE * record.tiles:
            # Then it is the model that does not suit the precision, not the odd tile.
            measured = measured + record.excused
        needed = LEAST_OBJECTS if self._pipeline.sums_density else _LEAST_POINTS
        is_judged = sum(self.counts) >= needed
        try:
            if drift and drift.share > FP16_LIMIT and is_judged:
                raise ParityError(f"drifts by {drift} (allowed: {FP16_LIMIT:.0%})")
            parity = judge(self._pipeline, precision, measured)
        except ParityError as error:
            advice = f"; --precision {'fp16' if precision == 'fp32' else 'fp32'} leaves it out"
            raise ParityError(f"the {precision.upper()} graph {error}{advice}") from error
        pairs = sorted(pair for past in record.excused for pair in past.items())
        return Verdict(
            parity, dict(pairs), len(record.excused), drift, None if is_judged else needed
        )
