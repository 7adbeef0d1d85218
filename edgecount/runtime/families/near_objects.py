"""Objects that are too large for a student to see whole.

It may then find a car's front and its back, or nothing. A look at half the size finds one car.
Objects are rows of x, y, score and size, in pixels.
"""

import numpy as np
from numpy.typing import NDArray

Objects = NDArray[np.float32]

# A part of a near object has a lower score than the whole, and this share of its size or more.
_LEAST_PART_SCORE, _USUAL_PART, _LEAST_PART = 0.2, 0.7, 0.33
# From an object's middle to its furthest part, as a share of its size.
_REACH = 0.7


def may_hold_a_part(peaks: Objects, near_size: float) -> bool:
    """Whether one of them may lie on an object that is larger than `near_size`."""
    is_large = peaks[:, 3] > _USUAL_PART * near_size
    return bool((is_large & (peaks[:, 2] > _LEAST_PART_SCORE)).any())


def without_parts(peaks: Objects, halved: Objects, near_size: float) -> Objects:
    """The peaks that lie on no near object, of all that the look at half the size has counted.

    A far object behind a near one stays, and so does a car that both looks see beside a bus.
    """
    distances = np.linalg.norm(peaks[:, None, :2] - halved[:, :2], axis=2) / halved[:, 3]
    distances[peaks[:, 3:] <= _LEAST_PART * halved[:, 3]] = np.inf
    lies_on_one = distances.min(axis=1) < _REACH
    return peaks[~(lies_on_one & (halved[distances.argmin(axis=1), 3] > near_size))]
