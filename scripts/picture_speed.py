"""Time `people` on single JPEGs of several sizes against an earlier release, on one core.

python -m scripts.picture_speed CHECKOUT PHOTO...

It prints a row for each photo: this checkout's CPU time in ms, and as a share of CHECKOUT's.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer
from PIL import Image

from edgecount.runtime.images import read_picture

SIZES = ((320, 240), (640, 480), (1920, 1080), (4000, 3000))
# Backends take two runs to settle on a size.
TIMER = """
import sys, time, edgecount
with edgecount.Counter("people") as counter:
    for path in sys.argv[1:]:
        list(counter.count_many([path, path]))
        start = time.process_time()
        count = counter.count(path).count
        print([1000 * (time.process_time() - start), count])
"""


def timed(checkout: Path, paths: list[Path]) -> list[list[float]]:
    """The milliseconds and the count of each."""
    lines = subprocess.check_output([sys.executable, "-c", TIMER, *paths], cwd=checkout)
    return list(map(json.loads, lines.splitlines()))


def main(earlier: Path, photos: list[Path], rounds: int = 3) -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with TemporaryDirectory() as folder:
        paths = []
        for photo in map(read_picture, photos):
            for size in SIZES:
                paths.append(Path(folder, f"{len(paths)}.jpg"))
                photo.resize(size, Image.Resampling.BICUBIC).save(paths[-1], quality=90)
        checkouts = (Path(__file__).parents[1], earlier)
        taken = [[timed(checkout, paths) for checkout in checkouts] for _ in range(rounds)]
    now, before = np.median(taken, axis=0).reshape(2, len(photos), len(SIZES), 2)
    print("| | " + " | ".join("{}x{}".format(*size) for size in SIZES) + " |")
    for photo, ours, theirs in zip(photos, now, before, strict=True):
        shares = ours[:, 0] / theirs[:, 0]
        cells = (f"{ms:.0f} ms; {share:.2f}" for ms, share in zip(ours[:, 0], shares, strict=True))
        print(f"| {photo.name} | {' | '.join(cells)} |")
        print(f"Its counts: {ours[:, 1].round().tolist()}; before, {theirs[:, 1].round().tolist()}")


if __name__ == "__main__":
    typer.run(main)
