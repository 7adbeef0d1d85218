"""The history's tables, and writing into them within a size and a number of days."""

import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgecount.runtime.errors import SiteError

FORMAT = 1
MINUTE, HOUR, DAY = 60, 3600, 86_400
HALF_HOUR = 1800
"""Long ranges are read from sums over this span, at which nearly every time zone's days begin."""
HEAT_SHAPE = (18, 32)

_APPLICATION_ID = int.from_bytes(b"edgc", "big")
# Each series changes two pages at each write, so small pages spare a memory card.
_PAGE_BYTES = 1024
_FULL_SHARE = 0.9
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
_ADD = """
INSERT INTO buckets VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (series, span, start) DO UPDATE SET
    sum = sum + excluded.sum, peak = max(peak, excluded.peak),
    seconds = seconds + excluded.seconds, doubtful = max(doubtful, excluded.doubtful)
"""

Cells = NDArray[np.float32]


class Series(NamedTuple):
    camera: str
    class_name: str
    kind: Literal["count", "zone", "in", "out"]
    name: str = ""
    """The zone's or the line's."""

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
    """A count may be low, or a total incomplete."""


@dataclass(slots=True)
class Heat:
    samples: int
    cells: Cells
    """The objects in each cell of the frame, summed over the samples."""


def unpacked(cells: bytes) -> Cells:
    return np.frombuffer(zlib.decompress(cells), "<f4").reshape(HEAT_SHAPE)


class Database:
    """For one thread at a time. A write is a transaction, so no kill or full disk harms it.

    The file is open only during a write, and whole without another, so it may be moved or copied.
    """

    def __init__(self, path: Path, days: int, megabytes: int) -> None:
        self._path, self._days = path, days
        self._most_pages = megabytes * 1_000_000 // _PAGE_BYTES
        try:
            with self._opened():
                pass
        except (sqlite3.Error, ValueError) as error:
            raise SiteError(f"{path}: cannot hold the history: {error}") from None

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._connection = connection = sqlite3.connect(self._path)
        with closing(connection), connection:
            if not self._value("SELECT count(*) FROM sqlite_master"):
                connection.executescript(f"PRAGMA page_size = {_PAGE_BYTES}; {_SCHEMA}")
            if self._value("PRAGMA application_id") != _APPLICATION_ID:
                raise ValueError("it is another program's database")
            if self._value("PRAGMA user_version") > FORMAT:
                raise ValueError("it was written by a newer edgecount")
            connection.execute(f"PRAGMA max_page_count = {self._most_pages}")
            yield connection

    def add(
        self, minutes: Mapping[tuple[Series, int], Bucket], hours: Mapping[tuple[Series, int], Heat]
    ) -> None:
        """Both are by series and start, as Unix time. They add to what is there."""
        with self._opened() as connection:
            ids = {series: self._id(series) for series in {key[0] for key in (*minutes, *hours)}}
            days = {(start - start % DAY,) for _, start in (*minutes, *hours)}
            connection.executemany("INSERT OR IGNORE INTO days VALUES (?)", days)
            self._make_room()
            rows = (
                (ids[series], span, start - start % span, b.sum, b.peak, b.seconds, b.doubtful)
                for (series, start), b in minutes.items()
                for span in (MINUTE, HALF_HOUR)
            )
            connection.executemany(_ADD, rows)
            for (series, start), heat in hours.items():
                self._add_heat(ids[series], start, heat)

    def last_total(self, series: Series, since: float) -> int | None:
        """A line's, as last stored, if that was since this Unix time."""
        query = (
            "SELECT max(peak) FROM buckets JOIN series ON id = series "
            "WHERE span = ? AND start >= ? AND (camera, class, kind, name) = (?, ?, ?, ?)"
        )
        with self._opened():
            total = self._value(query, MINUTE, since, *series)
        return None if total is None else int(total)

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

    def _make_room(self) -> None:
        """Only days that have data count, so a clock that jumps ahead deletes nothing."""
        run = self._connection.execute
        while (days := self._value("SELECT count(*) FROM days")) > 1:
            used = self._value("PRAGMA page_count") - self._value("PRAGMA freelist_count")
            # The present day is one more.
            if days <= self._days + 1 and used <= _FULL_SHARE * self._most_pages:
                return
            end, each = self._value("SELECT min(start) FROM days") + DAY, "SELECT id FROM series"
            spans = f"span IN ({MINUTE}, {HALF_HOUR})"
            run(f"DELETE FROM buckets WHERE series IN ({each}) AND {spans} AND start < ?", (end,))
            run(f"DELETE FROM heat WHERE series IN ({each}) AND start < ?", (end,))
            run("DELETE FROM days WHERE start < ?", (end,))

    def _value(self, query: str, *values: object) -> Any:
        return self._connection.execute(query, values).fetchone()[0]
