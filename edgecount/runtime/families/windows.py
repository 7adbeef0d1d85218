"""Joining the density maps of VLCounter's overlapping windows."""

from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgecount.runtime.peaks import Map
from edgecount.runtime.polygons import Region

WINDOW = 384


class Windows(NamedTuple):
    """Where they begin in the resized picture, in pixels. They are numbered row by row."""

    tops: tuple[int, ...]
    lefts: tuple[int, ...]

    @classmethod
    def at(cls, origins: NDArray[np.int64]) -> "Windows":
        """The inverse of `origins`."""
        lefts, tops = (tuple(dict.fromkeys(starts)) for starts in origins.T.tolist())
        return cls(tops, lefts)

    def origins(self) -> NDArray[np.int64]:
        """(windows, 2) as x, y."""
        return np.array([(x, y) for y, x in product(*self)])

    def blend(self, maps: Map) -> Map:
        """From (windows, side, side), at any resolution, to the resized picture's pixels."""
        density = np.zeros([starts[-1] + WINDOW for starts in self], np.float32)
        for (x, y), each, (rows, columns) in zip(
            self.origins(), maps, self._weights(), strict=True
        ):
            density[y : y + WINDOW, x : x + WINDOW] += enlarged(each) * np.outer(rows, columns)
        return density

    def count_in(self, maps: Map, region: Region) -> float:
        """The sum of `blend` over a region."""
        return float((maps * _cell_weights(self, region, maps.shape[1])).sum(dtype=np.float64))

    def _weights(self) -> list[tuple[Map, ...]]:
        """For each window, those of its rows and those of its columns."""
        return list(product(*map(_blend_weights, self)))


@lru_cache
def enlarging(side: int) -> Map:
    """(WINDOW, side): bilinear interpolation with aligned corners, as the network's own."""
    places = np.linspace(0, side - 1, WINDOW)[:, None]
    return np.maximum(1 - np.abs(places - np.arange(side)), 0).astype(np.float32)


def enlarged(maps: Map) -> Map:
    if (side := maps.shape[-1]) == WINDOW:
        return maps
    return enlarging(side) @ maps @ enlarging(side).T


@lru_cache
def _blend_weights(starts: tuple[int, ...]) -> Map:
    """(windows, WINDOW). Each window is averaged with the map so far, so later ones weigh more."""
    weights, places = (
        np.ones((len(starts), WINDOW), np.float32),
        np.add.outer(starts, range(WINDOW)),
    )
    for number in range(1, len(starts)):
        overlap = (places >= starts[number]) & (places < starts[number - 1] + WINDOW)
        weights[: number + 1][overlap[: number + 1]] *= 0.5
    return weights


@lru_cache
def _cell_weights(windows: Windows, region: Region, side: int) -> Map:
    """(windows, side, side). Enlarging and blending are linear, so a count needs neither done."""
    mask, matrix = (
        region.mask(windows.lefts[-1] + WINDOW, windows.tops[-1] + WINDOW),
        enlarging(side),
    )
    return np.stack(
        [
            (matrix.T * rows) @ mask[y : y + WINDOW, x : x + WINDOW] @ (matrix.T * columns).T
            for (x, y), (rows, columns) in zip(windows.origins(), windows._weights(), strict=True)
        ]
    )
