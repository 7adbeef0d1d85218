"""SIGHUP, on a running `watch`."""

import json
import shutil
import signal

import pytest
from prometheus_client.parser import text_string_to_metric_families

from edgecount.runtime.bundle import READY, Bundle
from harness.clips import write_site
from harness.services import (
    HOST,
    Subscriber,
    Watcher,
    broker,
    eventually,
    fetch,
    free_port,
    listens,
)
from harness.walkers import DOOR, frame_of

pytestmark = pytest.mark.usefixtures("own_cache")


def reloaded(watcher):
    """What the log says about it."""
    start = len(watcher.log)
    watcher.process.send_signal(signal.SIGHUP)
    return eventually(lambda: "".join(line for line in watcher.log[start:] if "reload" in line))


def metric(port, name):
    families = text_string_to_metric_families(fetch(port, "/metrics")[1])
    return [
        sample
        for family in families
        for sample in family.samples
        if sample.name == f"edgecount_{name}"
    ]


def walk_in(mjpeg, watcher, total):
    for x in range(40, 62, 2):
        mjpeg.picture = frame_of([(x / 100, 0.3)])
        watcher.next_line(camera="door")
    mjpeg.picture = frame_of([(0.6, 0.3), (0.1, 0.6)])
    watcher.next_line(camera="door", lines={"door": {"in": total, "out": 0}})


@pytest.mark.needs("mosquitto")
def test_a_site_changes_while_its_connections_totals_and_alerts_stay(mjpeg, tmp_path):
    bundle, port = shutil.copytree(READY / "people", tmp_path / "bundle"), free_port()
    mjpeg.picture = frame_of([(0.4, 0.3)])
    alert = {"name": "busy", "above": 0.5, "hold": 0.3}
    door = {"name": "door", "source": mjpeg.url, "rate": 8, "lines": [DOOR], "alerts": [alert]}
    hall = {"name": "hall", "source": mjpeg.url, "rate": 1}
    with broker(tmp_path) as server, Subscriber(server.port) as seen:
        tables = {"web": {"port": port}, "mqtt": {"host": HOST, "port": server.port, "topic": "s"}}
        site = write_site(tmp_path, bundle, [door, hall], **tables)
        with Watcher("--config", site) as watcher:
            first = watcher.next_line(camera="door", alerts={"busy": True})
            walk_in(mjpeg, watcher, 1)
            eventually(lambda: seen.last.get("s/door/people/lines/door/in") == "1")
            configs = [
                json.loads(text) for topic, text in seen.history if topic.endswith("/config")
            ]
            assert sum(c.get("state_class") == "total_increasing" for c in configs) == 2
            since = len(watcher.lines)

            Bundle.open(bundle).changed(lambda _: {"max_drift": 0.01})
            door |= {"smoothing": 2}
            write_site(tmp_path, bundle, [door], outputs={"jsonl": "new.jsonl"}, **tables)
            assert "reloaded: 1 cameras" in reloaded(watcher)
            model = watcher.next_line(camera="door")["model"]
            assert first["model"] != model == Bundle.open(bundle).identifier
            assert [sample.labels["model"] for sample in metric(port, "model_info")] == [model]
            assert [sample.value for sample in metric(port, "crossings_total")] == [1, 0]
            eventually(lambda: seen.last["s/hall/availability"] == "offline")
            eventually(lambda: sum(text == "" for text in dict(seen.last).values()) == 2)
            assert mjpeg.connections == 2 and (tmp_path / "new.jsonl").stat().st_size
            later = [line for line in watcher.lines[since:] if line["camera"] == "door"]
            assert all(
                line["alerts"]["busy"] and line["lines"]["door"]["in"] == 1 for line in later
            )
        # That was a kill.
        with Watcher("--config", site) as watcher:
            again = watcher.next_line(status="ok")
            assert again["lines"]["door"]["in"] == 1 and again["lines_incomplete"]


def test_what_is_invalid_is_refused_and_the_old_site_counts_on(mjpeg, tmp_path):
    port, other, camera = free_port(), free_port(), {"name": "a", "source": mjpeg.url, "rate": 5}
    damaged = shutil.copytree(READY / "people", tmp_path / "damaged")
    (damaged / "model.fp32.onnx").write_text("no graph")
    (tmp_path / "notes.csv").write_text("my notes\n")
    taken = int(mjpeg.origin.rpartition(":")[2])
    faults = [
        ("unknown key 'rat'", "people", camera | {"rat": 1}, {}),
        ("has no class 'cars'", "people", camera | {"classes": ["cars"]}, {}),
        ("damaged", damaged, camera, {}),
        ("something else", "people", camera | {"lines": [DOOR]}, {"outputs": {"csv": "notes.csv"}}),
        ("is it in use", "people", camera | {"lines": [DOOR]}, {"web": {"port": taken}}),
    ]
    with Watcher(
        "--config", write_site(tmp_path, "people", [camera], web={"port": port})
    ) as watcher:
        model = watcher.next_line(status="ok")["model"]
        for cause, bundle, changed, tables in faults:
            write_site(tmp_path, bundle, [changed], **{"web": {"port": port}} | tables)
            said = reloaded(watcher)
            assert "refused" in said and cause in said
            watcher.next_line(status="ok", model=model, lines={})
            assert metric(port, "reload_refused")[0].value == 1
        write_site(tmp_path, "people", [camera | {"lines": [DOOR]}], web={"port": other})
        assert "reloaded" in reloaded(watcher) and not listens(port)
        assert metric(other, "reload_refused")[0].value == 0 and mjpeg.connections == 1
        assert watcher.next_line(status="ok")["lines"]
        watcher.terminate()
