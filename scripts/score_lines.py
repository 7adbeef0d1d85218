"""Measure the figures for tracks, dwell and the history that need no footage.

python -m scripts.score_lines tracks    # the time for a frame of 300 tracks
python -m scripts.score_lines dwell     # the error on generated queues of 10 minutes
python -m scripts.score_lines history   # queries on a year of 20 cameras
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import typer
from PIL import Image

from edgecount.cameras.thumbnails import MOST_CELLS
from edgecount.live.history.database import DAY, HEAT_SHAPE, HOUR, Bucket, Database, Heat, Series
from edgecount.live.web.metrics import Metrics
from edgecount.live.web.server import make_app
from edgecount.live.web.status import SiteStatus
from edgecount.web.settings import WebSettings
from harness.queues import measured_queue
from harness.sightings import SIZE, Follower, sightings_of, thumbnail_of
from harness.walkers import DOOR
from harness.web_client import client_of

FULL_HD = (1920, 1080)
NEW_YEAR_2026 = 1_767_225_600

app = typer.Typer(add_completion=False)


@app.command()
def tracks(count: int = 300, lines: int = 4, fps: float = 10, frames: int = 300) -> None:
    """People walk at random in 1920x1080 frames, and a tenth of them is missed in each."""
    random = np.random.default_rng(0)
    starts = random.random((count, 2))
    speeds = random.normal(0, 0.05, (count, 2))
    follower = Follower([DOOR | {"name": str(number)} for number in range(lines)])
    taken = []
    for seconds in np.arange(frames) / fps:
        places = (starts + seconds * speeds) % 1
        seen = places[random.random(count) > 0.1] * FULL_HD
        sightings = sightings_of(seen + random.normal(0, 2, seen.shape), frame_size=FULL_HD)
        scene = Image.fromarray(thumbnail_of(places * SIZE, size=20))
        thumbnail = np.asarray(scene.resize((MOST_CELLS, MOST_CELLS * 9 // 16)))
        start = time.thread_time()
        follower.see(sightings, thumbnail, seconds)
        taken.append(1000 * (time.thread_time() - start))
    print(f"mean {np.mean(taken):.2f} ms, 99th percentile {np.percentile(taken, 99):.2f} ms")


@app.command()
def dwell(queues: int = 10, fps: float = 5, hidden_every_s: float = 20) -> None:
    for seed in range(queues):
        measured, true = measured_queue(seed, 600, fps, hidden_every_s)
        print(
            ", ".join(f"{m / t - 1:+.1%} of {t:.0f} s" for m, t in zip(measured, true, strict=True))
        )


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
