"""One RTSP camera's frame rate in `watch`, against bench's. Needs MediaMTX and ffmpeg.

python -m scripts.watch_speed BUNDLE
"""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import typer

from edgecount.benchmark.latency import BenchOptions, compare_latency
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.scenes import generated_scene
from harness.clips import moving_clip
from harness.services import (
    HOST,
    Watcher,
    rtsp_camera,
    rtsp_server,
)

LEAST_SHARE_OF_BENCH = 0.9
ROUND_S = 12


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


def main(bundle: str, width: int = 1024, height: int = 768, fps: int = 5, rounds: int = 7) -> None:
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
    typer.run(main)
