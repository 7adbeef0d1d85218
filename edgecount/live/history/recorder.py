"""The output that keeps the history."""

import math
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from edgecount.live.history.database import HOUR, Database, Hours, Minutes
from edgecount.live.history.tally import Tally, space_alone
from edgecount.live.outputs.base import QueuedOutput, View
from edgecount.live.outputs.room import check_room_for_counts
from edgecount.live.readings import NewSpaceReadings, Reading
from edgecount.runtime.errors import SiteError

_SECONDS_BETWEEN_WRITES = 15
_SECONDS_BETWEEN_HEAT = 1
_NO_PIXELS = np.zeros((0, 0, 3), np.uint8)


class HistoryOutput(QueuedOutput):
    """A disk that cannot be written makes it fail, as any output may. A mistake is refused."""

    name = "history"
    wants_views = True

    def __init__(self, path: Path, days: int, megabytes: int) -> None:
        super().__init__()
        self._path = path
        self._days = days
        self._lock = FileLock(f"{path}.lock", timeout=0, thread_local=False)
        with suppress(OSError):
            self._claim()
        try:
            self._database = Database(path, days, megabytes)
        except SiteError:
            self._lock.release()
            raise
        self._tallies: dict[tuple[str, ...], Tally] = defaultdict(lambda: Tally(self._database))
        self._new_spaces = NewSpaceReadings()
        self._heat_times: dict[tuple[str, str], float] = {}
        self._next_write = time.monotonic() + 1
        self._keeps_all_until = -math.inf

    def limit(self, days: int, megabytes: int) -> None:
        """After a reload. If its file was cut short, there is an hour to act on the warning."""
        if days < self._days:
            self._keeps_all_until = time.monotonic() + HOUR
        self._days = days
        self._database.limit(days, megabytes)

    def offer(self, reading: Reading, view: View | None) -> None:
        if reading.is_recording:
            return
        key = (reading.camera, reading.class_name)
        since_heat = abs(reading.time - self._heat_times.get(key, -math.inf))
        if view and since_heat >= _SECONDS_BETWEEN_HEAT:
            self._heat_times[key] = reading.time
            # A full queue of frames would fill the memory.
            super().offer(reading, replace(view, pixels=_NO_PIXELS))
        else:
            super().offer(reading, None)

    def write(self, reading: Reading, view: View | None) -> None:
        tally = self._tallies[reading.camera, reading.class_name]
        if reading.why_mistimed:
            self._keeps_all_until = time.monotonic() + HOUR
        try:
            self._claim()
            tally.add(reading)
            for space in self._new_spaces.of(reading):
                self._tallies["", reading.class_name, space.name].add(space_alone(space, reading))
            if view:
                tally.add_view(reading, view.result, view.settings.rate)
            if time.monotonic() >= self._next_write:
                self._store(is_last=False)
        except Exception:
            # What cannot be written becomes a gap, as in a restart. Each reading tries again.
            self._tallies.clear()
            self._next_write = -math.inf
            raise

    def close(self) -> None:
        try:
            for tally in self._tallies.values():
                tally.break_off()
            if self._tallies:
                self._store(is_last=True)
        finally:
            self._lock.release()

    def discard(self) -> None:
        self._lock.release()

    def _claim(self) -> None:
        """Two processes would each add their crossings."""
        if self._lock.is_locked:
            return
        try:
            self._lock.acquire()
        except Timeout:
            raise SiteError(
                f"{self._path}: another edgecount keeps its history in it; stop that one, or name "
                "another file as `history` under [outputs]"
            ) from None

    def _store(self, is_last: bool) -> None:
        minutes: Minutes = {}
        hours: Hours = {}
        for tally in self._tallies.values():
            own_minutes, own_hours = tally.take(is_last)
            minutes |= own_minutes
            hours |= own_hours
        if not Path(self._lock.lock_file).exists():
            # It has been deleted, or moved away with its folder.
            self._lock.release()
            self._claim()
        check_room_for_counts(self._path.parent)
        self._database.add(minutes, hours, may_expire=time.monotonic() >= self._keeps_all_until)
        self._next_write = time.monotonic() + _SECONDS_BETWEEN_WRITES
