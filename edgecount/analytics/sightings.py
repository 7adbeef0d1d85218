"""What a model saw in one frame, in the form that tracking needs."""

from dataclasses import dataclass

import numpy as np

from edgecount.analytics.arrays import Flags, Floats
from edgecount.runtime.polygons import Region
from edgecount.runtime.results import Result

# For a model that gives no sizes, as a share of the frame's longer side.
_USUAL_SIZE = 0.025
# Only a student's objects have scores on a common scale. All other points get this one.
_USUAL_SCORE = 0.6


@dataclass(frozen=True)
class Sightings:
    """Each array has a row for each. Lengths are pixels of the upright frame."""

    places: Floats
    """(sightings, 2): x and y."""
    scores: Floats
    sizes: Floats
    is_counted: Flags
    """The others are too faint to be counted. They continue a track, but begin none."""
    frame_size: tuple[int, int]
    """(width, height)."""
    may_be_large: bool = False
    """They are things that were taught by points alone, so `sizes` are only the usual one."""

    @classmethod
    def of(cls, result: Result, region: Region | None = None) -> "Sightings":
        points = result.require_points()
        frame_size = (result.width, result.height)
        rows = np.empty((len(points), 4))
        rows[:, :3] = points
        if result.faint is not None:
            rows = np.concatenate([rows, result.faint])
        if not result.are_objects:
            rows[:, 2] = _USUAL_SCORE
        if result.sizes is None:
            rows[:, 3] = _USUAL_SIZE * max(frame_size)
        else:
            rows[: len(points), 3] = result.sizes
        is_counted = np.arange(len(rows)) < len(points)
        if region:
            is_inside = region.holds(rows[:, :2] / frame_size)
            rows = rows[is_inside]
            is_counted = is_counted[is_inside]
        may_be_large = result.are_objects and result.sizes is None
        return cls(rows[:, :2], rows[:, 2], rows[:, 3], is_counted, frame_size, may_be_large)
