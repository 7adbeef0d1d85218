"""Smoothing a count over time."""

import statistics
from collections import deque


class RunningMedian:
    """Of the last `seconds`. Unlike a mean, it is not moved by one odd frame."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._recent: deque[tuple[float, float]] = deque(maxlen=10_000)

    def add(self, clock: float, value: float) -> float:
        while self._recent and not 0 <= clock - self._recent[0][0] < self._seconds:
            self._recent.popleft()
        self._recent.append((clock, value))
        return statistics.median(value for _, value in self._recent)

    def forget(self) -> None:
        self._recent.clear()
