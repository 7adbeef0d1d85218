"""What a soak must show. Each check is a line of text, and whether it has passed."""

import json
import sqlite3
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np

LIMIT_S = 10
# A frame may be on its way when its camera dies.
IN_FLIGHT_S = 0.5
WARM_UP_SHARE = 0.25
SECRET = "the-hooks-secret"
OUTPUTS = {"broker": "mqtt", "webhook": "webhook #1"}
"""What /health calls the output that each of these faults hits."""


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


def frame_time(line):
    return datetime.fromisoformat(line["time"]).timestamp()


def judge_cameras(lines, done, samples, started, ended):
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


def judge_totals(watcher, seen, history, reloads):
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


def judge_events(watcher, receiver, folder, done):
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


def judge_secret(watcher, seen, receiver, folder, done):
    """Only the site file and the receiver may have it."""
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != "site.toml"]
    said = str([watcher.log, watcher.lines, seen.history, [fault.shown for fault in done]])
    shown = said.count(SECRET) + sum(path.read_bytes().count(SECRET.encode()) for path in files)
    is_used = {path for path, _, _ in receiver.requests} == {f"/{SECRET}"}
    return (
        f"the webhook's secret is {shown} times in the log, MQTT, the pages and {len(files)} files",
        is_used and not shown,
    )


def judge_outputs(done, lost, status, log):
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
