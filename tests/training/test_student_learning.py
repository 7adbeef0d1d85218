"""A student learns classes that it did not know. Each test fails if the learning rate is 0."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from edgecount import Counter
from edgecount.evaluation.metrics import count_hits
from edgecount.export.exporter import export_bundle
from edgecount.export.options import ExportOptions
from edgecount.training.student.recipes import PRESETS
from scripts.label_files import write_points
from tests.toy_family import CELL, SIDE, register

pytestmark = pytest.mark.usefixtures("small_crops", "own_cache")

COLOURS = ("blue", "red")
PLACES = np.mgrid[16:SIDE:32, 16:SIDE:32].reshape(2, -1).T
FP32 = ExportOptions(precisions=("fp32",))


@pytest.fixture
def small_crops(monkeypatch):
    """They make a step five times as quick, and the higher rate needs fewer steps."""
    recipe = PRESETS["finetune"]
    schedule = replace(recipe.schedule, batch=4, learning_rate=2e-3)
    augmentation = replace(recipe.augmentation, side=SIDE)
    recipe = replace(recipe, schedule=schedule, augmentation=augmentation)
    monkeypatch.setitem(PRESETS, "finetune", recipe)
    monkeypatch.setattr("edgecount.distillation.student._AUGMENTATION", augmentation)


def scene(seed, sides=(CELL, CELL)):
    """Squares of these sides in the two colours, with their middles (x, y) by colour."""
    random = np.random.default_rng(seed)
    image = Image.new("RGB", (SIDE, SIDE), "grey")
    places = random.permutation(PLACES + random.integers(-5, 6, PLACES.shape))
    blue, red = random.integers(1, 9, 2)
    middles = {"blue": places[:blue], "red": places[-red:]}
    for colour, side in zip(COLOURS, sides, strict=True):
        for x, y in middles[colour] - side // 2:
            ImageDraw.Draw(image).rectangle((x, y, x + side - 1, y + side - 1), colour)
    return image, middles


def found_in_new_scenes(model, folder, sides=(CELL, CELL)):
    """Pairs of a result and the true middles."""
    export_bundle(model, folder, FP32)
    with Counter(folder) as counter:
        return [
            (counter.count(image, colour), middles[colour])
            for image, middles in (scene(seed, sides) for seed in range(100, 110))
            for colour in COLOURS
        ]


def mean_error(pairs):
    """Always guessing the mean would give 2."""
    return np.mean([abs(result.count - len(true)) for result, true in pairs])


def share_found(pairs):
    hits = sum(count_hits(result.points[:, :2], true, 5) for result, true in pairs)
    return hits / sum(len(true) for _, true in pairs)


def train(edgecount, data, model, steps=150):
    outcome = edgecount(
        "train", "student", data, "--init", "people", "--output", model, "--steps", steps
    )
    assert outcome.status == 0, outcome.err


def test_from_points(edgecount, tmp_path):
    for seed in range(10):
        image, middles = scene(seed)
        image.save(path := tmp_path / f"{seed}.png")
        names = [colour for colour, places in middles.items() for _ in places]
        write_points(path, names, np.concatenate(list(middles.values())).tolist())
    train(edgecount, tmp_path, tmp_path / "model.safetensors")
    pairs = found_in_new_scenes(tmp_path / "model.safetensors", tmp_path / "bundle")
    assert mean_error(pairs) < 0.3 and share_found(pairs) > 0.95
    assert all(result.count == len(result.points) for result, _ in pairs)


def test_each_objects_size_from_boxes(edgecount, tmp_path):
    """Both sizes are of one class, so that no median would do."""
    sides = (8, 22)
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    (tmp_path / "classes.txt").write_text("squares")
    for seed in range(10):
        image, middles = scene(seed, sides)
        image.save(tmp_path / f"images/{seed}.png")
        rows = [
            (0, *np.divide((x, y, side, side), SIDE))
            for colour, side in zip(COLOURS, sides, strict=True)
            for x, y in middles[colour]
        ]
        np.savetxt(tmp_path / f"labels/{seed}.txt", rows)
    # Sizes settle later than places.
    train(edgecount, tmp_path, tmp_path / "model.safetensors", steps=300)
    export_bundle(tmp_path / "model.safetensors", tmp_path / "bundle", FP32)
    image, middles = scene(100, sides)
    with Counter(tmp_path / "bundle") as counter:
        # The student works at 128 rows, and gives sizes in the picture's own pixels.
        result = counter.count(image.resize((2 * SIDE, 2 * SIDE)))
    for colour, side in zip(COLOURS, sides, strict=True):
        distances = np.linalg.norm(result.points[:, :2] - 2 * middles[colour][:, None], axis=2)
        sizes = result.sizes[distances.argmin(axis=1)]
        assert np.median(sizes) == pytest.approx(2 * side, rel=0.25)


def test_from_a_teacher(edgecount, tmp_path, monkeypatch):
    export_bundle(register(monkeypatch, tmp_path / "toy"), tmp_path / "teacher", FP32)
    (tmp_path / "frames").mkdir()
    for seed in range(30):
        scene(seed)[0].save(tmp_path / f"frames/{seed}.png")
    model = tmp_path / "model.safetensors"
    outcome = edgecount(
        "distill", tmp_path / "teacher", tmp_path / "frames", "--output", model, "--steps", 200
    )
    assert outcome.status == 0, outcome
    pairs = found_in_new_scenes(model, tmp_path / "bundle")
    assert mean_error(pairs) < 0.7 and share_found(pairs) > 0.8
