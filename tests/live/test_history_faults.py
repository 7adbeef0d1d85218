"""The history under a wrong clock, damage, outages and a second process."""

import json
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timezone

import numpy as np
import pytest
from msgspec.structs import replace as changed

from edgecount.live.clock import ClockCheck
from edgecount.live.history.database import DAY, HOUR, Bucket, Database
from edgecount.live.history.recorder import HistoryOutput
from edgecount.live.outputs.base import Output
from edgecount.live.site_file import read_site
from edgecount.live.watch import Watch
from edgecount.runtime.errors import SiteError
from harness.clips import write_site
from harness.services import eventually, fetch, free_port
from tests.live.test_history import COUNT, MAY_4, READING, days_in, table

pytestmark = pytest.mark.usefixtures("own_cache")

TEN_YEARS = 3653 * DAY


def run(path, offsets, days=400, first_total=0, problem=None):
    """A reading every 10 s, each with a new crossing. `offsets` has the clock's for each."""
    output = HistoryOutput(path, days, 100)
    clock = ClockCheck()
    for number, offset in enumerate(offsets):
        monotonic = 10 * number
        reading = replace(
            READING,
            time=monotonic + offset,
            clock_offset=offset,
            why_mistimed=clock.doubt(monotonic + offset, monotonic),
            count=1,
            lines={"door": {"in": first_total + number, "out": 0}},
        )
        output.write(reading, None)
    if problem:
        output.write(replace(reading, time=reading.time + 5, count=None, problem=problem), None)
    output.close()


def entries(path, start, steps, step="minute"):
    """(crossings, total, doubtful) for each step."""
    end = start + steps * {"minute": 60, "hour": HOUR}[step]
    ends = [datetime.fromtimestamp(each, timezone.utc).isoformat() for each in (start, end)]
    rows = [row for row in table(path, *ends, step) if row["kind"] == "in"]
    return [(row["crossings"], row["total"], row["doubtful"]) for row in rows]


def write_days(path, days, kept=400):
    database = Database(path, kept, 100)
    for day in days:
        minutes = range(MAY_4 + day * DAY, MAY_4 + day * DAY + 4 * HOUR, 60)
        database.add({(COUNT, start): Bucket(60, 1, 60) for start in minutes}, {})


def test_what_was_counted_in_1970_moves_to_its_time(tmp_path):
    run(tmp_path / "a.db", [0] * 12 + [MAY_4] * 24)
    assert entries(tmp_path / "a.db", MAY_4, 5) == [
        *(("5", "5", "true"), ("6", "11", "true"), ("6", "17", "true")),
        *(("6", "23", "false"), ("6", "29", "false")),
    ]
    assert entries(tmp_path / "a.db", 0, 1, "hour") == [("", "", "")]


def test_a_clock_that_is_never_set_still_leaves_a_marked_history(tmp_path):
    run(tmp_path / "a.db", [0] * 18)
    assert [step[::2] for step in entries(tmp_path / "a.db", 0, 3)] == [(n, "true") for n in "566"]


@pytest.mark.parametrize("step", [-70, 5 * HOUR, TEN_YEARS, -MAY_4])
def test_a_step_of_the_clock_marks_both_sides_and_loses_no_crossing(tmp_path, step):
    run(tmp_path / "a.db", [MAY_4] * 18 + [MAY_4 + step] * 30 + [MAY_4] * 24)
    steps = entries(tmp_path / "a.db", MAY_4, 12)
    assert {doubtful for _, _, doubtful in steps[:9]} <= {"true", ""}
    assert steps[10] == ("6", "65", "false")
    with closing(sqlite3.connect(tmp_path / "a.db")) as history:
        query = "SELECT sum(sum) FROM buckets JOIN series ON id = series WHERE kind = 'in'"
        assert history.execute(f"{query} GROUP BY span").fetchall() == [(71,), (71,)]


def test_a_clock_that_went_back_between_two_runs_marks_the_minutes_counted_twice(tmp_path):
    run(tmp_path / "a.db", [MAY_4] * 60)
    run(tmp_path / "a.db", [MAY_4 + 120] * 18, first_total=59)
    steps = entries(tmp_path / "a.db", MAY_4, 7)
    assert [number for number, step in enumerate(steps) if step[2] == "true"] == [2, 3, 4]
    assert entries(tmp_path / "a.db", MAY_4, 1, "hour")[0][0] == str(59 + 17)


def test_false_days_push_out_no_real_ones(tmp_path):
    path = tmp_path / "a.db"
    write_days(path, [0, 1, 2, 3], kept=3)
    now = MAY_4 + 3 * DAY
    run(path, [now, now + 30 * DAY, now + 60 * DAY, now], days=3)
    write_days(path, [3000, 3001, 3002, -20_000, 3], kept=3)
    assert days_in(path)[:4] == [0, 1, 2, 3]
    write_days(path, [4], kept=3)
    assert days_in(path)[:4] == [1, 2, 3, 4]


def test_the_clock_is_doubted_while_unset_or_years_ahead_and_for_a_minute_after_a_step():
    clock = ClockCheck()
    offsets = {0: 0, 100: MAY_4, 161: MAY_4 + 2, 200: MAY_4 + TEN_YEARS, 9000: MAY_4 + TEN_YEARS}
    doubts = [clock.doubt(now + offset, now) for now, offset in offsets.items()]
    assert "not been set" in doubts[0] and "just been changed" in doubts[1]
    assert doubts[2] is None and "years ahead" in doubts[4]


def test_a_reload_to_fewer_days_deletes_nothing_at_once(tmp_path):
    for name, days_at_start, kept in (("a.db", 400, [0, 1, 2]), ("b.db", 1, [2])):
        write_days(tmp_path / name, range(3))
        output = HistoryOutput(tmp_path / name, days_at_start, 100)
        output.limit(1, 100)
        output.write(replace(READING, time=MAY_4 + 3 * DAY, count=1), None)
        output.close()
        assert days_in(tmp_path / name) == kept


@pytest.mark.parametrize("problem", ["no new frames", None], ids=["outage", "stop"])
def test_the_hour_in_which_an_outage_begins_is_doubtful(tmp_path, problem):
    run(tmp_path / "a.db", [MAY_4 + HOUR - 60] * 20, problem=problem)
    assert entries(tmp_path / "a.db", MAY_4, 2, "hour") == [
        ("5", "5", "false"),
        ("14", "19", "true"),
    ]


def test_the_hour_of_a_power_cut_is_marked_at_the_next_start(tmp_path):
    path = tmp_path / "a.db"
    line = COUNT._replace(camera=READING.camera, kind="in", name="door")
    Database(path, 400, 100).add({(line, MAY_4): Bucket(4, 4, 60)}, {})
    run(path, [0, 0, MAY_4 + 2 * HOUR], first_total=4)
    assert entries(path, MAY_4, 3, "hour") == [("4", "4", "true"), ("", "", ""), ("2", "6", "true")]


@pytest.mark.parametrize("later", [25, 120])
def test_the_total_is_the_latest_when_totals_start_anew(tmp_path, later):
    run(tmp_path / "a.db", [MAY_4] * 3, first_total=500)
    run(tmp_path / "a.db", [MAY_4 + later] * 2)
    assert entries(tmp_path / "a.db", MAY_4, 1, "hour") == [("3", "1", "true")]


DAMAGES = {
    "no last 4 KB": lambda whole: whole[:-4096],
    "no last bytes": lambda whole: whole[:-9],
    "only its first bytes": lambda whole: whole[:40],
    "a header of zeros": lambda whole: bytes(512) + whole[512:],
    "noise after the first page": lambda whole: (
        whole[:1024] + np.random.default_rng(0).bytes(len(whole) - 1024)
    ),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_history_is_moved_aside_at_the_start_or_later(tmp_path, caplog, damage):
    path = tmp_path / "a.db"
    write_days(path, [0])
    damaged = DAMAGES[damage](path.read_bytes())
    running = Database(path, 400, 100)
    for number, opened in enumerate((lambda: running, lambda: Database(path, 400, 100)), 1):
        path.write_bytes(damaged)
        opened().add({(COUNT, MAY_4 + number * DAY): Bucket(60, 1, 60)}, {})
        assert days_in(path) == [number]
        assert (tmp_path / f"a.db.damaged-{number}").read_bytes() == damaged
        assert f"a.db.damaged-{number}" in caplog.text


class Readings(Output):
    name = "test"

    def __init__(self):
        self.all = []

    def offer(self, reading, view):
        self.all.append(reading)

    def next(self):
        """The next with a count that is wholly made from now on."""
        start = len(self.all) + 1
        return eventually(lambda: next((r for r in self.all[start:] if not r.problem), None))


@pytest.fixture
def watching(mjpeg, tmp_path):
    """Gives a function that runs a site with this history, for as long as `script` takes."""

    def run_site(history, script):
        port = free_port()
        camera = {"name": "a", "source": mjpeg.url, "rate": 8}
        tables = {"outputs": {"history": history}, "web": {"port": port}}
        watch = Watch(read_site(write_site(tmp_path, "people", [camera], **tables)))
        readings = Readings()
        with ThreadPoolExecutor(1) as thread:
            scripted = thread.submit(lambda: readings.next() and script(watch, readings, port))
            watch.run(scripted.done, readings)
        watch.close()
        scripted.result()

    return run_site


def failing_outputs(port):
    return json.loads(fetch(port, "/health")[1])["failing_outputs"]


def test_a_second_process_is_refused_but_a_reload_is_not(watching, tmp_path):
    def script(watch, readings, _):
        copy = shutil.copy(tmp_path / "site.toml", tmp_path / "copy.toml")
        with pytest.raises(SiteError, match="another edgecount keeps its history"):
            Watch(read_site(copy))
        fewer_days = changed(watch.site, outputs=changed(watch.site.outputs, history_days=1))
        watch.reload(lambda: fewer_days)
        eventually(lambda: watch.site is fewer_days)
        readings.next()

    watching("history.db", script)
    HistoryOutput(tmp_path / "history.db", 1, 1).discard()


def test_counting_goes_on_while_the_history_has_no_disk(watching, tmp_path):
    def script(_, readings, port):
        eventually(lambda: failing_outputs(port) == ["history"])
        readings.next()
        (tmp_path / "disk").unlink()
        eventually((tmp_path / "disk/history.db").exists)

    (tmp_path / "disk").write_text("no folder")
    watching("disk/history.db", script)


def test_a_damaged_range_is_refused_before_its_download_begins(watching, tmp_path):
    def script(_, __, port):
        whole = (tmp_path / "history.db").read_bytes()
        # The first minutes' page, which no write touches.
        start = whole.index((MAY_4 + 600).to_bytes(4, "big")) // 1024 * 1024
        with (tmp_path / "history.db").open("r+b") as file:
            file.seek(start)
            file.write(bytes(1024))
        status, text = fetch(port, "/history.csv?from=2026-05-04&to=2026-05-04T23:59&step=minute")
        assert status == 503 and "malformed" in text

    write_days(tmp_path / "history.db", range(5))
    watching("history.db", script)


def test_a_reading_says_that_its_time_may_be_wrong(watching, monkeypatch):
    def script(_, readings, __):
        assert readings.next().reason is None
        monkeypatch.setattr(time, "time", lambda: time.monotonic() + 60)
        reading = readings.next()
        assert reading.status == "ok" and "clock has not been set" in reading.reason

    watching("history.db", script)
