"""Where a picture has changed, by two thumbnails of it."""

import numpy as np
from numpy.typing import NDArray

Thumbnail = NDArray[np.uint8]
"""(rows, columns): the mean grey of small cells of an upright picture."""

LEAST_CHANGE = 8
"""In levels. A head that moves changes a cell's mean by far more than a sensor's noise does."""

# Among a thumbnail's cells, noise and compression reach up to this many times their mean change.
_NOISE_PEAK = 9
_LEAST_NEWS, _MOST_NOISE = 4, 16
# An encoder leaves most blocks of a still view as they are, and refreshes one here and there.
_CELLS_OF_A_BLOCK = 4


def changed_cells(
    before: Thumbnail, after: Thumbnail, least: int = LEAST_CHANGE
) -> NDArray[np.bool_]:
    """Shaped like the thumbnails, which must be alike."""
    return _differences(before, after) >= least


def shows_news(before: Thumbnail, after: Thumbnail) -> bool:
    """Whether a cell has changed by more than the noise that the others show; if faintly, a few."""
    if before.shape != after.shape:
        return True
    differences = _differences(before, after)
    largest = int(differences.max())
    if not _LEAST_NEWS <= largest < _MOST_NOISE:
        return largest >= _MOST_NOISE
    noise = _noise(differences)
    if largest >= LEAST_CHANGE:
        return largest >= noise
    return int(np.count_nonzero(differences >= max(noise, _LEAST_NEWS))) > _CELLS_OF_A_BLOCK


def places_of_news(before: Thumbnail, after: Thumbnail) -> NDArray[np.bool_]:
    """The cells that have changed by more than noise, either much or with their neighbours."""
    differences = _differences(before, after)
    least = round(min(max(_noise(differences), _LEAST_NEWS), LEAST_CHANGE))
    is_changed = differences >= least
    changes = np.zeros(np.add(differences.shape, 2), np.uint16)
    changes[1:-1, 1:-1] = differences * is_changed
    in_rows = changes[:-2] + changes[1:-1] + changes[2:]
    around = in_rows[:, :-2] + in_rows[:, 1:-1] + in_rows[:, 2:]
    return is_changed & (around > _CELLS_OF_A_BLOCK * LEAST_CHANGE)


def _noise(differences: Thumbnail) -> float:
    """The largest change that it makes. A large, faint object must not pass for it."""
    return _NOISE_PEAK * float(np.minimum(differences, _LEAST_NEWS).mean())


def _differences(before: Thumbnail, after: Thumbnail) -> Thumbnail:
    return np.maximum(before, after) - np.minimum(before, after)
