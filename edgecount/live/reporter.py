"""Deciding what is reported: a count only while its camera can be believed, else why not."""

import logging
import math
import threading
import time
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from edgecount.analytics.zones import Zoned
from edgecount.cameras.camera import Camera
from edgecount.cameras.frames import Frame
from edgecount.live.camera_counter import CameraCounter, Prepared
from edgecount.live.outputs.base import Output, View

_REPEAT_S = 5.0
_log = logging.getLogger(__name__)


@dataclass
class _Outage:
    problem: str | None = None
    seen: float = -math.inf
    """The last time at which the camera was known to be unavailable."""
    reported: float = -math.inf


class Reporter:
    """Threads may share it."""

    def __init__(self) -> None:
        self.outputs: list[Output] = []
        self._outages: WeakKeyDictionary[Camera, _Outage] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def counted(
        self, counter: CameraCounter, frame: Frame, prepared: Prepared, zoned: Zoned
    ) -> None:
        with self._lock:
            outage = self._outages.setdefault(camera := counter.camera, _Outage())
            # The camera may have failed while this frame was being counted.
            if camera.is_live and (
                frame.arrived <= outage.seen or camera.problem(time.monotonic())
            ):
                return
            if outage.problem:
                _log.info("%s: counting again", camera.name)
                outage.problem = None
            reading = counter.reading(frame, zoned)
            for output in self.outputs:
                output.offer(reading, View(prepared.tiles.picture, zoned.result, counter.settings))

    def unavailable(self, counter: CameraCounter, problem: str, frame: Frame | None = None) -> None:
        """`frame` is the one that could not be counted, if the problem is a frame's."""
        with self._lock:
            now, outage = time.monotonic(), self._outages.setdefault(counter.camera, _Outage())
            outage.seen = max(outage.seen, frame.arrived if frame else now)
            is_file = not counter.camera.is_live
            # A live camera's next repeat tells of another cause, but a file may have ended by then.
            is_new = outage.problem is None or (is_file and problem != outage.problem)
            if problem != outage.problem and (is_new or now - outage.reported >= _REPEAT_S):
                _log.warning("%s: unavailable: %s", counter.camera.name, problem)
            is_own_line = is_file and frame is not None
            if is_new or is_own_line or now - outage.reported >= _REPEAT_S:
                outage.problem, outage.reported = problem, now
                for reading in counter.unavailable(problem, frame.position if frame else None):
                    for output in self.outputs:
                        output.offer(reading, None)
