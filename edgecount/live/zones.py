"""Counting within zones and outside masks, for points and for density."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from edgecount.live.geometry import contains
from edgecount.live.site import Mask, Zone
from edgecount.runtime.families.base import Box, Found, Tiles

Size = tuple[int, int]
# Drawing a polygon rounds it to pixels.
_MARGIN_PX = 2


@dataclass(frozen=True)
class Zoned:
    found: Found
    """Only what lies in some zone and in no mask."""
    zones: dict[str, float]


class Region:
    """One camera's zones and masks. Without zones, the whole frame counts."""

    def __init__(self, zones: list[Zone], masks: list[Mask]) -> None:
        self._zones, self._masks = zones, masks
        self._map_masks = lru_cache(1)(self._masks_for_map)
        # At the frame's own size, and at the size at which it is cut into tiles.
        self._picture = lru_cache(2)(self._draw)

    def needed_tiles(self, tiles: Tiles) -> NDArray[np.bool_]:
        """(tiles,): those that touch the region. The others cannot change its count."""
        if not self._zones and not self._masks:
            return np.ones(len(tiles.origins), bool)
        side = tiles.inputs["tiles"].shape[1]
        boxes = ((x, y, x + side, y + side) for x, y in tiles.origins.tolist())
        return np.array([self._touches(box, tiles.resized_size) for box in boxes])

    def apply(self, found: Found, size: Size) -> Zoned:
        """`size` is the frame's (width, height)."""
        if not self._zones and not self._masks:
            return Zoned(found, {})
        full_boxes = tuple(box for box in found.full_boxes if self._touches(box, size))
        found = replace(found, full_boxes=full_boxes)
        if found.density is not None:
            union, zones = self._map_masks(found.density.shape)
            density = found.density * union
            sums = {
                name: float(density.sum(where=z, dtype=np.float64)) for name, z in zones.items()
            }
            count = float(density.sum(dtype=np.float64))
            return Zoned(replace(found, count=count, density=density), sums)
        points = found.require_points()
        union, zones = self._within(*(points[:, :2] / size).clip(0, 1 - 1e-9).T)
        counts: dict[str, float] = {name: int(inside.sum()) for name, inside in zones.items()}
        return Zoned(replace(found, count=int(union.sum()), points=points[union]), counts)

    def _touches(self, box: Box, size: Size) -> bool:
        """`box` is in pixels of the frame at `size`."""
        left, top = (max(round(side) - _MARGIN_PX, 0) for side in box[:2])
        right, bottom = (round(side) + _MARGIN_PX for side in box[2:])
        return bool(self._picture(size)[top:bottom, left:right].any())

    def _within(
        self, x: NDArray[Any], y: NDArray[Any]
    ) -> tuple[NDArray[np.bool_], dict[str, NDArray[np.bool_]]]:
        unmasked = np.ones(np.broadcast_shapes(x.shape, y.shape), bool)
        for mask in self._masks:
            unmasked &= ~contains(mask.polygon, x, y)
        zones = {zone.name: contains(zone.polygon, x, y) & unmasked for zone in self._zones}
        return (np.logical_or.reduce(list(zones.values())) if zones else unmasked), zones

    def _masks_for_map(
        self, shape: tuple[int, ...]
    ) -> tuple[NDArray[np.bool_], dict[str, NDArray[np.bool_]]]:
        y, x = ((np.arange(length) + 0.5) / length for length in shape)
        return self._within(x[None], y[:, None])

    def _draw(self, size: Size) -> NDArray[np.bool_]:
        image = Image.new("1", size, not self._zones)
        pen = ImageDraw.Draw(image)
        for shape in (*self._zones, *self._masks):
            corners = [(x * size[0], y * size[1]) for x, y in shape.polygon]
            pen.polygon(corners, fill=isinstance(shape, Zone))
        return np.asarray(image)
