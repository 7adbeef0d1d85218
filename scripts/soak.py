"""Let cameras, a broker and a webhook fail in turn under `watch`, with reloads.

setsid python -m scripts.soak BUNDLE

Its servers are real, on loopback. It needs MediaMTX, ffmpeg, Mosquitto and Linux.
"""

import json
import random
import shutil
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from threading import Timer

import numpy as np
import typer
from prometheus_client.parser import text_string_to_metric_families

from edgecount.runtime.bundle import Bundle
from harness.clips import moving_clip, write_site
from harness.services import (
    HOST,
    Subscriber,
    Watcher,
    broker,
    eventually,
    fetch,
    free_port,
    rtsp_camera,
    rtsp_server,
)
from harness.walkers import DOOR, PASSING, walking_clip
from harness.webhooks import webhook_receiver
from scripts.soak_checks import (
    LIMIT_S,
    SECRET,
    Fault,
    frame_time,
    judge_cameras,
    judge_events,
    judge_outputs,
    judge_secret,
    judge_totals,
)

HOOK_FAULTS = {1: "hang", 3: "refuse"}
"""By their places among every ten faults."""
SIZES = ((1280, 720), (1024, 576))


def usage(pid):
    """Resident MB, threads and open files."""
    status = dict(
        line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    )
    files = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    return int(status["VmRSS"].split()[0]) / 1024, int(status["Threads"]), files


def failing_outputs(port):
    return json.loads(fetch(port, "/health")[1])["failing_outputs"]


def lost_readings(port):
    families = text_string_to_metric_families(fetch(port, "/metrics")[1])
    lost = next(family for family in families if family.name == "edgecount_readings_dropped")
    return {sample.labels["output"]: int(sample.value) for sample in lost.samples if sample.value}


def disturb(service, target, kind, seconds, port):
    fault = Fault(target, kind, time.time())
    (service.pause if kind == "pause" else service.kill)()
    time.sleep(seconds)
    fault.failing_during = failing_outputs(port)
    if kind == "pause":
        # Linux wakes a stopped process when the shell that started its group goes away.
        assert service.is_paused, f"{target} was woken from outside; start the soak with setsid"
        service.resume()
        time.sleep(0.5)
    # A publisher whose session the server has ended exits, as a camera would start anew.
    if not service.is_running:
        service.start()
    fault.end = time.time()
    return fault


def main(bundle: str, minutes: float = 20, cameras: int = 8, rate: float = 0.5) -> None:
    chance, port, names = random.Random(0), free_port(), [f"camera-{n}" for n in range(cameras)]
    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
        # A server for each, so that a camera can vanish whole, as it does when its power goes.
        servers = {name: running.enter_context(rtsp_server(folder)) for name in names}
        clips = [moving_clip(folder / f"{n}.mp4", size, 5, n) for n, size in enumerate(SIZES)]
        # Every second camera has a line, and figures that cross it.
        walkers = [walking_clip(folder / "walkers.mp4", PASSING, 4)]
        shows = {name: clips if number % 2 else walkers for number, name in enumerate(names)}
        feeds = {
            n: running.enter_context(rtsp_camera(servers[n], "live", shows[n][0])) for n in names
        }
        mosquitto = running.enter_context(broker(folder))
        seen = running.enter_context(Subscriber(mosquitto.port))
        settings = [
            {
                "name": name,
                "source": f"rtsp://{HOST}:{server.port}/live",
                "rate": rate,
                "scale": 0.35,
            }
            for name, server in servers.items()
        ]
        for camera in settings[::2]:
            camera |= {"rate": 5, "scale": 1, "plain_view": True, "lines": [DOOR]}
        receiver = running.enter_context(webhook_receiver())
        doors = [f"{name}/door" for name in names[::2]]
        # The reset comes halfway, and the alert goes on in each half.
        reset = datetime.fromtimestamp(time.time() + 30 * minutes).strftime("%H:%M:%S")
        full = {"name": "full", "above": 3, "hold": 1}
        kinds = ["crossing", "alert", "camera"]
        tables = {
            "spaces": [{"name": "shop", "lines": doors, "reset": reset, "alerts": [full]}],
            "webhooks": [{"url": f"{receiver.origin}/{SECRET}", "events": kinds}],
            "mqtt": {"host": HOST, "port": mosquitto.port, "topic": "soak"},
            "outputs": {
                "jsonl": "counts.jsonl",
                "csv": "counts.csv",
                "history": "history.db",
                "events": "events.jsonl",
            },
            "web": {"port": port},
        }
        bundle = shutil.copytree(Bundle.open(bundle).path, folder / "bundle")
        site = write_site(folder, bundle, settings, **tables)
        watcher = running.enter_context(Watcher("--config", site))

        def reload(number):
            """In turn: a camera's setting, a mistake, another model, and no change."""
            changed = [dict(camera) for camera in settings]
            if number % 4 == 1:
                changed[0]["no_such_key"] = 1
            elif number % 4 == 2:
                Bundle.open(bundle).changed(lambda _: {"max_drift": number / 1000})
            else:
                changed[number // 4 % cameras]["smoothing"] = 3
            write_site(folder, bundle, changed, **tables)
            watcher.process.send_signal(signal.SIGHUP)

        for name in names:
            watcher.next_line(60, camera=name, status="ok")
        started, done, samples = time.time(), [], []
        while time.time() - started < 60 * minutes:
            assert watcher.process.poll() is None, watcher.log[-20:]
            name, kind = names[len(done) % cameras], chance.choice(["kill", "pause"])
            seconds = chance.uniform(LIMIT_S + 1, LIMIT_S + 5)
            # Most come during the fault, and some during the recovery.
            reloading = Timer(chance.uniform(0, seconds + 5), reload, [len(done)])
            reloading.start()
            if len(done) % 10 in HOOK_FAULTS:
                fault = _turn_away(receiver, HOOK_FAULTS[len(done) % 10], seconds, port)
            elif len(done) % 5 == 4:
                fault = disturb(mosquitto, "broker", kind, seconds, port)
                fault.recovered = _await_mqtt(seen, names) - fault.end
            elif chance.random() < 0.5:
                feeds[name].command[5] = str(chance.choice(shows[name]))
                fault = disturb(feeds[name], name, kind, seconds, port)
            else:
                fault = disturb(servers[name], name, kind, seconds, port)
                feeds[name].kill()
                feeds[name].start()
            done.append(fault)
            _settle(feeds, fault.end + LIMIT_S + 1)
            reloading.join()
            fault.failing_after = failing_outputs(port)
            assert fetch(port, "/metrics")[0] == fetch(port, "/frame/0.jpg")[0] == 200
            samples.append((time.time(), *usage(watcher.process.pid)))
        lost = lost_readings(port)
        ended, stop_s = time.time(), watcher.terminate(status=None)
        checks = judge_totals(watcher, seen, folder / "history.db", len(done))
        checks += judge_events(watcher, receiver, folder, done)
        checks.append(judge_secret(watcher, seen, receiver, folder, done))
    checks += judge_cameras(watcher.lines, done, samples, started, ended)
    checks += judge_outputs(done, lost, watcher.process.returncode, watcher.log)
    checks.append((f"SIGTERM took {stop_s:.2f} s", stop_s <= 2))
    for fault, (when, *used) in zip(done, samples, strict=True):
        print(
            f"{when - started:.0f} s: {np.round(used)} MB, threads, files", fault, file=sys.stderr
        )
    for text, passed in checks:
        print("ok    " if passed else "FAILED", text)
    raise typer.Exit(0 if all(passed for _, passed in checks) else 1)


def _turn_away(receiver, kind, seconds, port):
    """The webhook's receiver hangs or answers 503, and must get those events afterwards."""
    fault = Fault("webhook", kind, time.time())
    receiver.hangs = kind == "hang"
    receiver.status = 503
    time.sleep(seconds)
    fault.failing_during = failing_outputs(port)
    fault.shown = "".join(fetch(port, path)[1] for path in ("/health", "/metrics", "/state"))
    had = len(receiver.events)
    receiver.status = 200
    receiver.hangs = False
    fault.end = time.time()
    eventually(lambda: len(receiver.events) > had, 3 * LIMIT_S)
    fault.recovered = time.time() - fault.end
    return fault


def _settle(feeds, until):
    while time.time() < until:
        for feed in feeds.values():
            if not feed.is_running:
                feed.start()
        time.sleep(0.1)


def _await_mqtt(seen, names):
    """The time by which a new subscriber's view is right again: online, with a new count."""
    since = time.time()
    while time.time() - since < 3 * LIMIT_S:
        states = [seen.last.get(f"soak/{name}/people/state") for name in names]
        is_new = any(frame_time(json.loads(state)) > since for state in filter(None, states))
        if is_new and seen.last.get("soak/status") == "online":
            break
        time.sleep(0.05)
    return time.time()


if __name__ == "__main__":
    typer.run(main)
