"""A tracker for crowds of points: a constant-velocity Kalman filter, for all tracks at once.

Norfair needs SciPy and NumPy 1, Roboflow's trackers OpenCV and NumPy 2, and both filter each track
in Python. Lengths here are shares of the frame's longer side, and times are seconds.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

_PATIENCE_S = 1.5
"""For how long a track goes on without a point."""
# A stream's timestamps may go on smoothly over an outage.
_LONGEST_SILENCE_S = 2 * _PATIENCE_S

# Standard deviations: of a point, of a new track's speed, and of a speed's change in a second.
_PLACE = 0.005
_FIRST_SPEED = 0.4
_SPEED_CHANGE = 0.06
# Near the camera, where things are fast, their speed changes by this share of it as well.
_RELATIVE_CHANGE = 0.3
_GATE_DEVIATIONS = 3.5
_WIDEST_GATE = 0.3
# A point that shows only once or twice is more likely noise, and must not capture others for long.
_FIRM_HITS = 3
_NEW_PATIENCE_S = 0.35
# Nor from afar, once it has missed a frame.
_SHAKY_GATE = 0.04


@dataclass(frozen=True)
class Tracks:
    """All tracks after one frame, oldest first. Each array has a row for each."""

    identities: Integers
    """Ascending. A tracker never gives one twice."""
    places: Floats
    """(tracks, 2): x and y where each was last seen."""
    is_seen: Flags
    """In this frame."""
    is_new: Flags
    is_firm: Flags
    """Seen often enough not to be noise."""
    is_ending: Flags
    """It is listed for the last time."""
    size: tuple[int, int]
    """The frame's (width, height) in pixels."""
    time: float
    step_s: float | None
    """Since the frame before. None for the first frame, and after a break that ends all tracks."""


class Tracker:
    def __init__(self) -> None:
        self._identities: Integers = np.zeros(0, np.int64)
        self._places: Floats = np.zeros((0, 2))
        self._states: Floats = np.zeros((0, 2, 2))  # The filter's place and its velocity.
        self._covariances: Floats = np.zeros((0, 3))  # Of the place, of both, of the velocity.
        self._hits: Integers = np.zeros(0, np.int64)
        self._unseen_s: Floats = np.zeros(0)
        self._is_kept: Flags = np.zeros(0, bool)
        self._next_identity = 0
        self._size: tuple[int, int] | None = None
        self._time = 0.0
        self._clock = 0.0

    def update(
        self, points: NDArray[Any], size: tuple[int, int], time: float, clock: float
    ) -> Tracks:
        """`points` begin with x and y in pixels. `time` is the frame's own, `clock` its arrival."""
        step_s = self._step_to(size, time, clock)
        places = points[:, :2].astype(np.float64) / max(size)
        self._drop_ended()
        if step_s is None:
            self._unseen_s += math.inf
        else:
            self._predict(step_s)
            tracks, own = self._match(places)
            self._unseen_s += step_s
            self._correct(tracks, places[own])
            places = np.delete(places, own, axis=0)
        first_new = self._next_identity
        self._begin(places)
        is_firm = self._hits >= _FIRM_HITS
        self._is_kept = self._unseen_s <= np.where(is_firm, _PATIENCE_S, _NEW_PATIENCE_S)
        return Tracks(
            identities=self._identities,
            places=self._places,
            is_seen=self._unseen_s == 0,
            is_new=self._identities >= first_new,
            is_firm=is_firm,
            is_ending=~self._is_kept,
            size=size,
            time=time,
            step_s=step_s,
        )

    def _step_to(self, size: tuple[int, int], time: float, clock: float) -> float | None:
        step_s = time - self._time
        goes_on = (
            size == self._size
            and 0 <= step_s <= _PATIENCE_S
            and clock - self._clock <= _LONGEST_SILENCE_S
        )
        self._size = size
        self._time = time
        self._clock = clock
        return step_s if goes_on else None

    def _drop_ended(self) -> None:
        """It copies, so the arrays of earlier `Tracks` never change."""
        kept = self._is_kept
        self._identities = self._identities[kept]
        self._places = self._places[kept]
        self._states = self._states[kept]
        self._covariances = self._covariances[kept]
        self._hits = self._hits[kept]
        self._unseen_s = self._unseen_s[kept]

    def _predict(self, step_s: float) -> None:
        velocities = self._states[:, 1]
        self._states[:, 0] += step_s * velocities
        noise = step_s * (_SPEED_CHANGE**2 + ((_RELATIVE_CHANGE * velocities) ** 2).sum(axis=1))
        place, both, velocity = self._covariances.T
        self._covariances = np.c_[
            place + step_s * (2 * both + step_s * velocity) + noise * step_s**2 / 3,
            both + step_s * velocity + noise * step_s / 2,
            velocity + noise,
        ]

    def _match(self, places: Floats) -> tuple[Integers, Integers]:
        variances = self._covariances[:, 0] + _PLACE**2
        is_shaky = (self._hits < _FIRM_HITS) & (self._unseen_s > 0)
        widest = np.where(is_shaky, _SHAKY_GATE, _WIDEST_GATE)
        gates = np.minimum(_GATE_DEVIATIONS * np.sqrt(variances), widest)
        return _pairs(self._states[:, 0], variances, gates, places)

    def _correct(self, tracks: Integers, places: Floats) -> None:
        covariances = self._covariances[tracks]
        gains = covariances[:, :2] / (covariances[:, :1] + _PLACE**2)
        self._states[tracks] += gains[..., None] * (places - self._states[tracks, 0])[:, None]
        self._covariances[tracks] -= gains[:, [0, 0, 1]] * covariances[:, [0, 1, 1]]
        self._places[tracks] = places
        self._unseen_s[tracks] = 0
        self._hits[tracks] += 1

    def _begin(self, places: Floats) -> None:
        count = len(places)
        if not count:
            return
        identities = self._next_identity + np.arange(count)
        self._next_identity += count
        states = np.stack([places, np.zeros_like(places)], axis=1)
        covariances = np.full((count, 3), (_PLACE**2, 0, _FIRST_SPEED**2))
        self._identities = np.concatenate([self._identities, identities])
        self._places = np.concatenate([self._places, places])
        self._states = np.concatenate([self._states, states])
        self._covariances = np.concatenate([self._covariances, covariances])
        self._hits = np.concatenate([self._hits, np.ones(count, np.int64)])
        self._unseen_s = np.concatenate([self._unseen_s, np.zeros(count)])


def _pairs(
    expected: Floats, variance: Floats, gates: Floats, points: Floats
) -> tuple[Integers, Integers]:
    """Tracks and their points, the likeliest pair first. Only near ones are compared."""
    by_x = np.argsort(points[:, 0])
    first, end = np.searchsorted(points[by_x, 0], (expected[:, 0] - gates, expected[:, 0] + gates))
    sizes = end - first
    tracks = np.repeat(np.arange(len(expected)), sizes)
    near = by_x[np.arange(len(tracks)) + np.repeat(end - sizes.cumsum(), sizes)]
    squares = sum((points[:, axis][near] - expected[:, axis][tracks]) ** 2 for axis in (0, 1))
    inside = np.flatnonzero(squares <= (gates**2)[tracks])
    tracks = tracks[inside]
    near = near[inside]
    order = np.argsort(np.take(squares, inside) / variance[tracks] + 2 * np.log(variance[tracks]))
    chosen: dict[int, int] = {}
    taken = set()
    for track, point in zip(tracks[order].tolist(), near[order].tolist(), strict=True):
        if track not in chosen and point not in taken:
            chosen[track] = point
            taken.add(point)
    return np.fromiter(chosen, np.int64), np.fromiter(chosen.values(), np.int64)
