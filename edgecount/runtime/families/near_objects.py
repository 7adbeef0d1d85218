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


def without_parts(peaks: Objects, near: Objects) -> Objects:
    """The peaks that lie on none of the `near` objects. A far one behind a near one stays."""
    distances = np.linalg.norm(peaks[:, None, :2] - near[:, :2], axis=2)
    is_part = (distances < _REACH * near[:, 3]) & (peaks[:, 3:] > _LEAST_PART * near[:, 3])
    return peaks[~is_part.any(axis=1)]
