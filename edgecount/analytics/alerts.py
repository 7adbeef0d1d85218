"""When an alert goes on and off."""

import math

from edgecount.analytics.settings import Alert
from edgecount.analytics.smoothing import RunningMedian


class AlertState:
    """Changes only once the smoothed count has been on the other side for the whole hold time."""

    def __init__(self, alert: Alert, smoothing_s: float, was_on: bool = False) -> None:
        """One that `was_on` before a restart goes on as after an outage."""
        self.alert = alert
        self._median = RunningMedian(smoothing_s)
        self._is_on = was_on
        self._is_in_doubt = was_on
        self._was_interrupted = False
        self._differs_since: float | None = None
        self._last_clock = -math.inf

    def update(self, clock: float, count: float, is_doubtful: bool = False) -> bool | None:
        """None if it was on before a long outage, and the counts since have not settled it.

        A doubtful count may switch it on, but never off.
        """
        # It may be long over, or the first counts may be low because a cover is still coming off.
        if self._was_interrupted and clock - self._last_clock > self.alert.hold:
            self._is_in_doubt = self._is_on
        elapsed = clock - self._last_clock
        self._last_clock = clock
        self._was_interrupted = False
        if is_doubtful and self._is_on:
            # It enters no median, and its time is no part of a hold time.
            if self._differs_since is not None:
                self._differs_since += elapsed
            return None if self._is_in_doubt else True
        if self.alert.is_met(self._median.add(clock, count)) == self._is_on:
            self._differs_since = None
            self._is_in_doubt = False
        elif self._differs_since is None:
            self._differs_since = clock
        if self._differs_since is not None and clock - self._differs_since >= self.alert.hold:
            self._is_on = not self._is_on
            self._differs_since = None
            self._is_in_doubt = False
        return None if self._is_in_doubt else self._is_on

    def forget(self) -> None:
        """Time without counts is no part of a hold time."""
        self._median.forget()
        self._differs_since = None
        self._was_interrupted = True

    def change(self, alert: Alert, smoothing_s: float) -> None:
        """New limits switch no alert off at once: that takes a hold time as ever."""
        if alert != self.alert:
            self._differs_since = None
        self.alert = alert
        self._median = RunningMedian(smoothing_s)
