"""Test `watch` against real servers on loopback. Needs MediaMTX, ffmpeg, Mosquitto and Linux.

python -m scripts.soak faults BUNDLE       # 8 cameras, a broker and a webhook fail in turn; reloads
python -m scripts.soak throughput BUNDLE   # one camera's frame rate against bench's
"""

import json
import random
import shutil
import signal
import sqlite3
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from threading import Timer

import numpy as np
import typer
from PIL import ImageChops
from prometheus_client.parser import text_string_to_metric_families

from edgecount.benchmark.latency import BenchOptions, compare_latency
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.scenes import generated_scene
from harness.clips import write_clip, write_site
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

LIMIT_S = 10
# A frame may be on its way when its camera dies.
IN_FLIGHT_S = 0.5
WARM_UP_SHARE = 0.25
LEAST_SHARE_OF_BENCH = 0.9
ROUND_S = 12
SECRET = "the-hooks-secret"
OUTPUTS = {"broker": "mqtt", "webhook": "webhook #1"}
"""What /health calls the output that each of these faults hits."""
HOOK_FAULTS = {1: "hang", 3: "refuse"}
"""By their places among every ten faults."""
SIZES = ((1280, 720), (1024, 576))

app = typer.Typer(add_completion=False)


@dataclass
class Fault:
    target: str
    kind: str
    start: float
    end: float = 0.0
    noticed: float | None = None
    recovered: float | None = None
    failing_during: list[str] | None = None
    failing_after: list[str] | None = None
    """The outputs that /health named."""
    shown: str = field(default="", repr=False)
    """What the web server answered while the webhook failed."""


def moving_clip(path, size, fps, seed=0):
    scene = generated_scene(size, seed)
    return write_clip(path, [ImageChops.offset(scene, 2 * n, 0) for n in range(4 * fps)], fps, 26)


def frame_time(line):
    return datetime.fromisoformat(line["time"]).timestamp()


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


@app.command()
def faults(bundle: Path, minutes: float = 20, cameras: int = 8, rate: float = 0.5) -> None:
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
        bundle = shutil.copytree(bundle, folder / "bundle")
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
        checks = _judge_totals(watcher, seen, folder / "history.db", len(done))
        checks += _judge_events(watcher, receiver, folder, done)
        checks.append(_judge_secret(watcher, seen, receiver, folder, done))
    checks += _judge(watcher.lines, done, samples, started, ended)
    checks += _judge_outputs(done, lost, watcher.process.returncode, watcher.log)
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


def _judge(lines, done, samples, started, ended):
    wrong, excused = 0, set()
    for fault in (fault for fault in done if fault.target not in OUTPUTS):
        own = [
            line for line in lines if line["camera"] == fault.target and line["seen"] > fault.start
        ]
        gone = next((line["seen"] for line in own if line["status"] != "ok"), np.inf)
        back = next((n["seen"] for n in own if n["status"] == "ok" and n["seen"] > gone), np.inf)
        fault.noticed, fault.recovered = gone - fault.start, back - fault.end
        excused |= {id(line) for line in own if line["seen"] <= back}
        # The fault's end is noted up to a second after the stream has resumed.
        dead = (fault.start + IN_FLIGHT_S, fault.end - 1)
        wrong += sum(
            line["count"] is not None
            and (dead[0] < frame_time(line) < dead[1] or gone <= line["seen"] < dead[1])
            for line in own
        )
    during = [line for line in lines if started < line["seen"] < ended]
    needless = sum(line["status"] != "ok" and id(line) not in excused for line in during)
    counted = [line for line in during if line["status"] == "ok"]
    ages = [
        np.percentile(part, 95)
        for part in np.array_split([n["seen"] - frame_time(n) for n in counted], 4)
    ]
    noticed = max(fault.noticed for fault in done if fault.noticed is not None)
    recoveries = [fault.recovered for fault in done]
    brokers = sum(fault.target == "broker" for fault in done)
    hooks = sum(fault.target == "webhook" for fault in done)
    checks = [
        (
            f"{len(done)} faults, {brokers} of the broker and {hooks} of the webhook, "
            f"in {(ended - started) / 60:.1f} min",
            len(done) >= 30,
        ),
        (f"{wrong} of {len(counted)} counts came from a dead camera", wrong == 0),
        (f"{needless} times a healthy camera was unavailable", needless == 0),
        (f"unavailable after at most {noticed:.1f} s", noticed <= LIMIT_S),
        (
            f"recovery: median {np.median(recoveries):.1f} s, at most {max(recoveries):.1f} s",
            max(recoveries) <= LIMIT_S,
        ),
        (
            f"frame age, 95th percentile by quarter: {np.round(ages, 2)} s",
            max(ages) < 1 + ages[0],
        ),
    ]
    warm = np.array([s[1:] for s in samples if s[0] > started + WARM_UP_SHARE * (ended - started)])
    early, *_, late = (np.median(part, axis=0) for part in np.array_split(warm, 3))
    for what, before, after, slack in zip(
        ("MB", "threads", "files"), early, late, (10, 1, 2), strict=True
    ):
        checks.append(
            (f"{what}: {before:.0f} after warm-up, {after:.0f} at the end", after - before <= slack)
        )
    return checks


def _judge_totals(watcher, seen, history, reloads):
    totals = defaultdict(list)
    for line in watcher.lines:
        for direction, total in line["lines"].get("door", {}).items():
            totals[line["camera"], direction].append(total)
    crossings = sum(own[-1] for own in totals.values())
    for topic, payload in seen.history:
        if "/lines/" in topic:
            totals[topic].append(int(payload))
    falls = sum((np.diff(own) < 0).sum() for own in totals.values())
    with closing(sqlite3.connect(history)) as database:
        (state,) = database.execute("PRAGMA integrity_check").fetchone()
        query = (
            "SELECT sum(sum) FROM buckets JOIN series ON id = series WHERE span = 60 AND name = ?"
        )
        (stored,) = database.execute(query, ["door"]).fetchone()
    taken, refused = (sum(word in n for n in watcher.log) for word in ("reloaded", "is refused"))
    mistakes = len(range(1, reloads, 4))
    return [
        (f"a total fell {falls} times, in {crossings} crossings", crossings > 100 and not falls),
        (
            f"the history is {state}, with {stored:.0f} crossings",
            (state, stored) == ("ok", crossings),
        ),
        (
            f"{taken} reloads, and {refused} refused",
            (taken, refused) == (reloads - mistakes, mistakes),
        ),
    ]


def _judge_events(watcher, receiver, folder, done):
    """The events file against the stored totals, the readings and what the webhook got."""
    events = [json.loads(line) for line in (folder / "events.jsonl").read_text().splitlines()]
    stored = json.loads((folder / "site.totals.json").read_text())
    ways = ("in", "out")
    totals = Counter(
        {(each["camera"], way): each[way] for each in stored["totals"] for way in ways}
    )
    crossings = Counter((e["camera"], e["direction"]) for e in events if e["event"] == "crossing")
    written = Counter(map(json.dumps, events))
    received = Counter(map(json.dumps, receiver.events))
    gone = [event for event in events if event.get("status") == "unavailable"]
    outages = [fault for fault in done if fault.target not in OUTPUTS]
    untold = sum(
        not any(e["camera"] == f.target and f.start < frame_time(e) < f.end for e in gone)
        for f in outages
    )
    switches = [event["on"] for event in events if event["event"] == "alert"]
    occupancy = stored["spaces"][0]["occupancy"]
    days = [day for day in (occupancy["last_day"], occupancy["today"]) if day]
    through_doors = [sum(n for (_, own), n in totals.items() if own == way) for way in ways]
    imbalance = sum(day["imbalance"] for day in days)
    lowest = min(line["spaces"]["shop"] for line in watcher.lines if line["spaces"])
    visitors = defaultdict(list)
    for line in (line for line in watcher.lines if line["spaces"]):
        visitors[line["camera"]].append(line["space_details"]["shop"]["today"]["in"])
    falls = max((np.diff(own) < 0).sum() for own in visitors.values())
    return [
        (f"{crossings.total()} events for {totals.total()} stored crossings", crossings == totals),
        (f"the webhook got {received.total()} of {written.total()} events", received == written),
        (f"{untold} of {len(outages)} dead cameras had no event", untold == 0),
        (
            f"the space's alert changed {len(switches)} times",
            switches[:3] == [True, False, True] and all(np.diff(switches)),
        ),
        (
            f"the space had {len(days)} days, and at least {lowest} inside",
            len(days) == 2 and lowest >= 0,
        ),
        (
            f"{through_doors} went in and out; {occupancy['inside']} inside, imbalance {imbalance}",
            [sum(day[way] for day in days) for way in ways] == through_doors
            and occupancy["inside"] + imbalance == through_doors[0] - through_doors[1],
        ),
        (f"the day's visitors fell {falls} times, with one reset", falls == 1),
    ]


def _judge_secret(watcher, seen, receiver, folder, done):
    """Only the site file and the receiver may have it."""
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != "site.toml"]
    said = str([watcher.log, watcher.lines, seen.history, [fault.shown for fault in done]])
    shown = said.count(SECRET) + sum(path.read_bytes().count(SECRET.encode()) for path in files)
    is_used = {path for path, _, _ in receiver.requests} == {f"/{SECRET}"}
    return (
        f"the webhook's secret is {shown} times in the log, MQTT, the pages and {len(files)} files",
        is_used and not shown,
    )


def _judge_outputs(done, lost, status, log):
    """Counts made while the broker is dead are lost, and `watch` must say so."""
    # A pause may end before the keep-alive finds it out.
    kills = [fault for fault in done if (fault.target, fault.kind) == ("broker", "kill")]
    dead = kills + [fault for fault in done if fault.target == "webhook"]
    unnoticed = sum(fault.failing_during != [OUTPUTS[fault.target]] for fault in dead)
    needless = sum(
        bool(fault.failing_after or (fault.failing_during and fault.target not in OUTPUTS))
        for fault in done
    )
    clones = sum("another edgecount" in line for line in log)
    return [
        (f"/health missed {unnoticed} of {len(dead)} dead brokers and webhooks", unnoticed == 0),
        (f"{needless} times /health blamed an output that worked", needless == 0),
        (f"{clones} times it took itself for another device", clones == 0),
        (f"lost readings: {lost}", set(lost) == {"mqtt"} if kills else set(lost) <= {"mqtt"}),
        (f"exit status {status}", status == (1 if lost else 0)),
    ]


def _frame_rates(bundle, url, frame, seconds):
    """Of watch, and then of bench."""
    with Watcher(bundle, url, "--precision", "fp32") as watcher:
        first = watcher.next_line(60, status="ok")
        time.sleep(seconds)
    times = [n["seen"] for n in watcher.lines if n["status"] == "ok" and n["seen"] > first["seen"]]
    options = BenchOptions(len(times), footprints=False)
    rows = compare_latency(Bundle.open(bundle), frame, options).rows
    benched = next(
        row for row in rows if (row.backend, row.precision) == (first["backend"], "fp32")
    )
    return (len(times) - 1) / (times[-1] - times[0]), benched.fps


@app.command()
def throughput(
    bundle: Path, width: int = 1024, height: int = 768, fps: int = 5, rounds: int = 7
) -> None:
    """The camera must be faster than the model. It goes on sending while bench runs."""
    frame = np.asarray(generated_scene((width, height), 0))
    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
        clip = moving_clip(folder / "clip.mp4", (width, height), fps)
        server = running.enter_context(rtsp_server(folder))
        running.enter_context(rtsp_camera(server, "live", clip))
        url = f"rtsp://{HOST}:{server.port}/live"
        # They take turns, since a virtual machine's speed wanders by more than the margin.
        rates = [_frame_rates(bundle, url, frame, ROUND_S) for _ in range(rounds)]
    watched, benched = np.median(rates, axis=0)
    shares = [ours / theirs for ours, theirs in rates]
    print(f"{width}x{height} H.264 at {fps}/s: watch {watched:.2f} frames/s, bench {benched:.2f}")
    print(f"{np.median(shares):.0%} of bench; by round, {min(shares):.0%} to {max(shares):.0%}")
    raise typer.Exit(0 if np.median(shares) >= LEAST_SHARE_OF_BENCH else 1)


if __name__ == "__main__":
    app()
