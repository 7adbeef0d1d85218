"""Counting one class's crossings of a camera's lines, and knowing when some may be missed."""

import math
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecount.analytics.settings import Line
from edgecount.analytics.tracker import PATIENCE_S, Floats, Tracker

LONGEST_STEP_S = 0.35
"""With more time than this between two counted frames, crossings may be missed."""

# In shares of the frame's longer side. Whoever sways about a line within the first has not
# crossed it, unless their track ends beyond the second.
_SWAY, _NOISE = 0.025, 0.005
# Objects outrun the tracker if most of the recent points begin a new track.
_RECENT_S, _LEAST_NEW_TRACKS = 2.0, 6
# Among more new points than these, some three would be in line by chance.
_FEW, _STRAIGHT = 3, 0.04
# A stream's timestamps may go on smoothly over an outage.
_LONGEST_SILENCE_S = 2 * PATIENCE_S
_SIDE, _DISTANCE, _ALONG, _PASSED = range(4)
"""A track's notes for each line: the side where it counts as being (1 inside, -1 outside, 0 not
known yet); how far inside and how far along it last was; whether it last changed sides between the
line's ends."""


class Crossings:
    def __init__(self, lines: list[Line]) -> None:
        self.lines = lines
        self._tracker = Tracker(4 * len(lines))
        self._size: tuple[int, int] | None = None
        self._time = self._clock = self._new = self._seen = 0.0
        self._newcomers: deque[tuple[float, Floats]] = deque(maxlen=3)

    def update(
        self, points: NDArray[Any], size: tuple[int, int], time: float, clock: float
    ) -> tuple[NDArray[np.int64], bool]:
        """The new crossings as (lines, 2), in and out; and whether some may have been missed.

        `points` begin with x and y in pixels of a frame of `size`. `time` is the frame's own, and
        `clock` when it came.
        """
        step_s, waited_s, size_before = time - self._time, clock - self._clock, self._size
        self._time, self._clock, self._size = time, clock, size
        places = points[:, :2].astype(np.float64) / max(size)
        if size != size_before or not 0 <= step_s <= PATIENCE_S or waited_s > _LONGEST_SILENCE_S:
            # Those who were last seen across a line have crossed it.
            crossed = self._crossed(np.ones_like(self._tracker.is_lost), size_before or size)
            self._tracker, self._new, self._seen = Tracker(4 * len(self.lines)), 0, 0
            self._tracker.update(places, 0)
            self._crossed(self._tracker.is_lost, size)
            return crossed, size_before is not None
        fading = math.exp(-step_s / _RECENT_S)
        self._newcomers.append((time, new := self._tracker.update(places, step_s)))
        self._new = fading * self._new + len(new)
        self._seen = fading * self._seen + len(places)
        is_outrun = self._new >= max(_LEAST_NEW_TRACKS, self._seen / 2) or self._has_a_runner(size)
        return self._crossed(self._tracker.is_lost, size), step_s > LONGEST_STEP_S or is_outrun

    def _has_a_runner(self, size: tuple[int, int]) -> bool:
        """Whether new tracks began in three frames running, evenly spaced, across a line."""
        if len(self._newcomers) < 3 or not all(0 < len(new) <= _FEW for _, new in self._newcomers):
            return False
        (start, first), (between, second), (end, third) = self._newcomers
        ways = third[:, None] - first
        expected = first + ways * (between - start) / ((end - start) or 1)
        misses = np.linalg.norm(expected - second[:, None, None], axis=-1)
        before, after = (self._measured(places, size)[0] for places in (first, third))
        is_across = (after[:, None] * before < 0).any(axis=-1)
        return bool(((misses < _STRAIGHT * np.linalg.norm(ways, axis=-1)) & is_across).any())

    def _crossed(self, is_ending: NDArray[np.bool_], size: tuple[int, int]) -> NDArray[np.int64]:
        tracker = self._tracker
        notes = tracker.notes.reshape(len(tracker.notes), 4, len(self.lines))
        side, (distance, along) = notes[:, _SIDE], self._measured(tracker.places, size)
        if (changed := (distance >= 0) != (notes[:, _DISTANCE] >= 0)).any():
            before, along_before = notes[:, _DISTANCE][changed], notes[:, _ALONG][changed]
            share = before / (before - distance[changed])
            where = along_before + share * (along[changed] - along_before)
            notes[:, _PASSED][changed] = (where >= 0) & (where <= 1)
        notes[:, _DISTANCE], notes[:, _ALONG] = distance, along
        needed = np.where(is_ending, _NOISE, _SWAY)[:, None]
        is_across = (side * distance < -needed) & tracker.is_firm[:, None]
        counts = is_across & (notes[:, _PASSED] > 0)
        crossed = np.c_[(counts & (side < 0)).sum(axis=0), (counts & (side > 0)).sum(axis=0)]
        settles = is_across | ((side == 0) & (np.abs(distance) > _NOISE))
        side[settles] = np.sign(distance[settles])
        return crossed

    def _measured(self, places: Floats, size: tuple[int, int]) -> tuple[Floats, Floats]:
        """Each (places, lines): the distance towards the inside, and the share of the way along."""
        corners = np.array([(*line.points, line.inside) for line in self.lines])
        start, end, inside = corners.transpose(1, 0, 2) * size / max(size)
        length = np.linalg.norm(end - start, axis=1, keepdims=True)
        forward = (end - start) / length
        inward = forward[:, ::-1] * (1, -1)
        inward *= np.sign(((inside - start) * inward).sum(axis=1, keepdims=True))
        distance, along = (
            places @ axis.T - (start * axis).sum(axis=1) for axis in (inward, forward / length)
        )
        return distance, along
