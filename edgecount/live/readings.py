"""What the loop reports, and the smoothing and alerts that go into it."""

import math
import statistics
from collections import deque
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecount.analytics.settings import Alert
from edgecount.runtime.drawing import points_as_lists
from edgecount.runtime.results import MAY_BE_LOW

Totals = dict[str, int]
"""A line's crossings so far, as "in" and "out"."""


@dataclass(frozen=True, kw_only=True)
class Reading:
    """One class on one camera. If there is a `problem`, every number but the totals is None."""

    time: float
    """Unix time: when the frame arrived, or the problem was seen."""
    position: float | None = None
    """Seconds into a file."""
    camera: str
    source: str
    class_name: str
    problem: str | None = None
    count: float | None = None
    may_be_low: bool | None = None
    smoothed: float | None = None
    zones: dict[str, float | None] = field(default_factory=dict)
    alerts: dict[str, bool | None] = field(default_factory=dict)
    lines: dict[str, Totals] = field(default_factory=dict)
    why_incomplete: str | None = None
    """Why crossings may have been missed lately."""
    size: tuple[int, int] | None = None
    points: NDArray[np.float32] | None = None
    backend: str
    precision: str
    model: str = ""

    @property
    def status(self) -> str:
        return "unavailable" if self.problem else "ok"

    @property
    def lines_incomplete(self) -> bool | None:
        return bool(self.problem or self.why_incomplete) if self.lines else None

    @property
    def reason(self) -> str | None:
        """Why there is no count, or what is doubtful about it."""
        doubts = [MAY_BE_LOW] if self.may_be_low else []
        if self.why_incomplete:
            doubts.append(f"the lines' totals are incomplete: {self.why_incomplete}")
        return self.problem or "; ".join(doubts) or None

    def as_line(self, with_points: bool = False) -> dict[str, Any]:
        width, height = self.size or (None, None)
        when = datetime.fromtimestamp(self.time, timezone.utc).isoformat(timespec="milliseconds")
        line: dict[str, Any] = {
            "time": when,
            "position": None if self.position is None else round(self.position, 3),
            "camera": self.camera,
            "source": self.source,
            "class": self.class_name,
            "status": self.status,
            "reason": self.reason,
            "count": self.count,
            "may_be_low": self.may_be_low,
            "smoothed": self.smoothed,
            "zones": self.zones,
            "alerts": self.alerts,
            "lines": self.lines,
            "lines_incomplete": self.lines_incomplete,
            "width": width,
            "height": height,
            "backend": self.backend,
            "precision": self.precision,
            "model": self.model,
        }
        if with_points and self.points is not None:
            line["points"] = points_as_lists(self.points)
        return line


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


class AlertState:
    """Changes only once the smoothed count has been on the other side for the whole hold time."""

    def __init__(self, alert: Alert, smoothing_s: float) -> None:
        self.alert = alert
        self._median = RunningMedian(smoothing_s)
        self._is_on = self._is_in_doubt = self._was_interrupted = False
        self._differs_since: float | None = None
        self._last_clock = -math.inf

    def update(self, clock: float, count: float) -> bool | None:
        """None if it was on before a long outage, and the counts since have not settled it."""
        # It may be long over, or the first counts may be low because a cover is still coming off.
        if self._was_interrupted and clock - self._last_clock > self.alert.hold:
            self._is_in_doubt = self._is_on
        self._last_clock, self._was_interrupted = clock, False
        if self.alert.is_met(self._median.add(clock, count)) == self._is_on:
            self._differs_since, self._is_in_doubt = None, False
        elif self._differs_since is None:
            self._differs_since = clock
        if self._differs_since is not None and clock - self._differs_since >= self.alert.hold:
            self._is_on, self._differs_since, self._is_in_doubt = not self._is_on, None, False
        return None if self._is_in_doubt else self._is_on

    def forget(self) -> None:
        """Time without counts is no part of a hold time."""
        self._median.forget()
        self._differs_since, self._was_interrupted = None, True

    def go_on_from(self, earlier: "AlertState") -> None:
        """A reload switches no alert off: with new limits, that takes a hold time as ever."""
        self._is_on, self._is_in_doubt = earlier._is_on, earlier._is_in_doubt
        self._last_clock, self._was_interrupted = earlier._last_clock, earlier._was_interrupted
        self._differs_since = earlier._differs_since if self.alert == earlier.alert else None
