"""Measure the figures of students in docs/benchmarks.md that need more than edgecount's commands.

python -m scripts.score_students belt DATA FOLDER    # DATA holds cutouts/ and backgrounds/
python -m scripts.score_students host BUNDLE         # the host's work on a 1920x1080 frame
python -m scripts.score_students rates BUNDLE        # watch and count against what is possible
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import typer
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageChops, ImageDraw

from edgecount import Counter
from edgecount.cameras.frames import Converter, Frame
from edgecount.cameras.visibility import VisibilityCheck
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.choice.selection import open_backend
from edgecount.runtime.images import read_picture
from edgecount.runtime.predictor import Predictor
from edgecount.training.collage import read_cutouts
from harness.clips import write_clip

FULL_HD = (1920, 1080)
ON_THE_BELT = ("coins", "lemons", "tomatoes")

app = typer.Typer(add_completion=False)


@app.command()
def belt(data: Path, folder: Path) -> None:
    """Write `first` with 60 frames to learn from, and `later` with 30 and their true counts."""
    cutouts = {name: read_cutouts(data / "cutouts" / name)[name] for name in ON_THE_BELT}
    for part, seeds in (("first", range(60)), ("later", range(60, 90))):
        (folder / part).mkdir(parents=True)
        rows = ["image,class,count"]
        for seed in seeds:
            picture, names, _ = belt_frame(np.random.default_rng(seed), cutouts)
            picture.save(folder / part / f"{seed}.jpg", quality=90)
            rows += [f"{seed}.jpg,{name},{names.count(name)}" for name in cutouts]
        if part == "later":
            (folder / part / "counts.csv").write_text("\n".join(rows))


def belt_frame(random, cutouts):
    """Objects of 70 to 90 pixels that do not overlap, and the class and the centre of each."""
    picture = Image.new("RGB", FULL_HD, (52, 58, 62))
    pen = ImageDraw.Draw(picture)
    for x in range(random.integers(160), FULL_HD[0], 160):
        pen.line((x, 0, x, FULL_HD[1]), (40, 44, 48), 6)
    for top in (0, FULL_HD[1] - 70):
        pen.rectangle((0, top, FULL_HD[0], top + 70), (150, 155, 160))
    shares, places, names = random.dirichlet([2] * len(cutouts)), np.zeros((0, 2)), []
    for place in random.uniform(
        (50, 120), np.subtract(FULL_HD, (50, 120)), (random.integers(20, 160), 2)
    ):
        if (np.linalg.norm(places - place, axis=1) > 85).all():
            names.append(name := str(random.choice(list(cutouts), p=shares)))
            sprite = cutouts[name][random.integers(len(cutouts[name]))]
            size = np.multiply(sprite.size, random.uniform(70, 90) / max(sprite.size))
            sprite = sprite.resize(tuple(size.astype(int))).rotate(
                random.uniform(0, 360), expand=True
            )
            picture.paste(sprite, tuple((place - np.divide(sprite.size, 2)).astype(int)), sprite)
            places = np.vstack([places, place])
    return picture, names, places


def panning(frames):
    scene = generated_scene(FULL_HD, 0)
    return [ImageChops.offset(scene, 4 * step, 0) for step in range(frames)]


def cpu_ms(work, *arguments):
    start = time.process_time()
    result = work(*arguments)
    return 1000 * (time.process_time() - start), result


@app.command()
def host(bundle: str, frames: int = 40) -> None:
    """What `watch` does with a frame, decoding, the network and the outputs aside."""
    opened, converter, bare = Bundle.open(bundle), Converter(), VideoReformatter()
    check, taken = VisibilityCheck(plain_view=False), []
    with open_backend(opened, None, None) as backend:
        predictor = Predictor(opened.manifest.pipeline, opened.manifest.classes, backend)
        (one_pass,) = predictor.passes()
        for picture in panning(frames):
            video = av.VideoFrame.from_image(picture).reformat(format="yuv420p")
            plain, _ = cpu_ms(lambda v: bare.reformat(v, format="rgb24", threads=1), video)
            viewed, _ = cpu_ms(check.problem, video)
            converted, pixels = cpu_ms(
                converter.prescaled, Frame(video), predictor.pipeline.working_size
            )
            cut, tiles = cpu_ms(predictor.prepare, pixels)
            outputs = predictor.infer(one_pass, tiles.inputs)
            decoded, _ = cpu_ms(predictor.decode, one_pass, tiles, outputs)
            taken.append((plain, viewed, converted, cut, decoded))
    plain, *steps = np.median(taken, axis=0)
    print("check {:.2f}, convert {:.2f}, cut {:.2f}, decode {:.2f} ms".format(*steps))
    print(f"{sum(steps) / plain:.2f} times a bare conversion of {plain:.2f} ms")


@app.command()
def rates(bundle: str, frames: int = 100, rounds: int = 3) -> None:
    """Each command's frames per second, against decoding and then counting in a plain loop."""
    with tempfile.TemporaryDirectory() as scratch, Counter(bundle) as counter:
        pictures = panning(frames)
        clip = write_clip(Path(scratch) / "clip.mp4", pictures, fps=25, quality=23)
        paths = [Path(scratch) / f"{number:04}.jpg" for number in range(frames)]
        for picture, path in zip(pictures, paths, strict=True):
            picture.save(path, quality=90)
        pixels = np.asarray(pictures[0])

        def seconds(work):
            start = time.perf_counter()
            for _ in work:
                pass
            return (time.perf_counter() - start) / frames

        def decoded():
            with av.open(clip) as container:
                yield from container.decode(video=0)

        def command(*words):
            """From the first frame's last line to the last frame's, so without the start-up."""
            line = [sys.executable, "-m", "edgecount", *words, "--format=jsonl"]
            with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
                seen = [time.perf_counter() for _ in run.stdout]
            return (seen[-1] - seen[len(seen) // frames - 1]) / (frames - 1)

        taken = [
            (
                seconds(counter.count_all(pixels) for _ in paths),
                *(seconds(decoded()), command("watch", bundle, clip)),
                *(seconds(map(read_picture, paths)), command("count", bundle, scratch)),
            )
            for _ in range(rounds)
        ]
    counting, *others = 1000 * np.median(taken, axis=0)
    for name, (decoding, actual) in zip(
        ("watch", "count"), np.reshape(others, (2, 2)), strict=True
    ):
        print(
            f"{name}: {actual:.1f} ms a frame; decoding takes {decoding:.1f} and counting "
            f"{counting:.1f}: {(decoding + counting) / actual:.0%} of their rate"
        )


if __name__ == "__main__":
    app()
