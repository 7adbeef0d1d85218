"""Drawing augmented crops with their marks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

from edgecount.runtime.families.student import CELL, PADDING_GREY, STEP
from edgecount.runtime.images import read_picture
from edgecount.runtime.peaks import Map
from edgecount.training.augment import (
    Oval,
    Random,
    empty_picture,
    poor_light,
    spotted_picture,
    vary_light,
    vary_look,
)
from edgecount.training.student.examples import Example, Source
from edgecount.training.student.marks import Floats, Marks, transformed

_CLOSE_UP_SCALES = (1.5, 3.5)
_OUTLINED_DECOYS = 0.55
# Of a crop's area.
_SMALL_SHARE = 0.75
_PIXELS_KEPT = 900_000_000
# A larger source's pictures are each drawn too seldom to be worth the memory.
_MOST_PICTURES_KEPT = 1500
_UNIT_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], np.float64)
_GREY = (PADDING_GREY,) * 3
# Mostly the one that counting uses, which is also the quickest.
_FILTERS = (Image.Resampling.BILINEAR, Image.Resampling.BILINEAR, Image.Resampling.BICUBIC)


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
    close_up_turned: float = 0.0
    """Turned to any angle, a head below a street's camera looks like one below a door's."""
    colour: float = 0.5
    soften: float = 0.1
    grey: float = 0.0
    light: float = 0.0
    poor_light: float = 0.0
    recolour: float = 0.0
    """Swap the colour channels, where colour says nothing about the class."""
    negative: float = 0.0
    """Make it grey with dark for light, as hair and clothes can be in infrared."""
    fill: float = 0.0
    """Lay a picture that is much smaller than the crop on another, in place of padding."""
    aim_at_mark: float = 0.5
    empty: float = 0.0
    """Take a background, a plain colour, noise or spots instead."""
    mix: float = 0.0
    """Join the crop with an empty one along an oval, so that no setting rules objects out."""

    def vary(self, random: Random, image: Image.Image) -> Image.Image:
        if self.recolour and random.random() < self.recolour:
            image = Image.merge("RGB", [image.getchannel(int(n)) for n in random.permutation(3)])
        if self.negative and random.random() < self.negative:
            image = ImageOps.invert(image.convert("L")).convert("RGB")
        if self.light and random.random() < self.light:
            image = vary_light(random, image)
        if self.poor_light and random.random() < self.poor_light:
            image = poor_light(random, image)
        return vary_look(random, image, self.colour, self.soften, self.grey)


@dataclass(frozen=True)
class Crop:
    """Its maps are (side / 4, side / 4), from 0 to 1."""

    pixels: NDArray[np.uint8]
    """(side, side, 3) RGB."""
    marks: Marks
    trust: Map
    """The weight of the loss where there is no mark."""
    covered: Map
    """1 inside the objects' outlines, and NaN where those are not known."""
    extent: tuple[int, int]
    """The width and height of the picture in it. The rest is padding."""
    unlabelled: tuple[int, ...] = ()

    @classmethod
    def of_nothing(cls, pixels: NDArray[np.uint8]) -> "Crop":
        covered = np.zeros((len(pixels) // CELL,) * 2, np.float32)
        return cls(pixels, Marks.at([]), covered + 1, covered, (len(pixels),) * 2)


class CropSource:
    def __init__(
        self,
        sources: list[Source],
        backgrounds: list[Path],
        augmentation: Augmentation,
        heights: Sequence[int | None],
    ) -> None:
        """Each crop's picture is first scaled to one of `heights`; None leaves it as it is."""
        self._sources = sources
        self._outlined = [
            source
            for source in sources
            if all(example.outlines is not None for example in source.examples)
        ]
        self._settings = augmentation
        self._heights = heights
        self._backgrounds = Source([Example(path) for path in backgrounds])
        self._worth_keeping = {
            example.path
            for source in (*sources, self._backgrounds)
            if len(source.examples) <= _MOST_PICTURES_KEPT
            for example in source.examples
        }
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
        settings = self._settings
        if random.random() < settings.empty:
            return self.draw_empty(random)
        if random.random() < settings.close_up:
            return self._draw_close_up(random)
        crop = self._draw_filled(random, self._sources)
        if random.random() < settings.mix:
            crop = _mixed(random, crop, self.draw_empty(random))
        return crop

    def draw_decoy(self, random: Random) -> Crop:
        """One in which it is known where no object is. Backgrounds alone are learnt by heart."""
        if self._outlined and random.random() < _OUTLINED_DECOYS:
            crop = self._draw_filled(random, self._outlined)
        else:
            crop = self.draw_empty(random)
        # Clutter is most like an object where it has no colour.
        if random.random() < self._settings.grey:
            grey = Image.fromarray(crop.pixels).convert("L").convert("RGB")
            return replace(crop, pixels=np.asarray(grey))
        return crop

    def _draw_filled(self, random: Random, sources: list[Source]) -> Crop:
        settings = self._settings
        odds = _odds(np.array([source.share for source in sources]))
        crop = self._cut(random, sources[random.choice(len(sources), p=odds)])
        is_small = math.prod(crop.extent) < _SMALL_SHARE * settings.side**2
        if settings.fill and is_small and random.random() < settings.fill:
            below = self._cut(random, sources[random.choice(len(sources), p=odds)])
            if below.unlabelled == crop.unlabelled:
                return _laid_on(crop, below)
        return crop

    def _draw_close_up(self, random: Random) -> Crop:
        crop = self._cut(random, self._sources[0], is_close_up=True)
        if len(crop.marks) and random.random() < 0.5:
            return _mixed(random, crop, self.draw_empty(random), keeps_oval=True)
        return crop

    def draw_empty(self, random: Random) -> Crop:
        kind, side = random.random(), self._settings.side
        if self._backgrounds.examples and kind < 0.88:
            pixels = self._cut(random, self._backgrounds).pixels
            turns = int(random.integers(4)) * (random.random() < 0.5)
            return Crop.of_nothing(np.rot90(pixels, turns))
        picture = spotted_picture(random, side) if kind > 0.94 else empty_picture(random, side, [])
        return Crop.of_nothing(np.asarray(picture))

    def _read(self, path: Path) -> Image.Image:
        """Decoding takes longer than a crop's share of a step, so the first pictures are kept."""
        if (image := self._kept.get(path)) is None:
            image = read_picture(path)
            if self._room > 0 and path in self._worth_keeping:
                self._room -= math.prod(image.size)
                self._kept[path] = image
        return image

    def _cut(self, random: Random, source: Source, is_close_up: bool = False) -> Crop:
        side = self._settings.side
        example = source.examples[random.integers(len(source.examples))]
        image = self._read(example.path)
        if is_close_up:
            scale = _log_uniform(random, *_CLOSE_UP_SCALES)
        else:
            scale = self._scale(random, source, example, image.height)
        stretch = math.sqrt(_log_uniform(random, *source.stretch))
        size = np.multiply(image.size, (scale * stretch, scale / stretch)).astype(int).clip(1)
        factors = size / image.size
        start = self._place(random, size, example.marks, factors, is_close_up)
        turned = self._settings.close_up_turned if is_close_up else source.turned
        angle = random.uniform(0, 2 * math.pi) if random.random() < turned else 0
        part, matrix = _window(random, image, size, start, side, angle)
        pixels = np.full((side, side, 3), PADDING_GREY, np.uint8)
        pixels[: part.height, : part.width] = np.asarray(self._settings.vary(random, part))

        marks = example.marks.moved(matrix)
        marks = marks[((marks.places >= 0) & (marks.places < part.size)).all(axis=1)]
        covered = _filled(example.outlines, matrix, side)
        trust = example.background_weight * (1 - _filled(example.ignored, matrix, side))
        if example.outlines is None:
            covered[:] = np.nan
        return Crop(pixels, marks, trust, covered, part.size, example.unlabelled)

    def _scale(self, random: Random, source: Source, example: Example, height: int) -> float:
        settings = self._settings
        usual = (self._heights[int(random.integers(len(self._heights)))] or height) / height
        reach = settings.far_scale if random.random() < settings.far else settings.near_scale
        least, most = source.scales or (1 / reach, reach)
        least = max(least, min(settings.least_spacing_px / (example.spacing * usual), 1, most))
        return usual * _log_uniform(random, least, most)

    def _place(
        self,
        random: Random,
        size: NDArray[np.int64],
        marks: Marks,
        factors: Floats,
        is_close_up: bool,
    ) -> NDArray[np.int64]:
        """The crop's top left corner (x, y), in the picture scaled by `factors` to `size`."""
        side = self._settings.side
        last = np.maximum(size - side, 0)
        if len(marks) and (is_close_up or random.random() < self._settings.aim_at_mark):
            # What is low in the picture is near the camera.
            nearness = (1 + marks.places[:, 1].clip(0)) ** 6 if is_close_up else 1
            aim = random.choice(len(marks), p=_odds(marks.weights * nearness))
            origin = marks.places[aim] * factors - random.uniform(0, side, 2)
        else:
            # Overshooting and clipping gives the edges their share.
            origin = random.uniform(-side / 4, last + side / 4)
        return origin.clip(0, last).astype(np.int64)


def _window(
    random: Random,
    image: Image.Image,
    size: NDArray[np.int64],
    start: NDArray[np.int64],
    side: int,
    angle: float,
) -> tuple[Image.Image, Floats]:
    """A square of the picture scaled to `size`, turned about its middle and perhaps mirrored.

    It is smaller where the picture ends. The affine map (2, 3) leads from the picture to it.
    """
    factors = size / image.size
    extent = np.minimum(side, size - start)
    cosine, sine = math.cos(angle), math.sin(angle)
    margin = math.ceil(side * (abs(cosine) + abs(sine) - 1) / 2)
    first = np.maximum(start - margin, 0)
    end = np.minimum(start + extent + margin, size)
    box = np.minimum([*first / factors, *end / factors], image.size * 2)
    part = image.resize(tuple(end - first), _FILTERS[random.integers(len(_FILTERS))], tuple(box))

    turn = np.array([(cosine, -sine), (sine, cosine)])
    middle = start + extent / 2
    matrix = np.c_[turn * factors, extent / 2 - turn @ middle]
    if angle:
        back = np.c_[turn.T, middle - first - turn.T @ extent / 2].ravel().tolist()
        bilinear = Image.Resampling.BILINEAR
        part = part.transform(tuple(extent), Image.Transform.AFFINE, back, bilinear, 1, _GREY)
    if random.random() < 0.5:
        part = ImageOps.mirror(part)
        matrix[0] = (0, 0, part.width) - matrix[0]
    return part, matrix


def _filled(boxes: Floats | None, matrix: Floats, side: int) -> Map:
    """1 in the crop's cells that lie in these boxes of the picture."""
    mask = Image.new("L", (side // CELL,) * 2)
    pen = ImageDraw.Draw(mask)
    for box in () if boxes is None else boxes:
        corners = transformed(box[:2] + _UNIT_SQUARE * (box[2:] - box[:2]), matrix)
        pen.polygon((corners / CELL).ravel().tolist(), fill=1)
    return np.asarray(mask, np.float32)


def _mixed(random: Random, crop: Crop, empty: Crop, keeps_oval: bool = False) -> Crop:
    """Either an empty oval in the crop, or an oval around one of its marks in the empty one."""
    side = len(crop.pixels)
    places = crop.marks.places
    keeps_oval = keeps_oval or (bool(len(places)) and random.random() < 0.5)
    oval = Oval.somewhere(random, side)
    if keeps_oval:
        # A body hangs below its head.
        radii = np.sort(oval.radii) * (0.7, 1)
        oval = Oval(places[random.integers(len(places))] + (0, radii[1] / 2), radii)
    return _composed(crop, empty, oval.mask(side) == keeps_oval)


def _laid_on(crop: Crop, below: Crop) -> Crop:
    is_kept = np.zeros((*crop.pixels.shape[:2], 1), bool)
    is_kept[: crop.extent[1], : crop.extent[0]] = True
    return _composed(crop, below, is_kept)


def _composed(crop: Crop, other: Crop, is_kept: NDArray[np.bool_]) -> Crop:
    """The first crop where the mask (side, side, 1) is set, and the other elsewhere."""

    def lie_in_mask(marks: Marks) -> NDArray[np.bool_]:
        columns, rows = marks.places.astype(int).T
        return is_kept[rows, columns, 0]

    is_kept_cell = is_kept[CELL // 2 :: CELL, CELL // 2 :: CELL, 0]
    marks = crop.marks[lie_in_mask(crop.marks)], other.marks[~lie_in_mask(other.marks)]
    return replace(
        crop,
        pixels=np.where(is_kept, crop.pixels, other.pixels),
        marks=Marks.joined(marks),
        trust=np.where(is_kept_cell, crop.trust, other.trust),
        covered=np.where(is_kept_cell, crop.covered, other.covered),
    )


def _log_uniform(random: Random, least: float, most: float) -> float:
    return least * (most / least) ** random.random()


def _odds(weights: Floats) -> Floats:
    return np.asarray(weights / weights.sum())
