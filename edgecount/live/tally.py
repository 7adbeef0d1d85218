"""One class's totals on one camera, and whether they are complete."""

import math
from typing import Any

from numpy.typing import NDArray

from edgecount.analytics.crossings import Crossings
from edgecount.analytics.settings import Line
from edgecount.cameras.frames import Frame
from edgecount.live.ledger import Ledger
from edgecount.live.readings import Totals
from edgecount.runtime.results import Result

# So that whoever looks once a minute sees it. A recording's totals stay incomplete to its end.
_INCOMPLETE_FOR_S = 60


class Tally:
    def __init__(self, camera: str, class_name: str, lines: list[Line], ledger: Ledger) -> None:
        self._keys = {line.name: (camera, class_name, line.name) for line in lines}
        self._crossings, self._ledger = Crossings(lines), ledger
        self._doubt, self._doubt_until = "", -math.inf
        # Totals from before mean that there was a time in which nobody counted.
        self._was_restarted = any(any(totals.values()) for totals in self.totals().values())
        self.why_incomplete: str | None = None

    def totals(self) -> dict[str, Totals]:
        return {name: self._ledger.totals(key) for name, key in self._keys.items()}

    def follow(self, frame: Frame, points: NDArray[Any], result: Result) -> None:
        size, is_live = (result.width, result.height), frame.position is None
        crossed, has_missed = self._crossings.update(points, size, frame.own_time, frame.clock)
        for key, (entered, left) in zip(self._keys.values(), crossed.tolist(), strict=True):
            if entered or left:
                self._ledger.add(key, entered, left)
        if crossed.any() and not is_live:
            self._ledger.settle()
        causes = {
            "following began anew": self._was_restarted and is_live,
            "frames were too far apart for what moves in them": has_missed,
            "the view was too crowded for the model": result.may_be_low,
        }
        if cause := next((cause for cause, holds in causes.items() if holds), None):
            self._doubt = cause
            self._doubt_until = frame.clock + (_INCOMPLETE_FOR_S if is_live else math.inf)
        self._was_restarted = False
        lately = self._doubt if frame.clock < self._doubt_until else None
        self.why_incomplete = "their file cannot be written" if self._ledger.fault else lately
