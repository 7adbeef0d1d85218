"""Where a recording's tracks go, and how they fare at each line. Lengths are in pixels."""

import random
import statistics
from collections import deque
from dataclasses import dataclass

import numpy as np

from edgecount.analytics.arrays import Floats
from edgecount.analytics.geometry import LineGeometry
from edgecount.analytics.settings import Line
from edgecount.analytics.tracker import Tracks

MOST_PATHS = 300
_MOST_PLACES = 64
_SIZES_KEPT = 1000
# In sizes of the object: how far a track must go to count as moving, how near to a line it comes
# to reach it, and how near to a line's end it passes to have been meant.
_LEAST_WAY = 3.0
_REACH = 1.0
_PAST_THE_END = 3.0
# As a share of the frame's longer side, no object counts as larger, or a lorry would never move.
_LARGEST_SIZE = 0.08


@dataclass
class LineTraffic:
    """Numbers of moving tracks."""

    reaching: int = 0
    broken: int = 0
    """Of those that reach it: they begin or end at the line, and do not cross it."""
    passing_by: int = 0
    """They go from one side to the other just beyond one of its ends."""


class _Path:
    def __init__(self, place: Floats, is_cut: bool) -> None:
        self.places = [place]
        self.last = place
        self.size = 0.0
        self.is_firm = False
        self.is_cut = is_cut
        """Whether it was there when following began."""
        self._spacing = 0.5

    def extend(self, place: Floats, size: float) -> None:
        self.last = place
        self.size = size
        if np.hypot(*(place - self.places[-1])) > self._spacing * size:
            self.places.append(place)
        if len(self.places) > _MOST_PLACES:
            self.places = self.places[::2]
            self._spacing *= 2


class Traffic:
    """It must be given every frame's tracks."""

    def __init__(self, lines: list[Line]) -> None:
        self.moving = 0
        """The tracks that have ended, and went somewhere."""
        self.at = {line.name: LineTraffic() for line in lines}
        self.paths: list[Floats] = []
        """An even sample of those tracks. Each is (places, 2), in shares of the frame."""
        self._lines = lines
        self._geometry: LineGeometry | None = None
        self._sizes: deque[float] = deque(maxlen=_SIZES_KEPT)
        self._open: dict[tuple[str, int], _Path] = {}
        self._latest: dict[str, Tracks] = {}
        self._chance = random.Random(0)

    @property
    def usual_size(self) -> float | None:
        """Of what moves."""
        return statistics.median(self._sizes) if self._sizes else None

    def update(self, class_name: str, tracks: Tracks) -> None:
        # A frame that shows nothing new repeats the tracks.
        if tracks is self._latest.get(class_name):
            return
        self._latest[class_name] = tracks
        if self._geometry is None or self._geometry.frame_size != tracks.frame_size:
            self.end_tracks()
            self._geometry = LineGeometry(self._lines, tracks.frame_size)
        largest = _LARGEST_SIZE * max(tracks.frame_size)
        for row in np.flatnonzero(tracks.is_seen | tracks.is_ending):
            key = (class_name, int(tracks.identities[row]))
            place = tracks.places[row].copy()
            if tracks.is_new[row]:
                self._open[key] = _Path(place, is_cut=tracks.step_s is None)
            if path := self._open.get(key):
                path.extend(place, min(float(tracks.sizes[row]), largest))
                path.is_firm = bool(tracks.is_firm[row])
                if tracks.is_ending[row]:
                    self._end(key, is_lost=not tracks.is_seen[row] and tracks.step_s is not None)

    def end_tracks(self) -> None:
        """Those that are still open, as when the last frames could not be counted."""
        for key in list(self._open):
            self._end(key, is_lost=False)

    def _end(self, key: tuple[str, int], is_lost: bool) -> None:
        """A track that is not lost ends because following does."""
        path = self._open.pop(key)
        geometry = self._geometry
        assert geometry
        places = np.array([*path.places, path.last])
        if not path.is_firm or np.hypot(*np.ptp(places, axis=0)) < _LEAST_WAY * path.size:
            return
        self.moving += 1
        self._sizes.append(path.size)
        self._sample(places / geometry.frame_size)
        distances = geometry.distances(places)
        alongs = geometry.alongs(places)
        beyond_ends = np.maximum(np.maximum(-alongs, alongs - 1), 0) * geometry.lengths
        is_near = np.hypot(distances, beyond_ends) < _REACH * path.size
        crosses = geometry.pass_through(places[:-1], places[1:])
        changes_side = distances[:-1] * distances[1:] < 0
        rounds_an_end = changes_side & (beyond_ends[1:] < _PAST_THE_END * path.size)
        breaks = (is_near[0] & (not path.is_cut)) | (is_near[-1] & is_lost)
        for number, line in enumerate(self._lines):
            traffic = self.at[line.name]
            if crosses[:, number].any():
                traffic.reaching += 1
                continue
            traffic.reaching += bool(is_near[:, number].any())
            if rounds_an_end[:, number].any():
                traffic.passing_by += 1
            elif breaks[number]:
                traffic.broken += 1

    def _sample(self, path: Floats) -> None:
        if len(self.paths) < MOST_PATHS:
            self.paths.append(path)
        elif (place := self._chance.randrange(self.moving)) < MOST_PATHS:
            self.paths[place] = path
