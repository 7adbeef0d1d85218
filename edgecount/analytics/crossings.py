"""Counting the crossings that tracks make, and noticing when some may have been missed."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgecount.analytics.settings import Line
from edgecount.analytics.tracker import Floats, Integers, Tracks

LONGEST_STEP_S = 0.35
"""With more time than this between two counted frames, crossings may be missed."""

# In shares of the frame's longer side. Whoever sways about a line within the first has not
# crossed it, unless their track ends beyond the second.
_SWAY = 0.025
_NOISE = 0.005
# Objects outrun the tracker if most of the recent points begin a new track.
_RECENT_S = 2.0
_LEAST_NEW_TRACKS = 6
# Among more new points than these, some three would be in line by chance.
_FEW = 3
_STRAIGHT = 0.04

# What is remembered of a track for one line.
_RELATION = np.dtype(
    [
        # Where it counts as being: 1 inside, -1 outside, 0 not known yet.
        ("side", np.float64),
        # How far inside, and how far along, it was last seen.
        ("distance", np.float64),
        ("along", np.float64),
        # Whether it last changed sides between the line's ends.
        ("has_passed", np.bool_),
    ],
    align=True,
)


@dataclass(frozen=True)
class Crossing:
    line: str
    direction: Literal["in", "out"]
    seconds_ago: float = 0.0
    """From the crossing to the frame that made it certain."""


class Crossings:
    """It must be given every frame's tracks of one tracker."""

    def __init__(self, lines: list[Line]) -> None:
        self._lines = lines
        self._identities: Integers = np.zeros(0, np.int64)
        self._relations = np.zeros((0, len(lines)), _RELATION)

    def update(self, tracks: Tracks) -> Integers:
        """The new crossings as (lines, 2): in and out."""
        self._align_with(tracks)
        self._move(tracks)
        side = self._relations["side"]
        distance = self._relations["distance"]
        needed = np.where(tracks.is_ending, _NOISE, _SWAY)[:, None]
        is_across = (side * distance < -needed) & tracks.is_firm[:, None]
        counts = is_across & self._relations["has_passed"]
        crossed = np.c_[(counts & (side < 0)).sum(axis=0), (counts & (side > 0)).sum(axis=0)]
        settles = is_across | ((side == 0) & (np.abs(distance) > _NOISE))
        side[settles] = np.sign(distance[settles])
        return crossed

    def _align_with(self, tracks: Tracks) -> None:
        """Leave a row for each of the tracks. New ones come last, and begin with zeros."""
        rows = np.searchsorted(self._identities, tracks.identities[~tracks.is_new])
        relations = np.zeros((len(tracks.identities), len(self._lines)), _RELATION)
        relations[: len(rows)] = self._relations.take(rows, axis=0)
        self._relations = relations
        self._identities = tracks.identities

    def _move(self, tracks: Tracks) -> None:
        last_distance = self._relations["distance"]
        last_along = self._relations["along"]
        distance, along = _measured(self._lines, tracks.places, tracks.size)
        # The others may have been seen in a frame of another size.
        is_seen = tracks.is_seen[:, None]
        changed = is_seen & ((distance >= 0) != (last_distance >= 0))
        if changed.any():
            share = last_distance[changed] / (last_distance[changed] - distance[changed])
            where = last_along[changed] + share * (along[changed] - last_along[changed])
            self._relations["has_passed"][changed] = (where >= 0) & (where <= 1)
        np.copyto(last_distance, distance, where=is_seen)
        np.copyto(last_along, along, where=is_seen)


class MissCheck:
    """Notices frames that are too far apart for what moves in them."""

    def __init__(self, lines: list[Line]) -> None:
        self._lines = lines
        self._has_begun = False
        self._new = 0.0
        self._seen = 0.0
        self._newcomers: deque[tuple[float, Floats]] = deque(maxlen=3)

    def may_have_missed(self, tracks: Tracks) -> bool:
        if tracks.step_s is None:
            is_break = self._has_begun
            self._has_begun = True
            self._new = self._seen = 0
            return is_break
        self._newcomers.append((tracks.time, tracks.places[tracks.is_new]))
        fading = math.exp(-tracks.step_s / _RECENT_S)
        self._new = fading * self._new + int(np.count_nonzero(tracks.is_new))
        self._seen = fading * self._seen + int(np.count_nonzero(tracks.is_seen))
        is_outrun = self._new >= max(_LEAST_NEW_TRACKS, self._seen / 2)
        return tracks.step_s > LONGEST_STEP_S or is_outrun or self._has_a_runner(tracks.size)

    def _has_a_runner(self, size: tuple[int, int]) -> bool:
        """Whether new tracks began in three frames running, evenly spaced, across a line."""
        if len(self._newcomers) < 3 or not all(0 < len(new) <= _FEW for _, new in self._newcomers):
            return False
        (start, first), (between, second), (end, third) = self._newcomers
        ways = third[:, None] - first
        expected = first + ways * (between - start) / ((end - start) or 1)
        misses = np.linalg.norm(expected - second[:, None, None], axis=-1)
        before, _ = _measured(self._lines, first, size)
        after, _ = _measured(self._lines, third, size)
        is_across = (after[:, None] * before < 0).any(axis=-1)
        return bool(((misses < _STRAIGHT * np.linalg.norm(ways, axis=-1)) & is_across).any())


def _measured(lines: list[Line], places: Floats, size: tuple[int, int]) -> tuple[Floats, Floats]:
    """Each (places, lines): the distance towards the inside, and the share of the way along."""
    corners = np.array([(*line.points, line.inside) for line in lines])
    start, end, inside = corners.transpose(1, 0, 2) * size / max(size)
    length = np.linalg.norm(end - start, axis=1, keepdims=True)
    forward = (end - start) / length
    inward = forward[:, ::-1] * (1, -1)
    inward *= np.sign(((inside - start) * inward).sum(axis=1, keepdims=True))
    distance = places @ inward.T - (start * inward).sum(axis=1)
    along = (places @ forward.T - (start * forward).sum(axis=1)) / length.T
    return distance, along
