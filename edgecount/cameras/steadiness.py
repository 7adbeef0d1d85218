"""Whether a frame has the light and the sharpness of the last one whose view was judged.

This takes about a tenth of the time that judging does. A cover, glare, darkness, blur and noise
all change the mean level or the grain of a few rows.
"""

import math

import numpy as np
from numpy.typing import NDArray

from edgecount.cameras.frames import Frame
from edgecount.cameras.strips import luma_in_place

_BANDS, _ROWS_PER_BAND = 4, 6
# Of the level, and of the grain, which an encoder alone changes by some percent in each frame.
_MOST_CHANGE = np.array([[0.05], [0.15]])
# Less than the time after which a live camera's own thread would check the view.
_LONGEST_S = 0.89

_Measures = NDArray[np.float64] | None


class Steadiness:
    """For one camera and thread."""

    def __init__(self) -> None:
        self._clock = -math.inf
        self._judged: _Measures = None

    def needs_judging(self, frame: Frame) -> bool:
        """If so, later frames are compared with this one, so that a slow change adds up."""
        measures = _measures(frame)
        if 0 <= frame.clock - self._clock <= _LONGEST_S and _are_alike(self._judged, measures):
            return False
        self._judged = measures
        self._clock = frame.clock
        return True


def _are_alike(before: _Measures, after: _Measures) -> bool:
    if before is None or after is None:
        return False
    return bool((np.abs(after - before) <= _MOST_CHANGE * before).all())


def _measures(frame: Frame) -> _Measures:
    """(2, bands): the sums of the levels, and of the steps between neighbouring pixels.

    None for a rare format.
    """
    luma = luma_in_place(frame.video)
    if luma is None:
        return None
    count = _BANDS * _ROWS_PER_BAND
    rows = (2 * np.arange(count) + 1) * len(luma.pixels) // (2 * count)
    bands = luma.main_channel[rows].reshape(_BANDS, -1)
    left, right = bands[:, :-1], bands[:, 1:]
    steps = np.maximum(left, right) - np.minimum(left, right)
    return np.array([each.sum(axis=1, dtype=np.uint32) for each in (bands, steps)], np.float64)
