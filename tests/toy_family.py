"""A toy family with two fixed classes, points and density. It counts red and blue squares."""

from typing import ClassVar

import msgspec
import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn

from edgecount.export.blocks import DeploymentForm, Normalise
from edgecount.export.forms import DEPLOYMENT_FORMS
from edgecount.models.checkpoint import FAMILIES, Description, save_checkpoint
from edgecount.models.family import Family
from edgecount.runtime.families import PIPELINES
from edgecount.runtime.families.base import Pipeline, Tiles, count_differences
from edgecount.runtime.images import as_image
from edgecount.runtime.results import Found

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


def register(monkeypatch, model):
    """Add the family, and write a checkpoint of it."""
    monkeypatch.setitem(PIPELINES, "toy", ToyPipeline)
    monkeypatch.setitem(FAMILIES, "toy", ToyFamily())
    monkeypatch.setitem(DEPLOYMENT_FORMS, "toy", ToyForm)
    colours = torch.tensor([[1.0, -1, 0], [0, -1, 1]])[..., None, None] / CELL**2
    weights = {"0.weight": colours.repeat(1, 1, CELL, CELL), "0.bias": torch.zeros(2)}
    save_checkpoint(model, Description(family="toy", config={}), weights, {})
    return model
