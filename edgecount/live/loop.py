"""The loop: one thread prepares the next frame while another counts, and a third watches."""

import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import av

from edgecount.cameras.frames import Converter, Frame
from edgecount.cameras.visibility import VisibilityCheck
from edgecount.live.camera_counter import CameraCounter, Prepared
from edgecount.live.reporter import Reporter
from edgecount.runtime.errors import NonFiniteError, PictureError, first_line

_TICK_S = 0.1
# The engine has stalled if a frame takes this many times as long as any recent one, and this long.
_STALL_FACTOR, _LEAST_STALL_S, _FIRST_STALL_S = 5, 8.0, 120.0
_RECENT_FRAMES = 200

Observe = Callable[[str, float], None]
"""Takes a stage's name and its seconds."""


@dataclass(frozen=True)
class _Job:
    counter: CameraCounter
    frame: Frame
    prepared: Prepared | str
    """Or why the frame cannot be counted."""


class Loop:
    def __init__(
        self,
        counters: list[CameraCounter],
        reporter: Reporter,
        changed: threading.Condition,
        observe: Observe,
    ) -> None:
        self._counters, self._reporter = counters, reporter
        self._changed, self._observe = changed, observe
        self._last_turns = dict.fromkeys(counters, -math.inf)
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        # One frame is counted and one waits. Any more would only grow old.
        self._room = threading.Semaphore(2)
        self._stopping, self._finished = threading.Event(), threading.Event()
        self.is_handing_over = False
        self._failure: BaseException | None = None
        self._counting_since: float | None = None
        self._recent_seconds: deque[float] = deque(maxlen=_RECENT_FRAMES)
        self._in_hand = dict.fromkeys(counters, 0)
        self._threads = [
            threading.Thread(target=self._guarded, args=(work,), name=work.__name__, daemon=True)
            for work in (self._prepare_frames, self._count_frames)
        ]

    def run(self, should_stop: Callable[[], bool], heartbeat: Callable[[], None]) -> None:
        """Returns when told to, after `hand_over`, or when all sources were files that ended."""
        for thread in self._threads:
            thread.start()
        try:
            while not should_stop() and not self._finished.is_set():
                # Before Python 3.11, an event's timeout goes by the wall clock, which may be set.
                time.sleep(_TICK_S)
                now = time.monotonic()
                has_stalled = self._has_stalled(now)
                for counter in self._counters:
                    if problem := self._problem(counter, now, has_stalled):
                        self._reporter.unavailable(counter, problem)
                        self._waive_rate(counter)
                if not has_stalled:
                    heartbeat()
        finally:
            self._stopping.set()
            self._jobs.put(None)
            self._room.release()
            with self._changed:
                self._changed.notify_all()
        if self._failure:
            raise self._failure

    def hand_over(self) -> None:
        """Count the frames in hand, and take no more. The cameras stay connected."""
        with self._changed:
            self.is_handing_over = True
            self._changed.notify_all()

    def join(self, timeout: float) -> bool:
        """Whether the engine is no longer in use."""
        deadline = time.monotonic() + timeout
        joins = [thread.join for thread in self._threads]
        for join in (*joins, *(counter.camera.join for counter in self._counters)):
            join(max(deadline - time.monotonic(), 0))
        return not any(thread.is_alive() for thread in self._threads)

    def _problem(self, counter: CameraCounter, now: float, has_stalled: bool) -> str | None:
        camera = counter.camera
        if camera.is_live:
            return camera.problem(now) or ("the engine has stalled" if has_stalled else None)
        with self._changed:
            is_over = camera.has_ended and not camera.has_frame and not self._in_hand[counter]
        # Among live cameras the loop goes on, and the file's last count must not stay on show.
        goes_on = any(other.camera.is_live for other in self._counters)
        return (camera.error or "the file has ended") if is_over and goes_on else None

    def _has_stalled(self, now: float) -> bool:
        since, recent = self._counting_since, self._recent_seconds.copy()
        limit = max(_STALL_FACTOR * max(recent), _LEAST_STALL_S) if recent else _FIRST_STALL_S
        return since is not None and now - since > limit

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except BaseException as error:
            # After a GPU's error only a new process can be trusted.
            self._failure = error
            self._finished.set()

    def _prepare_frames(self) -> None:
        preparers = {counter: _Preparer(counter) for counter in self._counters}
        while self._room.acquire() and (turn := self._next_turn()):
            counter, frame = turn
            started = time.monotonic()
            self._jobs.put(_Job(counter, frame, preparers[counter].prepare(frame)))
            self._observe("prepare", time.monotonic() - started)
        self._jobs.put(None)

    def _next_turn(self) -> tuple[CameraCounter, Frame] | None:
        """The camera that has waited longest, of those that have a frame and are due."""
        with self._changed:
            while not (self._stopping.is_set() or self.is_handing_over):
                now = time.monotonic()
                waiting = [counter for counter in self._counters if counter.camera.has_frame]
                if not waiting and all(counter.camera.has_ended for counter in self._counters):
                    break
                delays = {counter: self._delay(counter, now) for counter in waiting}
                if due := [counter for counter, delay in delays.items() if delay <= 0]:
                    counter = min(due, key=self._last_turns.__getitem__)
                    self._last_turns[counter] = now
                    self._in_hand[counter] += 1
                    return counter, counter.camera.take()
                self._changed.wait(min(delays.values(), default=None))
        return None

    def _delay(self, counter: CameraCounter, now: float) -> float:
        camera = counter.camera
        if not camera.is_live:
            # A file can wait for a slow output, and so loses nothing.
            return _TICK_S / 10 if any(output.is_behind for output in self._reporter.outputs) else 0
        return self._last_turns[counter] + 1 / (camera.settings.rate or math.inf) - now

    def _waive_rate(self, counter: CameraCounter) -> None:
        """A camera's first count after an outage is due at once."""
        if counter.camera.is_live:
            self._last_turns[counter] = -math.inf

    def _count_frames(self) -> None:
        while (job := self._jobs.get()) and not self._stopping.is_set():
            if isinstance(job.prepared, str):
                self._reporter.unavailable(job.counter, job.prepared, job.frame)
                self._waive_rate(job.counter)
            else:
                self._count(job.counter, job.frame, job.prepared)
            with self._changed:
                self._in_hand[job.counter] -= 1
            self._room.release()
        for counter in self._counters:
            if counter.camera.has_ended and counter.camera.error:
                self._reporter.unavailable(counter, counter.camera.error)
        self._finished.set()

    def _count(self, counter: CameraCounter, frame: Frame, prepared: Prepared) -> None:
        try:
            for one_pass in counter.passes:
                self._counting_since = started = time.monotonic()
                counted = counter.count(frame, prepared, one_pass)
                self._recent_seconds.append(seconds := time.monotonic() - started)
                self._observe("count", seconds)
                for zoned in counted:
                    self._reporter.counted(counter, frame, prepared, zoned)
            self._observe("frame_to_count", time.monotonic() - frame.arrived)
        except NonFiniteError as error:
            self._reporter.unavailable(counter, str(error), frame)
        finally:
            self._counting_since = None


class _Preparer:
    def __init__(self, counter: CameraCounter) -> None:
        self._counter, self._converter = counter, Converter()
        self._visibility = VisibilityCheck(plain_view=counter.camera.settings.plain_view)

    def prepare(self, frame: Frame) -> Prepared | str:
        try:
            return frame.problem(self._visibility) or self._counter.prepare(
                self._converter.for_pipeline(frame, self._counter.pipeline)
            )
        except (PictureError, av.FFmpegError) as error:
            return first_line(error)
