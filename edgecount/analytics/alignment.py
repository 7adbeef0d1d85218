"""How far a whole picture has moved, as when its camera shakes. Lengths are a thumbnail's cells."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from edgecount.analytics.arrays import Floats, Integers

Grey = NDArray[np.float32]
"""(rows, columns)."""


def likeliest_shift(before: Grey, after: Grey) -> Floats:
    """(x, y), by phase correlation. It gives one even for pictures that share nothing."""
    window = _window(before.shape)
    first, second = (np.fft.rfft2((each - each.mean()) * window) for each in (before, after))
    product = second * first.conj()
    # Full whitening would give the finest detail, which is mostly noise, an equal say.
    surface = np.fft.irfft2(product / (np.abs(product) ** 0.75 + 1e-6), before.shape)
    row, column = np.unravel_index(surface.argmax(), surface.shape)
    return np.array([_summit(surface[row], int(column)), _summit(surface[:, column], int(row))])


def shifted(picture: Grey, shift: Floats, margin: Grey) -> Grey:
    """Moved by (x, y). What comes in from outside is taken from `margin`, a picture like it."""
    rows, columns = picture.shape
    left, top = np.floor(shift).astype(int).tolist()
    share_x, share_y = (shift - (left, top)).tolist()
    blended = picture[:, 1:] + share_x * (picture[:, :-1] - picture[:, 1:])
    blended = blended[1:] + share_y * (blended[:-1] - blended[1:])
    source = blended[max(-top - 1, 0) : rows - top - 1, max(-left - 1, 0) : columns - left - 1]
    moved = margin.copy()
    moved[max(top + 1, 0) :, max(left + 1, 0) :][: source.shape[0], : source.shape[1]] = source
    return moved


def contrasts(picture: Grey) -> Grey:
    """Each cell's greatest difference from one of its four neighbours."""
    along_x = np.abs(picture[:, 1:] - picture[:, :-1])
    along_y = np.abs(picture[1:] - picture[:-1])
    greatest = np.zeros_like(picture)
    greatest[:, 1:] = along_x
    for part, steps in (
        (greatest[:, :-1], along_x),
        (greatest[1:], along_y),
        (greatest[:-1], along_y),
    ):
        np.maximum(part, steps, out=part)
    return greatest


def contrasts_at(picture: NDArray[np.uint8] | Grey, cells: Integers) -> Grey:
    """As `contrasts`, but only at these flat indices."""
    width = picture.shape[1]
    columns = cells % width
    left = cells - (columns > 0)
    right = cells + (columns < width - 1)
    above = cells - width * (cells >= width)
    below = cells + width * (cells < picture.size - width)
    neighbours = picture.take((left, right, above, below)).astype(np.float32)
    return np.asarray(np.abs(neighbours - picture.take(cells)).max(axis=0))


def block_counts(cells: Integers, shape: tuple[int, ...], blocks: int) -> Integers:
    """(blocks squared,): how many of these flat indices lie in each part of a grid."""
    return np.bincount(_block_numbers(shape, blocks).take(cells), minlength=blocks**2)


@lru_cache(maxsize=8)
def _block_numbers(shape: tuple[int, int], blocks: int) -> NDArray[np.uint8]:
    rows, columns = (np.arange(side) * blocks // side for side in shape)
    return np.asarray(blocks * rows[:, None] + columns, np.uint8)


@lru_cache(maxsize=8)
def _window(shape: tuple[int, int]) -> Grey:
    """It fades the edges, which would match best without any shift."""
    return np.sqrt(np.outer(*map(np.hanning, shape))).astype(np.float32)


def _summit(values: Floats, peak: int) -> float:
    """Between the cells, on an axis that wraps around, from minus half its length to half."""
    length = len(values)
    before, middle, after = (float(values[(peak + step) % length]) for step in (-1, 0, 1))
    between = (before - after) / (2 * min(before - 2 * middle + after, -1e-12))
    return (peak + length // 2) % length - length // 2 + between
