"""Noticing when frames are too far apart for what moves in them."""

import math
from collections import deque

import numpy as np

from edgecount.analytics.arrays import Floats
from edgecount.analytics.geometry import LineGeometry
from edgecount.analytics.motion import LONGEST_STEP_S, Motion
from edgecount.analytics.tracker import Tracks

BEGAN_ANEW = "following began anew: whoever was crossing just then is missing"
TOO_FEW_FRAMES = (
    "frames were too far apart: count at least 5 a second, and check the camera's connection"
)
REPEATED_FRAMES = (
    "the camera repeats its frames, and too few are new: have it take at least 5 a second"
)
TOO_FAST = (
    "things pass too fast to be followed: count more frames a second, or put the line where "
    "they are in view for longer"
)
STAMPED_TOO_FAST = (
    "things move too far from frame to frame: check that the video plays at its true speed, and "
    "count more frames a second"
)

# A still scene gives repeats too, but nothing leaps from one of its new frames to the next.
_LEAST_LEAPS = 3
_SURE_SCORE = 0.5
# Objects outrun the tracker if most of the recent sightings that move begin a new track.
_RECENT_S = 2.0
_LEAST_NEW_TRACKS = 6
# Several at once that go more than their size in each frame, and this many sizes a second, are
# easily mixed up. People walk at 7.
_LEAST_RACING = 3
_RACING_SPEED = 25.0
# Of the recent sightings that move. Those who dawdle, or walk towards the camera, never race.
_RACING_SHARE = 0.25
# Among more new tracks than these in a frame, some two would seem to be one thing by chance.
_FEW = 3
_ALIKE_SIZES = 1.3


class MissCheck:
    """It must be given every frame's tracks of one tracker."""

    def __init__(self) -> None:
        self._has_begun = False
        self._leaps = 0
        self._new = 0.0
        self._seen = 0.0
        self._racing = 0.0
        self._glimpses = _Glimpses()

    def cause(self, tracks: Tracks, motion: Motion, geometry: LineGeometry) -> str | None:
        """Why a crossing may have been missed just now, with the remedy."""
        is_glimpsed = self._glimpses.has_crossed(tracks, geometry)
        if tracks.step_s is None:
            is_break = self._has_begun
            self._has_begun = True
            self._new = 0
            self._seen = 0
            self._racing = 0
            if not is_break:
                return None
            return TOO_FEW_FRAMES if motion.frame_step_s > LONGEST_STEP_S else BEGAN_ANEW
        moves = tracks.is_seen & tracks.is_stirring & (tracks.scores > _SURE_SCORE)
        fading = math.exp(-tracks.step_s / _RECENT_S)
        self._new = fading * self._new + np.count_nonzero(moves & tracks.is_new)
        self._seen = fading * self._seen + np.count_nonzero(moves)
        if motion.frame_step_s > LONGEST_STEP_S:
            return TOO_FEW_FRAMES
        if is_glimpsed:
            return TOO_FAST
        if tracks.step_s > LONGEST_STEP_S:
            leaps = np.hypot(*tracks.velocities.T) * tracks.step_s > tracks.sizes
            self._leaps = self._leaps + 1 if (moves & (leaps | tracks.is_new)).any() else 0
            return REPEATED_FRAMES if self._leaps >= _LEAST_LEAPS else None
        self._leaps = 0
        speeds = np.hypot(*tracks.velocities[moves].T) / tracks.sizes[moves]
        racing = np.count_nonzero(speeds > max(_RACING_SPEED, 1 / tracks.step_s))
        self._racing = fading * self._racing + (racing if racing >= _LEAST_RACING else 0)
        if self._racing >= max(_LEAST_NEW_TRACKS, _RACING_SHARE * self._seen):
            return STAMPED_TOO_FAST
        is_outrun = self._new >= max(_LEAST_NEW_TRACKS, self._seen / 2)
        return TOO_FAST if is_outrun else None


class _Glimpses:
    """Things that are seen well on both sides of a line, but too briefly for a firm track."""

    def __init__(self) -> None:
        self._births: dict[int, tuple[int, Floats]] = {}
        """By identity, for the sure tracks that are not firm yet: the frame and the place."""
        self._ended: deque[tuple[int, Floats, float]] = deque(maxlen=2 * _FEW)
        """The frame, the place and the size of those that were seen in one place only."""
        self._frame = 0

    def has_crossed(self, tracks: Tracks, geometry: LineGeometry) -> bool:
        self._frame += 1
        is_sure = tracks.is_stirring & (tracks.scores > _SURE_SCORE)
        new = np.flatnonzero(tracks.is_new & is_sure)
        if len(new) <= _FEW:
            for row in new:
                self._births[int(tracks.identities[row])] = (self._frame, tracks.places[row])
        has_crossed = False
        for row in np.flatnonzero(tracks.is_ending):
            birth = self._births.pop(int(tracks.identities[row]), None)
            if birth is None or tracks.is_firm[row] or not is_sure[row]:
                continue
            frame, first = birth
            size = float(tracks.sizes[row])
            starts = [first] + [
                place
                for other_frame, place, other_size in self._ended
                if abs(frame - other_frame) == 1
                and 1 / _ALIKE_SIZES < size / other_size < _ALIKE_SIZES
            ]
            ends = np.tile(tracks.places[row], (len(starts), 1))
            is_far = np.hypot(*(ends - starts).T) > size
            has_crossed |= bool(geometry.pass_through(np.array(starts), ends)[is_far].any())
            self._ended.append((frame, tracks.places[row], size))
        return has_crossed
