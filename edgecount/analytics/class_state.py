"""All that is remembered from frame to frame about one class on one camera."""

from edgecount.analytics.alerts import AlertState
from edgecount.analytics.crossings import Crossing
from edgecount.analytics.lines import LineCounter
from edgecount.analytics.settings import Alert, Line
from edgecount.analytics.smoothing import RunningMedian
from edgecount.analytics.tracker import Tracker
from edgecount.analytics.zones import Zoned


class ClassState:
    def __init__(self) -> None:
        self.smoothed: float | None = None
        self.alerts: dict[str, bool | None] = {}
        self.lines: LineCounter | None = None
        self._median = RunningMedian(0)
        self._alerts: dict[str, AlertState] = {}
        self._tracker = Tracker()

    def set_alerts(self, alerts: list[Alert], smoothing_s: float) -> None:
        """The smoothing starts anew. An alert that keeps its name keeps its state."""
        self._median = RunningMedian(smoothing_s)
        earlier = self._alerts
        self._alerts = {}
        for alert in alerts:
            state = earlier.get(alert.name) or AlertState(alert, smoothing_s)
            state.change(alert, smoothing_s)
            self._alerts[alert.name] = state

    def set_lines(self, lines: list[Line], has_earlier_totals: bool) -> None:
        """The tracks start anew."""
        self._tracker = Tracker()
        self.lines = LineCounter(lines, has_earlier_totals) if lines else None

    def update(self, zoned: Zoned, time: float, clock: float, is_live: bool) -> list[Crossing]:
        """Returns the new crossings, as `LineCounter` does. Times are as for `Tracker`."""
        result = zoned.result
        self.smoothed = self._median.add(clock, result.count)
        self.alerts = {}
        for name, state in self._alerts.items():
            count = zoned.zones[state.alert.zone] if state.alert.zone else result.count
            self.alerts[name] = state.update(clock, count, bool(result.doubts))
        if self.lines is None or zoned.followed is None:
            return []
        tracks = self._tracker.update(zoned.followed, (result.width, result.height), time, clock)
        return self.lines.update(tracks, clock, is_live=is_live, may_be_low=result.may_be_low)

    def interrupt(self) -> None:
        """There is no count for now, and no earlier value may show in a later one."""
        self.smoothed = None
        self.alerts = dict.fromkeys(self._alerts)
        self._median.forget()
        for state in self._alerts.values():
            state.forget()
