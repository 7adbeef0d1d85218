"""Following objects from frame to frame: a constant-velocity Kalman filter, for all at once.

Norfair needs SciPy and NumPy 1, Roboflow's trackers OpenCV and NumPy 2, and both filter each track
in Python. The constants here are in seconds and in sizes of the object, which for people are heads.
So they hold at any frame rate, and near the camera as well as far from it.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from edgecount.analytics.arrays import Flags, Floats, Integers
from edgecount.analytics.motion import Motion
from edgecount.analytics.pairing import cheapest_first, near_pairs
from edgecount.analytics.sightings import Sightings

PATIENCE_S = 1.5
"""For how long a track goes on without a sighting."""
# What has hardly been seen is more likely noise, and must not capture others for long.
_NEW_PATIENCE_S = 0.6
# Any background has faint peaks, on which a track that has lost its object could stay for ever.
_FAINT_PATIENCE_S = 3.0
# A stream's timestamps may go on smoothly over an outage.
_LONGEST_SILENCE_S = 2 * PATIENCE_S

# A track is firm once its scores, each times its seconds, sum to this.
_FIRM_EVIDENCE = 0.18
_LONGEST_SIGHTING_S = 0.2

# Standard deviations: of a sighting's place, and of the logarithm of its size.
_PLACE = 0.2
_LOG_SIZE = 0.3
# Of a new track's speed, which is at least the second in each frame.
_FIRST_SPEED = 12.0
_FIRST_STEP = 0.8
# Of a speed's change in a second, and as a share of the speed for each size that is travelled.
_SPEED_CHANGE = 2.0
_TURNING = 0.12
# Frames that are closer together than this repeat each other's errors.
_INDEPENDENT_S = 0.1
_SHORTEST_STEP_S = 0.001
_SIZE_OVER_S = 0.3
_SCORE_OVER_S = 0.4

_GATE_DEVIATIONS = 3.5
# People start and stop more suddenly than the filter expects.
_NARROWEST_GATE = 1.5
# The widest gates: of any track, of one that has been lost, and of a lost one that is not firm.
_WIDEST_GATE = 12.0
_LOST_GATE = 4.0
_SHAKY_GATE = 1.5
# A lost track's gate grows by this share of its unseen way. One that stood takes no passer-by.
_STRAYING = 0.5
# Faint peaks are many, so one must lie this near to where a track of known speed is expected.
_FAINT_GATE = 1.0
# A sighting that is further than this from a track needs the picture to have changed there.
_JITTER = 0.5
# One object may have two peaks this close.
_OWN_GROUND = 0.8
# These add to a pair's cost: the first for a low score, the second for a track that is not firm.
_SCORE_WEIGHT = 5.0
_SHAKY_COST = 3.0

# A track whose best score stays below the first, and below the second as a share of another's, may
# be a part of that one: if it is near its head or below it, and their velocities differ little.
_SURE_SCORE = 0.6
_WEAKER = 0.85
_BODY_REACH = 3.0
_BODY_WIDTH = 2.4
_BODY_LENGTH = 6.0
_ALIKE = 0.5

_TRACK = np.dtype(
    [
        ("identity", np.int64),
        ("expected", np.float64, 2),
        ("velocity", np.float64, 2),
        # Along one axis, in sizes: of the place, of both, and of the velocity.
        ("covariance", np.float64, 3),
        ("place", np.float64, 2),
        ("size", np.float64),
        ("score", np.float64),
        ("evidence", np.float64),
        ("recent_score", np.float64),
        ("best_score", np.float64),
        ("unseen_s", np.float64),
        ("uncounted_s", np.float64),
        ("is_stirring", np.bool_),
    ],
    align=True,
)


@dataclass(frozen=True)
class Tracks:
    """All tracks after one frame, oldest first. Each array has a row for each, in pixels."""

    identities: Integers
    """Ascending. A tracker never gives one twice."""
    places: Floats
    """(tracks, 2): x and y where each was last seen."""
    expected: Floats
    """(tracks, 2): where each is believed to be now."""
    velocities: Floats
    """(tracks, 2): in a second, without the movement of the whole picture."""
    sizes: Floats
    may_be_large: bool
    """As in `Sightings`."""
    scores: Floats
    """Of the last sighting."""
    best_scores: Floats
    """The highest mean score that each has had for a while."""
    is_stirring: Flags
    """Whether the picture was changing at the last sighting."""
    is_seen: Flags
    """In this frame."""
    is_new: Flags
    is_firm: Flags
    """Seen well and long enough not to be noise."""
    is_ending: Flags
    """It is listed for the last time."""
    offset: Floats
    """(x, y): how far the whole picture has moved since following began."""
    frame_size: tuple[int, int]
    time: float
    step_s: float | None
    """Since the frame before. None for the first frame, and after a break that ends all tracks."""

    def ended(self) -> "Tracks":
        """For a recording's last frame."""
        return replace(self, is_ending=np.ones_like(self.is_ending))

    def is_part_of_another(self, row: int) -> bool:
        """Whether it is a weak track that moves with a surer one, as a shoulder or a bag does."""
        best = self.best_scores[row]
        if best > _SURE_SCORE:
            return False
        x, y = (self.expected[row] - self.expected).T / self.sizes
        is_below = (np.abs(x) < _BODY_WIDTH / 2) & (y > 0) & (y < _BODY_LENGTH)
        is_on_body = is_below | (np.hypot(x, y) < _BODY_REACH)
        differences = np.hypot(*(self.velocities - self.velocities[row]).T)
        moves_alike = differences < _ALIKE * np.hypot(*self.velocities.T) + self.sizes
        return bool((is_on_body & moves_alike & (best < _WEAKER * self.best_scores)).any())


class Tracker:
    def __init__(self) -> None:
        self._tracks = np.zeros(0, _TRACK)
        self._is_kept: Flags = np.zeros(0, bool)
        self._next_identity = 0
        self._offset: Floats = np.zeros(2)
        self._frame_size: tuple[int, int] | None = None
        self._time = 0.0
        self._clock = 0.0

    def update(self, sightings: Sightings, motion: Motion, time: float, clock: float) -> Tracks:
        """`time` is the frame's own, and `clock` that of its arrival."""
        frame_size = sightings.frame_size
        step_s = self._step_to(frame_size, motion, time, clock)
        reaches = sightings.sizes[:, None] / frame_size / 2
        is_stirring = motion.stirs_at(sightings.places / frame_size, reaches)
        # This copies, so the arrays of earlier `Tracks` never change.
        self._tracks = self._tracks.compress(self._is_kept)
        may_begin = sightings.is_counted.copy()
        if step_s is None:
            self._tracks["unseen_s"] = math.inf
        else:
            steps_s = np.full(len(self._tracks), step_s)
            if motion.is_still and step_s > motion.frame_step_s:
                # Whoever was in sight has stood since, through frames that were left out.
                stand = self._tracks["unseen_s"] == 0
                self._tracks["velocity"][stand] = 0
                steps_s[stand] = max(motion.frame_step_s, _SHORTEST_STEP_S)
            self._predict(steps_s, motion.shift * frame_size)
            rows, own = self._match(sightings, is_stirring)
            self._tracks["unseen_s"] += steps_s
            self._tracks["uncounted_s"] += steps_s
            self._tracks["recent_score"] *= math.exp(-step_s / _SCORE_OVER_S)
            self._correct(rows, sightings, own, is_stirring, step_s)
            may_begin[own] = False
            may_begin[self._second_peaks(rows, sightings, may_begin)] = False
        first_new = self._next_identity
        self._begin(sightings, np.flatnonzero(may_begin), is_stirring, step_s or _INDEPENDENT_S)

        tracks = self._tracks
        is_firm = tracks["evidence"] >= _FIRM_EVIDENCE
        self._is_kept = tracks["unseen_s"] <= np.where(is_firm, PATIENCE_S, _NEW_PATIENCE_S)
        # Whoever comes in at the edge is not the one who has just left there.
        has_left = ((tracks["expected"] < 0) | (tracks["expected"] > frame_size)).any(axis=1)
        self._is_kept &= ~has_left | (tracks["unseen_s"] == 0)
        return Tracks(
            identities=tracks["identity"],
            places=tracks["place"],
            expected=tracks["expected"],
            velocities=tracks["velocity"],
            sizes=tracks["size"],
            may_be_large=sightings.may_be_large,
            scores=tracks["score"],
            best_scores=tracks["best_score"],
            is_stirring=tracks["is_stirring"],
            is_seen=tracks["unseen_s"] == 0,
            is_new=tracks["identity"] >= first_new,
            is_firm=is_firm,
            is_ending=~self._is_kept,
            offset=self._offset,
            frame_size=frame_size,
            time=time,
            step_s=step_s,
        )

    def _step_to(
        self, frame_size: tuple[int, int], motion: Motion, time: float, clock: float
    ) -> float | None:
        step_s = time - self._time
        goes_on = (
            frame_size == self._frame_size
            and 0 <= motion.frame_step_s <= PATIENCE_S
            and clock - self._clock <= _LONGEST_SILENCE_S
        )
        self._frame_size = frame_size
        self._time = time
        self._clock = clock
        return max(step_s, _SHORTEST_STEP_S) if goes_on else None

    def _predict(self, step_s: Floats, shift: Floats) -> None:
        """`step_s` has one for each track."""
        tracks = self._tracks
        self._offset = self._offset + shift
        tracks["place"] += shift
        tracks["expected"] += shift + step_s[:, None] * tracks["velocity"]
        speeds = np.hypot(*tracks["velocity"].T) / tracks["size"]
        noise = step_s * (_SPEED_CHANGE**2 + _TURNING**2 * speeds**3)
        place, both, velocity = tracks["covariance"].T
        place += step_s * (2 * both + step_s * velocity) + noise * step_s**2 / 3
        both += step_s * velocity + noise * step_s / 2
        velocity += noise

    def _match(self, sightings: Sightings, is_stirring: Flags) -> tuple[Integers, Integers]:
        """The rows of the tracks that are seen, and those of their sightings."""
        tracks = self._tracks
        sizes = tracks["size"]
        variances = tracks["covariance"][:, 0] + _PLACE**2
        is_shaky = tracks["evidence"] < _FIRM_EVIDENCE
        is_lost = tracks["unseen_s"] >= _INDEPENDENT_S - _SHORTEST_STEP_S
        ways = np.hypot(*(tracks["expected"] - tracks["place"]).T) / sizes
        lost_gates = np.minimum(_SHAKY_GATE + _STRAYING * ways, _LOST_GATE)
        widest = np.where(is_lost, np.where(is_shaky, _SHAKY_GATE, lost_gates), _WIDEST_GATE)
        gates = (_GATE_DEVIATIONS * np.sqrt(variances)).clip(_NARROWEST_GATE, widest)
        rows, near, squares = near_pairs(tracks["expected"], gates * sizes, sightings.places)

        size = sizes[rows]
        growth = np.log(sightings.sizes[near] / size) / _LOG_SIZE
        costs = squares / (size**2 * variances[rows]) + growth**2
        has_moved = np.hypot(*(sightings.places[near] - tracks["place"][rows]).T) > _JITTER * size
        is_possible = (np.abs(growth) < _GATE_DEVIATIONS) & (is_stirring[near] | ~has_moved)
        is_near = (squares < (_FAINT_GATE * size) ** 2) | (is_shaky & ~is_lost)[rows]
        may_be_faint = (
            is_near & is_stirring[near] & (tracks["uncounted_s"][rows] < _FAINT_PATIENCE_S)
        )
        is_possible &= sightings.is_counted[near] | may_be_faint
        costs += (2 * np.log(variances) + _SHAKY_COST * is_shaky)[rows]
        costs -= _SCORE_WEIGHT * np.log(sightings.scores[near] + 1e-3)
        return cheapest_first(rows[is_possible], near[is_possible], costs[is_possible])

    def _correct(
        self, rows: Integers, sightings: Sightings, own: Integers, is_stirring: Flags, step_s: float
    ) -> None:
        seen = self._tracks.take(rows)
        covariance = seen["covariance"]
        noise = _PLACE**2 * max(_INDEPENDENT_S / step_s, 1)
        gains = covariance[:, :2] / (covariance[:, :1] + noise)
        surprise = sightings.places[own] - seen["expected"]
        seen["expected"] += gains[:, :1] * surprise
        seen["velocity"] += gains[:, 1:] * surprise
        covariance -= gains[:, [0, 0, 1]] * covariance[:, [0, 1, 1]]
        seen["size"] *= (sightings.sizes[own] / seen["size"]) ** min(step_s / _SIZE_OVER_S, 0.5)
        _note_sighting(seen, sightings, own, is_stirring, step_s)
        self._tracks.put(rows, seen)

    def _second_peaks(self, rows: Integers, sightings: Sightings, is_free: Flags) -> Integers:
        """The free sightings that lie on the object of a track in `rows`."""
        free = np.flatnonzero(is_free)
        if not len(free):
            return free
        radii = _OWN_GROUND * self._tracks["size"][rows]
        return free[near_pairs(self._tracks["place"][rows], radii, sightings.places[free])[1]]

    def _begin(
        self, sightings: Sightings, own: Integers, is_stirring: Flags, step_s: float
    ) -> None:
        if not len(own):
            return
        new = np.zeros(len(own), _TRACK)
        new["identity"] = self._next_identity + np.arange(len(own))
        self._next_identity += len(own)
        new["expected"] = sightings.places[own]
        new["covariance"] = _PLACE**2, 0, max(_FIRST_SPEED, _FIRST_STEP / step_s) ** 2
        new["size"] = sightings.sizes[own]
        _note_sighting(new, sightings, own, is_stirring, step_s)
        # One sighting alone, however sure, is never firm.
        new["evidence"] = np.minimum(new["evidence"], 0.9 * _FIRM_EVIDENCE)
        self._tracks = np.concatenate([self._tracks, new], dtype=_TRACK)


def _note_sighting(
    tracks: np.ndarray, sightings: Sightings, own: Integers, is_stirring: Flags, step_s: float
) -> None:
    tracks["place"] = sightings.places[own]
    tracks["score"] = sightings.scores[own]
    tracks["evidence"] += tracks["score"] * min(step_s, _LONGEST_SIGHTING_S)
    tracks["recent_score"] += tracks["score"] * (1 - math.exp(-step_s / _SCORE_OVER_S))
    tracks["best_score"] = np.maximum(tracks["best_score"], tracks["recent_score"])
    tracks["unseen_s"] = 0
    tracks["uncounted_s"] *= ~sightings.is_counted[own]
    tracks["is_stirring"] = is_stirring[own]
