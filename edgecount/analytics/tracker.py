"""A tracker for crowds of points: a constant-velocity Kalman filter, for all tracks at once.

Norfair needs SciPy and NumPy 1, Roboflow's trackers OpenCV and NumPy 2, and both filter each track
in Python. Lengths here are shares of the frame's longer side, and times are seconds.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

PATIENCE_S = 1.5
"""For how long a track goes on without a point."""

# Standard deviations: of a point, of a new track's speed, and of a speed's change in a second.
_PLACE, _FIRST_SPEED, _SPEED_CHANGE = 0.005, 0.4, 0.06
# Near the camera, where things are fast, their speed changes by this share of it as well.
_RELATIVE_CHANGE = 0.3
_GATE_DEVIATIONS, _WIDEST_GATE = 3.5, 0.3
# A point that shows only once or twice is more likely noise, and must not capture others for long.
_FIRM_HITS, _NEW_PATIENCE_S = 3, 0.35
# Nor from afar, once it has missed a frame.
_SHAKY_GATE = 0.04


class Tracker:
    """Each track carries a row of `notes` for the caller, which begin as zeros."""

    def __init__(self, notes: int) -> None:
        self.notes: Floats = np.zeros((0, notes))
        self.places: Floats = np.zeros((0, 2))
        """(tracks, 2): where each was last seen."""
        self._motion: Floats = np.zeros((0, 2, 2))  # The filter's place and its velocity.
        self._doubt: Floats = np.zeros((0, 3))  # Their variances, with their covariance between.
        self._hits: NDArray[np.int64] = np.zeros(0, np.int64)
        self._unseen_s: Floats = np.zeros(0)

    @property
    def is_firm(self) -> NDArray[np.bool_]:
        return self._hits >= _FIRM_HITS

    @property
    def is_lost(self) -> NDArray[np.bool_]:
        """The next `update` drops these."""
        return self._unseen_s > np.where(self.is_firm, PATIENCE_S, _NEW_PATIENCE_S)

    def update(self, points: Floats, step_s: float) -> Floats:
        """Take the next frame's (points, 2). Returns those that begin a new track."""
        kept = ~self.is_lost
        motion, (place, both, speed) = self._motion[kept], self._doubt[kept].T
        motion[:, 0] += step_s * motion[:, 1]
        change = step_s * (_SPEED_CHANGE**2 + ((_RELATIVE_CHANGE * motion[:, 1]) ** 2).sum(axis=1))
        place = place + step_s * (2 * both + step_s * speed) + change * step_s**2 / 3
        doubt = np.c_[place, both + step_s * speed + change * step_s / 2, speed + change]
        variance = place + _PLACE**2
        is_shaky = ~self.is_firm[kept] & (self._unseen_s[kept] > 0)
        widest = np.where(is_shaky, _SHAKY_GATE, _WIDEST_GATE)
        gates = np.minimum(_GATE_DEVIATIONS * np.sqrt(variance), widest)
        tracks, own = _pairs(motion[:, 0], variance, gates, points)

        gains = doubt[tracks, :2] / variance[tracks, None]
        motion[tracks] += gains[..., None] * (points[own] - motion[tracks, 0])[:, None]
        doubt[tracks] -= gains[:, [0, 0, 1]] * doubt[tracks][:, [0, 1, 1]]
        places, hits, unseen_s = self.places[kept], self._hits[kept], self._unseen_s[kept] + step_s
        places[tracks], unseen_s[tracks] = points[own], 0
        hits[tracks] += 1

        count = len(new := np.delete(points, own, axis=0))
        self._motion = np.concatenate([motion, np.stack([new, 0 * new], axis=1)])
        self._doubt = np.concatenate([doubt, np.full((count, 3), (_PLACE**2, 0, _FIRST_SPEED**2))])
        self.places = np.concatenate([places, new])
        self._hits = np.concatenate([hits, np.ones(count, np.int64)])
        self._unseen_s = np.concatenate([unseen_s, np.zeros(count)])
        self.notes = np.concatenate([self.notes[kept], np.zeros((count, self.notes.shape[1]))])
        return new


def _pairs(
    expected: Floats, variance: Floats, gates: Floats, points: Floats
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Tracks and their points, the likeliest pair first. Only near ones are compared."""
    by_x = np.argsort(points[:, 0])
    first, end = np.searchsorted(points[by_x, 0], (expected[:, 0] - gates, expected[:, 0] + gates))
    tracks = np.repeat(np.arange(len(expected)), sizes := end - first)
    near = by_x[np.arange(len(tracks)) + np.repeat(end - sizes.cumsum(), sizes)]
    squares = sum((points[:, axis][near] - expected[:, axis][tracks]) ** 2 for axis in (0, 1))
    inside = np.flatnonzero(squares <= (gates**2)[tracks])
    tracks, near, squares = tracks[inside], near[inside], np.take(squares, inside)
    order = np.argsort(squares / variance[tracks] + 2 * np.log(variance[tracks]))
    chosen: dict[int, int] = {}
    taken = set()
    for track, point in zip(tracks[order].tolist(), near[order].tolist(), strict=True):
        if track not in chosen and point not in taken:
            chosen[track] = point
            taken.add(point)
    return np.fromiter(chosen, np.int64), np.fromiter(chosen.values(), np.int64)
