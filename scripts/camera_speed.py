"""Measure what a camera's frame costs, by turns and on one core, for docs/benchmarks.md.

python -m scripts.camera_speed speed CAMPUS_WALKERS YOLOX_MODEL FOLDER [--earlier CHECKOUT]
python -m scripts.camera_speed counts CAMPUS_WALKERS YOLOX_MODEL FOLDER [--earlier CHECKOUT]

FOLDER keeps the clips. CHECKOUT holds the release 0.3.0, whose `watch` is measured too. That needs
packages of its own: `pip install --target CHECKOUT 'av<19' flask waitress`.
"""

import ctypes
import json
import os
import subprocess
import sys
import time
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import torch
import typer

from edgecount import Counter
from edgecount.benchmark.baselines import eager_baseline
from edgecount.live.outputs.lines import StreamOutput, as_json
from edgecount.live.site_file import read_site
from edgecount.live.watch import Watch
from edgecount.models.checkpoint import load_checkpoint
from edgecount.runtime.manifest import fixed_classes
from edgecount.runtime.predictor import Predictor
from harness.clips import write_site
from harness.walkers import DOOR
from scripts import campus_clips
from scripts.yolox import PERSON, RUNTIMES, Yolox
from scripts.yolox_pipeline import readings

WARM_UP_FRAMES = 10
# `watch` works ahead of its readings, so the last ones come for less than their cost.
LAST_FRAMES = 10
PICTURES = 20
HERE = Path(__file__).parents[1]

app = typer.Typer(add_completion=False)


class Run(NamedTuple):
    ms: float
    """For each frame."""
    lines: list[dict]

    def __str__(self) -> str:
        door = self.lines[-1]["lines"]["door"]
        people = np.mean([line["count"] or 0 for line in self.lines])
        return f"{people:.2f} | {door['in']} | {door['out']}"


def timed_lines(lines, clock=time.CLOCK_PROCESS_CPUTIME_ID) -> Run:
    return run_of([(time.clock_gettime(clock), line) for line in lines])


def run_of(stamped: list[tuple[float, str]]) -> Run:
    steady = [seconds for seconds, _ in stamped[WARM_UP_FRAMES:-LAST_FRAMES]]
    return Run(1000 * np.diff(steady).mean(), [json.loads(line) for _, line in stamped])


def site_of(bundle: str, clip: Path) -> Path:
    return write_site(clip.parent, bundle, [{"name": "campus", "source": clip, "lines": [DOOR]}])


def watch(checkout: Path, bundle: str, clip: Path) -> Run:
    command = [sys.executable, "-m", "edgecount", "watch", "--config", site_of(bundle, clip)]
    with subprocess.Popen(
        [*command, "--format=jsonl"], cwd=checkout, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        clock = ctypes.c_int()
        ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock))
        try:
            return timed_lines(process.stdout, clock.value)
        except IndexError:
            sys.exit(process.stderr.read().decode())


def yolox(detector: Yolox, clip: Path) -> Run:
    return timed_lines(readings(detector, clip))


def decoding(clip: Path) -> Run:
    with av.open(clip) as container:
        container.streams.video[0].codec_context.thread_count = 1
        return timed_lines("{}" for _ in container.decode(video=0))


class WithoutNetwork:
    """`watch`, whose network's answers are played back from a first run."""

    def __init__(self, bundle: str, clip: Path, is_on_cpu: bool) -> None:
        """For a CPU, the host also cuts out what has changed."""
        self._is_on_cpu = is_on_cpu
        self._site = read_site(site_of(bundle, clip))
        self._answers = []
        self._first = self._run(self._recording)

    def __call__(self) -> Run:
        answers = iter(self._answers)
        run = self._run(lambda _network, _inputs: next(answers))
        assert [line["count"] for line in run.lines] == [
            line["count"] for line in self._first.lines
        ]
        return run

    def _recording(self, network, inputs):
        self._answers.append(network(inputs))
        return self._answers[-1]

    def _run(self, answer) -> Run:
        watching = Watch(self._site)
        (backend,) = watching.backends.values()
        backend.run_batch = partial(answer, backend.run_batch)
        backend.is_on_cpu = self._is_on_cpu
        stamped = []
        output = StreamOutput(lambda line: stamped.append((time.process_time(), line)), as_json)
        watching.run(lambda: False, output)
        watching.close()
        return run_of(stamped)


def counting(count, pictures) -> Run:
    start = time.process_time()
    for picture in pictures:
        count(picture)
    return Run(1000 * (time.process_time() - start) / len(pictures), [])


def eager_crowd():
    checkpoint = load_checkpoint("crowd")
    pipeline = checkpoint.pipeline()
    backend = eager_baseline(checkpoint, pipeline, pipeline.default_batch)
    predictor = Predictor(pipeline, fixed_classes(pipeline.fixed_classes), backend)
    return lambda picture: list(predictor.count(picture))


def spread_pictures(clip: Path, frames: int) -> list[np.ndarray]:
    with av.open(clip) as container:
        some = islice(container.decode(video=0), 0, None, max(frames // PICTURES, 1))
        return [frame.to_ndarray(format="rgb24") for frame in some]


def print_rows(ms: dict[str, np.ndarray]) -> None:
    peer = min((ms[f"YOLOX-Nano, {runtime}"] for runtime in RUNTIMES), key=np.median)
    beyond_decoding = ms["watch"] - ms["decoding"]
    rows = {
        "`watch people` with a line: frames for each CPU second, against 0.3.0": (
            ms.get("watch, earlier"),
            ms["watch"],
        ),
        "The same, against the YOLOX-Nano pipeline": (peer, ms["watch"]),
        "`watch people` beyond decoding: speed against `crowd` in eager PyTorch": (
            ms["crowd, eager"],
            beyond_decoding,
        ),
        "The same for `Counter.count`, which takes each frame on its own": (
            ms["crowd, eager"],
            ms["Counter.count"],
        ),
        "An idle camera's cost beyond decoding, against a busy one's": (
            ms["watch, idle"] - ms["decoding, idle"],
            beyond_decoding,
        ),
        "All of `watch`'s work but decoding and the network, against decoding: for a GPU": (
            ms["host, for a GPU"] - ms["decoding"],
            ms["decoding"],
        ),
        "The same for a CPU, with cutting out what has changed": (
            ms["host, for a CPU"] - ms["decoding"],
            ms["decoding"],
        ),
    }
    for name, (above, below) in rows.items():
        if above is not None:
            times = f"{np.median(above):,.1f} / {np.median(below):,.1f}"
            print(f"| {name} | {np.median(above / below):.2f} | {times} |")


def yolox_pipelines(model: Path, runtimes) -> dict:
    return {f"YOLOX-Nano, {each}": partial(yolox, Yolox(model, PERSON, each)) for each in runtimes}


@app.command()
def speed(
    campus: Path,
    yolox_model: Path,
    folder: Path,
    earlier: Path | None = None,
    bundle: str = "people",
    frames: int = 200,
    rounds: int = 3,
) -> None:
    """CPU times without the start. Each ratio is the median of those within the rounds."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    busy = campus_clips.short_clip(campus, folder, frames)
    idle = campus_clips.idle_clip(campus, folder, frames)
    # It is slow, and does the same work for every frame.
    brief_frames = WARM_UP_FRAMES + 1 + 2 * campus_clips.FPS + LAST_FRAMES
    brief = campus_clips.short_clip(campus, folder, brief_frames)
    measures = {"watch": partial(watch, HERE, bundle, busy)}
    if earlier:
        measures["watch, earlier"] = partial(watch, earlier, "people", brief)
    for name, pipeline in yolox_pipelines(yolox_model, RUNTIMES).items():
        measures[name] = partial(pipeline, busy)
    pictures = spread_pictures(busy, frames)
    crowd = eager_crowd()
    with Counter(bundle) as counter:
        print(f"{counter}, on one core", flush=True)
        counting(counter.count, pictures[:3])
        crowd(pictures[0])
        measures |= {
            "decoding": partial(decoding, busy),
            "host, for a GPU": WithoutNetwork(bundle, busy, is_on_cpu=False),
            "host, for a CPU": WithoutNetwork(bundle, busy, is_on_cpu=True),
            "watch, idle": partial(watch, HERE, bundle, idle),
            "decoding, idle": partial(decoding, idle),
            "Counter.count": partial(counting, counter.count, pictures),
            "crowd, eager": partial(counting, crowd, pictures[:1]),
        }
        taken = [[measure().ms for measure in measures.values()] for _ in range(rounds)]
    ms = dict(zip(measures, np.transpose(taken), strict=True))
    for name, values in ms.items():
        print(f"{name}: {', '.join(f'{value:.1f}' for value in values)} ms")
    print_rows(ms)


@app.command()
def counts(
    campus: Path,
    yolox_model: Path,
    folder: Path,
    earlier: Path | None = None,
    bundle: str = "people",
    peer: bool = True,
) -> None:
    """The mean count and the crossings over the whole clip. The machine need not be quiet."""
    pipelines = {"`watch people`": partial(watch, HERE, bundle)}
    if peer:
        pipelines |= yolox_pipelines(yolox_model, ["openvino"])
    if earlier:
        pipelines["`watch people` of 0.3.0"] = partial(watch, earlier, "people")
    print(f"| The published tracks | {campus_clips.TRUTH} |")
    for name, pipeline in pipelines.items():
        print(f"| {name} | {pipeline(campus_clips.busy_clip(campus, folder))} |", flush=True)


if __name__ == "__main__":
    app()
