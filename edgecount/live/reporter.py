"""One camera's readings: a count only while the camera can be believed, else why not."""

import logging
import math
import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgecount.analytics.class_state import ClassState
from edgecount.analytics.crossings import Crossing
from edgecount.analytics.following import FollowedClass, Following, Moment
from edgecount.analytics.turning import TURNED
from edgecount.analytics.zones import Zoned
from edgecount.cameras.frames import Frame
from edgecount.cameras.sources.source import is_file
from edgecount.live.alert_memory import AlertMemory
from edgecount.live.camera_counter import CameraCounter, Prepared
from edgecount.live.changes import Changes
from edgecount.live.clock import ClockCheck
from edgecount.live.freezing import FROZEN, FreezeCheck
from edgecount.live.ledger import Ledger
from edgecount.live.outputs.base import View
from edgecount.live.publisher import Publisher
from edgecount.live.readings import Reading, Totals
from edgecount.live.site import SHAPES
from edgecount.live.spaces import Space
from edgecount.live.view_guard import ViewGuard, view_file

_TOO_CROWDED = "the view was too crowded for the model: raise the camera's scale"
_UNTIMED = (
    "the recording does not state its frame rate: give it to the camera, as in "
    "options = { framerate = 5 }"
)
_REPEAT_S = 5.0
_log = logging.getLogger(__name__)


@dataclass
class _Outage:
    problem: str | None = None
    seen: float = -math.inf
    """The last time at which the camera was known to be unavailable."""
    reported: float = -math.inf
    ended: float = -math.inf
    """When the first frame after it arrived."""


class Reporter:
    """One thread uses it at a time, so it needs no lock. It lasts over reloads."""

    def __init__(self, counter: CameraCounter, ledger: Ledger | None) -> None:
        """There is a `ledger` if the camera has lines, unless it is a video file."""
        self.counter = counter
        self.spaces: list[Space] = []
        """Those that have a door on this camera."""
        self._changes = Changes(AlertMemory(counter.camera))
        self._states: dict[str, ClassState] = {}
        self._following: Following | None = None
        self._guard: ViewGuard | None = None
        self._outage = _Outage()
        self._clock = ClockCheck()
        self._freezing = FreezeCheck()
        self._why_mistimed: str | None = None
        self._played: dict[tuple[str, str], Totals] = {}
        """A recording's totals, by class and line. They start from 0, and are stored nowhere."""
        self.configure(counter, ledger)

    def configure(self, counter: CameraCounter, ledger: Ledger | None) -> None:
        """Alerts keep their states. Tracks go on if what they serve and the connection stay."""
        is_same_camera = counter.camera is self.counter.camera
        keeps_tracks = is_same_camera and _followed(counter) == _followed(self.counter)
        self.counter = counter
        self._ledger = ledger
        if not is_same_camera:
            self._outage = _Outage()
            self._played = {}
            self._changes.move_to(AlertMemory(counter.camera))
        earlier = self._states
        self._states = {name: earlier.get(name) or ClassState() for name in counter.classes}
        for name, state in self._states.items():
            alerts = counter.alerts[name]
            were_on = [each.name for each in alerts if self._changes.memory.holds(name, each.name)]
            state.set_alerts(alerts, counter.settings.smoothing, were_on)
        settings = counter.settings
        if not settings.has_tracks:
            self._following = None
        elif not (keeps_tracks and self._following):
            classes = {name: self._has_totals(name) for name in counter.classes}
            self._following = Following(settings.lines, settings.zones, settings.masks, classes)

    def guard_view(self, totals: str | None) -> None:
        """Look out for a turn of the camera, if it is live and anything is drawn on its view."""
        settings = self.counter.settings
        has_shapes = any(getattr(settings, kind) for kind in SHAPES)
        if totals is None or not has_shapes or is_file(settings.source):
            self._guard = None
            return
        path = view_file(Path(totals), settings.name)
        if self._guard is None or self._guard.path != path:
            self._guard = ViewGuard(settings.name, path)

    def accept_view(self) -> None:
        """The camera's present view is the right one. Any thread may call this."""
        if guard := self._guard:
            guard.accept()

    def counted(self, frame: Frame, prepared: Prepared, zoned: Zoned, publisher: Publisher) -> None:
        camera = self.counter.camera
        # The camera may have failed while this frame was being counted.
        if camera.is_live and (
            frame.arrived <= self._outage.seen or camera.problem(time.monotonic())
        ):
            return
        if self._outage.problem:
            _log.info("%s: counting again", camera.name)
            self._outage.problem = None
            self._outage.ended = frame.arrived
        result = zoned.result
        is_live = frame.position is None
        doubts_of_view = self._doubts_of_view(frame, prepared)
        doubts = (*result.doubts, *doubts_of_view)
        self._states[result.class_name].update(zoned, frame.clock, is_doubtful=bool(doubts))
        followed = self._following.classes[result.class_name] if self._following else None
        crossings = []
        if self._following and followed and zoned.followed:
            moment = Moment(
                prepared.thumbnail,
                frame.own_time,
                frame.clock,
                is_live,
                frame.is_last,
                follows_outage=frame.arrived == self._outage.ended,
            )
            causes = (*doubts_of_view, _TOO_CROWDED) if result.may_be_low else doubts_of_view
            crossings = self._following.update(
                result.class_name, zoned.followed, moment, causes, result.doubts
            )
        for crossing in crossings:
            self._add_crossing(result.class_name, crossing, frame.position)
        reading = self._reading(
            result.class_name,
            frame.arrived,
            is_live,
            position=frame.position,
            count=result.count,
            may_be_low=result.may_be_low,
            doubts=(*doubts, *followed.doubts_of_dwell) if followed else doubts,
            zones=zoned.zones,
            crossings=tuple(crossings),
            tracks=followed.tracks if followed else None,
            dwell={name: each.mean_s for name, each in followed.dwells.items()} if followed else {},
            why_incomplete=self._why_incomplete(followed, is_live),
            size=(result.width, result.height),
            working_size=prepared.tiles.resized_size,
            points=result.points,
        )
        publisher.publish(reading, View(prepared.tiles.picture, result, self.counter.settings))

    def unavailable(self, problem: str, frame: Frame | None, publisher: Publisher) -> None:
        """`frame` is the one that could not be counted, if the problem is a frame's."""
        camera = self.counter.camera
        now = time.monotonic()
        self._outage.seen = max(self._outage.seen, frame.arrived if frame else now)
        is_recording = not camera.is_live
        # A live camera's next repeat tells of another cause, but a file may have ended by then.
        is_new = self._outage.problem is None or (is_recording and problem != self._outage.problem)
        is_due = is_new or now - self._outage.reported >= _REPEAT_S
        if is_due and problem != self._outage.problem:
            _log.warning("%s: unavailable: %s", camera.name, problem)
        if not (is_due or (is_recording and frame)):
            return
        self._outage.problem = problem
        self._outage.reported = now
        for name, state in self._states.items():
            state.interrupt()
            reading = self._reading(
                name,
                now,
                not is_recording,
                position=frame.position if frame else None,
                problem=problem,
                zones=dict.fromkeys(zone.name for zone in self.counter.settings.zones),
                dwell={zone.name: None for zone in self.counter.settings.zones if zone.dwell},
            )
            publisher.publish(reading, None)

    def _add_crossing(self, class_name: str, crossing: Crossing, position: float | None) -> None:
        """A recording's frame has a `position`."""
        camera = self.counter.camera.name
        # So that no kill can leave a total on the disk without its occupancy.
        with self._ledger.lock if self._ledger else nullcontext():
            self._add_to_totals(class_name, crossing, is_live=position is None)
            for space in self._spaces_of(class_name):
                space.add(camera, crossing, position)

    def _spaces_of(self, class_name: str) -> list[Space]:
        return [space for space in self.spaces if space.plan.class_name == class_name]

    def _with_spaces_and_events(self, reading: Reading) -> Reading:
        events = list(self._changes.events(reading))
        spaces = []
        for space in self._spaces_of(reading.class_name):
            latest, space_events = space.follow(reading)
            spaces.append(latest)
            events += space_events
        if not (spaces or events):
            return reading
        return replace(reading, spaces=tuple(spaces), events=tuple(events))

    def _add_to_totals(self, class_name: str, crossing: Crossing, is_live: bool) -> None:
        line = crossing.line
        entered, left = (1, 0) if crossing.direction == "in" else (0, 1)
        if is_live and self._ledger:
            self._ledger.add((self.counter.camera.name, class_name, line), entered, left)
        else:
            before = self._total(class_name, line, is_live)
            self._played[class_name, line] = {
                "in": before["in"] + entered,
                "out": before["out"] + left,
            }

    def _total(self, class_name: str, line: str, is_live: bool) -> Totals:
        if is_live and self._ledger:
            return self._ledger.totals((self.counter.camera.name, class_name, line))
        return self._played.get((class_name, line), {"in": 0, "out": 0})

    def _totals(self, class_name: str, is_live: bool) -> dict[str, Totals]:
        lines = self.counter.settings.lines
        return {line.name: self._total(class_name, line.name, is_live) for line in lines}

    def _has_totals(self, class_name: str) -> bool:
        totals = self._totals(class_name, self.counter.camera.is_live)
        return any(any(line.values()) for line in totals.values())

    def _doubts_of_view(self, frame: Frame, prepared: Prepared) -> tuple[str, ...]:
        is_live = frame.position is None
        if self._guard and is_live:
            self._guard.update(prepared.thumbnail, frame.clock)
        faults = {
            TURNED: is_live and self._guard and self._guard.is_turned,
            FROZEN: is_live and self._freezing.is_frozen(prepared.thumbnail, frame.clock),
            _UNTIMED: self._following and not frame.is_timed,
        }
        return tuple(doubt for doubt, is_present in faults.items() if is_present)

    def _why_incomplete(self, followed: FollowedClass | None, is_live: bool) -> tuple[str, ...]:
        if not (followed and followed.lines):
            return ()
        if is_live and self._ledger and self._ledger.fault:
            return ("their file cannot be written: check the disk",)
        return followed.lines.why_incomplete

    def _check_clock(self, unix_time: float, monotonic: float) -> str | None:
        doubt = self._clock.doubt(unix_time, monotonic)
        if doubt and doubt != self._why_mistimed:
            _log.warning("%s: its times may be wrong: %s", self.counter.camera.name, doubt)
        self._why_mistimed = doubt
        return doubt

    def _reading(self, class_name: str, monotonic: float, is_live: bool, **fields: Any) -> Reading:
        """Of the moment that the monotonic clock called `monotonic`."""
        counter = self.counter
        state = self._states[class_name]
        clock_offset = time.time() - time.monotonic()
        unix_time = monotonic + clock_offset
        reading = Reading(
            time=unix_time,
            clock_offset=clock_offset,
            # A recording goes by its own positions.
            why_mistimed=self._check_clock(unix_time, monotonic) if is_live else None,
            is_recording=not is_live,
            is_turned=bool(is_live and self._guard and self._guard.is_turned),
            camera=counter.camera.name,
            source=counter.camera.shown_source,
            class_name=class_name,
            smoothed=state.smoothed,
            alerts=state.alerts,
            lines=self._totals(class_name, is_live),
            backend=counter.backend.name,
            precision=counter.backend.precision,
            model=counter.model,
            **fields,
        )
        return self._with_spaces_and_events(reading)


def _followed(counter: CameraCounter) -> tuple[object, ...]:
    settings = counter.settings
    timed_zones = [zone for zone in settings.zones if zone.dwell]
    return (counter.classes, settings.lines, timed_zones, settings.masks)
