"""How long objects stay in a zone.

A stay outlasts its track. In a queue people hide each other, so a track that is lost within the
zone is joined to one that begins near it. Joining the wrong two leaves the mean as it is.
"""

import math
import statistics
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from edgecount.analytics.arrays import Floats
from edgecount.analytics.motion import LONGEST_STEP_S
from edgecount.analytics.tracker import Tracks
from edgecount.runtime.polygons import Region

TOO_SLOW = "frames were too far apart for dwell: count at least 5 a second"

_RECENT_S = 600.0
# Dwell is doubtful once most of about this many frames have come late. One outage does no harm.
_RECENT_FRAMES = 10
_MOST_STAYS = 10_000
_LOOK_EVERY_S = 0.19
_SHORTEST_STAY_S = 2.0
# Whoever steps out for less than this has not left.
_LEFT_AFTER_S = 2.0
_LOST_AFTER_S = 0.5
# A second track may begin on someone this long before the first is lost.
_OVERLAP_S = 2.0
_SLIP_S = 1.0
_LONGEST_HIDDEN_S = 20.0
# Whoever is lost or found within this much walking of the zone's edge is leaving or arriving.
_NEAR_EDGE_S = 0.7

# In sizes, and sizes a second.
_WALKING_SPEED = 3.0
_REACH = 3.0
_QUEUE_SPEED = 1.0
_STRAYING = 0.2
# A face on a poster never gets this far from where it was first seen.
_LEAST_WAY = 1.5


@dataclass
class _Stay:
    """Times are the frames' own, and places are pixels."""

    start: float
    first_place: Floats
    first_velocity: Floats
    appeared: bool
    """Within the zone, so that it may be the rest of another stay."""
    is_whole: bool
    """Whether it began while the zone was watched."""
    last_inside: float
    place: Floats
    velocity: Floats
    size: float
    heading: Floats = field(default_factory=lambda: np.zeros(2))
    """The direction of its last steps, of length 1."""
    has_moved: bool = False
    is_leaving: bool = False

    def is_over(self, time: float) -> bool:
        return time - self.last_inside > (_LEFT_AFTER_S if self.is_leaving else _LONGEST_HIDDEN_S)

    def go_on_from(self, earlier: "_Stay") -> None:
        self.start = earlier.start
        self.first_place = earlier.first_place
        self.first_velocity = earlier.first_velocity
        self.appeared = earlier.appeared
        self.is_whole = earlier.is_whole
        self.heading = self.heading if self.heading.any() else earlier.heading
        self.has_moved |= earlier.has_moved

    def remoteness(self, later: "_Stay") -> float:
        """Above 1 if `later` cannot be the rest of it."""
        gap_s = later.start - self.last_inside
        if gap_s < -_OVERLAP_S or later.start <= self.start:
            return math.inf
        # One who walks the other way, as through a door, is somebody else.
        if self.velocity @ later.first_velocity < -((_WALKING_SPEED * self.size) ** 2):
            return math.inf
        speed = _QUEUE_SPEED * self.size + math.hypot(*self.velocity)
        way = later.first_place - self.place
        # The hidden move on with the queue. Whoever turns up at its far end is a newcomer.
        onwards = min(max(float(way @ self.heading), 0), speed * max(gap_s, 0))
        reach = (_REACH + _STRAYING * max(gap_s, 0)) * self.size
        remoteness = math.dist(way, onwards * self.heading) / reach
        # As a queue moves up, its tracks may all slip by one: one ends here, and one begins there.
        return min(remoteness, 1) if abs(gap_s) < _SLIP_S else remoteness


class Dwell:
    """For one zone. It must be given the tracks of one tracker."""

    def __init__(self, region: Region) -> None:
        self.mean_s: float | None = None
        """Of the stays that have ended lately."""
        self.doubt: str | None = None
        self._region = region
        self._late_share = 0.0
        self._doubtful_until = -math.inf
        self._stays: dict[int, _Stay] = {}
        self._seen_outside: set[int] = set()
        self._ended: deque[tuple[float, float]] = deque(maxlen=_MOST_STAYS)
        self._watched_since = 0.0
        self._looked = -math.inf

    def update(self, tracks: Tracks, frame_step_s: float, clock: float) -> None:
        self._late_share += ((frame_step_s > LONGEST_STEP_S) - self._late_share) / _RECENT_FRAMES
        if self._late_share > 0.5:
            self._doubtful_until = clock + _RECENT_S
        self.doubt = TOO_SLOW if clock < self._doubtful_until else None
        time = tracks.time
        if tracks.step_s is None:
            self._stays = {}
            self._watched_since = time
        elif time - self._looked < _LOOK_EVERY_S:
            return
        self._looked = time
        self._note(tracks)
        self._join(time)
        self._end(time, clock)

    def _note(self, tracks: Tracks) -> None:
        rows = np.flatnonzero(tracks.is_seen & tracks.is_firm)
        ways = _NEAR_EDGE_S * tracks.velocities[rows]
        ways[np.hypot(*tracks.velocities[rows].T) <= _WALKING_SPEED * tracks.sizes[rows]] = 0
        # Where each was a moment ago, is now, and will be.
        places = np.concatenate([tracks.places[rows] + sign * ways for sign in (-1, 0, 1)])
        is_in_frame = ((places >= 0) & (places <= tracks.frame_size)).all(axis=1)
        inside = (self._region.holds(places / tracks.frame_size) & is_in_frame).reshape(3, -1)
        identities = tracks.identities[rows]
        self._seen_outside.intersection_update(tracks.identities.tolist())
        self._seen_outside.update(identities[~inside[1]].tolist())
        seen = zip(rows.tolist(), identities.tolist(), inside.T.tolist(), strict=True)
        for row, identity, (was_inside, is_inside, stays_inside) in seen:
            stay = self._stays.get(identity)
            if stay is None and is_inside and not tracks.is_part_of_another(row):
                appeared = was_inside and identity not in self._seen_outside
                stay = self._begin(tracks, row, appeared)
                self._stays[identity] = stay
            if stay is None:
                continue
            stay.is_leaving = not (is_inside and stays_inside)
            stay.last_inside = tracks.time if is_inside else stay.last_inside
            stay.place = tracks.places[row].copy()
            stay.velocity = tracks.velocities[row].copy()
            stay.size = float(tracks.sizes[row])
            if (speed := math.hypot(*stay.velocity)) > _WALKING_SPEED * stay.size:
                stay.heading = stay.velocity / speed
            stay.has_moved |= math.dist(stay.place, stay.first_place) > _LEAST_WAY * stay.size

    def _begin(self, tracks: Tracks, row: int, appeared: bool) -> _Stay:
        place = tracks.places[row].copy()
        velocity = tracks.velocities[row].copy()
        return _Stay(
            start=tracks.time,
            first_place=place,
            first_velocity=velocity,
            appeared=appeared,
            is_whole=not appeared or tracks.time - self._watched_since > _OVERLAP_S,
            last_inside=tracks.time,
            place=place,
            velocity=velocity,
            size=float(tracks.sizes[row]),
            has_moved=not appeared,
        )

    def _join(self, time: float) -> None:
        """Each stay that has lately appeared takes over the nearest one that was lost."""
        stays = self._stays
        lost = [
            identity
            for identity, stay in stays.items()
            if not stay.is_leaving and time - stay.last_inside > _LOST_AFTER_S
        ]
        for later in list(stays.values()):
            if not (later.appeared and time - later.start < 2 * _OVERLAP_S and lost):
                continue
            remoteness, identity = min((stays[each].remoteness(later), each) for each in lost)
            if remoteness <= 1:
                lost.remove(identity)
                later.go_on_from(stays.pop(identity))

    def _end(self, time: float, clock: float) -> None:
        over = [identity for identity, stay in self._stays.items() if stay.is_over(time)]
        for stay in map(self._stays.pop, over):
            seconds = stay.last_inside - stay.start + _LOOK_EVERY_S
            if stay.is_whole and stay.has_moved and seconds >= _SHORTEST_STAY_S:
                self._ended.append((clock, seconds))
        has_changed = bool(over)
        while self._ended and clock - self._ended[0][0] > _RECENT_S:
            self._ended.popleft()
            has_changed = True
        if has_changed:
            lengths = [seconds for _, seconds in self._ended]
            self.mean_s = round(statistics.fmean(lengths), 1) if lengths else None
