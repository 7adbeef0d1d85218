import csv
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from edgecount.live.history import recorder
from edgecount.live.history.database import DAY, Bucket, Database, Series
from edgecount.live.history.queries import Range, Reader
from edgecount.live.outputs.base import View
from edgecount.live.readings import Reading
from edgecount.runtime.errors import SiteError, UsageError
from edgecount.runtime.results import Result
from harness import ROOT

MAY_4 = 1_777_852_800
READING = Reading(time=0, camera="=hall", source="", class_name="people", backend="", precision="")
COUNT = Series("a", "people", "count")


def record(path, *readings, view=None):
    output = recorder.HistoryOutput(path, 400, 1000)
    for seconds, fields in readings:
        output.write(replace(READING, time=MAY_4 + seconds, **fields), view)
    output.close()


def table(path, start="2026-05-04", end="2026-05-04T00:04", step="minute", zone=""):
    with closing(Reader(path, Range.parse(start, end, step, zone))) as reader:
        return list(csv.DictReader("".join(reader.csv(None, None)).splitlines()))


def test_means_go_by_time_and_an_outage_is_a_gap(tmp_path):
    def counted(count, entered):
        return {
            "count": count,
            "zones": {"z": count / 2},
            "lines": {"d": {"in": entered, "out": 0}},
        }

    gone = {"problem": "no new frames", "zones": {"z": None}, "lines": counted(0, 12)["lines"]}
    # Thirty readings of 0 in a second weigh no more than that second.
    readings = [(0, counted(10, 7)), (20, counted(10, 9))] + [
        (45 + n / 30, counted(0, 9)) for n in range(30)
    ]
    readings += [(46, counted(4, 9)), (75, counted(8, 12)), (80, gone), (130, gone)]
    record(path := tmp_path / "a.db", *readings)
    record(path, (200, counted(0, 13) | {"why_incomplete": ("a restart",)}))
    rows = {
        kind: [row for row in table(path) if row["kind"] == kind]
        for kind in ("count", "zone", "in")
    }
    assert [(row["mean"], row["peak"], row["coverage"]) for row in rows["count"]] == [
        *(("8.43", "10.0", "1.0"), ("4.0", "8.0", "0.25"), ("", "", "0.0"), ("0.0", "0.0", "0.0"))
    ]
    assert [(row["crossings"], row["total"], row["doubtful"]) for row in rows["in"]] == [
        *(("2", "9", "false"), ("3", "12", "true"), ("", "", ""), ("1", "13", "true"))
    ]
    assert (rows["zone"][0]["mean"], rows["zone"][0]["camera"]) == ("4.22", "'=hall")
    whole = table(path, end="2026-05-05", step="day")
    assert [(row["mean"], row["crossings"]) for row in whole[:2]] == [("7.55", ""), ("", "6")]


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Asia/Kathmandu"])
def test_days_are_those_of_the_time_zone(tmp_path, zone):
    database, days = Database(path := tmp_path / "a.db", 400, 100), ("2026-03-28", "2026-03-31")
    edges = Range.parse(*days, "day", zone).edges
    assert (np.diff(edges) // 3600).tolist() == [24, 23 if "Berlin" in zone else 24, 24]
    minutes = {
        (COUNT, t): Bucket(60 * n, n, 60) for n in range(3) for t in range(*edges[n : n + 2], 60)
    }
    database.add(minutes, {})
    rows = table(path, *days, "day", zone)
    assert [(row["start"][:16], row["mean"], row["coverage"]) for row in rows] == [
        (f"2026-03-{28 + n}T00:00", f"{n}.0", "1.0") for n in range(3)
    ]


@pytest.mark.parametrize(
    "asked",
    [
        ("yesterday", "2026-05-04", "hour", ""),
        ("2026-05-04", "2026-05-04", "hour", ""),
        ("2025-05-04", "2026-05-04", "minute", ""),
        ("0001-01-01T00:00+05:00", "2026-05-04", "day", ""),
        ("2026-05-04", "2026-05-05", "year", ""),
        ("2026-05-04", "2026-05-05", "hour", "../Mars"),
    ],
)
def test_a_range_that_makes_no_sense_is_refused(asked):
    with pytest.raises(UsageError):
        Range.parse(*asked)


@pytest.mark.parametrize("has_points", [True, False])
def test_the_heat_map_holds_the_mean_count_where_it_was(tmp_path, has_points):
    density = np.zeros((90, 160), np.float32)
    density[12, 152] = 2
    found = (
        {"points": np.float32([[305, 25, 1]] * 2)} if has_points else {"make_density": density.copy}
    )
    result = Result(2, class_name="", width=320, height=180, backend="", precision="", **found)
    for hour in (0, 0, 3600):
        record(
            tmp_path / "a.db",
            (hour, {"count": 2}),
            view=View(None, result, SimpleNamespace(rate=None)),
        )
    with closing(
        Reader(tmp_path / "a.db", Range.parse("2026-05-04", "2026-05-05", "day", ""))
    ) as reader:
        heat = reader.heat(*reader.series(None, None).values())
    assert heat[2, 30] == pytest.approx(2) == heat.sum()


@pytest.mark.parametrize("interval", [0.04, 35])
def test_coverage_shows_an_outage_at_any_rate(tmp_path, interval):
    times = np.arange(0, 700.01, interval)
    readings = [(t, {"problem": "gone"} if 140 < t < 200 else {"count": 1}) for t in times]
    record(tmp_path / "a.db", *readings)
    (row,) = table(tmp_path / "a.db", end="2026-05-04T00:10", step="hour")
    assert float(row["coverage"]) == pytest.approx(0.9 if interval < 1 else 0.883, abs=0.001)


def test_the_file_may_be_moved_while_it_is_kept(tmp_path):
    database = Database(path := tmp_path / "a.db", 400, 100)
    for minute, name in enumerate(("first.db", "second.db")):
        database.add({(COUNT, MAY_4 + 60 * minute): Bucket(60, 1, 60)}, {})
        assert [row["mean"] for row in table(path.rename(tmp_path / name))].index("1.0") == minute


def days_in(path):
    rows = table(path, "2026-05-04", "2036-05-04", "day")
    rows = [row for row in rows if row["camera"] == COUNT.camera]
    return [number for number, row in enumerate(rows) if row["mean"]]


def test_old_days_go_by_number_and_by_size_but_not_by_a_wrong_clock(tmp_path):
    for name, days, megabytes in (("a.db", 3, 100), ("b.db", 400, 1)):
        database = Database(tmp_path / name, days, megabytes)
        for day in (*range(29), 3000):
            minutes = range(MAY_4 + day * DAY, MAY_4 + (day + 1) * DAY, 60)
            database.add({(COUNT, t): Bucket(0.1, 0.1, 59.9) for t in minutes}, {})
    assert days_in(tmp_path / "a.db") == [25, 26, 27, 28, 3000]
    assert (tmp_path / "b.db").stat().st_size <= 1e6 and 8 < days_in(tmp_path / "b.db")[0] < 24


WRITER = """
import itertools, resource, signal, sys
from pathlib import Path
from edgecount.live.history.database import *
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
database = Database(Path(sys.argv[1]), 400, 100)
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]), -1))
for step in itertools.count():
    minutes = range(99 * step, 99 * step + 99)
    database.add({(Series("a", "people", "count"), 60 * n): Bucket(1, 1, 1) for n in minutes}, {})
    print(step, flush=True)
"""


@pytest.mark.parametrize("room", [-1, 16_000])
def test_a_kill_or_a_full_disk_leaves_whole_writes(tmp_path, room):
    command = [sys.executable, "-c", WRITER, path := tmp_path / "a.db", str(room)]
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=ROOT, **pipes) as writer:
        done = [writer.stdout.readline() for _ in range(50)]
        writer.send_signal(signal.SIGKILL)
    assert done[0] and bool(done[-1]) == (room < 0)
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        ((rows,),) = connection.execute("SELECT count(*) FROM buckets WHERE span = 60")
    assert rows % 99 == 0 and rows >= 99 * len(list(filter(None, done)))


def test_another_file_is_spared(tmp_path):
    (tmp_path / "notes.db").write_text("my notes" * 99)
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE mine (a)")
    for path in sorted(tmp_path.iterdir()):
        before = path.read_bytes()
        with pytest.raises(SiteError, match="cannot hold the history"):
            Database(path, 1, 1)
        assert path.read_bytes() == before
