"""Summing up the readings of one camera and class, or of one space, by the minute."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from PIL import Image

from edgecount.live.clock import EARLIEST, LEAST_STEP_S
from edgecount.live.history.database import (
    HEAT_SHAPE,
    HOUR,
    MINUTE,
    Bucket,
    Cells,
    Database,
    Heat,
    Hours,
    Minutes,
    Series,
)
from edgecount.live.readings import Reading, SpaceReading
from edgecount.runtime.results import Result

# A reading holds until the next. After a longer silence than this, or three of its turns, the
# process was stopped.
_LONGEST_HOLD_S = 300
# So that a lone reading is its minute's mean.
_LEAST_HOLD_S = 1e-6
# Crossings that a kill kept out of the history are added after a restart within this time.
_RESTART_S = 600


class Tally:
    """It only reads the database, to learn where each line's history broke off."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._minutes: Minutes = defaultdict(Bucket)
        self._hours: Hours = {}
        self._last: Reading | None = None
        self._longest_hold: float = _LONGEST_HOLD_S
        self._totals: dict[Series, int] = {}
        self._first_totals: dict[Series, int] = {}
        """Of the lines that are still to be joined to their stored history."""
        self._recent: set[tuple[Series, int]] = set()
        """The minutes of the last hour."""

    def add(self, reading: Reading) -> None:
        last = self._last
        if last and abs(reading.clock_offset - last.clock_offset) > LEAST_STEP_S:
            self._follow_clock(last, reading.clock_offset - last.clock_offset)
        elif last and not last.problem:
            # When an outage is reported, it has been on for a while.
            if reading.problem or reading.time - last.time > self._longest_hold:
                self.break_off()
            else:
                self._hold(last, reading.time)
        self._last = reading
        if not reading.problem:
            self._hold(reading, reading.time + _LEAST_HOLD_S)
        self._add_crossings(reading)

    def add_view(self, reading: Reading, result: Result, rate: float | None) -> None:
        self._longest_hold = max(3 / (rate or 1), _LONGEST_HOLD_S)
        self._add_heat(_count_series(reading), reading.time, Heat(1, _cells(result)))

    def break_off(self) -> None:
        """Whoever crosses after the last reading is missed."""
        if self._last and not self._last.problem:
            for series, _ in _totals(self._last):
                self._bucket(series, self._last.time).doubtful = True

    def take(self, is_last: bool) -> tuple[Minutes, Hours]:
        """What is to be stored now. Times from an unset clock wait an hour for the right one."""
        now = self._last.time if self._last else 0
        self._recent = {key for key in self._recent if key[1] > now - HOUR}

        def is_due(start: int) -> bool:
            return is_last or start >= EARLIEST or start < now - HOUR

        minutes = {key: self._minutes.pop(key) for key in list(self._minutes) if is_due(key[1])}
        hours = {key: self._hours.pop(key) for key in list(self._hours) if is_due(key[1])}
        return minutes, hours

    def _bucket(self, series: Series, time: float) -> Bucket:
        key = (series, int(time) // MINUTE * MINUTE)
        self._recent.add(key)
        return self._minutes[key]

    def _follow_clock(self, last: Reading, step: float) -> None:
        """What an unset clock dated moves to its time. Any other may have been the wrong one."""
        recent = self._recent
        self._recent = set()
        if last.time >= EARLIEST:
            for key in recent:
                self._minutes[key].doubtful = True
            return
        shift = round(step / MINUTE) * MINUTE
        minutes = {key: self._minutes.pop(key) for key in list(self._minutes) if key[1] < EARLIEST}
        for (series, start), bucket in minutes.items():
            moved = self._minutes[series, start + shift]
            moved.sum += bucket.sum
            moved.peak = max(moved.peak, bucket.peak)
            moved.seconds += bucket.seconds
            # It may be half a minute off.
            moved.doubtful = True
        hours = {key: self._hours.pop(key) for key in list(self._hours) if key[1] < EARLIEST}
        for (series, start), heat in hours.items():
            middle = min(start + HOUR / 2, last.time)
            self._add_heat(series, middle + step, heat)

    def _hold(self, reading: Reading, until: float) -> None:
        is_doubtful = bool(reading.why_mistimed or reading.doubts)
        for minute, seconds in _by_minute(reading.time, until):
            for series, count in _counts(reading):
                bucket = self._bucket(series, minute)
                bucket.sum += count * seconds
                bucket.peak = max(bucket.peak, count)
                bucket.seconds += seconds
                bucket.doubtful |= bool(reading.may_be_low) or is_doubtful
            for series, total in _totals(reading):
                bucket = self._bucket(series, minute)
                bucket.peak = total
                bucket.seconds += seconds
                bucket.doubtful |= bool(reading.lines_incomplete) or is_doubtful

    def _add_crossings(self, reading: Reading) -> None:
        for series, total in _totals(reading):
            if series not in self._totals:
                self._first_totals[series] = total
            crossings = total - self._totals.get(series, total)
            self._totals[series] = total
            missed = 0
            if series in self._first_totals and reading.time >= EARLIEST:
                missed = self._resume(series, reading.time)
            if crossings + missed > 0:
                bucket = self._bucket(series, reading.time)
                bucket.sum += crossings + missed
                bucket.peak = total
                bucket.doubtful |= bool(reading.problem or missed)

    def _resume(self, series: Series, now: float) -> int:
        """Mark where the line's history broke off. Returns the crossings that it lacks."""
        first_total = self._first_totals.pop(series)
        ended = self._database.last_minute(series, now)
        if ended is None:
            return 0
        self._minutes[series, ended].doubtful = True
        if ended < now - _RESTART_S:
            return 0
        return max(first_total - self._database.highest_total(series, ended), 0)

    def _add_heat(self, series: Series, time: float, heat: Heat) -> None:
        key = (series, int(time) // HOUR * HOUR)
        before = self._hours.get(key)
        if before:
            heat = Heat(before.samples + heat.samples, before.cells + heat.cells)
        self._hours[key] = heat


def space_alone(space: SpaceReading, reading: Reading) -> Reading:
    """What a space's `Tally` takes: a reading of no camera, made from the one that brought it."""
    return replace(
        reading,
        time=space.taken + reading.clock_offset,
        camera="",
        problem=None,
        may_be_low=None,
        doubts=(space.doubt,) if space.doubt else (),
        lines={},
        spaces=(space,),
    )


def _count_series(reading: Reading) -> Series:
    return Series(reading.camera, reading.class_name, "count")


def _counts(reading: Reading) -> Iterator[tuple[Series, float]]:
    if not reading.camera:
        for space in reading.spaces:
            yield Series("", reading.class_name, "space", space.name), space.occupancy.inside
        return
    yield _count_series(reading), reading.count or 0
    for zone, count in reading.zones.items():
        yield Series(reading.camera, reading.class_name, "zone", zone), count or 0
    for zone, seconds in reading.dwell.items():
        if seconds is not None:
            yield Series(reading.camera, reading.class_name, "dwell", zone), seconds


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
