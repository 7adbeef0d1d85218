"""Noticing that a camera no longer shows the view that was accepted.

A view is told by the directions of its edges, which light changes little. They are averaged over
some seconds, so that whatever moves fades out. Lengths are cells of a grid over the picture.
"""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgecount.analytics.alignment import Grey
from edgecount.analytics.arrays import Flags
from edgecount.runtime.changes import Thumbnail

TURNED = (
    "the camera has been turned or knocked: turn it back, or check its lines and zones and "
    "accept the new view on the live page"
)

Edges = NDArray[np.complex64]
"""Shaped as `GRID`. An edge's angle is doubled, so that it does not matter which side is dark."""
GRID = (72, 96)

_LOOK_EVERY_S = 1.0
_AVERAGE_OVER_S = 6.0
_FIRST_LOOKS = 5
_TURNED_AFTER_S = 20.0
_BACK_AFTER_S = 5.0
# The accepted view follows the light and the furniture this slowly, while it is in place.
_ADAPT_OVER_S = 600.0

# In levels for each cell. Weaker slopes are mostly noise.
_LEAST_SLOPE = 1.0
_BLOCKS = 6
_LEAST_POWER = 0.03
_LEAST_STEADY_SHARE = 0.5
_ALIKE = 0.6
# The view has moved if a shift of this share of its side matches far more blocks than none does.
_LEAST_SHIFT = 0.025
_LEAST_SHIFTED_BLOCKS = 4
# It is another view if this many blocks have edges, then and now, and hardly any match.
_LEAST_BLOCKS = 10
_LEAST_ALIKE_SHARE = 0.2
_BACK_SHARE = 0.5


class TurnCheck:
    def __init__(self, accepted: Edges | None = None, is_turned: bool = False) -> None:
        """Without an `accepted` view, it takes the first few seconds' for that."""
        self.accepted = accepted
        self.is_turned = is_turned
        self._recent: Edges = np.zeros(GRID, np.complex64)
        self._recent_power: Grey = np.zeros(GRID, np.float32)
        self._looks = 0
        self._looked = -math.inf
        self._differs_s = 0.0

    def accept(self) -> None:
        """The present view."""
        self.accepted = None
        self.is_turned = False
        self._looks = 0
        self._differs_s = 0

    def update(self, thumbnail: Thumbnail, clock: float) -> None:
        step_s = min(clock - self._looked, _AVERAGE_OVER_S)
        if step_s < _LOOK_EVERY_S:
            return
        self._looked = clock
        self._looks += 1
        edges = _edges(thumbnail)
        share = max(1 / self._looks, 1 - math.exp(-step_s / _AVERAGE_OVER_S))
        self._recent += share * (edges - self._recent)
        self._recent_power += share * (_power(edges) - self._recent_power)
        if self.accepted is None:
            self.accepted = self._recent.copy() if self._looks >= _FIRST_LOOKS else None
            return
        has_moved = self._has_moved(self.accepted)
        if has_moved is None:
            return
        self._differs_s = self._differs_s + step_s if has_moved != self.is_turned else 0
        if self._differs_s >= (_BACK_AFTER_S if self.is_turned else _TURNED_AFTER_S):
            self.is_turned = has_moved
            self._differs_s = 0
        if not (has_moved or self.is_turned):
            share = step_s / _ADAPT_OVER_S
            self.accepted = self.accepted + share * (self._recent - self.accepted)

    def _has_moved(self, accepted: Edges) -> bool | None:
        """None where too little of the view stands out to tell."""
        recent = self._recent
        power = _block_sums(_power(recent))
        is_steady = power > _LEAST_STEADY_SHARE * _block_sums(self._recent_power)
        is_telling = _has_edges(accepted) & _has_edges(recent) & is_steady
        in_place = np.count_nonzero(_match(accepted, recent))
        telling = np.count_nonzero(is_telling)
        known = np.count_nonzero(_has_edges(accepted))
        if in_place >= max(0.9 * known, 1):
            return False
        shift = _best_shift(accepted, recent)
        shifted = np.count_nonzero(_match(np.roll(accepted, tuple(shift), (0, 1)), recent))
        if math.hypot(*(shift / GRID)) < _LEAST_SHIFT:
            in_place = max(in_place, shifted)
        elif shifted >= max(_LEAST_SHIFTED_BLOCKS, 1.3 * in_place):
            return True
        if telling >= _LEAST_BLOCKS and in_place < _LEAST_ALIKE_SHARE * telling:
            return True
        # A caption stays in place however the camera is turned, and at night nothing else shows.
        needed = max(_LEAST_SHIFTED_BLOCKS, _BACK_SHARE * known if self.is_turned else 0)
        return False if in_place >= needed else None


def _edges(thumbnail: Thumbnail) -> Edges:
    """Strong and weak edges count nearly alike."""
    grid = Image.fromarray(thumbnail).convert("F").resize(GRID[::-1], Image.Resampling.BILINEAR)
    along_y, along_x = np.gradient(np.asarray(grid))
    slopes = along_x + 1j * along_y
    power = _power(slopes)
    usual = _LEAST_SLOPE**2 + float(np.median(power))
    return np.asarray(slopes**2 / (power + usual), np.complex64)


def _power(edges: Edges) -> Grey:
    return np.asarray(edges.real**2 + edges.imag**2)


def _has_edges(edges: Edges) -> Flags:
    """(blocks, blocks)."""
    return _block_sums(_power(edges)) > _LEAST_POWER * edges.size / _BLOCKS**2


def _match(first: Edges, second: Edges) -> Flags:
    """(blocks, blocks). The main direction is taken off, since it would match anywhere."""
    first, second = (_without_block_means(each) for each in (first, second))
    product = _block_sums((first * second.conj()).real)
    powers = _block_sums(_power(first)) * _block_sums(_power(second))
    return (product > _ALIKE * np.sqrt(powers)) & _has_edges(first)


def _block_sums(values: Grey) -> Grey:
    return np.asarray(values.reshape(_BLOCKS, GRID[0] // _BLOCKS, _BLOCKS, -1).sum(axis=(1, 3)))


def _without_block_means(edges: Edges) -> Edges:
    blocks = edges.reshape(_BLOCKS, GRID[0] // _BLOCKS, _BLOCKS, -1)
    return np.asarray(blocks - blocks.mean(axis=(1, 3), keepdims=True)).reshape(GRID)


def _best_shift(accepted: Edges, recent: Edges) -> NDArray[np.intp]:
    """(rows, columns)."""
    first, second = (np.fft.fft2(each - each.mean()) for each in (accepted, recent))
    surface = np.fft.ifft2(second * first.conj()).real
    halves = np.array(GRID) // 2
    return np.asarray((np.unravel_index(surface.argmax(), GRID) + halves) % GRID - halves)
