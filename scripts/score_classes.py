"""Measure the figures of docs/benchmarks.md, "Several classes".

python -m scripts.score_classes photos BUNDLE DATA      # the bundle has all classes of DATA
python -m scripts.score_classes collages BUNDLE DATA    # DATA holds cutouts/ and backgrounds/
python -m scripts.score_classes speed BUNDLE            # the bundle has several classes
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import typer
from PIL import Image
from scipy.ndimage import distance_transform_edt

from edgecount import Counter
from edgecount.export.classes import embed_for_bundle
from edgecount.labels.layouts import read_dataset
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.choice.selection import open_backend
from edgecount.runtime.images import find_pictures, read_picture
from edgecount.runtime.predictor import Predictor
from edgecount.training import collage
from harness.clips import write_clip

LEAST_OBJECTS = 5

app = typer.Typer(add_completion=False)


def score(backend, pipeline, cases):
    """A case is a bundle's classes, a picture, its true counts, and its classes' pixels."""
    figures = defaultdict(lambda: ([], []))
    for classes, picture, truth, territories in cases:
        competing = Predictor(pipeline, classes, backend)
        tiles, (one_pass,) = competing.prepare(picture), competing.passes()
        outputs = competing.infer(one_pass, tiles.inputs)
        alone = competing.using(pipeline=pipeline.without_competition())
        for side, predictor in enumerate((alone, competing)):
            for result in predictor.decode(one_pass, tiles, outputs):
                if (name := result.class_name) not in truth:
                    figures["count of an absent class"][side].append(result.count)
                    continue
                figures["MAE of a present class"][side].append(abs(result.count - truth[name]))
                if name in territories:
                    astray = result.density[~territories[name]].sum()
                    figures["count on the other class's objects"][side].append(astray)
    for title, sides in figures.items():
        before, after = np.mean(sides, axis=1)
        print(f"{title}: {before:.2f} alone, {after:.2f} competing ({after / before - 1:+.1%})")


@app.command()
def photos(bundle: Path, data: Path) -> None:
    opened, (_, samples) = Bundle.open(bundle), read_dataset(data).split("test", "all")
    cases = (
        (
            opened.manifest.classes,
            read_picture(s.path),
            {opened.find_class(s.name).name: s.count},
            {},
        )
        for s in samples
    )
    with open_backend(opened, None, "fp32") as backend:
        score(backend, opened.manifest.pipeline, cases)


def two_class_collage(random, cutouts, backgrounds):
    """The picture, its true counts, the pixels nearest to each class, and some absent classes."""
    while True:
        names = [str(name) for name in random.choice(list(cutouts), 13, replace=False)]
        with patch.object(collage, "_TWO_CLASSES", 1):
            present = {name: cutouts[name] for name in names[:2]}
            picture, objects = collage.make_collage(random, present, backgrounds)
        truth = {name: sum(placed.name == name for placed in objects) for name in present}
        if min(truth.values()) >= LEAST_OBJECTS:
            break
    owner = Image.new("L", picture.size)
    for placed in objects:
        owner.paste(1 + names.index(placed.name), placed.box, Image.fromarray(placed.shape))
    owner = np.asarray(owner)
    nearest = owner[tuple(distance_transform_edt(owner == 0, return_indices=True)[1])]
    return picture, truth, {name: nearest == n for n, name in enumerate(truth, 1)}, names[2:]


@app.command()
def collages(bundle: Path, data: Path, classes: int = 5, count: int = 100) -> None:
    """Of every second class of cut-outs. The others served to choose the rule."""
    opened = Bundle.open(bundle)
    cutouts = dict(sorted(collage.read_cutouts(data / "cutouts").items())[1::2])
    backgrounds = find_pictures(data / "backgrounds")[::5]
    embedded = {entry.name: entry for entry in embed_for_bundle(opened, list(cutouts), None)}
    cutouts = {name: each for name, each in cutouts.items() if name in embedded}

    def cases():
        for number in range(count):
            random = np.random.default_rng([1201, number])
            picture, truth, territories, absent = two_class_collage(random, cutouts, backgrounds)
            yield [embedded[n] for n in [*truth, *absent][:classes]], picture, truth, territories

    with open_backend(opened, None, "fp32") as backend:
        score(backend, opened.manifest.pipeline, cases())


@app.command()
def speed(bundle: Path, frames: int = 6, rounds: int = 5) -> None:
    """All classes against the first alone, by turns, on 1920x1080 frames."""
    scene = generated_scene((1920, 1080), 0)
    with tempfile.TemporaryDirectory() as scratch, Counter(bundle) as counter:
        folder, first = Path(scratch), counter.classes[0]
        scene.save(folder / "0.jpg")
        for number in range(1, frames):
            shutil.copy(folder / "0.jpg", folder / f"{number}.jpg")
        clip = write_clip(folder / "clip.mp4", [scene] * frames)

        def per_frame(name, source, *options):
            """From the first frame's last line to the last frame's, so without the start-up."""
            command = [sys.executable, "-m", "edgecount", name, bundle, source, "--format=jsonl"]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            with subprocess.Popen([*command, *options], **pipes) as process:
                seen = [time.perf_counter() for _ in process.stdout]
            return (seen[-1] - seen[len(seen) // frames - 1]) / (frames - 1)

        def timed(count, *arguments):
            start = time.perf_counter()
            count(scene, *arguments)
            return time.perf_counter() - start

        pairs = {
            "Python": (partial(timed, counter.count, first), partial(timed, counter.count_all)),
            **{
                name: (
                    partial(per_frame, name, source, "--class", first),
                    partial(per_frame, name, source),
                )
                for name, source in (("count", folder), ("watch", clip))
            },
        }
        for title, pair in pairs.items():
            one, every = 1000 * np.median([[run() for run in pair] for _ in range(rounds)], axis=0)
            classes = len(counter.classes)
            print(f"{title}: {one:.0f} ms for 1, {every:.0f} ms for {classes}: {every / one:.2f}x")


if __name__ == "__main__":
    app()
