"""A site's spaces. Each is fed by the cameras of its doors, and lasts over reloads."""

import logging
import math
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import partial

from edgecount.analytics.alerts import AlertState
from edgecount.analytics.crossings import Crossing
from edgecount.analytics.occupancy import Change, LiveOccupancy, Occupancy, PlayedOccupancy
from edgecount.cameras.camera import Camera
from edgecount.cameras.sources.source import is_file
from edgecount.live.clock import ClockCheck, both_clocks
from edgecount.live.events import Event
from edgecount.live.ledger import Ledger
from edgecount.live.readings import Reading, SpaceReading
from edgecount.live.site import Site, SpaceSettings
from edgecount.runtime.errors import SiteError, UsageError
from edgecount.runtime.results import in_words

# While nothing changes, its outputs hear of a space no more often, however many cameras it has.
_REPEAT_S = 1.0
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SpacePlan:
    """A space's settings as checked against its cameras."""

    settings: SpaceSettings
    class_name: str
    doors: dict[str, list[str]]
    """The lines' names, by their camera's."""
    has_files: bool
    """Whether its cameras are video files."""

    @property
    def identity(self) -> tuple[str, str, bool]:
        """A space goes on over a reload that keeps this."""
        return self.settings.name, self.class_name, self.has_files

    @classmethod
    def of(
        cls, settings: SpaceSettings, site: Site, classes: Mapping[str, list[str]]
    ) -> "SpacePlan":
        """`classes` are those that each camera counts."""
        doors = site.doors_of(settings)
        sources = [camera.source for camera in site.cameras if camera.name in doors]
        if len(set(map(is_file, sources))) > 1:
            raise SiteError("its doors must be all live cameras, or all video files")
        first, *others = (classes[camera] for camera in doors)
        shared = [name for name in first if all(name in other for other in others)]
        wanted = settings.class_name
        named = [name for name in shared if not wanted or name.casefold() == wanted.casefold()]
        if len(named) != 1:
            raise SiteError(
                f"it needs a `class` that all its cameras count: {', '.join(shared) or 'none does'}"
            )
        return cls(settings, named[0], doors, is_file(sources[0]))


@dataclass(frozen=True)
class _DoorState:
    """What a camera has last said."""

    is_recording: bool
    doubt: str | None


class Space:
    """Any thread may use it. Like a total, a live number is reported once it is on the disk."""

    def __init__(
        self,
        plan: SpacePlan,
        ledger: Ledger | None,
        clocks: Callable[[], tuple[float, float]] = both_clocks,
    ) -> None:
        """There is a `ledger` unless its doors are video files. `clocks` is as `both_clocks`."""
        self.plan = plan
        self.name = plan.settings.name
        self.latest: SpaceReading | None = None
        self._key = (self.name, plan.class_name)
        self._ledger = ledger
        self._clocks = clocks
        self._lock = ledger.lock if ledger else threading.RLock()
        self._live: LiveOccupancy | None = None
        self._played = PlayedOccupancy()
        self._position = 0.0
        self._cameras: dict[str, Camera] = {}
        self._doors: dict[str, _DoorState] = {}
        self._alerts: dict[str, AlertState] = {}
        self._events: list[Event] = []
        self._on_before_start: set[str] = set()
        """Alerts that the stored occupancy met, until an event has told their state anew."""
        self._clock_check = ClockCheck()
        self._latest_clock = -math.inf
        self._announced_day: tuple[float, float] | None = None

    @property
    def is_recording(self) -> bool:
        """A recording at a URL shows itself only once it plays."""
        with self._lock:
            return self.plan.has_files or any(door.is_recording for door in self._doors.values())

    def configure(self, plan: SpacePlan, site_cameras: list[Camera]) -> None:
        """Before its first reading, and after a reload. An alert keeps its state with its name."""
        cameras = {camera.name: camera for camera in site_cameras}
        with self._lock:
            self.plan = plan
            kept = [name for name in plan.doors if self._cameras.get(name) is cameras[name]]
            self._cameras = cameras
            self._doors = {name: self._doors[name] for name in kept if name in self._doors}
            self._played.keep_only(kept)
            if not kept:
                self._position = 0
            earlier = self._alerts
            self._alerts = {}
            for alert in plan.settings.alerts:
                self._alerts[alert.name] = earlier.get(alert.name) or AlertState(alert, 0)
                self._alerts[alert.name].change(alert, 0)
            schedule = plan.settings.schedule
            if self._live and self._live.schedule != schedule:
                self._live = LiveOccupancy(self._live.now, schedule, self._clocks()[1])

    def add(self, camera: str, crossing: Crossing, position: float | None) -> None:
        """`position` is that of a recording's frame."""
        if crossing.line not in self.plan.doors[camera]:
            return
        is_exit = crossing.direction == "out"
        with self._lock:
            if position is None:
                self._advance(Occupancy.after_exit if is_exit else Occupancy.after_entry)
            else:
                self._played.add(camera, position - crossing.seconds_ago, is_exit)

    def follow(self, reading: Reading) -> tuple[SpaceReading, list[Event]]:
        """Takes each reading of its cameras, and gives the events since the last."""
        doubt = _doubt_of(reading)
        with self._lock:
            self._doors[reading.camera] = _DoorState(reading.is_recording, doubt)
            if reading.is_recording:
                self._position = max(self._position, reading.position or 0)
                latest = self._read(self._played.now, self._position, is_recording=True)
            else:
                is_first_gap = doubt and not (self._live and self._live.now.may_have_missed)
                latest = self._read_live(Occupancy.after_gap if is_first_gap else None)
            events = self._events
            self._events = []
            return latest, events

    def correct(self, inside: int) -> bool:
        """Waits for the disk, and returns whether the number is on it."""
        with self._lock:
            if not self._ledger or self.is_recording:
                raise UsageError("a recording's occupancy cannot be corrected")
            before = self._advance(None).now.inside
            self._advance(partial(Occupancy.corrected, inside=inside))
        _log.info("%s: the occupancy is corrected from %d to %d", self.name, before, inside)
        is_stored = self._ledger.wait_until_stored()
        with self._lock:
            self._read_live(None, is_corrected=True)
        return is_stored

    def _advance(self, change: Change | None) -> LiveOccupancy:
        assert self._ledger
        unix_time, clock = self._clocks()
        if self._live is None:
            self._live = self._resumed(self._ledger.occupancy(self._key), clock)
        self._clock_check.doubt(unix_time, clock)
        self._live.advance(clock, unix_time if self._clock_check.is_plausible else None)
        if self._live.now.day != self._announced_day:
            self._announce(self._live.now)
        if change:
            self._live.apply(clock, change)
        self._ledger.set_occupancy(self._key, self._live.now)
        return self._live

    def _announce(self, occupancy: Occupancy) -> None:
        """The time of the next reset shows a wrong time zone at once."""
        self._announced_day = occupancy.day
        last = occupancy.last_day
        if last:
            words = "%s: the last day ended with %d in, %d out and an imbalance of %+d"
            _log.info(words, self.name, last.entered, last.left, last.imbalance)
        schedule = self.plan.settings.schedule
        if occupancy.day and schedule.reset:
            due = datetime.fromtimestamp(occupancy.day[1], timezone.utc).astimezone(schedule.zone)
            _log.info("%s: the next reset is on %s", self.name, f"{due:%Y-%m-%d at %H:%M %Z}")

    def _resumed(self, stored: Occupancy | None, clock: float) -> LiveOccupancy:
        live = LiveOccupancy(stored or Occupancy(), self.plan.settings.schedule, clock)
        # A new space has missed those who were inside already.
        live.apply(clock, Occupancy.after_gap)
        if stored:
            alerts = self.plan.settings.alerts
            self._on_before_start = {alert.name for alert in alerts if alert.is_met(stored.inside)}
        else:
            _log.info("%s: the occupancy starts from 0; correct it on the live page", self.name)
        return live

    def _read_live(self, change: Change | None, is_corrected: bool = False) -> SpaceReading:
        assert self._ledger
        counted = self._advance(change).now
        stored = self._ledger.occupancy(self._key)
        # A restart would begin the same new day, so that need not wait for the disk.
        occupancy = stored if stored and stored.day == counted.day else counted
        before = self.latest.occupancy.day if self.latest else None
        is_new_day = bool(before and occupancy.day and occupancy.day[0] >= before[1])
        is_known = is_corrected or (is_new_day and self.plan.settings.reset is not None)
        return self._read(occupancy, self._clocks()[1], is_known=is_known)

    def _read(
        self, occupancy: Occupancy, clock: float, is_recording: bool = False, is_known: bool = False
    ) -> SpaceReading:
        """`is_known` if the number has just been set, which settles the alerts despite a doubt."""
        doubt = self._doubt(occupancy, is_recording)
        alerts = {}
        for name, state in self._alerts.items():
            if is_known and not state.alert.is_met(occupancy.inside):
                self._alerts[name] = AlertState(state.alert, 0)
            alerts[name] = bool(self._alerts[name].update(clock, occupancy.inside, bool(doubt)))
            has_ended = name in self._on_before_start and not state.alert.is_met(occupancy.inside)
            if has_ended or alerts[name] != bool(self.latest and self.latest.alerts.get(name)):
                self._on_before_start.discard(name)
                details = {"space": self.name, "class": self.plan.class_name, "alert": name}
                state_now = {"on": alerts[name], "inside": occupancy.inside, "doubt": doubt}
                position = clock if is_recording else None
                self._events.append(
                    Event("alert", self._clocks()[0], position, details | state_now)
                )
        reading = SpaceReading(self.name, occupancy, doubt, alerts, time.monotonic())
        is_recent = 0 <= clock - self._latest_clock < _REPEAT_S
        if self.latest and is_recent and replace(reading, taken=self.latest.taken) == self.latest:
            return self.latest
        self.latest = reading
        self._latest_clock = clock
        return reading

    def _doubt(self, occupancy: Occupancy, is_recording: bool) -> str | None:
        for camera in self.plan.doors:
            door = self._doors.get(camera)
            if door is None:
                return f"the camera '{camera}' has not been counted yet"
            if door.is_recording != is_recording:
                return "some of its doors are recordings, and some are live"
            if door.doubt:
                return door.doubt
        if is_recording or self.plan.settings.reset is None:
            return None
        is_behind = occupancy.day is not None and self._clocks()[0] < occupancy.day[0]
        if is_behind or not self._clock_check.is_plausible:
            return "the device's clock is wrong, so a reset may be due: set the clock"
        return None


def _doubt_of(reading: Reading) -> str | None:
    if reading.problem:
        return f"the camera '{reading.camera}' is unavailable: {reading.problem}"
    if reading.why_incomplete:
        causes = in_words(reading.why_incomplete)
        return f"the totals of '{reading.camera}' are incomplete: {causes}"
    return None
