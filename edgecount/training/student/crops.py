"""Drawing augmented crops with their density targets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from scipy.ndimage import gaussian_filter

from edgecount.runtime.families.student import CELL, PADDING_GREY, STEP
from edgecount.runtime.images import read_picture
from edgecount.training.augment import (
    Oval,
    Random,
    empty_picture,
    spotted_picture,
    vary_light,
    vary_look,
)
from edgecount.training.student.examples import Example, Marks

_FIRST_SOURCE_SHARE = 2 / 3
_CLOSE_UP_SCALES = (1.5, 3.5)
_BLUR_PX, _BLUR_PER_RADIUS = 3.0, 0.15
_PIXELS_KEPT = 600_000_000
_FILTERS = (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS)


@dataclass(frozen=True)
class Augmentation:
    """Fields without a unit are probabilities."""

    side: int = 256
    """Of a crop, in pixels."""
    near_scale: float = 1.2
    """The usual largest factor, up or down, on a picture's size."""
    far_scale: float = 2.3
    far: float = 0.0
    """Use `far_scale` instead."""
    least_spacing_px: float = 9
    """A crowd that is shrunk further is a mere texture, which walls and shelves have too."""
    close_up: float = 0.0
    """Enlarge an object of the first source's foreground, and half the time set it on its own."""
    colour: float = 0.5
    soften: float = 0.1
    grey: float = 0.0
    light: float = 0.0
    recolour: float = 0.0
    """Swap the colour channels, where colour says nothing about the class."""
    aim_at_mark: float = 0.5
    empty: float = 0.0
    """Take a background, a plain colour, noise or spots instead."""
    mix: float = 0.0
    """Join the crop with an empty one along an oval, so that no setting rules objects out."""

    def vary(self, random: Random, image: Image.Image) -> Image.Image:
        if self.recolour and random.random() < self.recolour:
            image = Image.merge("RGB", [image.getchannel(int(n)) for n in random.permutation(3)])
        if self.light and random.random() < self.light:
            image = vary_light(random, image)
        return vary_look(random, image, self.colour, self.soften, self.grey)


@dataclass(frozen=True)
class Crop:
    pixels: NDArray[np.uint8]
    """(side, side, 3) RGB."""
    marks: Marks
    blur_px: float = _BLUR_PX

    def density(self, classes: int) -> NDArray[np.float32]:
        """(classes, side / 4, side / 4), in objects per cell."""
        side = len(self.pixels) // CELL
        density = np.zeros(classes * side**2, np.float32)
        places, numbers = self.marks[:, :2] / CELL - 0.5, self.marks[:, 2].astype(int)
        for corner in np.ndindex(2, 2):
            cells = np.floor(places) + corner
            shares = (1 - np.abs(cells - places)).prod(axis=1)
            columns, rows = cells.clip(0, side - 1).astype(int).T
            indices = (numbers * side + rows) * side + columns
            density += np.bincount(indices, shares * self.marks[:, 3], len(density))
        return gaussian_filter(
            density.reshape(classes, side, side), self.blur_px / CELL, axes=(1, 2)
        )


class CropSource:
    def __init__(
        self,
        sources: list[list[Example]],
        backgrounds: list[Path],
        augmentation: Augmentation,
        heights: Sequence[int | None],
    ) -> None:
        """Two crops in three come from the first source; the others share the rest equally.

        Each crop's picture is first scaled to one of `heights`; None leaves it as it is.
        """
        self._sources, self._settings, self._heights = sources, augmentation, heights
        self._backgrounds = [Example(path, np.zeros((0, 4))) for path in backgrounds]
        self._kept: dict[Path, Image.Image] = {}
        self._room = _PIXELS_KEPT

    def draw_whole(self, random: Random, example: Example, height: int | None) -> NDArray[np.uint8]:
        """(rows, columns, 3) of about this height, padded as for counting, at a random place."""
        image = self._read(example.path)
        factors = np.exp(random.uniform(-0.1, 0.1) + random.uniform(-0.05, 0.05, 2))
        size = np.maximum(
            np.multiply(image.size, factors * (height or image.height) / image.height), 1
        ).astype(int)
        image = image.resize(tuple(size), Image.Resampling.BILINEAR, reducing_gap=1)
        image = ImageOps.mirror(image) if random.random() < 0.5 else image
        left, top = before = random.integers(0, STEP // 2, 2)
        right, bottom = -(size + before) % STEP
        pixels = np.asarray(self._settings.vary(random, image))
        return np.pad(pixels, ((top, bottom), (left, right), (0, 0)), constant_values=PADDING_GREY)

    def draw(self, random: Random) -> Crop:
        if random.random() < self._settings.empty:
            return self.draw_empty(random)
        source, *others = self._sources
        if self._settings.close_up and random.random() < self._settings.close_up:
            return self._draw_close_up(random, source[random.integers(len(source))])
        if others and random.random() > _FIRST_SOURCE_SHARE:
            source = others[random.integers(len(others))]
        crop = self._cut(random, source[random.integers(len(source))])
        if random.random() < self._settings.mix:
            crop = _mixed(random, crop, self.draw_empty(random))
        return crop

    def _draw_close_up(self, random: Random, example: Example) -> Crop:
        # What is low in the picture is near the camera.
        nearness = example.marks[:, 3] * (1 + example.marks[:, 1].clip(0)) ** 6
        scale = math.exp(random.uniform(*np.log(_CLOSE_UP_SCALES)))
        crop = self._cut(random, example, scale, nearness)
        if len(crop.marks) and random.random() < 0.5:
            return _mixed(random, crop, self.draw_empty(random), keeps_oval=True)
        return crop

    def draw_empty(self, random: Random) -> Crop:
        kind, side = random.random(), self._settings.side
        if self._backgrounds and kind < 0.88:
            crop = self._cut(random, self._backgrounds[random.integers(len(self._backgrounds))])
            turns = int(random.integers(4)) * (random.random() < 0.5)
            return replace(crop, pixels=np.rot90(crop.pixels, turns))
        picture = spotted_picture(random, side) if kind > 0.94 else empty_picture(random, side, [])
        return Crop(np.asarray(picture), np.zeros((0, 4)))

    def _read(self, path: Path) -> Image.Image:
        """Decoding takes longer than a crop's share of a step, so the first pictures are kept."""
        if (image := self._kept.get(path)) is None:
            image = read_picture(path)
            self._room -= math.prod(image.size)
            if self._room > 0:
                self._kept[path] = image
        return image

    def _cut(
        self, random: Random, example: Example, scale: float = 0, odds: Marks | None = None
    ) -> Crop:
        """With `odds`, one for each mark, the crop always holds a mark that is drawn by them."""
        settings, image = self._settings, self._read(example.path)
        scale = scale or self._scale(random, example, image.height)
        stretch = math.exp(random.uniform(-0.06, 0.06))
        size = np.maximum(np.multiply(image.size, (scale * stretch, scale / stretch)), 1).astype(
            int
        )
        factor, marks = size / image.size, example.marks.copy()
        marks[:, :2] *= factor
        start = self._place(random, size, marks, odds)
        end = np.minimum(start + settings.side, size)
        box = np.minimum([*start / factor, *end / factor], image.size * 2)
        part = image.resize(tuple(end - start), _FILTERS[random.integers(3)], tuple(box))
        marks[:, :2] -= start
        marks = marks[((marks[:, :2] >= 0) & (marks[:, :2] < part.size)).all(axis=1)]
        if random.random() < 0.5:
            part, marks[:, 0] = ImageOps.mirror(part), part.width - marks[:, 0]
        part = settings.vary(random, part)
        pixels = np.full((settings.side, settings.side, 3), PADDING_GREY, np.uint8)
        pixels[: part.height, : part.width] = np.asarray(part)
        blur = max(_BLUR_PX * max(scale, 1) ** 0.7, _BLUR_PER_RADIUS * example.radius * scale)
        return Crop(pixels, marks, blur)

    def _scale(self, random: Random, example: Example, height: int) -> float:
        settings, usual = (
            self._settings,
            (self._heights[int(random.integers(len(self._heights)))] or height) / height,
        )
        reach = settings.far_scale if random.random() < settings.far else settings.near_scale
        least = min(max(1 / reach, settings.least_spacing_px / (example.spacing * usual)), 1)
        return usual * math.exp(random.uniform(math.log(least), math.log(reach)))

    def _place(
        self, random: Random, size: NDArray[np.int64], marks: Marks, odds: Marks | None
    ) -> NDArray[np.int64]:
        """The crop's top left corner (x, y)."""
        side = self._settings.side
        last = np.maximum(size - side, 0)
        if len(marks) and (odds is not None or random.random() < self._settings.aim_at_mark):
            odds = marks[:, 3] if odds is None else odds
            aim = random.choice(len(marks), p=odds / odds.sum())
            origin = marks[aim, :2] - random.uniform(0, side, 2)
        else:
            # Overshooting and clipping gives the edges their share.
            origin = random.uniform(-side / 4, last + side / 4)
        return origin.clip(0, last).astype(np.int64)


def _mixed(random: Random, crop: Crop, empty: Crop, keeps_oval: bool = False) -> Crop:
    """Either an empty oval in the crop, or an oval around one of its marks in the empty one."""
    side = len(crop.pixels)
    keeps_oval = keeps_oval or (bool(len(crop.marks)) and random.random() < 0.5)
    oval = Oval.somewhere(random, side)
    if keeps_oval:
        # A body hangs below its head.
        radii = np.sort(oval.radii) * (0.7, 1)
        oval = Oval(crop.marks[random.integers(len(crop.marks)), :2] + (0, radii[1] / 2), radii)
    pixels = np.where(oval.mask(side) == keeps_oval, crop.pixels, empty.pixels)
    return Crop(pixels, crop.marks[oval.contains(*crop.marks[:, :2].T) == keeps_oval], crop.blur_px)
