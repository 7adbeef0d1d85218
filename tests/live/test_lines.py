"""Lines through `watch`, and their totals on the disk."""

import csv
import json
import re
import sqlite3
import subprocess
from contextlib import closing

import pytest

from edgecount.analytics.alerts import AlertState
from edgecount.analytics.settings import Alert
from edgecount.live import ledger
from edgecount.runtime.errors import SiteError
from harness.clips import BLACK, write_clip, write_site
from harness.services import eventually
from harness.walkers import DOOR, PASSING, SIZE, frame_of, path, walking_clip
from harness.web_cameras import web_server
from tests.live.test_outputs import STORED_CSV
from tests.support import shared_data

pytestmark = pytest.mark.usefixtures("own_cache")

LEFT = [[0, 0], [0.2, 0], [0.2, 1], [0, 1]]


@pytest.fixture(scope="session")
def passing(once):
    return once("passing.mp4", lambda file: walking_clip(file, PASSING, 4))


@pytest.fixture
def watch(edgecount, tmp_path):
    def run(clip, bundle="people", outputs=(), **settings):
        camera = {"name": "hall", "source": clip, "lines": [DOOR]} | settings
        site = write_site(tmp_path, bundle, [camera], outputs=dict(outputs))
        return edgecount("watch", "--config", site, "--format=jsonl")

    return run


def test_crossing_lingering_turning_back_and_dropped_frames(watch, tmp_path):
    sway = [(2 + n / 2, 0.5 + 0.015 * (-1) ** n, 0.4) for n in range(7)]
    paths = [
        path((0, 0.1, 0.1), (4, 0.9, 0.1)),
        path((4.2, 0.75, 0.1), (7, 0.3, 0.1)),
        path((0, 0.25, 0.4), *sway, (7, 0.75, 0.4)),
        path((0, 0.8, 0.7), (3, 0.52, 0.7), (3.5, 0.52, 0.7), (7, 0.8, 0.7)),
    ]
    lines = watch(walking_clip(tmp_path / "a.mp4", paths, 7, dropped=(9, 19, 20, 57, 58))).lines
    assert lines[-1]["lines"] == {"door": {"in": 2, "out": 1}}
    assert not any(line["lines_incomplete"] or line["reason"] for line in lines)


def test_a_recordings_totals_are_its_own_and_reach_the_csv(watch, passing, tmp_path):
    stored = {"camera": "hall", "class": "people", "line": "door", "in": 70, "out": 60}
    totals = json.dumps({"format": 1, "totals": [stored]})
    (tmp_path / "site.totals.json").write_text(totals)
    for _ in range(2):
        lines = watch(passing, outputs={"csv": "a.csv", "history": "history.db"}).lines
        entered = [line["lines"]["door"]["in"] for line in lines]
        assert entered == sorted(entered) and lines[-1]["lines"] == {"door": {"in": 2, "out": 1}}
    assert (tmp_path / "site.totals.json").read_text() == totals
    assert not list(tmp_path.glob("history.db*"))
    *_, row = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert json.loads(row["lines"]) == lines[-1]["lines"]
    assert (row["lines_incomplete"], row["model"]) == ("false", lines[-1]["model"])

    (tmp_path / "old.csv").write_text(STORED_CSV)
    watch(passing, outputs={"csv": "old.csv"}).assert_refused("no column for lines")


def test_a_recording_at_a_url_is_not_stored_either(watch, passing, tmp_path):
    with web_server(lambda request: request.send(passing.read_bytes())) as origin:
        lines = watch(f"{origin}/a.mp4", outputs={"history": "history.db"}).lines
    assert lines[-1]["lines"] == {"door": {"in": 2, "out": 1}}
    assert json.loads((tmp_path / "site.totals.json").read_text())["totals"] == []
    with closing(sqlite3.connect(tmp_path / "history.db")) as history:
        assert not history.execute("SELECT * FROM buckets").fetchall()


def test_a_damaged_totals_file_is_refused(watch, mjpeg, tmp_path):
    (tmp_path / "site.totals.json").write_text('{"format": 1, "totals": [{"cam')
    watch(mjpeg.url).assert_refused("site.totals.json: cannot keep the lines' totals")


def test_totals_that_start_anew_after_a_rename_are_announced(tmp_path, caplog):
    def warnings(file, camera):
        caplog.clear()
        book = ledger.Ledger(tmp_path / file)
        book.tell_of_new_lines([(camera, "people", "door")])
        book.discard()
        return "".join(each.getMessage() for each in caplog.records if each.levelname == "WARNING")

    stored = {"camera": "hall", "class": "people", "line": "door", "in": 7, "out": 6}
    (tmp_path / "site.totals.json").write_text(json.dumps({"format": 1, "totals": [stored]}))
    assert not warnings("site.totals.json", "hall")
    assert re.search(
        "lobby/door .* start from 0.* hall/door", warnings("site.totals.json", "lobby")
    )
    # Neither an empty file nor another site's may be recommended in place of this one's.
    (tmp_path / "broken.totals.json").write_text("{")
    assert not warnings("other.totals.json", "yard")
    assert re.search("start from 0.*: site.totals.json$", warnings("shop.totals.json", "hall"))


def test_a_renamed_entry_adds_to_what_was_counted_since(tmp_path):
    entry = {"camera": "lobby", "class": "people", "line": "door"}
    entries = [entry | {"in": 70, "out": 60}, entry | {"in": 2, "out": 1}]
    (tmp_path / "a.json").write_text(json.dumps({"format": 1, "totals": entries}))
    book = ledger.Ledger(tmp_path / "a.json")
    assert book.totals(("lobby", "people", "door")) == {"in": 72, "out": 61}
    book.discard()


def test_zones_hide_no_crossing_but_masks_do(watch, passing):
    lower = [[0, 0.55], [1, 0.55], [1, 1], [0, 1]]
    last = watch(
        passing, zones=[{"name": "left", "polygon": LEFT}], masks=[{"polygon": lower}]
    ).lines[-1]
    assert last["lines"] == {"door": {"in": 1, "out": 1}} and last["count"] < 1


def test_a_low_rate_is_marked(watch, passing):
    last = watch(passing, rate=1).lines[-1]
    assert (last["status"], last["lines_incomplete"], "too far apart" in last["reason"]) == (
        "ok",
        True,
        True,
    )


def test_a_covered_lens_is_not_blamed_on_the_frame_rate(watch, tmp_path):
    views = [frame_of([(x, 0.4)]) for x in (0.3, 0.31, 0.45, 0.46)]
    views[2:2] = [BLACK.resize(SIZE)] * 8
    last = watch(write_clip(tmp_path / "a.mp4", views)).lines[-1]
    assert "was unavailable" in last["reason"] and "too far apart" not in last["reason"]


@pytest.mark.needs("ffmpeg")
def test_a_recording_without_a_frame_rate_asks_for_it(watch, passing, tmp_path):
    bare = tmp_path / "a.h265"
    codec = ["-c:v", "libx265", "-crf", "18", "-x265-params", "vui-timing-info=0:log-level=0"]
    subprocess.run(
        ["ffmpeg", "-v", "error", "-i", passing, "-vf", "fps=5", *codec, bare], check=True
    )
    assert "framerate = 5" in watch(bare, rate=5).lines[-1]["reason"]
    last = watch(bare, rate=5, options={"framerate": 5}).lines[-1]
    assert (last["lines"], last["reason"]) == ({"door": {"in": 2, "out": 1}}, None)


def test_dwell_reaches_the_readings_and_the_csv(watch, tmp_path):
    clip = walking_clip(tmp_path / "a.mp4", [path((0, 0.1, 0.4), (6, 0.9, 0.4))], 6.5)
    zone = {"name": "till", "polygon": [[0.2, 0], [0.6, 0], [0.6, 1], [0.2, 1]], "dwell": True}
    lines = watch(
        clip, outputs={"csv": "a.csv"}, lines=[], zones=[zone], rate=5, plain_view=True
    ).lines
    assert lines[0]["dwell"] == {"till": None}
    assert lines[-1]["dwell"] == {"till": pytest.approx(3, abs=0.3)}
    *_, row = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert json.loads(row["dwell"]) == lines[-1]["dwell"]
    watch(clip, lines=[], zones=[zone], rate=2).assert_refused("dwell needs 5 counts a second")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"inside": [0.5, 0.7]}, "put it to one side"),
        ({"points": [[0.5, 0.2], [0.5, 0.2]]}, "in one place"),
        ({"points": [[1, 0], [1, 1]], "inside": [0, 0.5]}, "along the frame's edge"),
        ({"points": [[0.98, 0], [0.98, 1]]}, "along the frame's edge"),
        ({"points": [[320, 0], [320, 480]]}, "not pixels"),
        ({"points": [[0, 0], [1, 1], [1, 0]]}, "length 2"),
    ],
)
def test_a_line_that_says_nothing_is_refused(watch, passing, change, cause):
    watch(passing, lines=[DOOR | change]).assert_refused("lines #1 ('door')", cause)


def test_a_bundle_without_points_refuses_lines(watch, passing, small):
    watch(passing, small).assert_refused("lines need points")


def test_a_total_is_not_reported_until_it_is_on_the_disk(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(ledger, "_SECONDS_BETWEEN_WRITES", 0.01)
    book, key = ledger.Ledger(tmp_path / "a.json"), ("c", "n", "door")
    book.start()
    with pytest.raises(SiteError, match="another edgecount"):
        ledger.Ledger(tmp_path / "a.json")
    with monkeypatch.context() as full:
        full.setattr("os.fsync", fail)
        book.add(key, 2, 1)
        assert "No space" in eventually(lambda: book.fault)
        assert book.totals(key) == {"in": 0, "out": 0}
    eventually(lambda: book.totals(key) == {"in": 2, "out": 1} and not book.fault)
    book.finish()
    assert book.wait(5) and ledger.Ledger(tmp_path / "a.json").totals(key) == {"in": 2, "out": 1}


def test_an_alert_for_low_stock():
    state = AlertState(Alert(name="low", below=5, hold=2), smoothing_s=0)
    found = [state.update(t, n) for t, n in enumerate([5, 4, 4, 4, 9, 9, 9])]
    assert found == [False, False, False, True, True, True, False]
    for limits in ({}, {"below": 0}, {"below": 9, "above": 3}):
        with pytest.raises(ValueError, match="below"):
            Alert(name="a", **limits)


@pytest.mark.slow
def test_the_campus_walkers(watch):
    totals = watch(shared_data("video/campus-walkers.avi")).lines[-1]["lines"]["door"]
    assert abs(totals["in"] - 14) + abs(totals["out"] - 18) <= 2
