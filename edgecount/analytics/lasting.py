"""Which doubts about a camera's counts last long enough to cost a crossing."""

from collections.abc import Collection

from edgecount.analytics.tracker import PATIENCE_S

# A doubt's seconds fade at this rate, so one that keeps coming back adds up.
_FADING = 0.25


class LastingDoubts:
    """A track outlasts a flash of glare or a moment of blur, as it does being hidden."""

    def __init__(self) -> None:
        self._seconds: dict[str, float] = {}
        self._clock: float | None = None

    def among(self, doubts: Collection[str], clock: float) -> list[str]:
        """For every frame. Those of the first may have lasted for any time."""
        step_s = PATIENCE_S if self._clock is None else abs(clock - self._clock)
        self._clock = clock
        earlier = self._seconds
        self._seconds = {doubt: max(s - _FADING * step_s, 0) for doubt, s in earlier.items()}
        for doubt in doubts:
            self._seconds[doubt] = min(earlier.get(doubt, 0) + step_s, 2 * PATIENCE_S)
        return [doubt for doubt in doubts if self._seconds[doubt] >= PATIENCE_S]
