"""Measure the figures of docs/starters.md that `edgecount eval` does not give.

python scripts/score_starters.py scaled BUNDLE DATA FACTOR
python scripts/score_starters.py absent BUNDLE DATA
python scripts/score_starters.py empty BUNDLE BACKGROUNDS
python scripts/score_starters.py rooms BUNDLE PHOTOS
python scripts/score_starters.py one-by-one BUNDLE VIDEO
"""

from pathlib import Path

import av
import numpy as np
import typer
from PIL import Image

from edgecount import Counter
from edgecount.evaluation.metrics import mean_absolute_error
from edgecount.labels.layouts import read_dataset
from edgecount.runtime.images import read_picture, require_pictures

app = typer.Typer(add_completion=False)


@app.command()
def scaled(bundle: str, data: Path, factor: float) -> None:
    """MAE on the test photos, resized by a factor."""
    _, samples = read_dataset(data).split("test", "all")
    counts = []
    with Counter(bundle) as counter:
        for sample in samples:
            image = read_picture(sample.path)
            size = round(image.width * factor), round(image.height * factor)
            counts.append(counter.count(image.resize(size, Image.Resampling.BICUBIC)).count)
    print(f"MAE at {factor}x: {mean_absolute_error(counts, [s.count for s in samples]):.2f}")


@app.command()
def absent(bundle: str, data: Path) -> None:
    """The mean count when each photo is asked for another of the bundle's classes, at random."""
    _, samples = read_dataset(data).split("test", "all")
    random, counts = np.random.default_rng(0), []
    with Counter(bundle) as counter:
        for sample in samples:
            others = [name for name in sorted(counter.classes) if name != sample.name]
            counts.append(counter.count(sample.path, str(random.choice(others))).count)
    mean, true = np.mean(counts), np.mean([sample.count for sample in samples])
    print(f"absent class: mean count {mean:.2f}, {mean / true:.1%} of the mean true count")


@app.command()
def empty(bundle: str, backgrounds: Path) -> None:
    """Counts on pictures of nothing. The pictures take turns with the classes, two each."""
    random, size = np.random.default_rng(0), (1024, 768)
    pictures = {colour: Image.new("RGB", size, colour) for colour in ("black", "white", "grey")}
    pictures["noise"] = Image.fromarray(random.integers(0, 256, (*size[::-1], 3), np.uint8))
    pictures |= {path.name: read_picture(path) for path in require_pictures(backgrounds)}
    with Counter(bundle) as counter:
        classes = sorted(counter.classes)
        for index, (title, image) in enumerate(pictures.items()):
            names = sorted({classes[(2 * index + turn) % len(classes)] for turn in (0, 1)})
            print(title, {name: round(counter.count(image, name).count, 2) for name in names})


@app.command()
def rooms(bundle: str, photos: Path) -> None:
    """The count on photos with nobody in them."""
    with Counter(bundle) as counter:
        counts = np.array([counter.count(path).count for path in require_pictures(photos)])
    print(f"mean {counts.mean():.2f}, most {counts.max():.1f}")
    print(f"rounds to more than 0 in {(counts >= 0.5).sum()} of {len(counts)}")


@app.command()
def one_by_one(bundle: str, video: Path) -> None:
    """Rounded counts on every 40th frame of Intel's one-by-one-person-detection.mp4."""
    nobody = (0, 1, 5, 12, 18, 22, 23, 30, 34)  # Model-labelled; the others show one person.
    with Counter(bundle) as counter, av.open(video) as container:
        frames = (frame for n, frame in enumerate(container.decode(video=0)) if n % 40 == 0)
        counts = [round(counter.count(frame.to_image()).count) for frame in frames]
    right = sum(count == (number not in nobody) for number, count in enumerate(counts))
    print(f"{right} of {len(counts)} right: {counts}")


if __name__ == "__main__":
    app()
