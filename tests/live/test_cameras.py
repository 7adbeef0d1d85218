"""Live sources, from real servers on loopback."""

import socket
import threading
import time
from functools import partial

import av
import pytest

from edgecount.analytics.tracker import Tracker
from edgecount.live import open_site
from edgecount.live.outputs.base import Output
from edgecount.live.site_file import plain_site, read_site
from edgecount.live.watch import Watch
from edgecount.runtime.scheduler import Scheduler
from harness.clips import BLACK, SCENE, write_clip, write_site
from harness.services import (
    HOST,
    Watcher,
    eventually,
    fetch,
    free_port,
    rtsp_camera,
    rtsp_server,
)
from harness.walkers import DOOR


@pytest.mark.needs("mediamtx", "ffmpeg")
def test_rtsp_cameras_die_come_back_and_keep_their_password(crowd, clip, tmp_path):
    password, port = "p@ss#w(rd", free_port()
    wide = write_clip(tmp_path / "wide.mp4", [SCENE.resize((320, 240))] * 10)
    with rtsp_server(tmp_path, password) as server, rtsp_camera(server, "b", clip):
        cameras = [
            {
                "name": name,
                "source": f"rtsp://viewer:{secret}@{HOST}:{server.port}/{path}",
                "rate": 4,
            }
            for name, secret, path in (
                ("a", "${PW}", "a"),
                ("b", "${PW}", "b"),
                ("c", "wr0ng", "b"),
            )
        ]
        site = write_site(tmp_path, crowd, cameras, web={"port": port})
        with Watcher("--config", site, PW=password) as watcher:
            with rtsp_camera(server, "a", clip) as camera:
                assert watcher.next_line(15, camera="a", status="ok")["count"] > 0
                camera.pause()
                paused, gone = time.time(), watcher.next_line(camera="a", status="unavailable")
                assert gone["count"] is gone["smoothed"] is None
                others = [n for n in watcher.lines if n["camera"] == "b" and n["seen"] > paused]
                assert {line["status"] for line in others} == {"ok"}
                # The other camera goes on meanwhile, at whatever rate the machine allows.
                halfway = (paused + gone["seen"]) / 2
                assert any(halfway < line["seen"] < gone["seen"] for line in others)
            metrics = fetch(port, "/metrics")[1]
            assert 'edgecount_count{camera="b"' in metrics and '_count{camera="a"' not in metrics
            with rtsp_camera(server, "a", wide):
                assert watcher.next_line(camera="a", status="ok")["width"] == 320
                shown = metrics + fetch(port, "/state")[1]
                watcher.terminate()
    shown += str(watcher.lines) + "".join(watcher.log)
    assert "401" in shown or "Unauthorized" in shown
    assert not any(secret in shown for secret in (password, "p%40ss", "wr0ng"))


def test_mjpeg_still_is_ok_but_blank_and_stalled_are_not(crowd, mjpeg, tmp_path):
    port = free_port()
    camera = {"name": "a", "source": mjpeg.url, "timeout": 1, "rate": 5}
    with Watcher("--config", write_site(tmp_path, crowd, [camera], web={"port": port})) as watcher:
        first = watcher.next_line(status="ok")
        eventually(lambda: len(watcher.lines) >= 10)
        assert {line["count"] for line in watcher.lines} == {first["count"]} != {0}
        assert fetch(port, "/health")[0] == 200
        for picture, reason in ((BLACK, "blank"), (None, "no ")):
            mjpeg.picture = picture
            assert reason in watcher.next_line(status="unavailable")["reason"]
            assert (fetch(port, "/health")[0], fetch(port, "/frame/0.jpg")[0]) == (503, 404)
            mjpeg.picture = SCENE
            watcher.next_line(status="ok")
    assert {line["count"] for line in watcher.lines} == {first["count"], None}


def test_jpegs_that_are_cut_short_are_skipped(crowd, mjpeg, tmp_path):
    camera = {"name": "a", "source": mjpeg.url}
    with Watcher("--config", write_site(tmp_path, crowd, [camera])) as watcher:
        first = watcher.next_line(status="ok")
        # Another picture, since FFmpeg fills the missing half with what was there before.
        mjpeg.cut_picture = SCENE.rotate(180)
        time.sleep(1)
        mjpeg.cut_picture, before = None, len(watcher.lines)
        eventually(lambda: len(watcher.lines) >= before + 5)
    assert {line["count"] for line in watcher.lines} == {first["count"]}


class Collected(Output):
    name = "test"

    def __init__(self):
        self.readings = []

    def offer(self, reading, view):
        self.readings.append(reading)


def run_until(watch, output, condition):
    deadline = time.monotonic() + 20
    watch.run(lambda: condition() or time.monotonic() > deadline, output)
    eventually(watch.close)
    assert condition()


def test_cameras_take_fair_turns_on_a_slow_engine(crowd, mjpeg):
    watch, output = Watch(plain_site({"path": str(crowd)}, [mjpeg.url] * 3, reuse=0)), Collected()
    run = watch.backends["bundle"].run_batch
    watch.backends["bundle"].run_batch = lambda inputs: time.sleep(0.1) or run(inputs)
    run_until(watch, output, lambda: len(output.readings) >= 18)
    cameras = [reading.camera for reading in output.readings[6:18]]
    assert all(len(set(cameras[start : start + 3])) == 3 for start in range(10))


def test_a_live_camera_is_counted_no_more_often_than_its_rate(crowd, mjpeg):
    watch, output = Watch(plain_site({"path": str(crowd)}, [mjpeg.url], rate=4)), Collected()
    run_until(watch, output, lambda: len(output.readings) >= 6)
    # The frames come 20 times a second. A busy machine can only make this longer.
    assert output.readings[5].time - output.readings[0].time > 4 / 4


def test_cameras_whose_tracking_hangs_hold_up_no_other(crowd, clip, mjpeg, tmp_path, monkeypatch):
    """There are as many of them as there are turns."""
    doors = [{"name": name, "source": clip, "lines": [DOOR]} for name in "ab"]
    site = write_site(tmp_path, crowd, [*doors, {"name": "other", "source": mjpeg.url}])
    output = Collected()
    hung_at = []
    may_go_on = threading.Event()
    update = Tracker.update

    def hang(*arguments):
        hung_at.append(len(output.readings))
        may_go_on.wait(60)
        return update(*arguments)

    def has_counted_past_both():
        if len(hung_at) == 2 and len(output.readings) >= max(hung_at) + 10:
            may_go_on.set()
        return may_go_on.is_set()

    monkeypatch.setattr(Tracker, "update", hang)
    run_until(Watch(read_site(site)), output, has_counted_past_both)
    assert {reading.camera for reading in output.readings[:10]} == {"other"}


def test_a_hung_engine_is_unavailable_and_stops_the_watchdog(crowd, mjpeg, monkeypatch):
    now, is_hung, may_go_on = [0.0], threading.Event(), threading.Event()
    monkeypatch.setattr(open_site, "Scheduler", partial(Scheduler, clock=lambda: now[0]))
    monkeypatch.setattr("edgecount.live.systemd._BEAT_S", 0)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0edgecount-test-{id(systemd)}")
        monkeypatch.setenv("NOTIFY_SOCKET", f"@edgecount-test-{id(systemd)}")
        watch, output = Watch(plain_site({"path": str(crowd)}, [mjpeg.url])), Collected()
        run = watch.backends["bundle"].run_batch
        told = []

        def hang_after_a_count(inputs):
            if output.readings:
                is_hung.set()
                may_go_on.wait(60)
            return run(inputs)

        def has_stalled_for_a_while():
            """It is called before each of the loop's looks at the engine."""
            told.append((now[0], list(iter(partial(_received, systemd), None))))
            if is_hung.is_set():
                now[0] += 5
            if now[0] < 40 or not output.readings[-1].problem:
                return False
            problems.append(output.readings[-1].problem)
            may_go_on.set()
            return True

        problems = []
        watch.backends["bundle"].run_batch = hang_after_a_count
        watch.run(has_stalled_for_a_while, output)
        eventually(watch.close)
    assert output.readings[0].problem is None and problems == ["the engine has stalled"]
    assert told[0] == (0, ["READY=1"]) and (5, ["WATCHDOG=1"]) in told
    assert [messages for seconds, messages in told if seconds > 8 and messages] == []


def _received(channel):
    try:
        return channel.recv(99, socket.MSG_DONTWAIT).decode()
    except BlockingIOError:
        return None


def test_sigterm_flushes_the_files_while_a_camera_hangs(crowd, mjpeg, tmp_path):
    with socket.create_server((HOST, 0)) as silent:
        hanging = f"rtsp://{HOST}:{silent.getsockname()[1]}/x"
        cameras = [
            {"name": "a", "source": mjpeg.url},
            {"name": "b", "source": hanging, "timeout": 600},
        ]
        site = write_site(tmp_path, crowd, cameras, outputs={"jsonl": "a.jsonl", "video": "."})
        with Watcher("--config", site) as watcher:
            eventually(lambda: len(watcher.lines) >= 10)
            watcher.terminate()
    assert len((tmp_path / "a.jsonl").read_text().splitlines()) == len(watcher.lines)
    with av.open(str(next(tmp_path.glob("a.*.mp4")))) as video:
        assert len(list(video.decode(video=0))) == sum(n["camera"] == "a" for n in watcher.lines)


def test_an_ended_file_is_unavailable_and_a_slow_rate_delays_no_recovery(crowd, mjpeg, clip):
    with Watcher(crowd, mjpeg.url, clip, "--rate", 0.01) as watcher:
        eventually(lambda: any(line["reason"] == "the file has ended" for line in watcher.lines))
        eventually(lambda: sum(line["status"] == "ok" for line in watcher.lines) == 2)
        mjpeg.picture = BLACK
        watcher.next_line(camera=mjpeg.origin, status="unavailable")
        mjpeg.picture = SCENE
        watcher.next_line(camera=mjpeg.origin, status="ok")
