"""Summing readings up by the minute, and writing them into the history."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from edgecount.live.history.database import (
    HEAT_SHAPE,
    HOUR,
    MINUTE,
    Bucket,
    Cells,
    Database,
    Heat,
    Series,
)
from edgecount.live.outputs.base import QueuedOutput, View
from edgecount.live.outputs.room import check_room_for_counts
from edgecount.live.readings import Reading
from edgecount.runtime.results import Result

_SECONDS_BETWEEN_WRITES, _SECONDS_BETWEEN_HEAT = 15, 1
# A reading holds until the next. After a longer silence than this, or three of its turns, the
# process or the clock was stopped.
_LONGEST_HOLD_S = 300
# So that a lone reading is its minute's mean.
_LEAST_HOLD_S = 1e-6
# Crossings that a kill kept out of the history are added after a restart within this time.
_RESTART_S = 600
_NO_PIXELS = np.zeros((0, 0, 3), np.uint8)


class HistoryOutput(QueuedOutput):
    name = "history"
    wants_views = True

    def __init__(self, path: Path, days: int, megabytes: int) -> None:
        super().__init__()
        self._path, self._database = path, Database(path, days, megabytes)
        self._minutes: dict[tuple[Series, int], Bucket] = defaultdict(Bucket)
        self._hours: dict[tuple[Series, int], Heat] = {}
        self._last: dict[Series, Reading] = {}
        self._longest_holds: dict[str, float] = {}
        self._heat_times: dict[Series, float] = {}
        self._totals: dict[Series, int] = {}
        self._next_write = time.monotonic() + 1

    def offer(self, reading: Reading, view: View | None) -> None:
        series = _count_series(reading)
        if view and abs(reading.time - self._heat_times.get(series, 0)) >= _SECONDS_BETWEEN_HEAT:
            self._heat_times[series] = reading.time
            self._longest_holds[reading.camera] = 3 / (view.settings.rate or 1)
            # A full queue of frames would fill the memory.
            super().offer(reading, replace(view, pixels=_NO_PIXELS))
        else:
            super().offer(reading, None)

    def write(self, reading: Reading, view: View | None) -> None:
        series = _count_series(reading)
        if last := self._last.pop(series, None):
            longest = max(self._longest_holds.get(reading.camera, 0), _LONGEST_HOLD_S)
            # When an outage is reported, it has been on for a while.
            if not reading.problem and 0 < reading.time - last.time <= longest:
                self._hold(last, reading.time)
        if not reading.problem:
            self._last[series] = reading
            self._hold(reading, reading.time + _LEAST_HOLD_S)
        self._add_crossings(reading)
        if view:
            heat = self._hours.setdefault(
                (series, int(reading.time) // HOUR * HOUR),
                Heat(0, np.zeros(HEAT_SHAPE, np.float32)),
            )
            heat.samples, heat.cells = heat.samples + 1, heat.cells + _cells(view.result)
        if time.monotonic() >= self._next_write:
            self._store()

    def close(self) -> None:
        self._store()

    def _hold(self, reading: Reading, until: float) -> None:
        camera, name = reading.camera, reading.class_name
        counts = {Series(camera, name, "zone", zone): n for zone, n in reading.zones.items()}
        counts[_count_series(reading)] = reading.count
        for minute, seconds in _by_minute(reading.time, until):
            for series, count in counts.items():
                bucket = self._minutes[series, minute]
                bucket.sum, bucket.peak = (
                    bucket.sum + (count or 0) * seconds,
                    max(bucket.peak, count or 0),
                )
                bucket.seconds += seconds
                bucket.doubtful |= bool(reading.may_be_low)
            for series, total in _totals(reading):
                bucket = self._minutes[series, minute]
                bucket.peak, bucket.seconds = max(bucket.peak, total), bucket.seconds + seconds
                bucket.doubtful |= bool(reading.lines_incomplete)

    def _add_crossings(self, reading: Reading) -> None:
        for series, total in _totals(reading):
            if (before := self._totals.get(series)) is None:
                before = self._database.last_total(series, reading.time - _RESTART_S)
            self._totals[series] = total
            if before is not None and total > before:
                bucket = self._minutes[series, int(reading.time) // MINUTE * MINUTE]
                bucket.sum, bucket.peak = bucket.sum + total - before, total

    def _store(self) -> None:
        """What cannot be written becomes a gap. Until it works, each reading tries again."""
        minutes, hours = self._minutes, self._hours
        self._minutes, self._hours = defaultdict(Bucket), {}
        check_room_for_counts(self._path.parent)
        self._database.add(minutes, hours)
        self._next_write = time.monotonic() + _SECONDS_BETWEEN_WRITES


def _count_series(reading: Reading) -> Series:
    return Series(reading.camera, reading.class_name, "count")


def _totals(reading: Reading) -> Iterator[tuple[Series, int]]:
    for line, totals in reading.lines.items():
        yield Series(reading.camera, reading.class_name, "in", line), totals["in"]
        yield Series(reading.camera, reading.class_name, "out", line), totals["out"]


def _by_minute(start: float, end: float) -> Iterator[tuple[int, float]]:
    """Each minute's start, and the seconds of it that lie between the two."""
    for minute in range(int(start) // MINUTE * MINUTE, int(end) + 1, MINUTE):
        if (seconds := min(end, minute + MINUTE) - max(start, minute)) > 0:
            yield minute, seconds


def _cells(result: Result) -> Cells:
    if result.points is None and (density := result.density) is not None:
        means = Image.fromarray(density).resize(HEAT_SHAPE[::-1], Image.Resampling.BOX)
        return np.asarray(means) * np.float32(density.size / (HEAT_SHAPE[0] * HEAT_SHAPE[1]))
    x, y, _ = result.require_points().T
    counts = np.histogram2d(y, x, HEAT_SHAPE, ((0, result.height), (0, result.width)))[0]
    return counts.astype(np.float32)
