"""Whose turn it is, among the cameras that share a backend."""

import heapq
import itertools
import threading

from edgecount.runtime.backends.base import Backend

# One frame is counted and one waits. Any more would only grow old.
_FRAMES_PER_RUN = 2


class Turns:
    """A turn lasts from taking a frame until it is decoded."""

    def __init__(self, backend: Backend) -> None:
        self._free = _FRAMES_PER_RUN * backend.concurrent_runs
        self._waiting: list[tuple[float, int, threading.Event]] = []
        self._arrivals = itertools.count()
        self._lock = threading.Lock()

    def take(self, last_turn: float) -> None:
        """Waits. Of those who wait, the one whose last turn was earliest comes first."""
        with self._lock:
            if self._free:
                self._free -= 1
                return
            granted = threading.Event()
            heapq.heappush(self._waiting, (last_turn, next(self._arrivals), granted))
        granted.wait()

    def give_back(self) -> None:
        with self._lock:
            if self._waiting:
                *_, granted = heapq.heappop(self._waiting)
                granted.set()
            else:
                self._free += 1
