"""Measure the figures of docs/lines.md, by playing clips through `watch`.

python -m scripts.score_crossings starters CLIPS            # the table's rows for the starters
python -m scripts.score_crossings frames CLIPS FOLDER       # what each clip's student learns from
python -m scripts.score_crossings students CLIPS BUNDLES    # BUNDLES has one named for each clip
python -m scripts.score_crossings identities SEQUENCE       # a folder in MOT's layout
python -m scripts.score_crossings spoiled WALKERS CROWD     # faulty videos, and a crowd's photo
"""

import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import msgspec
import numpy as np
import typer
from scipy.optimize import linear_sum_assignment

from edgecount.live.outputs.base import Output, View
from edgecount.live.readings import Reading
from edgecount.live.site_file import read_site
from edgecount.live.watch import Watch
from edgecount.runtime.results import cause_of, in_words
from harness.clips import write_site
from harness.walkers import DOOR, LEVEL
from scripts.label_files import write_points

POINTS = Path(__file__).with_name("clip_points.toml")
EVERY_FRAME = 1000
InOut = tuple[int, int]


@dataclass(frozen=True)
class Clip:
    file: str
    line: dict[str, Any]
    truth: InOut
    since_s: float = 0


ENTRANCE = LEVEL | {"points": [[0.25, 0.5], [1, 0.5]]}
TRAIN_DOOR = LEVEL | {"points": [[0, 0.42], [1, 0.42]]}
STARTERS = {
    "walkers": ("people", [Clip("campus-walkers.avi", DOOR, (14, 18))], (5, 10)),
    "doors": (
        "people",
        [Clip("entrance.mp4", ENTRANCE, (10, 13)), Clip("hall.avi", LEVEL, (4, 3))],
        (5, 10, 30),
    ),
    "train": ("people", [Clip("train-door.mp4", TRAIN_DOOR, (27, 0))], (EVERY_FRAME,)),
    "roads": (
        "vehicles",
        [Clip("cars.mp4", LEVEL, (2, 2)), Clip("road-from-above.avi", DOOR, (5, 0))],
        (EVERY_FRAME,),
    ),
    "room": (
        "people",
        [Clip("one-by-one-person-detection.mp4", DOOR | {"points": [[0.7, 0], [0.7, 1]]}, (6, 0))],
        (5,),
    ),
}
SECOND_HALVES = [
    Clip("entrance.mp4", ENTRANCE, (5, 10), since_s=27.4),
    Clip("hall.avi", LEVEL, (2, 2), since_s=10.3),
    Clip("train-door.mp4", TRAIN_DOOR, (14, 0), since_s=15),
]
CONVEYOR = Clip("conveyor.mp4", DOOR, (13, 0))

# FFmpeg's filters.
SPOILED_WALKERS = {
    "2 frames a second, repeated": "fps=2,fps=10",
    "stamped too fast": "select='not(mod(n,3))',setpts=N/25/TB",
}
STILL_CROWDS = {
    "noise": "noise=alls=8:allf=t",
    "flicker": "eq=contrast='1+0.1*sin(9*t)':brightness='0.05*sin(9*t)':eval=frame",
    "shaking": "crop=iw-8:ih-8:'4+2*sin(37*t)':'4+2*sin(53*t)':exact=1",
    "swaying": "crop=iw-40:ih-40:'20+18*sin(2*t)':'20+18*sin(1.4*t)':exact=1",
}

app = typer.Typer(add_completion=False)


class Kept(Output):
    name = "kept"

    def __init__(self) -> None:
        self.readings: list[Reading] = []

    def offer(self, reading: Reading, view: View | None) -> None:
        self.readings.append(reading)


def played(bundle: str | Path, video: Path, lines: list[Any], **settings: Any) -> list[Reading]:
    kept = Kept()
    with tempfile.TemporaryDirectory() as folder:
        camera = {"name": video.stem, "source": video.resolve(), "lines": lines, **settings}
        watch = Watch(read_site(write_site(Path(folder), bundle, [camera])))
        watch.run(lambda: False, kept)
        watch.close()
    return kept.readings


def totals_of(readings: list[Reading], since_s: float = 0) -> InOut:
    directions = Counter(
        crossing.direction
        for reading in readings
        for crossing in reading.crossings
        if reading.position - crossing.seconds_ago >= since_s
    )
    return directions["in"], directions["out"]


def marks_of(readings: list[Reading]) -> str:
    last = readings[-1]
    marks = in_words(map(cause_of, last.why_incomplete)) or last.problem
    return f" (marked: {marks})" if marks else ""


def print_row(folder: Path, runs: list[tuple[str | Path, Clip]], rate: float) -> None:
    errors = 0
    parts = []
    for bundle, clip in runs:
        readings = played(bundle, folder / clip.file, [clip.line], rate=rate)
        totals = totals_of(readings, clip.since_s)
        errors += int(np.abs(np.subtract(totals, clip.truth)).sum())
        figures = "{}/{} for {}/{}".format(*totals, *clip.truth)
        parts.append(f"{Path(clip.file).stem} {figures}{marks_of(readings)}")
    accuracy = 1 - errors / sum(sum(clip.truth) for _, clip in runs)
    pace = "every frame" if rate == EVERY_FRAME else f"{rate:g} a second"
    print(f"{accuracy:.0%}, {errors} off, at {pace}: {', '.join(parts)}", flush=True)


def encode(video: Path, *arguments: str | Path) -> Path:
    codec = ["-c:v", "libx264", "-preset", "veryfast", "-pix_fmt", "yuv420p"]
    subprocess.run(["ffmpeg", "-v", "error", "-y", *arguments, *codec, video], check=True)
    return video


@app.command()
def starters(clips: Path, rows: str = ",".join(STARTERS), rate: float | None = None) -> None:
    for bundle, chosen, rates in map(STARTERS.__getitem__, rows.split(",")):
        for each_rate in [rate] if rate else rates:
            print_row(clips, [(bundle, clip) for clip in chosen], each_rate)


@app.command()
def frames(clips: Path, folder: Path) -> None:
    for file, classes in msgspec.toml.decode(POINTS.read_bytes()).items():
        ((name, points),) = classes.items()
        (own := folder / Path(file).stem).mkdir(parents=True)
        with av.open(clips / file) as video:
            for number, frame in enumerate(video.decode(video=0)):
                if (places := points.get(str(number))) is not None:
                    frame.to_image().save(picture := own / f"{number:04}.jpg", quality=95)
                    write_points(picture, [name] * len(places), places)


@app.command()
def students(clips: Path, bundles: Path, rate: float = 10) -> None:
    for chosen in (SECOND_HALVES, [CONVEYOR]):
        runs = [(bundles.resolve() / Path(clip.file).stem, clip) for clip in chosen]
        if trained := [(bundle, clip) for bundle, clip in runs if bundle.is_dir()]:
            print_row(clips, trained, rate)


@app.command()
def identities(sequence: Path, bundle: str = "people", fps: int = 25) -> None:
    """IDF1 (Ristani et al. 2016). A firm track is on a person if it is in their box's top third."""
    boxes = np.loadtxt(sequence / "gt/gt.txt", delimiter=",", usecols=range(6))
    with tempfile.TemporaryDirectory() as folder:
        source = ("-framerate", str(fps), "-i", sequence / "img1/%06d.jpg", "-crf", "12")
        readings = played(bundle, encode(Path(folder) / "sequence.mp4", *source), [DOOR])
    pairs = []
    followed = 0
    for frame, reading in enumerate(readings, start=1):
        tracks = reading.tracks
        rows = np.flatnonzero(tracks.is_firm & tracks.is_seen)
        # Lines and dwell leave these out too.
        rows = rows[np.array([not tracks.is_part_of_another(row) for row in rows], bool)]
        followed += len(rows)
        people = boxes[boxes[:, 0] == frame]
        shares = (tracks.places[rows, None] - people[:, 2:4]) / people[:, 4:6]
        is_on = ((shares > (0, -0.05)) & (shares < (1, 1 / 3))).all(axis=2)
        costs = np.where(is_on, np.linalg.norm(shares - (0.5, 0.08), axis=2), 1e6)
        for track, person in zip(*linear_sum_assignment(costs), strict=True):
            if is_on[track, person]:
                pairs.append((int(people[person, 1]), int(tracks.identities[rows[track]])))
    together = np.zeros(np.max(pairs, axis=0) + 1)
    np.add.at(together, tuple(np.transpose(pairs)), 1)
    right = together[linear_sum_assignment(together, maximize=True)].sum()
    switches = sum(
        np.count_nonzero(np.diff([track for each, track in pairs if each == person]))
        for person in range(len(together))
    )
    print(
        f"IDF1 {2 * right / (followed + len(boxes)):.0%}, {switches} changes of identity; a track "
        f"on {len(pairs)} of {len(boxes)} boxes, and {followed - len(pairs)} on none"
    )


@app.command()
def spoiled(walkers: Path, crowd: Path, seconds: int = 30) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, spoil in STILL_CROWDS.items():
            held = ("-loop", "1", "-framerate", "10", "-t", str(seconds), "-i", crowd)
            noise = "" if name == "noise" else ",noise=alls=3:allf=t"
            video = encode(Path(folder) / f"{name}.mp4", *held, "-vf", spoil + noise)
            readings = played("people", video, [DOOR, LEVEL])
            print(f"still, {name}: {sum(totals_of(readings))}{marks_of(readings)}", flush=True)
        for name, spoil in SPOILED_WALKERS.items():
            rate = ("-r", "25") if "setpts" in spoil else ()
            video = encode(Path(folder) / f"{name}.mp4", "-i", walkers, "-vf", spoil, *rate)
            readings = played("people", video, [DOOR])
            print("{}: {}/{}{}".format(name, *totals_of(readings), marks_of(readings)), flush=True)


if __name__ == "__main__":
    app()
