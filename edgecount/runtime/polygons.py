"""Polygons, whose corners (x, y) go from (0, 0) at the top left to (1, 1) at the bottom right.

Shapely would add its own library to every device, and counts a point on an edge that two zones
share in both or in neither.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecount.runtime.errors import UsageError

Corner = tuple[float, float]
Corners = Sequence[Corner]
Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""

MAX_CORNERS = 100
# A mask knows only the centres of pixels.
_MARGIN_PX = 2
# A camera needs its frame's size, that of its tiles, and that of its density map.
_MASKS_KEPT = 3


class Region:
    """What lies in some polygon and in no hole. Without polygons, the whole picture does."""

    def __init__(self, polygons: Sequence[Corners], holes: Sequence[Corners] = ()) -> None:
        self._polygons, self._holes = polygons, holes
        self._masks: dict[tuple[int, int], NDArray[np.bool_]] = {}

    def contains(self, x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.bool_]:
        """`x` and `y` broadcast. A point on an edge that two polygons share is in exactly one."""
        inside = np.full(np.broadcast_shapes(x.shape, y.shape), not self._polygons)
        for polygon in self._polygons:
            inside |= _contains(polygon, x, y)
        for hole in self._holes:
            inside &= ~_contains(hole, x, y)
        return inside

    def holds(self, places: NDArray[Any]) -> NDArray[np.bool_]:
        """`places` is (places, 2): x and y from 0 to 1. One beyond an edge counts as on it."""
        return self.contains(*places.clip(0, 1 - 1e-6).T)

    def mask(self, width: int, height: int) -> NDArray[np.bool_]:
        """(height, width)."""
        if (mask := self._masks.get((width, height))) is None:
            x, y = ((np.arange(length) + 0.5) / length for length in (width, height))
            mask = self.contains(x[None], y[:, None])
            self._masks = dict([*self._masks.items(), ((width, height), mask)][-_MASKS_KEPT:])
        return mask

    def touches(self, box: Box, size: tuple[int, int]) -> bool:
        """`box` is in pixels of a picture of `size`, (width, height)."""
        left, top = (max(round(side) - _MARGIN_PX, 0) for side in box[:2])
        right, bottom = (round(side) + _MARGIN_PX for side in box[2:])
        return bool(self.mask(*size)[top:bottom, left:right].any())


WHOLE = Region([])


def checked_polygon(corners: Any) -> Corners:
    try:
        polygon = [(float(x), float(y)) for x, y in corners]
    except (TypeError, ValueError):
        polygon = []
    if not 3 <= len(polygon) <= MAX_CORNERS:
        raise UsageError(f"a polygon is a list of 3 to {MAX_CORNERS} corners, each as (x, y)")
    if not all(0 <= value <= 1 for corner in polygon for value in corner):
        raise UsageError("a polygon's corners are shares of the frame from 0 to 1, not pixels")
    edges = _edges(polygon)
    if any(_straddles(a, b) and _straddles(b, a) for a, b in combinations(edges, 2)):
        raise UsageError("the polygon crosses itself; list its corners in order around it")
    if abs(sum(x0 * y1 - x1 * y0 for (x0, y0), (x1, y1) in edges)) / 2 < 1e-6:
        raise UsageError("the polygon has no area")
    return polygon


def _contains(polygon: Corners, x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.bool_]:
    inside = np.zeros(np.broadcast_shapes(x.shape, y.shape), bool)
    for edge in _edges(polygon):
        # The same rounding whichever way round an edge is listed.
        (x0, y0), (x1, y1) = sorted(edge)
        if y0 != y1:
            inside ^= ((y0 > y) != (y1 > y)) & (x < x0 + (y - y0) * (x1 - x0) / (y1 - y0))
    return inside


def _edges(polygon: Corners) -> list[tuple[Corner, Corner]]:
    return list(zip(polygon, [*polygon[1:], polygon[0]], strict=True))


def _straddles(edge: tuple[Corner, Corner], line: tuple[Corner, Corner]) -> bool:
    """Whether the edge's ends lie on different sides of the line."""
    (x0, y0), (x1, y1) = line
    first, second = (round((x1 - x0) * (y - y0) - (y1 - y0) * (x - x0), 12) for x, y in edge)
    return first * second < 0
