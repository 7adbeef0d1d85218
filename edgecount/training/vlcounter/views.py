"""Square 384 px training views of labelled pictures, with their points."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from edgecount.labels.samples import Sample
from edgecount.runtime.families.windows import WINDOW
from edgecount.runtime.images import read_picture
from edgecount.training.augment import Random, empty_picture, vary_colour, vary_sharpness
from edgecount.training.task import TrainingData

Labelled = list[Sample]
"""The samples of one picture, one per class."""


@dataclass(frozen=True)
class View:
    image: Image.Image
    points: dict[str, NDArray[np.float64]]
    """Per class, (n, 2) as x and y in the view's pixels."""
    counts: dict[str, float]
    """The classes that are labelled with a count alone."""


def by_picture(samples: list[Sample]) -> list[Labelled]:
    pictures: dict[Path, Labelled] = {}
    for sample in samples:
        pictures.setdefault(sample.path, []).append(sample)
    return list(pictures.values())


def has_points(picture: Labelled) -> bool:
    return all(sample.points is not None or not sample.count for sample in picture)


def cropped_view(random: Random, picture: Labelled, zoom: float = 1.0, side: int = WINDOW) -> View:
    """A random square of the picture; at zoom 1 it spans the shorter side, as in counting."""
    image = read_picture(picture[0].path)
    if not has_points(picture):
        # A count says nothing about a part of the picture, so all of it is squeezed in.
        whole = image.resize((side, side), Image.Resampling.BILINEAR)
        return View(whole, {}, {sample.name: sample.count for sample in picture})
    length = min(image.size) / zoom
    x, y = random.uniform(0, np.subtract(image.size, length))
    image = image.resize((side, side), Image.Resampling.BILINEAR, (x, y, x + length, y + length))
    points = {s.name: inside((s.require_points() - (x, y)) * side / length, side) for s in picture}
    return View(image, points, {})


def mosaic_view(random: Random, pictures: list[Labelled]) -> View:
    """Four crops in a 2x2 grid: more and smaller objects, and sometimes several classes."""
    half = WINDOW // 2
    image = Image.new("RGB", (WINDOW, WINDOW))
    parts: dict[str, list[NDArray[np.float64]]] = {}
    for corner in ((0, 0), (half, 0), (0, half), (half, half)):
        picture = pictures[random.integers(len(pictures))]
        view = maybe_mirrored(random, cropped_view(random, picture, random.uniform(1, 1.5), half))
        image.paste(view.image, corner)
        for name, points in view.points.items():
            parts.setdefault(name, []).append(points + corner)
    return View(image, {name: np.concatenate(points) for name, points in parts.items()}, {})


def empty_view(random: Random, backgrounds: list[Path]) -> View:
    return View(empty_picture(random, WINDOW, backgrounds), {}, {})


def varied(random: Random, view: View) -> View:
    """Mirror, recolour and soften, each half of the time."""
    view = maybe_mirrored(random, view)
    image = view.image
    if random.random() < 0.5:
        image = vary_colour(random, image)
    if random.random() < 0.5:
        image = vary_sharpness(random, image)
    if random.random() < 0.05:
        image = image.convert("L").convert("RGB")
    return View(image, view.points, view.counts)


def maybe_mirrored(random: Random, view: View) -> View:
    if random.random() < 0.5:
        return view
    last = view.image.width - 1e-6
    points = {name: xy * (-1, 1) + (last, 0) for name, xy in view.points.items()}
    return View(ImageOps.mirror(view.image), points, view.counts)


def inside(points: NDArray[np.float64], side: int) -> NDArray[np.float64]:
    return points[((points >= 0) & (points < side)).all(axis=1)]


class ViewSource:
    """An endless, repeatable series of views: every picture once, then variations."""

    def __init__(self, data: TrainingData) -> None:
        self._sources = [by_picture(source) for source in data.sources]
        self._backgrounds = data.backgrounds
        self.pictures = [picture for source in self._sources for picture in source]

    def view(self, index: int) -> View:
        random = np.random.default_rng(index)
        if index < len(self.pictures):
            return varied(random, cropped_view(random, self.pictures[index]))
        return self.variation(random)

    def variation(self, random: Random) -> View:
        """Mostly from the first data set, which is the one that the run is judged on."""
        kind = random.random()
        if kind < 0.25:
            return empty_view(random, self._backgrounds)
        source = self._sources[0 if random.random() < 0.85 else random.integers(len(self._sources))]
        picture = source[random.integers(len(source))]
        if kind < 0.55 or not has_points(picture):
            return varied(random, cropped_view(random, picture, zoom=random.uniform(1, 2.2)))
        others = [source[index] for index in random.integers(len(source), size=random.integers(2))]
        return varied(random, mosaic_view(random, list(filter(has_points, [picture, *others]))))
