"""The smoothed count and the alerts of one class on one camera."""

from collections.abc import Collection

from edgecount.analytics.alerts import AlertState
from edgecount.analytics.settings import Alert
from edgecount.analytics.smoothing import RunningMedian
from edgecount.analytics.zones import Zoned


class ClassState:
    def __init__(self) -> None:
        self.smoothed: float | None = None
        self.alerts: dict[str, bool | None] = {}
        self._median = RunningMedian(0)
        self._alerts: dict[str, AlertState] = {}

    def set_alerts(
        self, alerts: list[Alert], smoothing_s: float, were_on: Collection[str] = ()
    ) -> None:
        """The smoothing starts anew. An alert that keeps its name keeps its state.

        `were_on` names those that were on before a restart.
        """
        self._median = RunningMedian(smoothing_s)
        earlier = self._alerts
        self._alerts = {}
        for alert in alerts:
            state = earlier.get(alert.name) or AlertState(alert, smoothing_s, alert.name in were_on)
            state.change(alert, smoothing_s)
            self._alerts[alert.name] = state

    def update(self, zoned: Zoned, clock: float, is_doubtful: bool) -> None:
        """A count `is_doubtful` by the result's own doubts, or by those about the camera."""
        result = zoned.result
        self.smoothed = self._median.add(clock, result.count)
        self.alerts = {}
        for name, state in self._alerts.items():
            count = zoned.zones[state.alert.zone] if state.alert.zone else result.count
            self.alerts[name] = state.update(clock, count, is_doubtful)

    def interrupt(self) -> None:
        """There is no count for now, and no earlier value may show in a later one."""
        self.smoothed = None
        self.alerts = dict.fromkeys(self._alerts)
        self._median.forget()
        for state in self._alerts.values():
            state.forget()
