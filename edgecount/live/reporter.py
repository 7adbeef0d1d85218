"""One camera's readings: a count only while the camera can be believed, else why not."""

import logging
import math
import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from edgecount.analytics.class_state import ClassState
from edgecount.analytics.crossings import Crossing
from edgecount.analytics.zones import Zoned
from edgecount.cameras.frames import Frame
from edgecount.live.camera_counter import CameraCounter, Prepared
from edgecount.live.changes import Changes
from edgecount.live.clock import ClockCheck
from edgecount.live.ledger import Ledger
from edgecount.live.outputs.base import View
from edgecount.live.publisher import Publisher
from edgecount.live.readings import Reading, Totals
from edgecount.live.spaces import Space

_REPEAT_S = 5.0
_log = logging.getLogger(__name__)


@dataclass
class _Outage:
    problem: str | None = None
    seen: float = -math.inf
    """The last time at which the camera was known to be unavailable."""
    reported: float = -math.inf


class Reporter:
    """One thread uses it at a time, so it needs no lock. It lasts over reloads."""

    def __init__(self, counter: CameraCounter, ledger: Ledger | None) -> None:
        """There is a `ledger` if the camera has lines, unless it is a video file."""
        self.counter = counter
        self.spaces: list[Space] = []
        """Those that have a door on this camera."""
        self._changes = Changes()
        self._states: dict[str, ClassState] = {}
        self._outage = _Outage()
        self._clock = ClockCheck()
        self._why_mistimed: str | None = None
        self._played: dict[tuple[str, str], Totals] = {}
        """A recording's totals, by class and line. They start from 0, and are stored nowhere."""
        self.configure(counter, ledger)

    def configure(self, counter: CameraCounter, ledger: Ledger | None) -> None:
        """Alerts keep their states. Tracks go on if the lines and the connection stay."""
        is_same_camera = counter.camera is self.counter.camera
        keeps_tracks = is_same_camera and counter.settings.lines == self.counter.settings.lines
        self.counter = counter
        self._ledger = ledger
        if not is_same_camera:
            self._outage = _Outage()
            self._played = {}
        earlier = self._states
        self._states = {name: earlier.get(name) or ClassState() for name in counter.classes}
        for name, state in self._states.items():
            state.set_alerts(counter.alerts[name], counter.settings.smoothing)
            if not (keeps_tracks and name in earlier):
                totals = self._totals(name, counter.camera.is_live)
                has_totals = any(any(line.values()) for line in totals.values())
                state.set_lines(counter.settings.lines, has_totals)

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
        result = zoned.result
        state = self._states[result.class_name]
        is_live = frame.position is None
        crossings = state.update(zoned, frame.own_time, frame.clock, is_live)
        for crossing in crossings:
            self._add_crossing(result.class_name, crossing, frame.position)
        reading = self._reading(
            result.class_name,
            frame.arrived,
            is_live,
            position=frame.position,
            count=result.count,
            may_be_low=result.may_be_low,
            doubts=result.doubts,
            zones=zoned.zones,
            crossings=tuple(crossings),
            why_incomplete=self._why_incomplete(state, is_live),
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
        is_file = not camera.is_live
        # A live camera's next repeat tells of another cause, but a file may have ended by then.
        is_new = self._outage.problem is None or (is_file and problem != self._outage.problem)
        is_due = is_new or now - self._outage.reported >= _REPEAT_S
        if is_due and problem != self._outage.problem:
            _log.warning("%s: unavailable: %s", camera.name, problem)
        if not (is_due or (is_file and frame)):
            return
        self._outage.problem = problem
        self._outage.reported = now
        for name, state in self._states.items():
            state.interrupt()
            reading = self._reading(
                name,
                now,
                not is_file,
                position=frame.position if frame else None,
                problem=problem,
                zones=dict.fromkeys(zone.name for zone in self.counter.settings.zones),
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

    def _why_incomplete(self, state: ClassState, is_live: bool) -> str | None:
        if not state.lines:
            return None
        if is_live and self._ledger and self._ledger.fault:
            return "their file cannot be written"
        return state.lines.why_incomplete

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
