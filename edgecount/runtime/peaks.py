"""Finding the objects in a density map."""

import numpy as np
from numpy.typing import NDArray

Map = NDArray[np.float32]

# An object that is spread over 50 x 50 cells still peaks higher.
_LEAST_PEAK = 4e-4
# As a share of an object's own spread. More would pull neighbours together.
_BLUR = 0.85
_AROUND = np.array(list(np.ndindex(3, 3))) - 1


def pooled(density: Map, factor: int) -> Map:
    """The sums of squares of `factor` cells a side."""
    rows, columns = (np.arange(0, side, factor) for side in density.shape)
    return np.add.reduceat(np.add.reduceat(density, rows), columns, axis=1)


def smoothed(density: Map, objects: float) -> Map:
    """Blurred by the size of an object, which may else have several peaks."""
    density = density.clip(0)
    # A Gaussian of one object covers 4 pi times its variance, by this measure.
    area = float(density.sum()) ** 2 / max(float(np.square(density).sum()), 1e-12) / objects
    deviation = np.clip(_BLUR * np.sqrt(area / (4 * np.pi)), 0.1, min(density.shape) / 8)
    reach = int(3 * deviation)
    kernel = np.exp(-np.square(np.arange(-reach, reach + 1) / deviation) / 2)
    for axis in (0, 1):
        density = np.apply_along_axis(np.convolve, axis, density, kernel / kernel.sum(), "same")
    return density.astype(np.float32)


def highest_peaks(density: Map, most: int) -> NDArray[np.float32]:
    """(points, 3): x and y in cells, and the density in the 3 x 3 cells around, up to 1."""
    padded, width = np.pad(density, 1).ravel(), density.shape[1] + 2
    steps, first, end = _AROUND @ (width, 1), width + 1, len(padded) - width - 1
    is_peak = padded[first:end] > _LEAST_PEAK
    for step in steps[steps != 0]:
        # Of two equal neighbours only the first is a peak.
        is_higher = np.greater if step < 0 else np.greater_equal
        is_peak &= is_higher(padded[first:end], padded[first + step : end + step])
    places = first + np.flatnonzero(is_peak)
    around = padded[places[:, None] + steps].reshape(-1, 3, 3)
    sums = around.sum(axis=(1, 2))
    best = np.argsort(-sums, kind="stable")[: max(most, 0)]
    rows, columns = np.divmod(places[best], width)
    x, y = columns + _summit(around[best, 1]), rows + _summit(around[best, :, 1])
    return np.c_[x - 0.5, y - 0.5, np.minimum(sums[best], 1)].astype(np.float32)


def _summit(values: Map) -> NDArray[np.float64]:
    """Of the Gaussian through each row's three values, in cells from the middle, highest one."""
    before, middle, after = np.log(values.T.astype(np.float64).clip(0) + 1e-12)
    return np.asarray((before - after) / (2 * (before - 2 * middle + after)))
