"""Changes to a picture that leave its objects where they are, and pictures of nothing."""

import io
import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from edgecount.runtime.images import read_picture

Random = np.random.Generator

_NOISE_VALUES = 2**21
_LUMA = np.array([0.299, 0.587, 0.114])


def vary_colour(random: Random, image: Image.Image) -> Image.Image:
    """Another exposure, contrast, saturation and white balance."""
    exposure, contrast, saturation = random.uniform(0.7, 1.3, 3)
    gains = exposure * random.uniform(0.92, 1.08, (3, 1))
    mean = np.asarray(image.resize((16, 16), Image.Resampling.NEAREST)).mean((0, 1)) @ _LUMA
    mixing = saturation * np.eye(3) + (1 - saturation) * _LUMA
    # As one matrix, it takes one pass over the pixels.
    matrix = gains * np.c_[contrast * mixing, np.full(3, (1 - contrast) * mean)]
    return image.convert("RGB", tuple(matrix.ravel().tolist()))


def vary_sharpness(random: Random, image: Image.Image) -> Image.Image:
    """A cheaper camera: fewer pixels, compressed harder."""
    factor = random.uniform(0.45, 1.0)
    small = (max(1, round(image.width * factor)), max(1, round(image.height * factor)))
    compressed = io.BytesIO()
    image.resize(small, Image.Resampling.BILINEAR).save(
        compressed, "JPEG", quality=int(random.integers(50, 96))
    )
    return Image.open(compressed).resize(image.size, Image.Resampling.BILINEAR)


def vary_light(random: Random, image: Image.Image) -> Image.Image:
    """Another time of day: another gamma, uneven light, haze and a sensor's noise."""
    corners = Image.fromarray(random.uniform(0.6, 1.3, (3, 3)).astype(np.float32))
    light = np.asarray(corners.resize(image.size, Image.Resampling.BICUBIC))[..., None]
    levels = np.linspace(0, 1, 256, dtype=np.float32) ** math.exp(random.uniform(-0.5, 0.5))
    values = levels[np.asarray(image)] * light + random.uniform(-0.03, 0.1)
    values += random.standard_normal(values.shape, np.float32) * random.uniform(0, 0.03)
    return Image.fromarray((values.clip(0, 1) * 255).astype(np.uint8))


def poor_light(random: Random, image: Image.Image) -> Image.Image:
    """Dusk, a dim room or glare: another exposure and tint, a lifted black, and much noise."""
    exposure = math.exp(random.uniform(math.log(0.14), math.log(2.6)))
    gains = exposure * np.exp(random.normal(0, random.uniform(0, 0.25), (3, 1)))
    levels = np.linspace(0, 1, 256) ** math.exp(random.uniform(-0.3, 0.35))
    black = max(random.uniform(-0.1, 0.15), 0)
    table = (255 * (levels * gains + black)).clip(0, 255)
    if exposure > 0.6 and random.random() < 0.4:
        # Fog, or light that scatters in the lens.
        veil = random.uniform(140, 255)
        table = veil + random.uniform(0.35, 0.9) * (table - veil)
    image = image.point(table.astype(int).ravel().tolist())
    if random.random() < 0.25:
        # A long exposure smears whatever moves.
        image = image.filter(ImageFilter.BoxBlur((random.uniform(0.5, 2.5), random.uniform(0, 1))))
    if random.random() < 0.4:
        return image
    pixels = np.asarray(image)
    start = int(random.integers(_NOISE_VALUES // 2))
    noise = np.resize(_noise()[start : start + pixels.size], pixels.shape)
    deviation = np.float32(random.uniform(1, 3 + 12 * min(exposure, 1)))
    noisy = (pixels + deviation * noise).clip(0, 255).astype(np.uint8)
    if random.random() < 0.3:
        # Hot and dead pixels.
        count = int(random.uniform(0, 0.05) * image.width * image.height)
        rows, columns = random.integers(pixels.shape[:2], size=(count, 2)).T
        noisy[rows, columns] = 255 * random.integers(2, size=(count, 1))
    return Image.fromarray(noisy)


@cache
def _noise() -> NDArray[np.float32]:
    """Drawing it anew would take longer than all else that is done to a crop."""
    return np.random.default_rng(0).standard_normal(_NOISE_VALUES, np.float32)


def vary_look(
    random: Random, image: Image.Image, colour: float, soften: float, grey: float
) -> Image.Image:
    """Each change has its probability."""
    if random.random() < colour:
        image = vary_colour(random, image)
    if random.random() < soften:
        image = vary_sharpness(random, image)
    return _night_mode(random, image) if random.random() < grey else image


def _night_mode(random: Random, image: Image.Image) -> Image.Image:
    """Grey. Half the time as in infrared light, where dark clothes and hair can be bright."""
    if random.random() < 0.5:
        return image.convert("L").convert("RGB")
    levels = 255 * np.linspace(0, 1, 256) ** random.uniform(0.4, 1.1)
    channel = image.getchannel(int(random.integers(3)))
    return channel.point(levels.astype(int).tolist()).convert("RGB")


@dataclass(frozen=True)
class Oval:
    centre: NDArray[np.float64]
    radii: NDArray[np.float64]
    """Both as (x, y) in pixels."""

    @classmethod
    def somewhere(cls, random: Random, side: int) -> "Oval":
        return cls(random.uniform(0, side, 2), random.uniform(0.15, 0.55, 2) * side)

    def contains(self, x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.bool_]:
        (left, top), (wide, high) = self.centre, self.radii
        return ((x - left) / wide) ** 2 + ((y - top) / high) ** 2 < 1

    def mask(self, side: int) -> NDArray[np.bool_]:
        """(side, side, 1)."""
        return self.contains(np.arange(side)[None], np.arange(side)[:, None])[..., None]


def plain_picture(random: Random, side: int) -> Image.Image:
    """One colour or a gentle gradient; black, white and greys are frequent."""
    kind = random.integers(4)
    if kind == 0:
        corners = np.full((2, 2, 3), random.choice([0, 255, int(random.integers(256))]))
    else:
        colour = random.integers(256) + random.normal(0, 15 * kind, 3)
        corners = colour + random.normal(0, random.uniform(0, 30), (2, 2, 1))
    small = Image.fromarray(corners.clip(0, 255).astype(np.uint8))
    return small.resize((side, side), Image.Resampling.BILINEAR)


def noise_picture(random: Random, side: int) -> Image.Image:
    """Grey or coloured noise, from a dark sensor's to a dead signal's."""
    shape = (side, side, random.choice([1, 3]))
    if random.random() < 0.5:
        values = random.uniform(0, 256, shape)
    else:
        values = random.normal(random.uniform(0, 255), random.uniform(3, 60), shape)
    image = Image.fromarray(np.broadcast_to(values, (side, side, 3)).clip(0, 255).astype(np.uint8))
    return image.filter(ImageFilter.GaussianBlur(max(random.uniform(-1.5, 1.5), 0)))


def spotted_picture(random: Random, side: int) -> Image.Image:
    """Dark spots the size of distant heads, as on printed cloth, gravel or foliage."""
    cells = round(side / random.uniform(2.5, 9))
    field = Image.fromarray(random.normal(0, 1, (cells, cells)).astype(np.float32))
    heights = np.asarray(field.resize((side, side), Image.Resampling.BICUBIC))
    cover = ((heights - random.uniform(0.2, 1.2)) * random.uniform(2, 8)).clip(0, 1)[..., None]
    ground = np.asarray(plain_picture(random, side)) * random.uniform(0.5, 1) + random.uniform(
        0, 90
    )
    spots = random.uniform(0, 60) + random.normal(0, 10, 3)
    pixels = (
        ground * (1 - cover) + spots * cover + random.normal(0, random.uniform(0, 8), cover.shape)
    )
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def background_picture(random: Random, side: int, paths: list[Path]) -> Image.Image:
    """A random square of one of the pictures, turned by a multiple of 90 degrees."""
    image = read_picture(paths[random.integers(len(paths))])
    length = min(image.size) * random.uniform(0.4, 1.0)
    x, y = random.uniform(0, np.subtract(image.size, length))
    square = image.resize((side, side), Image.Resampling.BILINEAR, (x, y, x + length, y + length))
    return vary_colour(random, square.rotate(90 * int(random.integers(4))))


def empty_picture(random: Random, side: int, backgrounds: list[Path]) -> Image.Image:
    """A square picture in which there is nothing to count."""
    if backgrounds and random.random() < 0.6:
        return background_picture(random, side, backgrounds)
    return (plain_picture if random.random() < 0.5 else noise_picture)(random, side)
