"""Which doubts about a camera's counts may have cost a crossing."""

import math
from collections.abc import Collection

import numpy as np

from edgecount.analytics.geometry import LineGeometry
from edgecount.analytics.motion import LONGEST_STEP_S
from edgecount.analytics.tracker import PATIENCE_S, Tracks

# Seconds of doubt fade at this rate, so a doubt that keeps coming back adds up.
_FADING = 0.25
# In sizes a second. People walk at 7.
_BRISK = 10.0


class LastingDoubts:
    """A track outlasts a flash of glare or a moment of blur, as it does being hidden."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._clock: float | None = None
        # The latest spell of doubt: its causes, the frame before it, and its last frame.
        self._spell: dict[str, None] = {}
        self._began = -math.inf
        self._ended = -math.inf

    def among(self, doubts: Collection[str], clock: float) -> list[str]:
        """For every frame. Those of the first may have lasted for any time."""
        step_s = PATIENCE_S if self._clock is None else abs(clock - self._clock)
        self._clock = clock
        if not doubts:
            self._seconds = max(self._seconds - _FADING * step_s, 0)
            return []
        if abs(clock - self._ended) > step_s + LONGEST_STEP_S:
            self._spell = {}
            self._began = clock - step_s
        self._spell.update(dict.fromkeys(doubts))
        self._ended = clock
        # One sum for all causes: a track is lost as soon in glare that turns to blur.
        self._seconds = min(self._seconds + step_s, 2 * PATIENCE_S)
        return list(doubts) if self._seconds >= PATIENCE_S else []

    def not_outlasted(self, tracks: Tracks, geometry: LineGeometry, clock: float) -> list[str]:
        """The latest doubts, however brief, if someone may have crossed in them without a track."""
        since_s = clock - self._ended
        if not 0 <= since_s <= PATIENCE_S + LONGEST_STEP_S:
            return []
        lost = tracks.is_ending & tracks.is_firm & ~tracks.is_seen
        if geometry.pass_through(tracks.places[lost], tracks.expected[lost]).any():
            return list(self._spell)
        if since_s > LONGEST_STEP_S:
            return []
        new = tracks.is_new & tracks.is_stirring
        ways = _BRISK * (clock - self._began) * tracks.sizes[new, None]
        beyond_ends = (np.abs(geometry.alongs(tracks.places[new]) - 0.5) - 0.5).clip(0)
        gaps = np.hypot(geometry.distances(tracks.places[new]), beyond_ends * geometry.lengths)
        return list(self._spell) if (gaps < ways).any() else []
