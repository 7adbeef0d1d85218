"""The times at which frames were taken, from timestamps that may be wrong.

A decoder hands frames over in the order in which they were taken, whatever their timestamps say.
"""

import heapq
import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from edgecount.cameras.frames import Frame

Stamped = tuple[Frame, float]
"""A frame and its time in seconds."""

# A container without timestamps of its own, such as AVI, gives B-frames those of their neighbours.
REORDERED_FRAMES = 8
_LEAST_JUMP_S = 1.0

# A network may hold a frame back for this long, and then hand it over with the next ones.
_LONGEST_DELAY_S = 2.0
_DISORDER_LASTS_S = 1.0
_PACE_OVER_S = 10.0
_PACE_OVER_WAITS = 10
_MOST_PACE_ERROR = 1.4


def positioned(frames: Iterable[Stamped], step_s: float, reordered: int) -> Iterator[Frame]:
    """A recording's frames, with positions that start at 0 and do not go back.

    `step_s` is a frame's usual length. A timestamp may be up to `reordered` frames out of place.
    """
    start_s = None
    position = 0.0
    for frame, time in _sorted(_without_jumps(frames, step_s), reordered):
        start_s = time if start_s is None else start_s
        position = max(position, time - start_s)
        yield replace(frame, position=position)


def _without_jumps(frames: Iterable[Stamped], step_s: float) -> Iterator[Stamped]:
    """A stray time moves between its neighbours, and times that start anew go on instead."""
    jump_s = max(_LEAST_JUMP_S, 2 * REORDERED_FRAMES * step_s)
    shift_s = 0.0
    last: float | None = None
    for (frame, time), following in _with_next_time(frames):
        before = last if last is not None else min(time, following - step_s)
        after = following if following > before - jump_s else time
        if not min(before, after) - jump_s < time < max(before, after) + jump_s:
            time = (before + after) / 2 if last is not None else before
        elif time <= before - jump_s:
            shift_s += before + step_s - time
        last = time
        yield frame, time + shift_s


def _with_next_time(frames: Iterable[Stamped]) -> Iterator[tuple[Stamped, float]]:
    """The last frame comes with its own."""
    held: Stamped | None = None
    for stamped in frames:
        if held:
            yield held, stamped[1]
        held = stamped
    if held:
        yield held, held[1]


def _sorted(frames: Iterable[Stamped], window: int) -> Iterator[Stamped]:
    """The frames keep their order, and their times are dealt out anew."""
    held: deque[Frame] = deque()
    times: list[float] = []
    for frame, time in frames:
        held.append(frame)
        heapq.heappush(times, time)
        if len(held) > window:
            yield held.popleft(), heapq.heappop(times)
    while held:
        yield held.popleft(), heapq.heappop(times)


class LiveTimes:
    """For one connection. Its timestamps are used while they keep pace with the frames' arrival."""

    def __init__(self) -> None:
        self._last: tuple[float, float] | None = None
        self._time = 0.0
        self._disorder_ends = -math.inf
        self._stamped_s = 0.0
        self._waited_s = 0.0
        self._longest_wait_s = 0.0
        self._is_off_pace = False

    def taken(self, stamp: float | None, arrived: float) -> float:
        """In seconds, on a clock that starts as the first frame's arrival."""
        last = self._last
        self._last = None if stamp is None else (stamp, arrived)
        if stamp is None or last is None:
            self._time = arrived
            return arrived
        step_s = stamp - last[0]
        waited_s = arrived - last[1]
        if step_s < 0:
            self._disorder_ends = arrived + _DISORDER_LASTS_S
        if arrived < self._disorder_ends or step_s > waited_s + _LONGEST_DELAY_S:
            step_s = waited_s
        self._check_pace(step_s, waited_s)
        self._time += waited_s if self._is_off_pace else step_s
        return self._time

    def _check_pace(self, step_s: float, waited_s: float) -> None:
        """FFmpeg stamps a stream that has no times of its own as 25 frames a second."""
        self._stamped_s += step_s
        self._waited_s += waited_s
        # Frames that come in bursts, as a playlist's do, are judged over many bursts.
        self._longest_wait_s = max(self._longest_wait_s, waited_s)
        if self._waited_s >= max(_PACE_OVER_S, _PACE_OVER_WAITS * self._longest_wait_s):
            pace = self._stamped_s / self._waited_s
            self._is_off_pace = not 1 / _MOST_PACE_ERROR < pace < _MOST_PACE_ERROR
            self._stamped_s = 0.0
            self._waited_s = 0.0
            self._longest_wait_s = 0.0
