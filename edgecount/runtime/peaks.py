"""Finding the objects in a map of density or of scores."""

import numpy as np
from numpy.typing import NDArray

Map = NDArray[np.float32]

# An object that is spread over 50 x 50 cells still peaks higher.
_LEAST_PEAK = 4e-4
# As a share of an object's own spread. More would pull neighbours together.
_BLUR = 0.85
_AROUND = np.array(list(np.ndindex(3, 3))) - 1
_BESIDE = np.array([[-1, 0, 1]])
# An object is the highest peak this far around, as a share of its size.
_OWN_REACH = 0.4
_MOST_SIZE_RATIO = 2
# In a square of this many cells a side that holds more objects than this, their peaks merge.
_SQUARE, _PACKED = 16, 6
_LEAST_PACKED_PEAK = 0.05


def pooled(density: Map, factor: int) -> Map:
    """The sums of squares of `factor` cells a side."""
    rows, columns = (np.arange(0, side, factor) for side in density.shape)
    return np.add.reduceat(np.add.reduceat(density, columns, axis=1), rows)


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


def object_peaks(scores: Map, log_sizes: Map, least: float, cell: float) -> NDArray[np.intp]:
    """The flat indices of the peaks above `least` that lie on no higher peak's object.

    Sizes are in pixels, of which a cell has `cell` a side. Only the cells above `least` cost time.
    """
    places = np.flatnonzero(scores > least)
    places = places[_are_peaks(scores, places)]
    lowest_first = places[np.argsort(-scores.flat[places], kind="stable")[::-1]]
    reaches = np.rint(np.exp(log_sizes.flat[lowest_first]) * (_OWN_REACH / cell))
    reaches = np.fmin(reaches, max(scores.shape)).astype(np.intp)
    ranks = np.arange(len(places))
    objects = np.column_stack([ranks, *np.divmod(lowest_first, scores.shape[1]), reaches])
    highest_ranks = np.zeros(scores.shape, np.int32)
    for rank, y, x, reach in objects[reaches > 1].tolist():
        highest_ranks[max(y - reach, 0) : y + reach + 1, max(x - reach, 0) : x + reach + 1] = rank
    owners = np.maximum(highest_ranks.flat[lowest_first], ranks)
    # A car beside a bus is no second peak of the bus.
    is_alike = _MOST_SIZE_RATIO * reaches >= reaches[owners]
    return np.sort(lowest_first[(owners == ranks) | ~is_alike])


def with_packed_squares(peaks: NDArray[np.intp], scores: Map, density: Map) -> NDArray[np.intp]:
    """The flat indices of all objects, if those of `peaks` hold wherever peaks can part them.

    A packed square gets as many as its density says: first its peaks, then its other best cells.
    """
    sums = pooled(density, _SQUARE)
    is_packed = sums > _PACKED
    if not is_packed.any():
        return peaks
    height, width = scores.shape
    is_apart = ~is_packed[peaks // width // _SQUARE, peaks % width // _SQUARE]
    square_rows, square_columns = np.nonzero(is_packed)
    within_rows, within_columns = np.divmod(np.arange(_SQUARE**2), _SQUARE)
    rows = _SQUARE * square_rows[:, None] + within_rows
    columns = _SQUARE * square_columns[:, None] + within_columns
    is_inside = (rows < height) & (columns < width)
    places = np.where(is_inside, rows * width + columns, 0)
    merits = np.where(is_inside, scores.flat[places], -1)
    likely = merits > _LEAST_PACKED_PEAK
    merits[likely] += _are_peaks(scores, places[likely])
    best_first = np.take_along_axis(places, np.argsort(-merits, axis=1, kind="stable"), axis=1)
    packed = best_first[np.arange(_SQUARE**2) < np.rint(sums[is_packed])[:, None]]
    return np.union1d(peaks[is_apart], packed)


def summits(scores: Map, peaks: NDArray[np.intp]) -> NDArray[np.float64]:
    """(peaks, 2): x and y in cells, between the cells' middles. `peaks` are flat indices."""
    height, width = scores.shape
    rows, columns = np.divmod(peaks[:, None], width)
    along_x = scores[rows, _within(columns + _BESIDE, width)]
    along_y = scores[_within(rows + _BESIDE, height), columns]
    shifts = _summit(np.concatenate([along_x, along_y], axis=1).reshape(-1, 3)).reshape(-1, 2)
    # A cell that is no peak has no summit of its own.
    shifts[~(np.abs(shifts) < 0.5001)] = 0
    return np.concatenate([columns, rows], axis=1) + 0.5 + shifts


def _are_peaks(scores: Map, places: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Whether each is the highest of its 3 x 3 cells. Of equals, the first is."""
    height, width = scores.shape
    rows, columns = np.divmod(places, width)
    rows = _within(rows[:, None] + _BESIDE, height)
    columns = _within(columns[:, None] + _BESIDE, width)
    window = (rows[:, :, None] * width + columns[:, None]).reshape(-1, 9)
    highest = scores.ravel()[window].argmax(axis=1)
    return np.asarray(window[np.arange(len(places)), highest] == places)


def _within(indices: NDArray[np.intp], length: int) -> NDArray[np.intp]:
    """`clip` takes several times as long on so few integers."""
    return np.minimum(np.maximum(indices, 0), length - 1)


def _summit(values: Map) -> NDArray[np.float64]:
    """Of the Gaussian through each row's three values, in cells from the middle, highest one."""
    before, middle, after = np.log(np.maximum(values.T, 0, dtype=np.float64) + 1e-12)
    return np.asarray((before - after) / (2 * np.minimum(before - 2 * middle + after, -1e-12)))
