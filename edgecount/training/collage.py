"""Pictures with exact labels, made by scattering cut-outs over backgrounds."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from edgecount.runtime.errors import DataError, first_line
from edgecount.runtime.families.windows import WINDOW
from edgecount.runtime.images import find_pictures
from edgecount.runtime.manifest import class_key
from edgecount.runtime.picture_files import open_image
from edgecount.training.augment import Random, background_picture, plain_picture

SIDE = WINDOW
_SIZES_PX = (14, 55, 115)  # smallest, most frequent, largest
_MOST_OBJECTS = 600
_LEAST_VISIBLE = 0.45
_LEAST_PEEKING = 0.3
_DEEP_HEAPS = 0.6
_TWO_CLASSES = 0.25
_LARGEST_CUTOUT_PX = 192

Cutouts = dict[str, list[Image.Image]]
"""RGBA pictures of single objects, by class."""


@dataclass(frozen=True)
class Placed:
    name: str
    sprite: Image.Image
    left: int
    top: int

    @property
    def box(self) -> tuple[int, int, int, int]:
        """(left, top, right, bottom) in pixels; it may reach past the picture's edge."""
        return self.left, self.top, self.left + self.sprite.width, self.top + self.sprite.height

    @property
    def shape(self) -> NDArray[np.bool_]:
        """(height, width): the sprite's solid pixels."""
        return np.asarray(self.sprite.getchannel("A")) > 127


def read_cutouts(folder: Path) -> Cutouts:
    """Read `folder/CLASS/*.png`, or any other format with transparency."""
    cutouts: Cutouts = {}
    for path in find_pictures(folder):
        try:
            with open_image(path) as image:
                cutout = ImageOps.exif_transpose(image).convert("RGBA")
        except OSError as error:
            raise DataError(f"{path}: {first_line(error)}") from error
        if np.asarray(cutout.getchannel("A")).max() <= 127:
            raise DataError(f"{path}: the cut-out is transparent all over")
        cutout = cutout.crop(cutout.getbbox())
        cutout.thumbnail((_LARGEST_CUTOUT_PX, _LARGEST_CUTOUT_PX))
        cutouts.setdefault(class_key(path.resolve().parent.name), []).append(cutout)
    if not cutouts:
        raise DataError(f"{folder}: no cut-outs; expected one folder of pictures per class")
    return cutouts


def make_collage(
    random: Random, cutouts: Cutouts, backgrounds: list[Path]
) -> tuple[Image.Image, list[Placed]]:
    """A square RGB picture and its objects, each with its centre inside and in plain view."""
    # The square root lets classes with many cut-outs come up more often, but not take over.
    weights = np.sqrt([len(images) for images in cutouts.values()])
    classes = min(1 + (random.random() < _TWO_CLASSES), len(cutouts))
    names = random.choice(list(cutouts), classes, replace=False, p=weights / weights.sum())
    size = math.exp(random.triangular(*np.log(_SIZES_PX)))
    if classes > 1:
        size = float(np.clip(size, 26, 80))
    looks = [_Look(random, str(name), cutouts[name]) for name in names]
    arrange = (_in_rows, _scattered, _heaped)[random.choice(3, p=(0.35, 0.25, 0.4))]
    centres, sizes = _in_perspective(random, arrange(random, size, looks[0]), size)
    if random.random() < 0.5:
        kinds = random.integers(classes, size=len(centres))
    else:
        kinds = (centres[:, random.integers(2)] > SIDE * random.uniform(0.35, 0.65)) % classes
    candidates = [
        looks[kind].place(random, centre, length)
        for centre, length, kind in zip(centres, sizes, kinds, strict=True)
    ]
    objects = _visible(candidates)
    below: list[Placed] = []
    if arrange is _heaped and (depth := random.spawn(1)[0]).random() < _DEEP_HEAPS:
        below = _lower_layer(depth, objects, size)
    if backgrounds and random.random() < 0.6:
        picture = background_picture(random, SIDE, backgrounds)
    else:
        picture = plain_picture(random, SIDE)
    _paint(random, picture, below + objects, size)
    return picture, _peeking_out(below, objects) + objects


class _Look:
    """How the objects of one class vary within one collage."""

    def __init__(self, random: Random, name: str, cutouts: list[Image.Image]) -> None:
        self._name = name
        self._stretch = math.exp(random.normal(0, 0.15))
        self._cutouts = cutouts
        if random.random() < 0.5:
            self._cutouts = [cutouts[random.integers(len(cutouts))]]
        self._saturation = random.uniform(0.5, 1.1)
        self._grain = max(random.uniform(-0.1, 0.18), 0)
        self._many_colours = random.random() < 0.18
        self._size_spread = random.uniform(0, 0.2)
        self.turns_freely = random.random() < 0.5
        shape = np.multiply(self._cutouts[0].size, (self._stretch, 1))
        self.footprint = shape / shape.max()
        """An upright object's (width, height) as shares of its size."""

    def place(self, random: Random, centre: NDArray[np.float64], size: float) -> Placed:
        cutout = self._cutouts[random.integers(len(self._cutouts))]
        shape = np.multiply(cutout.size, (self._stretch, 1)) * np.exp(random.normal(0, 0.05, 2))
        shape *= size * math.exp(random.normal(0, self._size_spread)) / shape.max()
        sprite = cutout.resize(tuple(np.maximum(shape.round(), 3).astype(int)))
        sprite = self._recolour(random, sprite)
        if random.random() < 0.5:
            sprite = ImageOps.mirror(sprite)
        angle = random.uniform(0, 360) if self.turns_freely else random.normal(0, 5)
        sprite = sprite.rotate(angle, Image.Resampling.BICUBIC, expand=True)
        sprite = sprite.crop(sprite.getbbox())
        left, top = np.round(centre - np.divide(sprite.size, 2)).astype(int).tolist()
        return Placed(self._name, sprite, left, top)

    def _recolour(self, random: Random, sprite: Image.Image) -> Image.Image:
        colours = np.asarray(ImageEnhance.Color(sprite).enhance(self._saturation), np.float32)
        if self._many_colours:
            colours[..., :3] = colours[..., random.permutation(3)] * random.uniform(0.6, 1.2, 3)
        # Uneven light and a little texture bring rendered cut-outs nearer to photographed ones.
        light = np.full(colours.shape[:2], random.uniform(0.7, 1.1))
        for cells, strength in ((2, 0.12), (7, self._grain), (24, self._grain / 2)):
            field = Image.fromarray(random.normal(0, strength, (cells, cells)).astype(np.float32))
            light += np.asarray(field.resize(sprite.size, Image.Resampling.BILINEAR))
        colours[..., :3] *= light[..., None]
        return Image.fromarray(colours.clip(0, 255).astype(np.uint8))


def _lattice(random: Random, step: NDArray[np.float64], staggered: bool) -> NDArray[np.float64]:
    """(n, 2) points as (x, y) from the picture's centre, covering more than the picture."""
    reach = np.ceil(0.75 * SIDE / step).astype(int)
    columns, rows = np.meshgrid(*(np.arange(-n, n + 1) for n in reach))
    cells = np.stack([columns + staggered * 0.5 * (rows % 2), rows], axis=-1).reshape(-1, 2)
    return np.asarray((cells + random.uniform(-0.5, 0.5, 2)) * step)


def _in_rows(random: Random, size: float, look: _Look) -> NDArray[np.float64]:
    footprint = np.ones(2) if look.turns_freely else np.maximum(look.footprint, 0.25)
    step = size * footprint * (0.92 + random.exponential(0.2, 2))
    points = _lattice(random, step, staggered=random.random() < 0.25)
    points += random.normal(0, random.uniform(0, 0.06), points.shape) * step
    half = np.maximum(SIDE * random.uniform(0.28, 0.6, 2), step)
    keep = (np.abs(points) < half).all(axis=1) & (random.random(len(points)) > 0.04)
    angle = random.normal(0, 0.08)
    return np.asarray(points[keep] @ [[1, angle], [-angle, 1]])


def _scattered(random: Random, size: float, look: _Look) -> NDArray[np.float64]:
    step = np.full(2, size * random.uniform(1.0, 1.6))
    points = _lattice(random, step, staggered=True)
    points += random.uniform(-0.35, 0.35, points.shape) * step
    return points[random.random(len(points)) < random.uniform(0.15, 0.9)]


def _heaped(random: Random, size: float, look: _Look) -> NDArray[np.float64]:
    step = (
        np.array([1, 0.87]) * size * math.sqrt(look.footprint.prod()) * random.uniform(0.72, 1.05)
    )
    points = _lattice(random, step, staggered=True)
    points += random.normal(0, random.uniform(0.05, 0.25), points.shape) * step
    radii = np.maximum(SIDE * random.uniform(0.25, 0.75) * random.uniform(0.8, 1.2, 2), size)
    spread = np.linalg.norm((points - random.normal(0, 25, 2)) / radii, axis=1)
    return points[spread < 1 + random.normal(0, 0.07, len(points))]


def _in_perspective(
    random: Random, points: NDArray[np.float64], size: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Tilt the ground away from the camera. Returns centres and sizes in pixels, far ones first."""
    tilt = max(random.uniform(-0.5, 0.7), 0)
    nearness = 1 / (1 - tilt * points[:, 1].clip(-SIDE, SIDE) / SIDE)
    centres = points * nearness[:, None] + SIDE / 2
    inside = np.flatnonzero(((centres > 2) & (centres < SIDE - 2)).all(axis=1))
    inside = inside[np.argsort(np.linalg.norm(points[inside], axis=1))[:_MOST_OBJECTS]]
    order = inside[np.argsort(centres[inside, 1])] if tilt else random.permutation(inside)
    return centres[order], size * nearness[order] ** 1.3


def _visible(candidates: list[Placed]) -> list[Placed]:
    """Leave out what would be mostly hidden, so that every label is of something to be seen."""
    free = Image.new("1", (SIDE, SIDE), 1)
    kept = []
    for candidate in reversed(candidates):
        if _is_in_view(free, candidate, _LEAST_VISIBLE):
            _cover(free, candidate)
            kept.append(candidate)
    return kept[::-1]


def _lower_layer(random: Random, objects: list[Placed], size: float) -> list[Placed]:
    """Shaded copies under a heap's gaps: in a real pile, more of the same shows there."""
    shade = random.uniform(0.3, 0.8)
    layer = []
    for placed in objects:
        angle = random.uniform(0, 2 * math.pi)
        right, down = (round(0.5 * size * part(angle)) for part in (math.cos, math.sin))
        sprite = ImageEnhance.Brightness(ImageOps.mirror(placed.sprite)).enhance(shade)
        copy = Placed(placed.name, sprite, placed.left + right, placed.top + down)
        if all(2 < centre < SIDE - 2 for centre in np.add(copy.box[:2], copy.box[2:]) / 2):
            layer.append(copy)
    return layer


def _peeking_out(below: list[Placed], objects: list[Placed]) -> list[Placed]:
    """Those of the lower layer that a person would still count."""
    free = Image.new("1", (SIDE, SIDE), 1)
    for placed in objects:
        _cover(free, placed)
    kept = []
    for placed in reversed(below):
        if _is_in_view(free, placed, _LEAST_PEEKING):
            kept.append(placed)
        _cover(free, placed)
    return kept[::-1]


def _is_in_view(free: Image.Image, placed: Placed, share: float) -> bool:
    return bool(
        (placed.shape & np.asarray(free.crop(placed.box))).sum() > share * placed.shape.sum()
    )


def _cover(free: Image.Image, placed: Placed) -> None:
    free.paste(0, placed.box, Image.fromarray(placed.shape))


def _paint(random: Random, picture: Image.Image, objects: list[Placed], size: float) -> None:
    darkness = max(random.uniform(-0.2, 0.9), 0)
    blur = ImageFilter.GaussianBlur(size * random.uniform(0.02, 0.09))
    margin = round(size / 4)
    right, down = np.round(random.normal((0, 0.04), 0.04) * size).astype(int) - margin
    for placed in objects:
        outline = ImageOps.expand(placed.sprite.getchannel("A"), margin)
        shadow = ImageEnhance.Brightness(outline.filter(blur)).enhance(darkness)
        picture.paste("black", (placed.left + right, placed.top + down), shadow)
        picture.paste(placed.sprite, (placed.left, placed.top), placed.sprite)
