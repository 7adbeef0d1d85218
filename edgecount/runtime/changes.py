"""Where a picture has changed, by two thumbnails of it."""

import numpy as np
from numpy.typing import NDArray

Thumbnail = NDArray[np.uint8]
"""(rows, columns): the mean grey of small cells of an upright picture."""

LEAST_CHANGE = 8
"""In levels. A head that moves changes a cell's mean by far more than a sensor's noise does."""


def changed_cells(before: Thumbnail, after: Thumbnail) -> NDArray[np.bool_]:
    """Shaped like the thumbnails, which must be alike."""
    return np.maximum(before, after) - np.minimum(before, after) >= LEAST_CHANGE
