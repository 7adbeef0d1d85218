"""The history's tables, and writing into them within a size and a number of days."""

import logging
import sqlite3
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from edgecount.live.history.damage import (
    APPLICATION_ID,
    PAGE_BYTES,
    is_damage,
    move_aside,
    was_history,
)
from edgecount.runtime.errors import SiteError

FORMAT = 1
MINUTE, HOUR, DAY = 60, 3600, 86_400
HALF_HOUR = 1800
"""Long ranges are read from sums over this span, at which nearly every time zone's days begin."""
HEAT_SHAPE = (18, 32)

_APPLICATION_ID = int.from_bytes(APPLICATION_ID, "big")
_FULL_SHARE = 0.9
_LONGEST_PAUSE_S = 366 * DAY
_SCHEMA = f"""
BEGIN;
CREATE TABLE series (
    id INTEGER PRIMARY KEY, camera TEXT, class TEXT, kind TEXT, name TEXT,
    UNIQUE (camera, class, kind, name)
);
CREATE TABLE buckets (
    series INTEGER, span INTEGER, start INTEGER,
    sum REAL, peak REAL, seconds REAL, doubtful INTEGER,
    PRIMARY KEY (series, span, start)
) WITHOUT ROWID;
CREATE TABLE heat (
    series INTEGER, start INTEGER, samples INTEGER, cells BLOB, UNIQUE (series, start)
);
CREATE TABLE days (start INTEGER PRIMARY KEY);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""
# A line's total may start anew, so the latest holds, not the highest.
_ADD = """
INSERT INTO buckets VALUES (:series, :span, :start, :sum, :peak, :seconds, :doubtful)
ON CONFLICT (series, span, start) DO UPDATE SET
    sum = sum + excluded.sum,
    peak = CASE WHEN :is_line AND :seconds > 0 THEN :peak ELSE max(peak, :peak) END,
    seconds = seconds + excluded.seconds
"""
# Only a clock that went back, even between two runs, puts more than 60 seconds into a minute.
_MARK = f"""
UPDATE buckets SET doubtful = 1 WHERE series = :series AND span = :span AND start = :start AND (
    :doubtful OR {MINUTE + 1} < (
        SELECT seconds FROM buckets WHERE series = :series AND span = {MINUTE} AND start = :minute
    )
)
"""
_MINUTES_OF_SERIES = f"""
buckets JOIN series ON id = series
WHERE span = {MINUTE} AND (camera, class, kind, name) = (?, ?, ?, ?)
"""
_log = logging.getLogger(__name__)
_Done = TypeVar("_Done")

Cells = NDArray[np.float32]


class Series(NamedTuple):
    camera: str
    """Empty for a space."""
    class_name: str
    kind: Literal["count", "zone", "dwell", "in", "out", "space"]
    name: str = ""
    """The zone's, the line's or the space's."""

    @property
    def is_line(self) -> bool:
        return self.kind in ("in", "out")


@dataclass(slots=True)
class Bucket:
    sum: float = 0
    """The count times its seconds; for a line, the crossings."""
    peak: float = 0
    """For a line, its running total."""
    seconds: float = 0
    """For which it was counted."""
    doubtful: bool = False
    """A count may be low, a total incomplete, or the time wrong."""


@dataclass(slots=True)
class Heat:
    samples: int
    cells: Cells
    """The objects in each cell of the frame, summed over the samples."""


Minutes = dict[tuple[Series, int], Bucket]
Hours = dict[tuple[Series, int], Heat]
"""Both are by series and start, as Unix time."""


def unpacked(cells: bytes) -> Cells:
    try:
        return np.frombuffer(zlib.decompress(cells), "<f4").reshape(HEAT_SHAPE)
    except (zlib.error, TypeError, ValueError):
        raise sqlite3.DatabaseError("a heat map is malformed") from None


class Database:
    """For one thread at a time. A write is a transaction, so no kill or full disk harms it.

    The file is open only during a write, and whole without another, so it may be moved or copied.
    One that is found damaged is moved aside, and a new one begun.
    """

    def __init__(self, path: Path, days: int, megabytes: int) -> None:
        """Raises only if the file is something else. A disk that fails may work later."""
        self._path = path
        self.limit(days, megabytes)
        with suppress(OSError, sqlite3.OperationalError):
            self._do(lambda: None)

    def limit(self, days: int, megabytes: int) -> None:
        """From the next write on. Any thread may call it."""
        self._days = days
        self._most_pages = megabytes * 1_000_000 // PAGE_BYTES

    def add(self, minutes: Minutes, hours: Hours, *, may_expire: bool = True) -> None:
        """They add to what is there. Without `may_expire`, no day is deleted for its age."""
        self._do(partial(self._add, minutes, hours, may_expire))

    def last_minute(self, series: Series, until: float) -> int | None:
        """The start of the last one that is stored, up to this Unix time."""
        query = f"SELECT start FROM {_MINUTES_OF_SERIES} AND start <= ? ORDER BY start DESC"
        return self._do(partial(self._value, query, *series, until))

    def highest_total(self, series: Series, since: float) -> int:
        """A line's, from this Unix time on."""
        query = f"SELECT max(peak) FROM {_MINUTES_OF_SERIES} AND start >= ?"
        return int(self._do(partial(self._value, query, *series, since)) or 0)

    def _do(self, work: Callable[[], _Done]) -> _Done:
        try:
            return self._transact(work)
        except sqlite3.Error as error:
            if not is_damage(error):
                raise
            if not was_history(self._path):
                raise self._refusal(str(error)) from None
            aside = move_aside(self._path)
            _log.warning("the history is damaged (%s); it is now %s, and begins anew", error, aside)
        return self._transact(work)

    def _transact(self, work: Callable[[], _Done]) -> _Done:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._connection = sqlite3.connect(self._path)
        with closing(self._connection), self._connection:
            if not self._value("SELECT count(*) FROM sqlite_master"):
                self._connection.executescript(f"PRAGMA page_size = {PAGE_BYTES}; {_SCHEMA}")
            if self._value("PRAGMA application_id") != _APPLICATION_ID:
                raise self._refusal("it is another program's database")
            if self._value("PRAGMA user_version") > FORMAT:
                raise self._refusal("it was written by a newer edgecount")
            # SQLite would read zeros for the rest of the page.
            if self._path.stat().st_size % self._value("PRAGMA page_size"):
                raise sqlite3.DatabaseError("it ends within a page")
            self._connection.execute(f"PRAGMA max_page_count = {self._most_pages}")
            return work()

    def _refusal(self, why: str) -> SiteError:
        return SiteError(f"{self._path}: cannot hold the history: {why}")

    def _add(self, minutes: Minutes, hours: Hours, may_expire: bool) -> None:
        keys = [*minutes, *hours]
        if not keys:
            return
        ids = {series: self._id(series) for series in {series for series, _ in keys}}
        days = {start - start % DAY for _, start in keys}
        if may_expire:
            self._expire(max(days))
        self._make_room(max(days))
        self._connection.executemany("INSERT OR IGNORE INTO days VALUES (?)", zip(days))
        rows = [
            {
                "series": ids[series],
                "is_line": series.is_line,
                "minute": start,
                "span": span,
                "start": start - start % span,
                "sum": bucket.sum,
                "peak": bucket.peak,
                "seconds": bucket.seconds,
                "doubtful": bucket.doubtful,
            }
            for (series, start), bucket in sorted(minutes.items())
            for span in (MINUTE, HALF_HOUR)
        ]
        # An empty bucket only marks what is there.
        self._connection.executemany(_ADD, (row for row in rows if row["seconds"] or row["sum"]))
        self._connection.executemany(_MARK, rows)
        for (series, start), heat in hours.items():
            self._add_heat(ids[series], start, heat)

    def _id(self, series: Series) -> int:
        self._connection.execute("INSERT OR IGNORE INTO series VALUES (NULL, ?, ?, ?, ?)", series)
        query = "SELECT id FROM series WHERE (camera, class, kind, name) = (?, ?, ?, ?)"
        return self._value(query, *series)

    def _add_heat(self, series: int, start: int, heat: Heat) -> None:
        run, samples, cells = self._connection.execute, heat.samples, heat.cells
        query = "SELECT samples, cells FROM heat WHERE series = ? AND start = ?"
        if before := run(query, (series, start)).fetchone():
            samples, cells = samples + before[0], cells + unpacked(before[1])
        packed = zlib.compress(cells.astype("<f4").tobytes())
        run("INSERT OR REPLACE INTO heat VALUES (?, ?, ?, ?)", (series, start, samples, packed))

    def _expire(self, present: int) -> None:
        """Only days with data count, and none after the present one or before a year's gap.

        So the days of a wrong clock push out no real ones, neither then nor once it is right again.
        """
        query = "SELECT start FROM days WHERE start < ? ORDER BY start DESC LIMIT ?"
        oldest_kept = present
        earlier = self._connection.execute(query, (present, self._days)).fetchall()
        for (day,) in earlier:
            if oldest_kept - day > _LONGEST_PAUSE_S:
                return
            oldest_kept = day
        if len(earlier) == self._days:
            self._delete_before(oldest_kept)

    def _make_room(self, present: int) -> None:
        while self._value("SELECT count(*) FROM days WHERE start != ?", present):
            used = self._value("PRAGMA page_count") - self._value("PRAGMA freelist_count")
            if used <= _FULL_SHARE * self._most_pages:
                return
            self._delete_before(self._value("SELECT min(start) FROM days") + DAY)

    def _delete_before(self, end: int) -> None:
        run = self._connection.execute
        if run("DELETE FROM days WHERE start < ?", (end,)).rowcount:
            each = "series IN (SELECT id FROM series)"
            spans = f"span IN ({MINUTE}, {HALF_HOUR})"
            run(f"DELETE FROM buckets WHERE {each} AND {spans} AND start < ?", (end,))
            run(f"DELETE FROM heat WHERE {each} AND start < ?", (end,))

    def _value(self, query: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        with closing(self._connection.execute(query, values)) as cursor:
            row = cursor.fetchone()
        return row[0] if row else None
