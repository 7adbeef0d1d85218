"""The size at which one camera is counted. It rises within seconds, and falls only slowly."""

import logging
import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edgecount.runtime.errors import first_line
from edgecount.runtime.families.sizing import Ladder, Sightings
from edgecount.runtime.files import write_atomically

_CHECK_S = 2.0
# The full size costs four first looks, and is checked only for a crowd that those cannot see.
_FULL_CHECK_S = 4.0
_CHECKS_TO_RISE = 2
# Enough to rise, and for one of them to be at the full size.
_CHECKS_OF_A_CHANGE = 2
_CHECKS_TO_FALL, _CHECKS_TO_FALL_AT_FIRST = 30, 5
# Objects must be smaller by this factor to raise the size than to keep it, or it would flap.
_MARGIN = 0.85
# Summed over the checks. Fewer say too little about the view.
_LEAST_OBJECTS_TO_FALL = 5
_ROUNDING_S = 1e-6

Look = Callable[[float], Sightings]
"""Counts the present frame at a scale."""

_log = logging.getLogger(__name__)


class WorkingSize:
    """Every check judges by a first look, so what is chosen has no bearing on the next choice."""

    def __init__(self, ladder: Ladder, memory: Path | None = None, phase: float = 0) -> None:
        """`memory` is the file that keeps the choice over restarts.

        `phase`, from 0 to 1, brings all checks but the first forward by that share of their cycle.
        """
        self.ladder = ladder
        self._strict = replace(ladder, object_px=_MARGIN * ladder.object_px)
        self._memory = memory
        remembered = self._remembered()
        self._rung = ladder.first if remembered is None else remembered
        patience = _CHECKS_TO_FALL_AT_FIRST if remembered is None else _CHECKS_TO_FALL
        self._seen: deque[Sightings] = deque(maxlen=patience)
        self._wanted: deque[int] = deque(maxlen=_CHECKS_TO_RISE)
        self._checked = -math.inf
        self._checked_in_full = -math.inf
        self._checks_left = _CHECKS_OF_A_CHANGE
        self._lead_s = phase * _FULL_CHECK_S

    @property
    def scale(self) -> float:
        return self.ladder.scales[self._rung]

    def check(self, clock: float, is_new: bool, look: Look) -> None:
        """For every frame that is counted, at `clock` seconds. It looks only when that is due.

        `is_new` says whether the frame differs from the one before. A still view is left alone.
        """
        ladder = self.ladder
        if is_new:
            self._checks_left = _CHECKS_OF_A_CHANGE
        if not (self._checks_left and _is_due(clock, self._checked, _CHECK_S)):
            return
        lead_s = self._lead_s
        self._lead_s = 0
        self._checked = clock - lead_s % _CHECK_S
        self._checks_left -= 1
        seen = look(ladder.scales[ladder.first])
        is_crowded = self._finds_hidden_crowd(clock, look, seen)
        self._checked_in_full -= lead_s
        if is_crowded:
            self._rise(ladder.full)
            return
        self._seen.append(seen)
        self._wanted.append(self._strict.rung_for(seen) if seen.objects else 0)
        if min(self._wanted) > self._rung:
            self._rise(min(self._wanted))
        elif min(self._wanted) == self._rung:
            # After a fall, this would have raised it again.
            self._seen.clear()
        elif len(self._seen) == self._seen.maxlen:
            self._fall_if_borne_out()

    def _finds_hidden_crowd(self, clock: float, look: Look, first_look: Sightings) -> bool:
        if self.ladder.first == self.ladder.full:
            return False
        is_free = self._rung == self.ladder.full
        if not (is_free or _is_due(clock, self._checked_in_full, _FULL_CHECK_S)):
            return False
        self._checked_in_full = clock
        return look(self.ladder.scales[self.ladder.full]).show_a_crowd_beyond(first_look)

    def _rise(self, rung: int) -> None:
        self._seen = deque(maxlen=_CHECKS_TO_FALL)
        self._change_to(rung)

    def _fall_if_borne_out(self) -> None:
        usual = Sightings.mean_of(self._seen)
        rung = max(self.ladder.rung_for(usual), *self._wanted)
        if usual.objects * len(self._seen) < _LEAST_OBJECTS_TO_FALL:
            rung = max(rung, self.ladder.first)
        if rung < self._rung:
            self._change_to(rung)

    def _change_to(self, rung: int) -> None:
        if rung == self._rung:
            return
        self._rung = rung
        if self._memory:
            try:
                write_atomically(self._memory, f"{self.scale}\n".encode())
            except OSError as error:
                _log.warning("a working size will not outlast a restart: %s", first_line(error))
                self._memory = None

    def _remembered(self) -> int | None:
        """A file that is missing or damaged costs only the first seconds' choice."""
        if self._memory:
            with suppress(OSError, ValueError):
                return self.ladder.scales.index(float(self._memory.read_text()))
        return None


def _is_due(clock: float, last: float, every: float) -> bool:
    # A recording's time may step back where its segments are joined.
    return abs(clock - last) >= every - _ROUNDING_S
