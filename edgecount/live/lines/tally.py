"""One class's totals on one camera, and whether they are complete."""

import math
from typing import Any

from numpy.typing import NDArray

from edgecount.live.frames import Frame
from edgecount.live.lines.crossings import Crossings
from edgecount.live.lines.ledger import Ledger
from edgecount.live.readings import Totals
from edgecount.live.site import Line

# So that whoever looks once a minute sees it. A recording's totals stay incomplete to its end.
_INCOMPLETE_FOR_S = 60


class Tally:
    def __init__(self, camera: str, class_name: str, lines: list[Line], ledger: Ledger) -> None:
        self._keys = {line.name: (camera, class_name, line.name) for line in lines}
        self._crossings, self._ledger = Crossings(lines), ledger
        # Totals from before mean that there was a time in which nobody counted.
        self._has_missed = any(any(totals.values()) for totals in self.totals().values())
        self._incomplete_until = -math.inf
        self.is_incomplete = False

    def totals(self) -> dict[str, Totals]:
        return {name: self._ledger.totals(key) for name, key in self._keys.items()}

    def follow(self, frame: Frame, points: NDArray[Any], size: tuple[int, int]) -> None:
        crossed, has_missed = self._crossings.update(points, size, frame.own_time, frame.clock)
        is_live = frame.position is None
        for key, (entered, left) in zip(self._keys.values(), crossed.tolist(), strict=True):
            if entered or left:
                self._ledger.add(key, entered, left)
        if crossed.any() and not is_live:
            self._ledger.settle()
        if has_missed or (self._has_missed and is_live):
            self._incomplete_until = frame.clock + (_INCOMPLETE_FOR_S if is_live else math.inf)
        self._has_missed = False
        self.is_incomplete = frame.clock < self._incomplete_until or bool(self._ledger.fault)
