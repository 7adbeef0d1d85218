"""Measure the tables of `people` and `vehicles` in docs/starters.md, for a bundle or YOLOX-Nano.

python -m scripts.score_cameras people MODEL SETS DATA REPORT
python -m scripts.score_cameras vehicles MODEL REPORT
python -m scripts.score_cameras steadiness MODEL DATA      # poor light, grey and enlarging

MODEL is a bundle, or YOLOX-Nano's .onnx file. SETS is what arrange_starter_data.py wrote. DATA
holds ShanghaiTech/, bus-platform/ and video/, and REPORT the sets that nothing is trained on.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import av
import numpy as np
import typer
from PIL import Image, ImageEnhance

from edgecount import Counter
from edgecount.labels.layouts import read_dataset
from edgecount.runtime.images import read_picture, require_pictures
from edgecount.training.data import held_out_pictures
from scripts.yolox import PERSON, VEHICLES, Yolox

Count = Callable[[Image.Image], float]
Truth = dict[Path, float]

MOST_BOXES = 9
CARS_IN_THE_PARK = 72
CHANGES = {
    "a fifth of the light": lambda image: ImageEnhance.Brightness(image).enhance(0.2),
    "grey": lambda image: image.convert("L").convert("RGB"),
    "enlarged 2.25 times": lambda image: image.resize(
        (round(2.25 * image.width), round(2.25 * image.height)), Image.Resampling.BICUBIC
    ),
}

app = typer.Typer(add_completion=False)


@app.command()
def people(model: str, sets: Path, data: Path, report: Path, precision: str = "fp32") -> None:
    everyday = read_dataset(sets / "coco-people")
    samples = everyday.splits["all"]
    held_out = held_out_pictures(samples, everyday)
    rows = {
        "ShanghaiTech B test": true_counts(data / "ShanghaiTech/part_B_final"),
        "bus platform": true_counts(data / "bus-platform/later-day"),
        "everyday photos": {
            sample.path: sample.count
            for sample in samples
            if sample.path in held_out and sample.count <= MOST_BOXES
        },
        **{name: true_counts(report / name) for name in ("dim-lobby", "infrared", "straight-down")},
        "flowers": dict.fromkeys(require_pictures(sets / "empty/val/no-people-flowers"), 0),
        "empty rooms": dict.fromkeys(require_pictures(sets / "empty/val/rooms"), 0),
    }
    print_errors(model, precision, PERSON, rows)


@app.command()
def vehicles(model: str, report: Path, precision: str = "fp32") -> None:
    rows = {
        "overpasses": true_counts(report / "vehicles-overpass", without="bike"),
        "car park": {report / "clips/car-park.png": CARS_IN_THE_PARK},
    }
    print_errors(model, precision, VEHICLES, rows)


@app.command()
def steadiness(model: str, data: Path, precision: str = "fp32") -> None:
    """How each change moves the sum of the counts, on every 20th and every 3rd frame."""
    with av.open(data / "video/campus-walkers.avi") as video:
        walkers = [frame.to_image() for frame in islice(video.decode(video=0), 0, None, 20)]
    platform = map(read_picture, require_pictures(data / "bus-platform/later-day")[::3])
    with counting(model, precision, PERSON) as count:
        for name, frames in (("campus walkers", walkers), ("bus platform", list(platform))):
            before = sum(map(count, frames))
            print(f"{name}: mean count {before / len(frames):.2f}")
            for title, change in CHANGES.items():
                print(f"  {title}: {sum(count(change(f)) for f in frames) / before - 1:+.0%}")


def true_counts(root: Path, without: str | None = None) -> Truth:
    """Of all classes together, but for those whose name holds `without`."""
    truth: Truth = {}
    for sample in read_dataset(root).split("test", "all")[1]:
        is_counted = without is None or without not in sample.name
        truth[sample.path] = truth.get(sample.path, 0) + sample.count * is_counted
    return truth


def print_errors(
    model: str, precision: str, coco_classes: Iterable[int], rows: dict[str, Truth]
) -> None:
    print(f"{'':20} pictures     true  counted      MAE")
    with counting(model, precision, coco_classes) as count:
        for name, truth in rows.items():
            true = np.array(list(truth.values()))
            found = np.array([count(read_picture(path)) for path in truth])
            figures = (true.mean(), found.mean(), np.abs(found - true).mean())
            print(f"{name:20} {len(true):8}", *(f"{each:8.2f}" for each in figures), flush=True)


@contextmanager
def counting(model: str, precision: str, coco_classes: Iterable[int]) -> Iterator[Count]:
    if model.endswith(".onnx"):
        yield Yolox(Path(model), coco_classes).count
        return
    with Counter(model, backend="onnxruntime-cpu", precision=precision) as counter:
        yield lambda image: counter.count(image).count


if __name__ == "__main__":
    app()
