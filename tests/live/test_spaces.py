"""Occupancy through `watch`, with its events."""

import csv
import json
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from types import SimpleNamespace

import pytest

from edgecount.live.history.recorder import HistoryOutput
from edgecount.live.ledger import Ledger
from edgecount.live.site import SpaceSettings
from edgecount.live.site_file import checked, read_site
from edgecount.live.spaces import Space, SpacePlan
from edgecount.runtime.errors import SiteError
from harness import ROOT
from harness.clips import BLACK, write_site
from harness.services import HOST, Subscriber, Watcher, broker, eventually, free_port
from harness.walkers import DOOR, PASSING, frame_of, walking_clip
from harness.web_client import Client
from harness.webhooks import webhook_receiver
from tests.live.test_history import MAY_4, READING, table
from tests.live.test_reload import reloaded, walk_in
from tests.test_manual import blocks

pytestmark = pytest.mark.usefixtures("own_cache")

SHOP = {"name": "shop", "lines": ["front/door", "back/door"], "reset": "04:00"}
FULL = {"name": "full", "above": 1.5, "hold": 0}
TOKEN = "a token of some length"


def events_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


class Shop:
    """A space with two doors, on clocks that the test turns. It starts at noon."""

    def __init__(self, folder, unix_time=MAY_4 + 43_200, **settings):
        self.unix_time = unix_time
        self.clock = 0
        self.ledger = Ledger(folder / "totals.json")
        self.ledger.start()
        wanted = checked(SHOP | {"alerts": [FULL], "time_zone": "UTC"} | settings, SpaceSettings)
        plan = SpacePlan(wanted, "people", {"front": ["door"], "back": ["door"]}, False)
        self.space = Space(plan, self.ledger, lambda: (self.unix_time, self.clock))
        self.space.configure(plan, [SimpleNamespace(name=name) for name in plan.doors])
        self.events = []

    def wait(self, seconds):
        self.unix_time += seconds
        self.clock += seconds

    def cross(self, *directions, line="door"):
        for direction in directions:
            self.space.add("front", SimpleNamespace(line=line, direction=direction), None)
        assert self.ledger.wait_until_stored()

    def read(self, camera="front", **fields):
        latest, events = self.space.follow(replace(READING, camera=camera, **fields))
        self.events += [event.details["on"] for event in events]
        return latest

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.ledger.finish()
        assert self.ledger.wait(10)


@pytest.fixture
def quick_disk(monkeypatch):
    monkeypatch.setattr("edgecount.live.ledger._SECONDS_BETWEEN_WRITES", 0)


def test_a_doubtful_door_keeps_an_alert_on_until_the_number_is_known(tmp_path, quick_disk):
    with Shop(tmp_path) as shop:
        assert "'back' has not been counted yet" in shop.read().doubt
        shop.cross("in", "in")
        shop.cross("out", line="aisle")
        latest = shop.read("back")
        assert (latest.occupancy.inside, latest.doubt, shop.events) == (2, None, [True])
        shop.read("back", problem="no frames")
        shop.cross("out")
        latest = shop.read()
        assert (latest.occupancy.inside, latest.alerts) == (1, {"full": True})
        assert latest.doubt == "the camera 'back' is unavailable: no frames"
        assert shop.space.correct(0) and shop.read().alerts == {"full": False}
        assert shop.space.correct(9)
        shop.read("back", why_incomplete=("too slow",))
        assert shop.ledger.wait_until_stored()
        latest = shop.read()
        assert "too slow" in latest.doubt and latest.occupancy.may_have_missed
        shop.wait(16 * 3600)
        assert shop.read().details()["last_day"] == {"in": 2, "out": 1, "imbalance": 1}
        assert shop.events == [True, False, True, False]


def test_a_restart_keeps_the_number_unless_the_reset_fell_into_it(tmp_path, quick_disk):
    with Shop(tmp_path) as shop:
        # Nobody knows who was inside before the space was set up.
        assert shop.read().occupancy.may_have_missed
        assert shop.space.correct(0) and not shop.read().occupancy.may_have_missed
        shop.cross("in", "in", "in")
    with Shop(tmp_path, unix_time=50) as shop:
        shop.read("back")
        assert shop.read().occupancy.inside == 3 and "set the clock" in shop.read().doubt
        shop.unix_time = MAY_4 + 50_000
        shop.cross("in")
        latest = shop.read()
        assert (latest.occupancy.inside, latest.doubt) == (4, None)
        assert latest.occupancy.may_have_missed
    with Shop(tmp_path, unix_time=MAY_4 + 3 * 86_400) as shop:
        assert shop.read().occupancy.inside == 0


@pytest.mark.parametrize(("days", "events"), [(0, [True]), (1, [False])])
def test_an_alert_that_a_reset_ended_during_a_stop_is_told(tmp_path, quick_disk, days, events):
    with Shop(tmp_path) as shop:
        shop.cross("in", "in")
    with Shop(tmp_path, unix_time=MAY_4 + 50_000 + days * 86_400) as shop:
        shop.read()
        shop.read("back")
    assert shop.events == events


def test_the_reset_goes_by_the_devices_own_time_zone(tmp_path, quick_disk, monkeypatch):
    with monkeypatch.context() as abroad:
        abroad.setenv("TZ", "NPT-5:45")
        time.tzset()
        with Shop(tmp_path, time_zone=None) as shop:
            day = shop.read().occupancy.day
    time.tzset()
    assert day[1] == datetime.fromisoformat("2026-05-05T04:00+05:45").timestamp()


def test_two_cameras_give_a_space_one_history(tmp_path, quick_disk):
    history = HistoryOutput(tmp_path / "history.db", 400, 100)
    with Shop(tmp_path) as shop:
        shop.read("back")
        earlier = replace(shop.read(), taken=0)
        shop.cross("in", "in")
        for second in range(121):
            latest = replace(shop.read(), taken=second, doubt="slow" if second == 70 else None)
            for camera, space in (("front", latest), ("back", earlier), ("back", latest)):
                fields = {"camera": camera, "spaces": (space,), "clock_offset": MAY_4}
                history.write(replace(READING, time=MAY_4 + second, **fields), None)
    history.close()
    rows = [row for row in table(tmp_path / "history.db") if row["kind"] == "space"]
    assert [(row["name"], row["mean"], row["coverage"], row["doubtful"]) for row in rows[:2]] == [
        ("shop", "2.0", "1.0", "false"),
        ("shop", "2.0", "1.0", "true"),
    ]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"lines": ["door"]}, "the site has: front/door, back/door"),
        ({"lines": ["front/door", "front/door"]}, "two lines are named"),
        ({"reset": "4 am"}, "`reset` is a time"),
        ({"time_zone": "Berlin"}, "Europe/Berlin"),
        ({"class": "cars"}, "that all its cameras count: people"),
        ({"alerts": [FULL | {"zone": "a"}]}, "takes no"),
        ({}, "all live cameras, or all video files"),
    ],
)
def test_a_space_that_makes_no_sense_is_refused(edgecount, tmp_path, clip, change, cause):
    back = clip if change else f"rtsp://{HOST}:{free_port()}/a"
    sources = {"front": clip, "back": back}
    cameras = [{"name": name, "source": each, "lines": [DOOR]} for name, each in sources.items()]
    site = write_site(tmp_path, "people", cameras, spaces=[SHOP | change])
    edgecount("watch", "--config", site).assert_refused(cause.replace("`", "'"))


def test_the_manuals_site_file_takes_a_webhook_and_a_redrawn_line(tmp_path, monkeypatch):
    monkeypatch.setenv("CAMERA_PASSWORD", "a")
    monkeypatch.setenv("HOOK_KEY", "b")
    monkeypatch.setenv("MQTT_PASSWORD", "c")
    (whole,), (outputs,) = (
        blocks(ROOT / "docs" / page, "toml") for page in ("door.md", "outputs.md")
    )
    redrawn = (
        '[[cameras.lines]]\ncamera = "front"\nname = "door"\nreplaces = true\n'
        "points = [[0, 0.4], [1, 0.4]]\ninside = [0.5, 1]\n"
    )
    path = tmp_path / "site.toml"
    path.write_text(whole + outputs[outputs.index("[mqtt]") :] + redrawn)
    site = read_site(path)
    assert site.doors_of(site.spaces[0]) == {"front": ["door"]}
    assert [line.points[0] for line in site.cameras[0].lines] == [(0, 0.4)]
    assert site.webhooks[0].url == "https://hooks.example/b"
    mistakes = {
        redrawn.replace("front", "back"): "unknown camera 'back'",
        redrawn.replace("true", "false"): "two lines are named 'door'",
        'embed_in = ["http://a; script-src *"]': "lists origins",
    }
    for added, cause in mistakes.items():
        path.write_text(whole + added)
        with pytest.raises(SiteError, match=cause):
            read_site(path)


def test_a_recording_has_its_own_occupancy_and_tells_each_event(edgecount, once, tmp_path):
    clip = once("passing.mp4", lambda file: walking_clip(file, PASSING, 4))
    stored = {"space": "shop", "class": "people", "occupancy": {"inside": 50}}
    totals = json.dumps({"format": 1, "totals": [], "spaces": [stored]})
    (tmp_path / "site.totals.json").write_text(totals)
    with webhook_receiver() as receiver:
        site = write_site(
            tmp_path,
            "people",
            [{"name": "a/b", "source": clip, "lines": [DOOR]}],
            spaces=[SHOP | {"lines": ["a/b/door"], "alerts": [FULL | {"above": 0.5}]}],
            outputs={"events": "events.jsonl", "csv": "a.csv"},
            webhooks=[{"url": receiver.origin, "events": ["crossing", "alert", "camera"]}],
        )
        last = edgecount("watch", "--config", site, "--format=jsonl").lines[-1]
    assert last["spaces"] == {"shop": 1}
    assert last["space_details"]["shop"]["today"] == {"in": 2, "out": 1, "imbalance": 0}
    assert (tmp_path / "site.totals.json").read_text() == totals
    *_, row = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert row["spaces"] == '{"shop": 1}'
    events = events_in(tmp_path / "events.jsonl")
    assert receiver.events == events
    crossings = [event for event in events if event["event"] == "crossing"]
    assert {(each["camera"], each["class"], each["line"]) for each in crossings} == {
        ("a/b", "people", "door")
    }
    assert sorted(each["direction"] for each in crossings) == ["in", "in", "out"]
    assert [each["position"] for each in crossings] == pytest.approx([2, 1.9, 2.3], abs=0.5)
    alerts = [event for event in events if event["event"] == "alert"]
    assert (alerts[-1]["space"], alerts[-1]["alert"], alerts[-1]["on"]) == ("shop", "full", True)


@pytest.mark.needs("mosquitto")
def test_a_live_space_from_its_door_to_every_output(mjpeg, tmp_path):
    mjpeg.picture = frame_of([(0.4, 0.3)])
    client = Client(free_port())
    camera = {"name": "door", "source": mjpeg.url, "rate": 8, "lines": [DOOR]}
    bearer = {"Authorization": f"Bearer {TOKEN}"}

    def correct(inside, content_type="application/json", **headers):
        body = json.dumps({"space": "shop", "inside": inside})
        return client.request(
            "POST", "/occupancy", body, **{"Content-Type": content_type}, **headers
        )

    with broker(tmp_path) as server, Subscriber(server.port) as seen, webhook_receiver() as hook:
        tables = {
            "spaces": [{"name": "shop", "lines": ["door/door"], "alerts": [FULL]}],
            "outputs": {"events": "events.jsonl", "history": "history.db"},
            "webhooks": [{"url": hook.origin + "/${KEY}", "events": ["crossing", "alert"]}],
            "mqtt": {"host": HOST, "port": server.port, "topic": "s"},
            "web": {"port": client.port, "token": TOKEN},
        }
        hook.status = 503
        mistyped = {"url": f"http://{HOST}:{free_port()}/${{KEY}}", "events": ["crossing"]}
        tables["webhooks"].append(mistyped)
        site = write_site(tmp_path, "people", [camera], **tables)
        with Watcher("--config", site, KEY="s3cr3t") as watcher:
            watcher.next_line(30, status="ok", spaces={"shop": 0})
            walk_in(mjpeg, watcher, 1)
            assert watcher.next_line()["spaces"] == {"shop": 1}
            both = ["webhook #1", "webhook #2"]
            eventually(lambda: client.get("/health").json["failing_outputs"] == both)

            refused = [correct(5), correct(5, "text/plain", **bearer), correct(-1, **bearer)]
            assert [answer.status_code for answer in refused] == [401, 415, 400]
            assert correct(5, **bearer).json["reading"]["today"]["imbalance"] == -4
            stored = json.loads((tmp_path / "site.totals.json").read_text())
            assert stored["spaces"][0]["occupancy"]["inside"] == 5

            # The events that wait for the receiver outlast the reload, and so does the alert.
            tables["spaces"][0]["reset"] = "04:00"
            tables["webhooks"][0]["events"].append("camera")
            tables["webhooks"].remove(mistyped)
            write_site(tmp_path, "people", [camera | {"smoothing": 1}], **tables)
            assert "reloaded" in reloaded(watcher)
            hook.status = 200
            assert watcher.next_line()["spaces"] == {"shop": 5}
            eventually(lambda: seen.last.get("s/spaces/shop/alerts/full") == "ON")
            assert seen.last["s/spaces/shop/inside"] == "5"
            configs = [
                json.loads(text) for topic, text in seen.history if topic.endswith("/config")
            ]
            sensor = next(each for each in configs if each["name"] == "people inside")
            assert (sensor["state_topic"], sensor["device"]["name"]) == (
                "s/spaces/shop/inside",
                "shop",
            )
            shown = (
                client.get("/metrics", **bearer).data + client.get("/state", **bearer).data
            ).decode()
            assert 'edgecount_occupancy{class="people",space="shop"} 5.0' in shown
            mjpeg.picture = BLACK
            eventually(lambda: seen.last["s/spaces/shop/may_have_missed"] == "ON")
            assert seen.last["s/spaces/shop/doubtful"] == "ON"
            metrics = client.get("/metrics", **bearer).data.decode()
            assert 'occupancy_may_have_missed{class="people",space="shop"} 1.0' in metrics
            eventually(lambda: len(hook.events) == 3)
            watcher.terminate(status=1)
    assert any("events lost by the webhook #2 (removed) output: 1" in line for line in watcher.log)
    events = events_in(tmp_path / "events.jsonl")
    assert hook.events == events
    assert [each["event"] for each in events] == ["crossing", "alert", "camera"]
    assert list(events[0]) == ["event", "time", "camera", "class", "line", "direction"]
    assert (
        hook.requests[0][0] == "/s3cr3t" and "s3cr3t" not in f"{shown} {watcher.log} {seen.history}"
    )
    with closing(sqlite3.connect(tmp_path / "history.db")) as history:
        query = "SELECT max(peak) FROM buckets JOIN series ON id = series WHERE kind = 'space'"
        assert history.execute(query).fetchall() == [(5,)]
