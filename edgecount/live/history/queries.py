"""Reading a range of the history, in steps."""

import re
import sqlite3
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, time, timedelta, timezone, tzinfo
from itertools import pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

from edgecount.live.history.database import (
    DAY,
    HALF_HOUR,
    HEAT_SHAPE,
    HOUR,
    MINUTE,
    Cells,
    Series,
    unpacked,
)
from edgecount.runtime.errors import UsageError
from edgecount.text import csv_line

STEPS = {"minute": MINUTE, "quarter": 15 * MINUTE, "hour": HOUR, "day": DAY}
MOST_STEPS = 50_000
_WORDS = ("false", "true")
_CSV_COLUMNS = (
    "start",
    "camera",
    "class",
    "kind",
    "name",
    *("mean", "peak", "crossings", "total", "coverage", "doubtful"),
)
# A line's crossings add up, while a count is averaged over its seconds. A total may
# start anew, so a step has its last one.
_STEPS = """
SELECT
    CASE WHEN :is_line THEN CAST(sum(sum) AS INTEGER) ELSE round(sum(sum) / sum(seconds), 2) END,
    CASE WHEN :is_line THEN (
        SELECT CAST(peak AS INTEGER) FROM buckets AS last WHERE series = :series AND span = :span
            AND last.start >= step.start AND last.start < step.end ORDER BY last.start DESC LIMIT 1
    ) ELSE round(max(peak), 2) END,
    min(round(total(seconds) / (step.end - step.start), 3), 1.0),
    coalesce(max(doubtful), 0)
FROM steps AS step LEFT JOIN buckets ON series = :series AND span = :span
    AND buckets.start >= step.start AND buckets.start < step.end
GROUP BY step.start ORDER BY step.start
"""

Step = tuple[float | None, float | None, float, int]
"""The mean count, or a line's crossings; the highest count, or a line's running total; the share of
the time in which the camera was counted; and 1 if the first two are doubtful. Where nothing was
counted, they are None."""


@dataclass(frozen=True)
class Range:
    edges: list[int]
    """Unix times: the beginning of each step, and the end of the last."""
    zone: tzinfo

    @classmethod
    def parse(cls, start: str, end: str, step: str, zone_name: str) -> "Range":
        """Dates or times in ISO 8601; without an offset they are in the zone, as days are."""
        if step not in STEPS:
            raise UsageError(f"`step` is one of {', '.join(STEPS)}")
        try:
            zone = ZoneInfo(zone_name) if zone_name else timezone.utc
        except (KeyError, ValueError, OSError):
            raise UsageError("`zone` is a time zone's name, such as Europe/Berlin") from None
        first, last = (_moment(text, zone) for text in (start, end))
        begin, finish = (int(moment.timestamp()) // MINUTE * MINUTE for moment in (first, last))
        if finish <= begin:
            raise UsageError("the period must end after it begins")
        if finish - begin > MOST_STEPS * STEPS[step]:
            raise UsageError(
                f"by the {step}, a period has at most {MOST_STEPS * STEPS[step] // DAY:,} days; "
                "choose a shorter one, or a longer step"
            )
        edges = list(range(begin, finish, STEPS[step]))
        if step == "day":
            # Some have 23 or 25 hours.
            days = ((first + timedelta(n)).timestamp() for n in range(len(edges) + 1))
            edges = [edge for day in days if (edge := int(day) // MINUTE * MINUTE) < finish]
        return cls([*edges, finish], zone)

    @property
    def label(self) -> str:
        """For a file's name: its first and last day, or its two ends if they lie within days."""
        first = datetime.fromtimestamp(self.edges[0], self.zone)
        end = datetime.fromtimestamp(self.edges[-1], self.zone)
        if first.time() != time() or end.time() != time():
            return f"{first:%Y-%m-%dT%H%M}_to_{end:%Y-%m-%dT%H%M}"
        last = end - timedelta(1)
        return f"{first:%Y-%m-%d}" if last == first else f"{first:%Y-%m-%d}_to_{last:%Y-%m-%d}"


def _moment(text: str, zone: tzinfo) -> datetime:
    # In a query, + stands for a space. Python 3.10 does not know Z.
    text = re.sub(r"(?<=:\d\d) (?=\d\d:\d\d$)", "+", text.strip()).replace("Z", "+00:00")
    try:
        if not 1970 <= (moment := datetime.fromisoformat(text)).year < 9000:
            raise ValueError
    except ValueError:
        raise UsageError("`from` and `to` are like 2026-05-04 or 2026-05-04T09:30") from None
    return moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)


class Reader:
    """One range, on a connection of its own. Close it."""

    def __init__(self, path: Path, wanted: Range) -> None:
        self._range, edges = wanted, wanted.edges
        self._span = MINUTE if any(edge % HALF_HOUR for edge in edges) else HALF_HOUR
        address = f"{path.absolute().as_uri()}?mode=ro"
        self._connection = sqlite3.connect(address, uri=True, check_same_thread=False)
        self._connection.execute("PRAGMA temp_store = MEMORY")
        self._connection.execute("CREATE TEMP TABLE steps (start INTEGER PRIMARY KEY, end)")
        with self._connection as connection:
            connection.executemany("INSERT INTO steps VALUES (?, ?)", pairwise(edges))

    def series(self, camera: str | None, class_name: str | None) -> dict[Series, int]:
        """With their ids. None stands for any."""
        query = (
            "SELECT * FROM series WHERE camera = coalesce(?, camera) AND class = coalesce(?, class)"
        )
        rows = self._connection.execute(query, (camera, class_name))
        return dict(sorted((Series(*names), number) for number, *names in rows))

    def steps(self, series: Series, number: int) -> list[Step]:
        values = {"is_line": series.is_line, "series": number, "span": self._span}
        return self._connection.execute(_STEPS, values).fetchall()

    def sums(self, lines: Collection[Series]) -> list[Step]:
        """Their crossings together. A step that lacks one of them is doubtful."""
        found = self.series(None, None)
        nothing: list[Step] = [(None, None, 0.0, 0)] * (len(self._range.edges) - 1)
        each = [self.steps(line, found[line]) if line in found else nothing for line in lines]
        sums: list[Step] = []
        for steps in zip(*each, strict=True):
            crossings = [step[0] for step in steps if step[0] is not None]
            coverage = min(step[2] for step in steps)
            is_doubtful = 0 < len(crossings) < len(steps) or any(step[3] for step in steps)
            sums.append((sum(crossings) if crossings else None, None, coverage, int(is_doubtful)))
        return sums

    def heat(self, number: int) -> Cells | None:
        """The mean number of objects in each cell, over the hours that the range touches."""
        query = "SELECT samples, cells FROM heat WHERE series = ? AND start > ? AND start < ?"
        samples, cells, edges = 0, np.zeros(HEAT_SHAPE, np.float32), self._range.edges
        for count, packed in self._connection.execute(query, (number, edges[0] - HOUR, edges[-1])):
            samples, cells = samples + count, cells + unpacked(packed)
        return np.divide(cells, samples, dtype=np.float32) if samples else None

    def csv(self, camera: str | None, class_name: str | None) -> Iterator[str]:
        """A row for every step, so that a gap shows.

        A damaged range raises here, since a download that has begun can no longer say so.
        """
        found = self.series(camera, class_name)
        edges = self._range.edges
        query = (
            "SELECT total(sum) FROM buckets WHERE series = ? AND span = ? AND start BETWEEN ? AND ?"
        )
        for number in found.values():
            self._connection.execute(query, (number, self._span, edges[0], edges[-1])).fetchall()
        return self._rows(found)

    def _rows(self, found: dict[Series, int]) -> Iterator[str]:
        yield csv_line(_CSV_COLUMNS)
        zone = self._range.zone
        starts = [datetime.fromtimestamp(edge, zone).isoformat() for edge in self._range.edges[:-1]]
        for series, number in found.items():
            names = csv_line(series).rstrip("\n")
            cells = ",,{},{}" if series.is_line else "{},{},,"
            yield "".join(
                f"{start},{names},,,,,0.0,\n"
                if value is None
                else f"{start},{names},{cells.format(value, peak)},{coverage},{_WORDS[doubtful]}\n"
                for start, (value, peak, coverage, doubtful) in zip(
                    starts, self.steps(series, number), strict=True
                )
            )

    def close(self) -> None:
        self._connection.close()
