"""Find the most cameras with lines that one `watch` holds on this machine, for docs/benchmarks.md.

python -m scripts.most_cameras CAMPUS_WALKERS FOLDER [--rate 10] [--most 63]

FOLDER keeps the clip. Every camera reads the same RTSP stream, which is served on this machine.
"""

import time
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer

from harness.clips import write_site
from harness.services import HOST, Watcher, rtsp_camera, rtsp_server
from harness.walkers import DOOR
from scripts.campus_clips import FPS, busy_clip

LEAST_SHARE = 0.9
"""Of the counts that each camera should get, all with the status `ok`."""
LONGEST_DELAY_S = 0.5
"""From a frame's arrival to its reading, for 95% of them."""
START_S, SETTLING_S = 30, 4


def holds(bundle: str, url: str, cameras: int, rate: float, seconds: float) -> bool:
    names = [f"camera {number}" for number in range(cameras)]
    thinned = {"rate": rate} if rate < FPS else {}
    settings = [{"name": name, "source": url, "lines": [DOOR], **thinned} for name in names]
    with (
        TemporaryDirectory() as folder,
        Watcher("--config", write_site(Path(folder), bundle, settings)) as watcher,
    ):
        watcher.next_line(START_S)
        time.sleep(SETTLING_S)
        start = len(watcher.lines)
        time.sleep(seconds)
        lines = watcher.lines[start:]
    good = [line for line in lines if line["status"] == "ok"]
    share = min(sum(line["camera"] == name for line in good) for name in names) / (rate * seconds)
    delays = [line["seen"] - datetime.fromisoformat(line["time"]).timestamp() for line in good]
    delay_s = np.percentile(delays or [np.inf], 95, method="higher")
    is_held = len(good) == len(lines) and share >= LEAST_SHARE and delay_s <= LONGEST_DELAY_S
    print(
        f"| {rate:g} | {cameras} | {share:.0%} | {delay_s:.2f} s | "
        f"{'held' if is_held else 'too many'}",
        flush=True,
    )
    return is_held


def main(
    campus: Path,
    folder: Path,
    bundle: str = "people",
    rate: float = 5,
    seconds: float = 12,
    most: int = 15,
) -> None:
    clip = busy_clip(campus, folder)
    with rtsp_server(folder) as server, rtsp_camera(server, "campus", clip):
        url = f"rtsp://{HOST}:{server.port}/campus"
        held, too_many = 0, most + 1
        print("| counts a second | cameras | the slowest one's share | delay |")
        while too_many - held > 1:
            cameras = (held + too_many) // 2
            if holds(bundle, url, cameras, rate, seconds):
                held = cameras
            else:
                too_many = cameras
    print(f"The most, at {rate:g} counts a second: {held}")


if __name__ == "__main__":
    typer.run(main)
