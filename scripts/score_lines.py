"""Measure the figures of "Lines and history" in docs/benchmarks.md.

python -m scripts.score_lines crossings BUNDLE VIDEO   # at half the width, at several frame rates
python -m scripts.score_lines tracks                   # the time for a frame of 300 tracks
python -m scripts.score_lines history                  # queries on a year of 20 cameras
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import typer

from edgecount.analytics.lines import LineCounter
from edgecount.analytics.settings import Line
from edgecount.analytics.tracker import Tracker
from edgecount.live.history.database import DAY, HEAT_SHAPE, HOUR, Bucket, Database, Heat, Series
from edgecount.live.web.metrics import Metrics
from edgecount.live.web.server import make_app
from edgecount.live.web.status import SiteStatus
from edgecount.web.settings import WebSettings
from harness.clips import write_site
from harness.walkers import DOOR
from harness.web_client import client_of

FULL_HD = (1920, 1080)
NEW_YEAR_2026 = 1_767_225_600

app = typer.Typer(add_completion=False)


@app.command()
def crossings(bundle: str, video: Path, rates: str = "1000,5,3,2,1") -> None:
    for rate in map(float, rates.split(",")):
        with tempfile.TemporaryDirectory() as folder:
            camera = {"name": "a", "source": video.resolve(), "rate": rate, "lines": [DOOR]}
            site = write_site(
                Path(folder), Path(bundle).resolve() if "/" in bundle else bundle, [camera]
            )
            command = [
                sys.executable,
                "-m",
                "edgecount",
                "watch",
                "--config",
                site,
                "--format=jsonl",
            ]
            lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
        last = json.loads(lines[-1])
        print(
            f"{len(lines)} frames: {last['lines']['door']}, incomplete: {last['lines_incomplete']}"
        )


@app.command()
def tracks(count: int = 300, lines: int = 4) -> None:
    """People walk at random at 10 frames a second, and a tenth of them is missed in each frame."""
    random, taken = np.random.default_rng(0), []
    places, speeds = random.random((count, 2)), random.normal(0, 0.005, (count, 2))
    tracker = Tracker()
    counter = LineCounter([Line(**DOOR | {"name": str(number)}) for number in range(lines)])
    for frame in range(1000):
        seen = ((places + frame * speeds) % 1)[random.random(count) > 0.1]
        points = seen * FULL_HD + random.normal(0, 2, seen.shape)
        start = time.perf_counter()
        followed = tracker.update(points, FULL_HD, frame / 10, frame / 10)
        counter.update(followed, frame / 10, is_live=True, may_be_low=False)
        taken.append(1000 * (time.perf_counter() - start))
    print("median {:.2f} ms, 99th percentile {:.2f} ms".format(*np.percentile(taken, (50, 99))))


@app.command()
def history(cameras: int = 20, days: int = 365) -> None:
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        database = Database(path := Path(folder) / "history.db", 400, 1000)
        every = [Series(f"camera-{number}", "people", "count") for number in range(cameras)]
        for start in range(NEW_YEAR_2026, NEW_YEAR_2026 + days * DAY, DAY):
            means = random.uniform(0, 50, DAY // 60).tolist()
            day = {
                start + 60 * n: Bucket(59.9 * mean, mean + 3, 59.9) for n, mean in enumerate(means)
            }
            heat = Heat(3600, random.poisson(40, HEAT_SHAPE).astype(np.float32))
            database.add(
                {(series, minute): bucket for series in every for minute, bucket in day.items()},
                {(series, start + hour * HOUR): heat for series in every for hour in range(24)},
            )
        print(f"{path.stat().st_size / 1e6:.0f} MB")
        status = SiteStatus()
        status.history = path
        one = "camera=camera-7&class=people"
        addresses = (
            f"/history?{one}&from=2026-06-01&to=2026-06-02&step=quarter",
            f"/history?{one}&from=2026-06-01&to=2026-06-08&step=hour",
            f"/history?{one}&from=2026-01-01&to=2027-01-01&step=day",
            "/history.csv?from=2026-01-01&to=2027-01-01&step=day&zone=Asia/Kolkata",
            "/history.csv?from=2026-01-01&to=2027-01-01&step=hour",
            "/history.csv?from=2026-06-01&to=2026-06-08&step=minute",
        )
        with client_of(make_app(WebSettings(), status, Metrics(status))) as client:
            for address in addresses:
                begun = time.perf_counter()
                size = len(client.get(address).data)
                milliseconds = 1000 * (time.perf_counter() - begun)
                print(f"{milliseconds:.0f} ms, {size / 1e6:.2f} MB: {address}")


if __name__ == "__main__":
    app()
