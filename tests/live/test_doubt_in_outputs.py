"""A doubt reaches every output of `count` and `watch`."""

import csv
import json
import re
import time

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from edgecount.live.outputs.lines import CsvFile
from edgecount.live.outputs.topics import Topics
from edgecount.live.readings import Reading
from edgecount.live.site import MqttSettings
from edgecount.runtime.poor_views import NO_COLOUR, TOO_DARK
from harness.clips import SCENE, write_clip, write_site
from harness.services import HOST, Watcher, eventually, fetch, free_port
from harness.spoiled_views import light_of, picture_of
from tests.live.test_history import record, table

DIM = picture_of(0.24 * light_of(SCENE))


def reading(**fields):
    names = {"camera": "door", "source": "-", "class_name": "people"}
    return Reading(time=time.time(), backend="-", precision="fp32", count=3, **names, **fields)


def test_count_says_so_in_every_format_and_its_csv_is_no_truth(edgecount, people, tmp_path):
    DIM.save(dim := tmp_path / "dim.png")
    shown = edgecount("count", people, dim, "--draw", tmp_path / "drawn")
    assert shown.out.rstrip().endswith("doubtful: poor light") and TOO_DARK in shown.err
    red, green, blue = np.asarray(Image.open(tmp_path / "drawn/dim.people.jpg"), int).T
    assert ((red > 170) & (green > 140) & (blue < 110)).any()
    assert edgecount("count", people, dim, "--format=jsonl").lines[0]["doubt"] == TOO_DARK
    assert TOO_DARK in edgecount("count", people, dim, "--format=coco").err
    (counts := tmp_path / "counts.csv").write_text(
        edgecount("count", people, dim, "--format=csv").out
    )
    assert next(csv.DictReader(counts.read_text().splitlines()))["doubt"] == TOO_DARK
    assert "marked as doubtful" in edgecount("eval", people, counts).err

    counts.write_text("image,count\ndim.png,5\n")
    assert "1 of the counts are marked as doubtful" in edgecount("eval", people, counts).out


def test_watch_marks_dim_frames_and_keeps_its_alert_on(edgecount, people, tmp_path):
    clip = write_clip(tmp_path / "a.mp4", [SCENE, DIM, DIM.transpose(Image.FLIP_TOP_BOTTOM)])
    (seen,) = edgecount("watch", people, clip, "--rate", 0.01, "--format=jsonl").lines
    alert = {"name": "busy", "above": seen["count"] - 0.5, "hold": 0}
    camera = {"name": "door", "source": clip, "smoothing": 0, "alerts": [alert]}
    site = write_site(tmp_path, people, [camera], outputs={"csv": "a.csv", "jsonl": "a.jsonl"})
    assert edgecount("watch", "--config", site).status == 0
    lines = [json.loads(line) for line in (tmp_path / "a.jsonl").read_text().splitlines()]
    assert [line["doubt"] for line in lines] == [None, TOO_DARK, TOO_DARK]
    assert lines[-1]["count"] < seen["count"] and all(line["alerts"]["busy"] for line in lines)
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert [(row["status"], row["doubt"], row["reason"]) for row in rows[:2]] == [
        ("ok", "", ""),
        ("ok", TOO_DARK, TOO_DARK),
    ]


def test_watch_marks_a_camera_only_while_it_is_in_night_mode(edgecount, tmp_path):
    day, night = [SCENE] * 4, [SCENE.convert("L").convert("RGB")] * 4
    clip = write_clip(tmp_path / "a.mp4", day + night + day, fps=2)
    lines = edgecount("watch", "people", clip, "--format=jsonl").lines
    assert [line["doubt"] for line in lines[3::4]] == [None, NO_COLOUR, None]


def test_a_csv_of_the_last_release_keeps_its_columns(tmp_path):
    header = "time,position,camera,class,status,reason,count,smoothed,zones,alerts"
    (path := tmp_path / "a.csv").write_text(f"{header},lines,lines_incomplete,model\n")
    CsvFile(path).write(reading(doubts=(TOO_DARK,)), None)
    (row,) = csv.DictReader(path.read_text().splitlines())
    assert len(row) == 13 and row["reason"] == TOO_DARK


def test_the_history_marks_the_minute(tmp_path):
    doubts = {30: (), 90: (TOO_DARK,), 150: ()}
    record(
        tmp_path / "h.db",
        *(
            (at + later, {"count": 3, "doubts": doubts[at] * (later == 0)})
            for at in doubts
            for later in (0, 5)
        ),
    )
    assert [row["doubtful"] for row in table(tmp_path / "h.db")[:3]] == ["false", "true", "false"]


def messages(of):
    values = Topics(MqttSettings(host="-", topic="site")).values(of)
    return {topic.removeprefix("site/door/people/"): payload for topic, payload in values}


@pytest.mark.parametrize(
    ("fields", "payload"),
    [({}, "OFF"), ({"doubts": (TOO_DARK,)}, "ON"), ({"problem": "no new frames"}, "None")],
)
def test_mqtt_has_a_topic_for_it(fields, payload):
    assert messages(reading(**fields))["doubtful"] == payload


@pytest.mark.needs("chromium")
def test_the_metrics_and_the_live_page_show_it(people, mjpeg, page):
    port, mjpeg.picture = free_port(), DIM
    with Watcher(people, mjpeg.url, "--port", port, "--rate", 2) as watcher:
        watcher.next_line(seconds=60, status="ok", doubt=TOO_DARK)
        eventually(lambda: re.search(r"count_doubtful{.*} 1.0", fetch(port, "/metrics")[1]))
        page.goto(f"http://{HOST}:{port}/")
        expect(page.get_by_text(TOO_DARK).locator("visible=true")).to_have_class("doubt")


def test_a_recordings_totals_stay_out_of_mqtt():
    lines = {"door": {"in": 2, "out": 1}}
    assert messages(reading(lines=lines))["lines/door/in"] == "2"
    played = messages(reading(lines=lines, is_recording=True))
    assert played["count"] == "3" and json.loads(played["state"])["lines"] == {}
    assert not any(topic.startswith("lines") for topic in played)
