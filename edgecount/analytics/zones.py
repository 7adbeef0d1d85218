"""Counting within zones and outside masks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgecount.analytics.settings import Mask, Zone
from edgecount.analytics.sightings import Sightings
from edgecount.runtime.families.base import Tiles
from edgecount.runtime.polygons import WHOLE, Region
from edgecount.runtime.results import Result


@dataclass(frozen=True)
class Zoned:
    result: Result
    """Only what lies in some zone and in no mask."""
    zones: dict[str, float]
    followed: Sightings | None = None
    """For tracks: all that is in no mask, whether or not it is in a zone."""


class Zones:
    """One camera's zones and masks. Without zones, the whole frame counts."""

    def __init__(self, zones: list[Zone], masks: list[Mask], has_tracks: bool = False) -> None:
        holes = [mask.polygon for mask in masks]
        self._union = Region([zone.polygon for zone in zones], holes) if zones or masks else None
        self._each = {zone.name: Region([zone.polygon], holes) for zone in zones}
        self._unmasked = Region([], holes) if has_tracks else None
        self._has_masks = bool(masks)
        self.watched = self._unmasked or self._union or WHOLE
        """Where objects matter."""

    def needed_tiles(self, tiles: Tiles) -> NDArray[np.bool_]:
        """(tiles,): those that touch a zone. The others matter only to tracks."""
        if self._union is None or self._unmasked:
            return np.ones(len(tiles.origins), bool)
        height, width = tiles.inputs["tiles"].shape[1:3]
        boxes = ((x, y, x + width, y + height) for x, y in tiles.origins.tolist())
        return np.array([self._union.touches(box, tiles.resized_size) for box in boxes])

    def apply(self, result: Result) -> Zoned:
        followed = None
        if self._unmasked:
            followed = Sightings.of(result, self._unmasked if self._has_masks else None)
        if self._union is None:
            return Zoned(result, {}, followed)
        union, *each = result.parts([self._union, *self._each.values()])
        counts = {name: part.count for name, part in zip(self._each, each, strict=True)}
        return Zoned(union, counts, followed)
