"""Whether the device's clock can be believed. Many have no battery, and learn the time late."""

import math
import time

EARLIEST = 1_735_689_600
"""2025 as Unix time. A clock that says less has not been set."""
LEAST_STEP_S = 10
"""A smaller change is an ordinary correction."""

# A clock that starts at its system's build date is not so far behind.
_LEAP_S = 5 * 365 * 86_400
# So that whoever looks once a minute sees it.
_DOUBTFUL_FOR_S = 60


def both_clocks() -> tuple[float, float]:
    """Unix time, and seconds on a clock that nobody sets and that runs while the device sleeps."""
    return time.time(), time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class ClockCheck:
    """Compares the device's clock with the monotonic one, which nobody sets."""

    def __init__(self) -> None:
        self.is_plausible = False
        """Whether the last time could be true, though it may just have been changed."""
        self._offset: float | None = None
        self._least_offset = math.inf
        self._doubtful_until = -math.inf

    def doubt(self, unix_time: float, monotonic: float) -> str | None:
        """Why this Unix time may be wrong. Both times are of the same moment."""
        offset = unix_time - monotonic
        if self._offset is not None and abs(offset - self._offset) > LEAST_STEP_S:
            self._doubtful_until = monotonic + _DOUBTFUL_FOR_S
        self._offset = offset
        self.is_plausible = False
        if unix_time < EARLIEST:
            return "the device's clock has not been set; give it a time server or a battery"
        self._least_offset = min(self._least_offset, offset)
        if offset - self._least_offset > _LEAP_S:
            return "the device's clock has jumped years ahead; set it, or restart if it is right"
        self.is_plausible = True
        if monotonic < self._doubtful_until:
            return "the device's clock has just been changed"
        return None
