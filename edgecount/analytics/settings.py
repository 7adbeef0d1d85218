"""Masks, zones, lines and alerts, as a site file gives them."""

import math
from typing import Annotated

from msgspec import Meta

from edgecount.runtime.polygons import MAX_CORNERS, checked_polygon
from edgecount.tables import Name, Seconds, Table

_LEAST_LENGTH = 0.005
_LEAST_MARGIN = 0.03

Limit = Annotated[float, Meta(ge=0, le=1e9)]
Place = tuple[float, float]
Polygon = Annotated[list[Place], Meta(min_length=3, max_length=MAX_CORNERS)]
"""Corners as (x, y), from (0, 0) at the top left to (1, 1) at the bottom right."""


class Mask(Table, frozen=True, kw_only=True):
    polygon: Polygon

    def __post_init__(self) -> None:
        checked_polygon(self.polygon)


class Zone(Mask, frozen=True, kw_only=True):
    name: Name
    dwell: bool = False
    """Whether to measure how long objects stay in it."""


class Line(Table, frozen=True, kw_only=True):
    name: Name
    points: tuple[Place, Place]
    inside: Place
    """A crossing towards this point's side is "in"."""

    def __post_init__(self) -> None:
        (x0, y0), (x1, y1), (x, y) = corners = (*self.points, self.inside)
        if not all(0 <= value <= 1 for corner in corners for value in corner):
            raise ValueError("a line's points are shares of the frame from 0 to 1, not pixels")
        if (length := math.hypot(x1 - x0, y1 - y0)) < _LEAST_LENGTH:
            raise ValueError("the line's two ends are in one place")
        if abs((x1 - x0) * (y - y0) - (y1 - y0) * (x - x0)) / length < _LEAST_LENGTH:
            raise ValueError("`inside` lies in line with its ends; put it to one side")
        margins = (max(x0, x1), max(y0, y1), 1 - min(x0, x1), 1 - min(y0, y1))
        if round(min(margins), 6) < _LEAST_MARGIN:
            raise ValueError(
                "it runs along the frame's edge, so nothing can be seen on both sides of it; move "
                f"it at least {_LEAST_MARGIN} inwards"
            )


class Alert(Table, frozen=True, kw_only=True, rename={"class_name": "class"}):
    name: Name
    above: Limit | None = None
    below: Limit | None = None
    hold: Seconds = 10.0
    zone: Name | None = None
    class_name: Name | None = None

    def __post_init__(self) -> None:
        if self.above is None and self.below is None:
            raise ValueError("an alert needs `above` or `below`")
        if self.below is not None and self.above is not None and self.below > self.above:
            raise ValueError("with `below` over `above`, the alert would always be on")
        if self.below == 0:
            raise ValueError("no count is below 0; for an empty view, give `below = 0.5`")

    def is_met(self, count: float) -> bool:
        is_high = self.above is not None and count > self.above
        return is_high or (self.below is not None and count < self.below)
