"""A family with two fixed classes, points and density, that is added by registration alone."""

import json
from typing import ClassVar

import msgspec
import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from torch import nn

from edgecount import Counter
from edgecount.export.blocks import DeploymentForm, Normalise
from edgecount.export.forms import DEPLOYMENT_FORMS
from edgecount.models.checkpoint import FAMILIES, Description, save_checkpoint
from edgecount.models.family import Family
from edgecount.runtime.families import PIPELINES
from edgecount.runtime.families.base import Pipeline, Tiles, count_differences
from edgecount.runtime.images import as_image
from edgecount.runtime.results import Found
from tests.live.clips import write_site

SIDE, CELL = 128, 8


class ToyPipeline(Pipeline, frozen=True, kw_only=True, tag="toy"):
    """Counts the cells of a grid that are red, and those that are blue."""

    tolerances: ClassVar = {
        "fp32": {"density": 1e-5, "count": 0.01},
        "fp16": {"density": 1e-2, "count_share": 0.02},
    }
    gives: ClassVar = ("points", "density")
    default_batch: ClassVar = 2
    tile: int = SIDE
    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    std: tuple[float, float, float] = (1.0, 1.0, 1.0)

    @property
    def fixed_classes(self):
        return ("red", "blue")

    def tile_count(self, size):
        return 1

    def cut(self, image):
        tile = np.asarray(as_image(image).resize((SIDE, SIDE)))
        return Tiles({"tiles": tile[None]}, np.zeros((1, 2), int), image, (SIDE, SIDE))

    def decode(self, tiles, outputs, slot=0, run=None):
        density = outputs["density"][0, slot].copy()
        rows, columns = np.nonzero(density > 0.5)
        xy = (np.c_[columns, rows] + 0.5) * CELL * tiles.original_size / SIDE
        points = np.c_[xy, density[rows, columns]].astype(np.float32)
        return Found(float(density.sum()), points, density.copy)

    def differences(self, expected, actual):
        maps = expected["density"], actual["density"]
        counts = (each.sum(axis=(2, 3)) for each in maps)
        return {
            "density": float(np.abs(maps[0] - maps[1]).max()),
            **self.count_differences(*counts),
        }

    def count_differences(self, expected, actual):
        return count_differences(expected, actual, floor=10)


class ToyConfig(msgspec.Struct):
    pass


class ToyForm(DeploymentForm):
    def __init__(self, network, pipeline):
        super().__init__()
        self.fp32_input, self.network = Normalise(pipeline), network

    def forward(self, tiles):
        return (self.network(self.fp32_input(tiles)),)


class ToyFamily(Family):
    name, config_type = "toy", ToyConfig

    def build(self, config):
        network = nn.Sequential(nn.Conv2d(3, 2, CELL, CELL), nn.ReLU())
        network.config = config
        return network

    def pipeline(self, config, threshold):
        return ToyPipeline()

    def run(self, network, pipeline, inputs):
        return {"density": network(inputs["tiles"].permute(0, 3, 1, 2) / 255)}


def squares(red, blue):
    """The red ones in the top half, and the blue ones in the bottom half."""
    image = Image.new("RGB", (SIDE, SIDE), "grey")
    for colour, count, top in (("red", red, 16), ("blue", blue, 72)):
        for number in range(count):
            x, y = 2 * CELL * (number % 8), top + 2 * CELL * (number // 8)
            ImageDraw.Draw(image).rectangle((x, y, x + CELL - 1, y + CELL - 1), colour)
    return image


@pytest.fixture
def bundle(edgecount, monkeypatch, tmp_path):
    monkeypatch.setitem(PIPELINES, "toy", ToyPipeline)
    monkeypatch.setitem(FAMILIES, "toy", ToyFamily())
    monkeypatch.setitem(DEPLOYMENT_FORMS, "toy", ToyForm)
    colours = torch.tensor([[1.0, -1, 0], [0, -1, 1]])[..., None, None] / CELL**2
    weights = {"0.weight": colours.repeat(1, 1, CELL, CELL), "0.bias": torch.zeros(2)}
    save_checkpoint(model := tmp_path / "toy", Description(family="toy", config={}), weights, {})
    outcome = edgecount("export", model, "--output", tmp_path / "bundle")
    assert outcome.status == 0 and "toy, counting red, blue" in outcome.out, outcome.err
    return tmp_path / "bundle"


def test_it_exports_and_counts(edgecount, bundle, tmp_path):
    squares(5, 9).save(path := tmp_path / "a.png")
    lines = edgecount("count", bundle, path, "--format", "jsonl").lines
    found = [(line["class"], round(line["count"], 3), len(line["points"])) for line in lines]
    assert found == [("red", 5, 5), ("blue", 9, 9)]
    edgecount("count", bundle, path, "--threshold", 0.5).assert_refused("no threshold", status=2)
    edgecount("classes", bundle, "--add", "green").assert_refused("red, blue", status=2)
    assert edgecount("bench", bundle, "--runs", 1, "--no-footprint", "--image", path).status == 0


def test_it_runs_as_an_engine(bundle, install_stand_ins):
    install_stand_ins("10.3")
    with Counter(bundle) as counter:
        assert (counter.backend, round(counter.count(squares(5, 9), "blue").count)) == (
            "tensorrt",
            9,
        )


def test_it_watches_with_zones(edgecount, bundle, tmp_path):
    squares(16, 12).save(path := tmp_path / "a.png")
    zone = {"name": "left", "polygon": [[0, 0], [0.5, 0], [0.5, 1], [0, 1]]}
    camera = {"name": "a", "source": path, "zones": [zone], "plain_view": True}
    outcome = edgecount(
        "watch", "--config", write_site(tmp_path, bundle, [camera]), "--format=jsonl"
    )
    found = [(n["class"], round(n["zones"]["left"], 3), len(n["points"])) for n in outcome.lines]
    assert found == [("red", 8, 8), ("blue", 8, 8)]


def test_it_calibrates_each_class_and_is_scored(edgecount, bundle, tmp_path):
    (site := tmp_path / "site").mkdir()
    rows = ["image,class,count"]
    for n in range(1, 11):
        squares(n, n + 1).save(site / f"{n}.png")
        # Each red square stands for two things.
        rows += [f"{n}.png,red,{2 * n}", f"{n}.png,blue,{n + 1}"]
    (site / "counts.csv").write_text("\n".join(rows))
    assert edgecount("calibrate", bundle, site).status == 0
    with Counter(bundle) as counter:
        red, blue = counter.count_all(squares(5, 9)).values()
    assert (red.count, blue.count) == pytest.approx((10, 9), rel=0.01) and len(red.points) == 5
    assert json.loads(edgecount("eval", bundle, site, "--format", "json").out)["mae"] < 0.1
