"""Around the graph of a student that finds objects, each with a place, a score and a size.

It has two more outputs, shaped like `density`. Where `scores` has a peak, it is the chance that an
object is there, and `log_sizes` the natural logarithm of that object's size in pixels.
"""

import dataclasses
import math
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgecount.runtime.families.base import (
    Overrides,
    Patching,
    Run,
    Settings,
    Tensors,
    Tiles,
    count_differences,
)
from edgecount.runtime.families.near_objects import Objects, may_hold_a_part, without_parts
from edgecount.runtime.families.sizing import LEAST_SCORE, Ladder, Sightings
from edgecount.runtime.families.student import (
    CELL,
    MAP_AXES,
    PADDING_GREY,
    StudentPipeline,
    relative_l2,
)
from edgecount.runtime.families.thresholds import checked_threshold, with_thresholds
from edgecount.runtime.peaks import Map, object_peaks, summits, with_packed_squares
from edgecount.runtime.poor_views import ViewLimits
from edgecount.runtime.results import Found

USUAL_THRESHOLD = 0.4

# Scores this far from the threshold hardly bear on the count.
_SOFTNESS = 0.15
# A peak above this may still be an object that is partly hidden.
_FAINT = 0.1


class ObjectsPipeline(StudentPipeline, frozen=True, kw_only=True, tag="student-objects"):
    tolerances: ClassVar = {
        "fp32": {
            "density_l2": 1e-4,
            "density_share": 1e-4,
            "scores_l2": 1e-4,
            "size_share": 1e-4,
            "count": 3.0,
        },
        "fp16": {
            "density_l2": 0.02,
            "density_share": 0.02,
            "scores_l2": 0.02,
            "size_share": 0.02,
            "count_share": 0.03,
        },
        "int8": {
            "density_l2": 0.35,
            "density_share": 0.2,
            "scores_l2": 0.35,
            "size_share": 0.2,
            "count_share": 0.15,
        },
    }

    threshold: Annotated[float, msgspec.Meta(gt=0, lt=1)] = USUAL_THRESHOLD
    object_px: Annotated[float, msgspec.Meta(ge=1)] | None = None
    """The size that the smaller objects are brought to, unless a scale is given or fitted."""
    context_px: Annotated[int, msgspec.Meta(ge=0, le=128)] | None = None
    """If it is given, a part of a picture counts as well as the whole with this much around it."""
    near_px: Annotated[float, msgspec.Meta(ge=32)] | None = None
    """Objects that are larger in the scaled picture are counted by a look at half its size."""
    unsized: tuple[str, ...] = ()
    """The classes whose sizes were never taught. Their results have none."""
    view_limits: ViewLimits = ViewLimits()

    @property
    def family(self) -> str:
        return "student"

    @property
    def sums_density(self) -> bool:
        return False

    @property
    def patching(self) -> Patching | None:
        if self.context_px is None:
            return None
        return Patching(CELL, self.context_px, self.tile, PADDING_GREY)

    def adjusted(self, overrides: Overrides) -> "ObjectsPipeline":
        threshold = checked_threshold(overrides.threshold, self.threshold)
        scaled = super().adjusted(dataclasses.replace(overrides, threshold=None))
        object_px = self.object_px if overrides.scale is None else None
        return msgspec.structs.replace(scaled, threshold=threshold, object_px=object_px)

    @property
    def longest_side_needed(self) -> int | None:
        # At a fixed size, a picture counts exactly as it always has.
        return self.max_side if self.object_px and self.scale == 1 else None

    def ladder(self, size: tuple[int, int]) -> Ladder | None:
        if self.object_px is None or self.scale != 1:
            return None
        return Ladder.of(self.working_size(size), self.max_side or math.inf, self.object_px)

    def at_scale(self, scale: float) -> "ObjectsPipeline":
        return msgspec.structs.replace(self, scale=scale, object_px=None)

    def sightings(self, tiles: Tiles, outputs: Tensors) -> Sightings:
        finder = msgspec.structs.replace(self, threshold=LEAST_SCORE, unsized=())
        parts = []
        for slot in range(len(self.classes)):
            found = finder.decode(tiles, outputs, slot)
            assert found.points is not None and found.sizes is not None
            places = np.divide(found.points[:, :2], tiles.original_size, dtype=np.float32)
            parts.append(Sightings(places, found.points[:, 2], found.sizes * tiles.scale))
        return Sightings.joined(parts)

    def site_settings(self, longest_side: int) -> list[list[Settings]]:
        return with_thresholds(super().site_settings(longest_side), self.threshold)

    def decode(
        self, tiles: Tiles, outputs: Tensors, slot: int = 0, run: Run | None = None
    ) -> Found:
        # The result outlives `outputs`, which a camera may write over.
        density = self.joined(outputs["density"][:, slot], tiles).copy()
        counted, faint = self._counted_and_faint(tiles, outputs, slot, density)
        if run:
            counted, faint = self._with_near_objects(tiles, counted, faint, slot, run)
        points = counted[:, :3].copy()
        sizes = None if self.classes[slot] in self.unsized else counted[:, 3].copy()
        return Found(len(counted), points, density.copy, sizes=sizes, are_objects=True, faint=faint)

    def _counted_and_faint(
        self, tiles: Tiles, outputs: Tensors, slot: int, density: Map
    ) -> tuple[Objects, Objects]:
        """In the original picture. The first are in the order of their scores."""
        scores = self.joined(outputs["scores"][:, slot], tiles)
        log_sizes = self.joined(outputs["log_sizes"][:, slot], tiles)
        peaks = object_peaks(scores, log_sizes, min(self.threshold, _FAINT), CELL)
        counted = self._objects(peaks, scores, density)
        counted = counted[np.argsort(-scores.flat[counted], kind="stable")]
        cells = np.concatenate([counted, np.setdiff1d(peaks, counted, assume_unique=True)])
        factors = np.divide(tiles.original_size, tiles.resized_size)
        rows = np.empty((len(cells), 4), np.float32)
        rows[:, :2] = np.minimum(summits(scores, cells) * CELL * factors, tiles.original_size)
        rows[:, 2] = scores.flat[cells]
        rows[:, 3] = np.exp(log_sizes.flat[cells]) * np.sqrt(factors.prod())
        return rows[: len(counted)], rows[len(counted) :]

    def _with_near_objects(
        self, tiles: Tiles, counted: Objects, faint: Objects, slot: int, run: Run
    ) -> tuple[Objects, Objects]:
        """The look at half the size may itself take one more."""
        if self.near_px is None or min(tiles.resized_size) < self.near_px:
            return counted, faint
        near_size = self.near_px / tiles.scale
        if not may_hold_a_part(np.r_[counted, faint], near_size):
            return counted, faint
        halving = msgspec.structs.replace(
            self, working_height=tiles.resized_size[1], max_side=None, scale=0.5
        )
        half = halving.cut(tiles.as_scaled())
        found = self.decode(half, run(half.inputs), slot, run)
        assert found.points is not None and found.sizes is not None
        halved = np.c_[found.points, found.sizes]
        if not len(near := halved[found.sizes > near_size]):
            return counted, faint
        counted = np.r_[without_parts(counted, halved, near_size), near]
        surest_first = np.argsort(-counted[:, 2], kind="stable")
        return counted[surest_first], without_parts(faint, halved, near_size)

    def count_slopes(self, outputs: Tensors) -> Tensors:
        distance = (outputs["scores"] - self.threshold) / _SOFTNESS
        return {"scores": (1 - np.tanh(distance) ** 2) / (2 * _SOFTNESS)}

    def differences(self, expected: Tensors, actual: Tensors) -> dict[str, float]:
        of_density = self.density_differences(expected, actual)
        # A size matters where an object is.
        weights = np.square(expected["scores"])
        changes = weights * np.abs(actual["log_sizes"] - expected["log_sizes"])
        size_shares = changes.sum(MAP_AXES) / np.maximum(weights.sum(MAP_AXES), 1)
        return {
            "density_l2": of_density["density_l2"],
            "density_share": of_density["count_share"],
            "scores_l2": relative_l2(expected["scores"], actual["scores"], floor=1),
            "size_share": float(size_shares.max()),
            **self.count_differences(self._counts(expected), self._counts(actual)),
        }

    def count_differences(self, expected: Any, actual: Any) -> dict[str, float]:
        # A score at the threshold flips on any rounding, so small counts get an absolute margin.
        return count_differences(expected, actual, floor=100)

    def _objects(self, peaks: NDArray[np.intp], scores: Map, density: Map) -> NDArray[np.intp]:
        """The flat indices of their cells. `peaks` may include some that are too low."""
        return with_packed_squares(peaks[scores.flat[peaks] > self.threshold], scores, density)

    def _counts(self, outputs: Tensors) -> list[int]:
        """Of each row and class."""
        counts = []
        for at in np.ndindex(outputs["scores"].shape[:2]):
            scores = outputs["scores"][at]
            peaks = object_peaks(scores, outputs["log_sizes"][at], self.threshold, CELL)
            counts.append(len(self._objects(peaks, scores, outputs["density"][at])))
        return counts
