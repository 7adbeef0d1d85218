"""Around CLTR's graph: a grid of tiles in, thresholded points out.

Inputs: `tiles` uint8 RGB (batch, tile, tile, 3); `padding` int32 (batch, 2), rows above and
columns left of the picture. Outputs: `logits` (batch, queries); `points` (batch, queries, 2) as
(row, column) in units of the tile's side.
"""

import dataclasses
import math
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgecount.runtime.families.base import (
    Overrides,
    Pipeline,
    Run,
    Settings,
    Tensors,
    Tiles,
    check_tile_count,
    count_differences,
    take_rows,
)
from edgecount.runtime.families.scaling import ScaledPipeline, times
from edgecount.runtime.families.thresholds import checked_threshold, with_thresholds
from edgecount.runtime.images import Pixels, as_image, size_of
from edgecount.runtime.polygons import Box
from edgecount.runtime.poor_views import ViewLimits
from edgecount.runtime.results import Found

TILE = 256
AUTHORS_THRESHOLD = 0.35

_FULL_SHARE = 0.95
_MOST_DOUBLINGS = 2


class CltrPipeline(ScaledPipeline, frozen=True, kw_only=True, tag="cltr"):
    tolerances: ClassVar = {
        "fp32": {"logits": 5e-4, "points_px": 5e-5 * TILE, "count": 3.0},
        "fp16": {"logits": 0.1, "points_px": 1.0, "count_share": 0.03},
        "int8": {"logits_mean": 0.2, "points_mean_px": 2.0, "count_share": 0.15},
    }
    gives: ClassVar = ("points",)
    default_batch: ClassVar = 12
    # The first is the mildest that saves a row and a column of tiles in a 1920x1080 frame.
    tiling_shortcuts: ClassVar = ({"scale": 0.93}, {"scale": 0.75}, {"scale": 0.66})
    empty_outputs: ClassVar = {"logits": -30.0}
    tiles_can_fill: ClassVar = True
    view_limits: ClassVar = ViewLimits(least_highlights=110, most_shadows=70)

    tile: int = TILE
    threshold: Annotated[float, msgspec.Meta(gt=0, lt=1)] = AUTHORS_THRESHOLD
    min_side: Annotated[int, msgspec.Meta(gt=0)] | None = None
    count_padding: bool = False

    @property
    def fixed_classes(self) -> tuple[str, ...]:
        return ("people",)

    def adjusted(self, overrides: Overrides) -> "CltrPipeline":
        threshold = checked_threshold(overrides.threshold, self.threshold)
        scaled = super().adjusted(dataclasses.replace(overrides, threshold=None))
        return msgspec.structs.replace(scaled, threshold=threshold)

    def site_settings(self, longest_side: int) -> list[list[Settings]]:
        return with_thresholds(super().site_settings(longest_side), self.threshold)

    def true_count(self, points: NDArray[Any], size: tuple[int, int]) -> int | None:
        """The authors sum a map of the resized picture, on which most of them lose repeats."""
        if not self.protocol:
            return None
        resized = np.array(self.resize_steps(size)[-1])
        pixels = (points * resized / size).astype(int)
        pixels = pixels[(pixels < resized).all(axis=1)]
        return len(pixels if self.protocol == "jhu" else np.unique(pixels, axis=0))

    def with_tiling(self, shortcut: dict[str, int | float]) -> Pipeline:
        return super().with_tiling(shortcut | {"scale": self.scale * shortcut.get("scale", 1)})

    def resize_steps(self, size: tuple[int, int]) -> list[tuple[int, int]]:
        """The sizes (width, height) that a picture passes through, starting with its own."""
        steps = list(dict.fromkeys((size, self.scaled_size(size))))
        if self.min_side and min(steps[-1]) < self.min_side:
            steps.append(times(steps[-1], self.min_side / min(steps[-1])))
        return steps

    def tile_count(self, size: tuple[int, int]) -> int:
        return math.prod(math.ceil(side / self.tile) for side in self.resize_steps(size)[-1])

    def cut(self, image: Pixels) -> Tiles:
        steps = self.resize_steps(size_of(image))
        width, height = steps[-1]
        left, top = -width % self.tile, -height % self.tile
        check_tile_count(self, steps[0])
        resized = image
        for size in steps[1:]:
            resized = as_image(resized).resize(size, Image.Resampling.LANCZOS)
        pixels = np.asarray(resized)
        origins = np.array(
            [(x, y) for y in range(-top, height, self.tile) for x in range(-left, width, self.tile)]
        )
        tiles = np.zeros((len(origins), self.tile, self.tile, 3), np.uint8)
        for tile, (x, y) in zip(tiles, origins, strict=True):
            part = pixels[max(y, 0) : y + self.tile, max(x, 0) : x + self.tile]
            tile[-part.shape[0] :, -part.shape[1] :] = part
        padding = np.maximum(-origins[:, ::-1], 0).astype(np.int32, order="C")
        return Tiles({"tiles": tiles, "padding": padding}, origins, image, steps[-1])

    def decode(
        self, tiles: Tiles, outputs: Tensors, slot: int = 0, run: Run | None = None
    ) -> Found:
        if run is None or self.protocol:
            return self._heads(tiles, outputs)
        return self._heads_with_closer_looks(tiles, outputs, run, _MOST_DOUBLINGS)

    def _heads(self, tiles: Tiles, outputs: Tensors) -> Found:
        tile, query = np.nonzero(self._is_head(outputs["logits"]))
        xy = outputs["points"][tile, query, ::-1].astype(np.float64) * self.tile
        xy += tiles.origins[tile]
        scale = np.divide(tiles.original_size, tiles.resized_size)
        xy *= scale
        scores = 1 / (1 + np.exp(-outputs["logits"][tile, query]))
        points = np.column_stack([xy, scores]).astype(np.float32)
        if not self.count_padding:
            points = points[(xy >= 0).all(axis=1)]
        full = tiles.origins[self.full_tiles(outputs)]
        corners = np.stack([np.maximum(full, 0), full + self.tile], axis=1) * scale
        return Found(len(points), points=points, full_boxes=_as_boxes(corners))

    def _heads_with_closer_looks(
        self, tiles: Tiles, outputs: Tensors, run: Run, doublings: int
    ) -> Found:
        """A tile that uses nearly all its queries may hold more heads: count it again, enlarged."""
        full = self.full_tiles(outputs)
        if not doublings or not full.any():
            return self._heads(tiles, outputs)
        others = dataclasses.replace(tiles, origins=tiles.origins[~full])
        parts = [self._heads(others, take_rows(outputs, ~full)).require_points()]
        still_full: tuple[Box, ...] = ()
        unlimited = msgspec.structs.replace(self, max_side=None, scale=1.0)
        image = as_image(tiles.picture)
        scale = np.divide(tiles.original_size, tiles.resized_size)
        for origin in tiles.origins[full]:
            start, end = np.maximum(origin, 0), origin + self.tile
            box = np.minimum([*start * scale, *end * scale], image.size * 2)
            closer = image.resize(tuple(2 * (end - start)), Image.Resampling.LANCZOS, tuple(box))
            finer = unlimited.cut(closer)
            found = unlimited._heads_with_closer_looks(finer, run(finer.inputs), run, doublings - 1)
            points = found.require_points()
            points[:, :2] = (points[:, :2] / 2 + start) * scale
            parts.append(points)
            still_full += _as_boxes((np.reshape(found.full_boxes, (-1, 2, 2)) / 2 + start) * scale)
        return Found(sum(map(len, parts)), points=np.concatenate(parts), full_boxes=still_full)

    def full_tiles(self, outputs: Tensors) -> NDArray[np.bool_]:
        return np.asarray(self._is_head(outputs["logits"]).mean(axis=1) >= _FULL_SHARE)

    def count_slopes(self, outputs: Tensors) -> Tensors:
        distance = outputs["logits"] - math.log(self.threshold / (1 - self.threshold))
        return {"logits": (1 - np.tanh(distance) ** 2) / 2}

    def differences(self, expected: Tensors, actual: Tensors) -> dict[str, float]:
        counts = (self._is_head(outputs["logits"]).sum(axis=1) for outputs in (expected, actual))
        logits = np.abs(actual["logits"] - expected["logits"])
        pixels = np.abs(actual["points"] - expected["points"]) * self.tile
        return {
            "logits": float(logits.max()),
            "logits_mean": float(logits.mean(axis=1).max()),
            "points_px": float(pixels.max()),
            "points_mean_px": float(pixels.mean(axis=(1, 2)).max()),
            **self.count_differences(*counts),
        }

    def count_differences(self, expected: Any, actual: Any) -> dict[str, float]:
        # A score at the threshold flips on any rounding, so small counts get an absolute margin.
        return count_differences(expected, actual, floor=100)

    def _is_head(self, logits: NDArray[np.float32]) -> NDArray[np.bool_]:
        return logits >= math.log(self.threshold / (1 - self.threshold))


PROTOCOLS = {
    "jhu": CltrPipeline(protocol="jhu", max_side=2048, min_side=512, count_padding=True),
    "nwpu": CltrPipeline(protocol="nwpu", max_side=4096, count_padding=True),
    "nwpu-test": CltrPipeline(protocol="nwpu-test", max_side=None, count_padding=True),
}


def _as_boxes(corners: NDArray[Any]) -> tuple[Box, ...]:
    """`corners` is (boxes, 2, 2): the top left and the bottom right corner, each as (x, y)."""
    return tuple((left, top, right, bottom) for (left, top), (right, bottom) in corners.tolist())
