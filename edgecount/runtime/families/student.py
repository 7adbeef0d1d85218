"""Around a student's graph: a whole frame in, a density map for each class out.

Input: `tiles` uint8 RGB (batch, rows, columns, 3), where rows and columns are any multiples of 32
up to the pipeline's `tile`. Output: `density` (batch, classes, rows / 4, columns / 4), in objects
per cell. Only a picture that is still larger than `tile` after scaling is cut into windows.
"""

import math
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np

from edgecount.runtime.families.base import (
    Lengths,
    Run,
    Tensors,
    Tiles,
    check_tile_count,
    count_differences,
)
from edgecount.runtime.families.scaling import ScaledPipeline
from edgecount.runtime.images import Pixels, scaled_pixels, size_of
from edgecount.runtime.peaks import Map, highest_peaks
from edgecount.runtime.results import Found

CELL = 4
STEP = 32
"""The network's largest stride."""
PADDING_GREY = 114
MAP_AXES = (-2, -1)

MORE_THAN_TAUGHT = "far more objects than the student was taught: train it on such frames too"
FEWER_THAN_TAUGHT = "far fewer objects than the student was taught: train it on such frames too"

# Factors on the counts that it was taught, and a margin in objects for small counts.
_FAR_ABOVE, _FAR_BELOW, _SLACK = 1.5, 0.5, 2
_MOST_WINDOWS = 36
_USUAL_FRAME = (1920, 1080)
_ONE_OBJECT_L2 = 0.35
_FEW_OBJECTS = 10


class StudentPipeline(ScaledPipeline, frozen=True, kw_only=True, tag="student"):
    tolerances: ClassVar = {
        "fp32": {"density_l2": 1e-4, "count_share": 1e-4},
        "fp16": {"density_l2": 0.02, "count_share": 0.02},
        "int8": {"density_l2": 0.35, "count_share": 0.2},
    }
    gives: ClassVar = ("points", "density")
    default_batch: ClassVar = 1

    tile: int = 2048
    classes: tuple[str, ...] = ("people",)
    working_height: Annotated[int, msgspec.Meta(gt=0)] | None = None
    """A site's student scales every frame to this many rows, before `max_side` and `scale`."""
    reach_px: Annotated[int, msgspec.Meta(gt=0, multiple_of=STEP)] = 448
    """How far the network sees. Windows overlap by twice this, so they leave no seams."""
    taught: tuple[tuple[float, float], ...] = ()
    """A site's student has, for each class, the fewest and the most objects in a training frame."""

    @property
    def reach(self) -> int:
        return self.reach_px

    @property
    def fixed_classes(self) -> tuple[str, ...]:
        return self.classes

    @property
    def free_axes(self) -> dict[str, dict[int, Lengths]]:
        columns, rows = (min(_padded(side), self.tile) for side in self.working_size(_USUAL_FRAME))
        return {"tiles": {1: Lengths(STEP, rows, self.tile), 2: Lengths(STEP, columns, self.tile)}}

    def working_size(self, size: tuple[int, int]) -> tuple[int, int]:
        factor = (self.working_height or size[1]) / size[1]
        return self.scaled_size((size[0] * factor, size[1] * factor))

    def tile_count(self, size: tuple[int, int]) -> int:
        return math.prod(len(self._starts(side)) for side in self.working_size(size))

    def cut(self, image: Pixels) -> Tiles:
        check_tile_count(self, size := size_of(image), _MOST_WINDOWS)
        width, height = self.working_size(size)
        # In half the time that `np.pad` takes.
        pixels = np.empty((_padded(height), _padded(width), 3), np.uint8)
        pixels[:height, :width] = scaled_pixels(image, (width, height))
        pixels[height:] = PADDING_GREY
        pixels[:, width:] = PADDING_GREY
        origins = np.array([(x, y) for y in self._starts(height) for x in self._starts(width)])
        windows = [pixels[y : y + self.tile, x : x + self.tile] for x, y in origins]
        tiles = np.stack(windows) if len(windows) > 1 else pixels[None]
        return Tiles({"tiles": tiles}, origins, image, (width, height))

    def decode(
        self, tiles: Tiles, outputs: Tensors, slot: int = 0, run: Run | None = None
    ) -> Found:
        # The result outlives `outputs`, which a camera may write over.
        density = self.joined(outputs["density"][:, slot], tiles).copy()
        count = float(density.sum(dtype=np.float64))
        points = highest_peaks(density, round(count))
        points[:, :2] *= CELL * np.divide(tiles.original_size, tiles.resized_size)
        points[:, :2] = np.minimum(points[:, :2], tiles.original_size)
        return Found(count, points, density.copy)

    def doubts(self, tiles: Tiles, count: float, slot: int) -> tuple[str, ...]:
        doubts = super().doubts(tiles, count, slot)
        if slot < len(self.taught):
            fewest, most = self.taught[slot]
            if count > _FAR_ABOVE * most + _SLACK:
                return (*doubts, MORE_THAN_TAUGHT)
            if count < _FAR_BELOW * fewest - _SLACK:
                return (*doubts, FEWER_THAN_TAUGHT)
        return doubts

    def count_slopes(self, outputs: Tensors) -> Tensors:
        return {"density": np.ones_like(outputs["density"])}

    def differences(self, expected: Tensors, actual: Tensors) -> dict[str, float]:
        return self.density_differences(expected, actual)

    def density_differences(self, expected: Tensors, actual: Tensors) -> dict[str, float]:
        maps = expected["density"], actual["density"]
        wanted, given = (each.sum(MAP_AXES, np.float64) for each in maps)
        return {
            "density_l2": relative_l2(*maps, floor=_ONE_OBJECT_L2),
            **count_differences(wanted, given, floor=_FEW_OBJECTS),
        }

    def count_differences(self, expected: Any, actual: Any) -> dict[str, float]:
        return count_differences(expected, actual, floor=_FEW_OBJECTS)

    def joined(self, windows: Map, tiles: Tiles) -> Map:
        """One map without the padding. Each window gives way to the next where that sees enough.

        It may be a view of a single window.
        """
        columns, rows = (math.ceil(side / CELL) for side in tiles.resized_size)
        if len(windows) == 1:
            return np.ascontiguousarray(windows[0, :rows, :columns], np.float32)
        whole = np.empty((rows, columns), np.float32)
        for window, (x, y) in zip(windows, tiles.origins // CELL, strict=True):
            left, top = (self.reach // CELL if start else 0 for start in (x, y))
            part = window[top : rows - y, left : columns - x]
            whole[y + top :, x + left :][: part.shape[0], : part.shape[1]] = part
        return whole

    def _starts(self, side: int) -> list[int]:
        last = max(_padded(side) - self.tile, 0)
        return [*range(0, last, max(self.tile - 2 * self.reach, STEP)), last]


def relative_l2(expected: Map, actual: Map, floor: float) -> float:
    """The worst map's error, as a share of its own length or of `floor` if that is larger."""
    lengths = np.maximum(np.linalg.norm(expected, axis=MAP_AXES), floor)
    return float((np.linalg.norm(actual - expected, axis=MAP_AXES) / lengths).max())


def _padded(side: int) -> int:
    return side + -side % STEP
