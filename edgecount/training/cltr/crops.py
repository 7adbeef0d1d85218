"""Drawing augmented training tiles from pictures with head points."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from edgecount.labels.samples import Sample
from edgecount.runtime.errors import TrainingError
from edgecount.runtime.families.cltr import TILE, CltrPipeline
from edgecount.runtime.images import read_picture
from edgecount.training.augment import (
    Oval,
    Random,
    background_picture,
    empty_picture,
    spotted_picture,
    vary_look,
)

_ATTEMPTS = 200


@dataclass(frozen=True)
class Augmentation:
    """The defaults are the authors'. Fields without a unit are probabilities."""

    rescale: float = 0.3
    scale_range: tuple[float, float] = (0.7, 1.3)
    grey: float = 0.1
    colour: float = 0.0
    soften: float = 0.0
    pad: float = 0.0
    """Put the tile across the top or left edge, as the first row and column of a picture are."""
    aim_at_head: float = 0.0
    """Place the tile over a head, so that fewer steps are spent on empty pavement."""
    empty: float = 0.0
    """Replace the tile by a plain colour, noise or one of the backgrounds."""
    decoy: float = 0.0
    """Cover an oval of the tile, and the heads in it, with spots or one of the backgrounds."""


@dataclass(frozen=True)
class Crop:
    pixels: NDArray[np.uint8]
    """(tile, tile, 3) RGB."""
    padding: tuple[int, int]
    """Rows above and columns left of the picture."""
    points: NDArray[np.float64]
    """(heads, 2): x and y in the tile's pixels."""


class CropSource:
    def __init__(
        self,
        samples: list[Sample],
        backgrounds: list[Path],
        augmentation: Augmentation,
        queries: int,
    ) -> None:
        self._samples = samples
        self._backgrounds = backgrounds
        self._augmentation = augmentation
        self._queries = queries

    def draw(self, random: Random) -> Crop:
        settings = self._augmentation
        if random.random() < settings.empty:
            return _without_heads(empty_picture(random, TILE, self._backgrounds))
        for _ in range(_ATTEMPTS):
            sample = self._samples[random.integers(len(self._samples))]
            crop = self._cut(random, read_picture(sample.path), sample.require_points())
            if len(crop.points) < self._queries:
                is_covered = settings.decoy and random.random() < settings.decoy
                return self._with_decoy(random, crop) if is_covered else crop
        raise TrainingError(
            f"{_ATTEMPTS} tiles in a row held {self._queries} heads or more, which is all "
            "that this model has queries for; enlarge the pictures"
        )

    def draw_background(self, random: Random) -> Crop:
        if not self._backgrounds:
            raise TrainingError("this preset learns from pictures of nothing; give --backgrounds")
        return _without_heads(background_picture(random, TILE, self._backgrounds))

    def _with_decoy(self, random: Random, crop: Crop) -> Crop:
        if self._backgrounds and random.random() < 0.6:
            decoy = background_picture(random, TILE, self._backgrounds)
        else:
            decoy = spotted_picture(random, TILE)
        oval = Oval.somewhere(random, TILE)
        pixels = np.where(oval.mask(TILE), np.asarray(decoy), crop.pixels)
        return Crop(pixels, crop.padding, crop.points[~oval.contains(*crop.points.T)])

    def _cut(self, random: Random, image: Image.Image, points: NDArray[np.float64]) -> Crop:
        settings = self._augmentation
        if random.random() < 0.5:
            image, points = ImageOps.mirror(image), points * (-1, 1) + (image.width, 0)
        # Training starts from the size at which the picture will be counted.
        scale = CltrPipeline().resize_steps(image.size)[-1][0] / image.width
        if random.random() < settings.rescale:
            scale *= math.exp(random.uniform(*np.log(settings.scale_range)))
        size = np.maximum(np.floor(np.multiply(image.size, scale)), 1).astype(int)
        factor = size / image.size
        points = points * factor
        origin = self._place(random, size, points)
        start, end = np.maximum(origin, 0), origin + TILE
        box = np.minimum([*start / factor, *end / factor], image.size * 2)
        part = image.resize(tuple(end - start), Image.Resampling.LANCZOS, tuple(box))
        part = vary_look(random, part, settings.colour, settings.soften, settings.grey)
        left, top = start - origin
        pixels = np.pad(np.asarray(part), ((top, 0), (left, 0), (0, 0)))
        inside = ((points >= start) & (points < end)).all(axis=1)
        return Crop(pixels, (top, left), points[inside] - origin)

    def _place(
        self, random: Random, size: NDArray[np.int64], points: NDArray[np.float64]
    ) -> NDArray[np.int64]:
        """The tile's top left corner (x, y); negative where it reaches into the padding."""
        last = size - TILE
        if len(points) and random.random() < self._augmentation.aim_at_head:
            origin = points[random.integers(len(points))] - random.uniform(0, TILE, 2)
        else:
            # Overshooting and clipping gives the edges the share that they have in a grid.
            origin = random.uniform(-TILE / 4, np.maximum(last, 0) + TILE / 4)
        origin = np.maximum(origin, 0)
        if random.random() < self._augmentation.pad:
            axes = [[0], [1], [0, 1]][random.integers(3)]
            origin[axes] = -random.integers(1, TILE - 16, len(axes))
        return np.minimum(origin, last).astype(np.int64)


def _without_heads(picture: Image.Image) -> Crop:
    return Crop(np.asarray(picture), (0, 0), np.zeros((0, 2)))
