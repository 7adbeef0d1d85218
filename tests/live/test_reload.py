"""SIGHUP, on a running `watch`."""

import json
import shutil
import signal

import pytest
from prometheus_client.parser import text_string_to_metric_families

from edgecount.live.open_site import OpenSite
from edgecount.live.removed import removed_parts
from edgecount.live.site_file import read_site
from edgecount.runtime.bundle import READY, Bundle
from edgecount.runtime.errors import BundleError
from edgecount.runtime.progress import SILENT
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


def walk_in(mjpeg, watcher, total, out=0):
    for x in range(40, 62, 2):
        mjpeg.picture = frame_of([(x / 100, 0.3)])
        watcher.next_line(camera="door")
    mjpeg.picture = frame_of([(0.6, 0.3), (0.1, 0.6)])
    watcher.next_line(camera="door", lines={"door": {"in": total, "out": out}})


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
            said = reloaded(watcher)
            assert "reloaded: 1 camera," in said and "without the camera 'hall'" in said
            model = watcher.next_line(camera="door")["model"]
            assert first["model"] != model == Bundle.open(bundle).identifier
            assert [sample.labels["model"] for sample in metric(port, "model_info")] == [model]
            assert [sample.value for sample in metric(port, "crossings_total")] == [1, 0]
            eventually(lambda: seen.last["s/hall/availability"] == "offline")
            eventually(lambda: sum(text == "" for text in dict(seen.last).values()) == 3)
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


def test_a_file_that_is_cut_short_says_what_it_lacks(tmp_path):
    site = tmp_path / "site.toml"
    parts = [
        'bundles.a.path = "people"\n[[cameras]]\nname = "a"\nsource = "rtsp://127.0.0.1/a"\n',
        '[[cameras.alerts]]\nname = "busy"\nabove = 3\n',
        '[outputs]\nhistory = "history.db"\n',
        "history_days = 900\n",
        '[mqtt]\nhost = "127.0.0.1"\n',
    ]
    sites = []
    for count in range(1, 6):
        site.write_text("".join(parts[:count]))
        sites.append(read_site(site))
    lacking = [
        ["the alert 'busy' of 'a'", "the history", "[mqtt]"],
        ["the history", "[mqtt]"],
        ["[mqtt]", "the history beyond 400 days"],
        ["[mqtt]"],
        [],
    ]
    for cut, expected in zip(sites, lacking, strict=True):
        assert removed_parts(sites[-1], cut) == expected
        assert not removed_parts(cut, sites[-1])


def test_a_half_copied_bundle_is_refused_though_its_engine_is_open(clip, tmp_path):
    bundle = shutil.copytree(READY / "people", tmp_path / "bundle")
    site = read_site(write_site(tmp_path, bundle, [{"name": "a", "source": clip}]))
    running = OpenSite(site, SILENT)
    for name in ("model.fp32.onnx", "model.fp16.onnx", "reference.safetensors"):
        whole = (bundle / name).read_bytes()
        (bundle / name).write_bytes(whole[: len(whole) // 2])
        with pytest.raises(BundleError, match=f"{name}: damaged"):
            OpenSite(site, SILENT, running)
        (bundle / name).write_bytes(whole)
    assert OpenSite(site, SILENT, running).schedulers == running.schedulers
    (bundle / f"model.{running.counters[0].backend.precision}.onnx").unlink()
    with pytest.raises(BundleError, match="copy the whole bundle"):
        OpenSite(site, SILENT, running)
    running.discard(None)


@pytest.mark.needs("mosquitto")
def test_old_entities_go_when_mqtt_changes(mjpeg, tmp_path):
    def change(cameras, **mqtt):
        tables = {"mqtt": {"host": HOST, "port": server.port, **mqtt}} if mqtt else {}
        settings = [{"name": name, "source": mjpeg.url, "rate": 1} for name in cameras]
        return write_site(tmp_path, "people", settings, **tables)

    def devices():
        texts = [text for topic, text in dict(seen.last).items() if topic.endswith("/config")]
        return {json.loads(text)["device"]["identifiers"][0] for text in texts if text}

    with (
        broker(tmp_path) as server,
        Subscriber(server.port) as seen,
        Watcher("--config", change("ab", topic="old")) as watcher,
    ):
        eventually(lambda: devices() == {"old/a", "old/b"}, 30)
        change("a", topic="new")
        reloaded(watcher)
        eventually(lambda: devices() == {"new/a"})
        change("a")
        said = reloaded(watcher)
        assert said.startswith("warning") and "without [mqtt]" in said
        eventually(lambda: not devices())


def test_sighup_without_a_site_file_is_ignored_with_a_word(mjpeg):
    with Watcher("people", mjpeg.url, "--rate", 2) as watcher:
        watcher.next_line(status="ok")
        assert "SIGHUP is ignored" in reloaded(watcher)
        watcher.next_line(status="ok")
        watcher.terminate()
