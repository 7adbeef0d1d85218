"""One class's crossings on one camera, and whether their totals are complete."""

import math

from edgecount.analytics.crossings import Crossing, Crossings, MissCheck
from edgecount.analytics.settings import Line
from edgecount.analytics.tracker import Tracks

# So that whoever looks once a minute sees it. A recording's totals stay incomplete to its end.
_INCOMPLETE_FOR_S = 60


class LineCounter:
    def __init__(self, lines: list[Line], has_earlier_totals: bool = False) -> None:
        """Earlier totals mean that there was a time in which nobody counted."""
        self.lines = lines
        self.why_incomplete: str | None = None
        """Why crossings may have been missed lately."""
        self._crossings = Crossings(lines)
        self._misses = MissCheck(lines)
        self._was_restarted = has_earlier_totals
        self._incomplete_until = -math.inf

    def update(
        self, tracks: Tracks, clock: float, *, is_live: bool, may_be_low: bool
    ) -> list[Crossing]:
        causes = {
            "following began anew": self._was_restarted and is_live,
            "frames were too far apart for what moves in them": self._misses.may_have_missed(
                tracks
            ),
            "the view was too crowded for the model": may_be_low,
        }
        self._was_restarted = False
        cause = next((cause for cause, holds in causes.items() if holds), None)
        if cause:
            self.why_incomplete = cause
            self._incomplete_until = clock + (_INCOMPLETE_FOR_S if is_live else math.inf)
        elif clock >= self._incomplete_until:
            self.why_incomplete = None
        crossed = zip(self.lines, self._crossings.update(tracks).tolist(), strict=True)
        crossings = []
        for line, (entered, left) in crossed:
            crossings += [Crossing(line.name, "in") for _ in range(entered)]
            crossings += [Crossing(line.name, "out") for _ in range(left)]
        return crossings
