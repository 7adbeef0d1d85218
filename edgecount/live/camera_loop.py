"""One camera's threads. A frame goes one way through them: prepare, count, report.

They share nothing with other cameras' threads but the turns, and reporting is no part of a turn.
So a camera that waits for an output, or has many tracks, holds up no other.
"""

import math
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

import av

from edgecount.cameras.frames import Frame
from edgecount.live.camera_counter import Prepared
from edgecount.live.publisher import Publisher
from edgecount.live.reporter import Reporter
from edgecount.live.turns import Turns
from edgecount.runtime.errors import BackendError, PictureError, first_line

_FRAMES_IN_HAND = 3
"""One for each thread."""
_POLL_S = 0.1
# The share of an interval by which a count may come sooner, after one that was late.
_CATCHING_UP = 0.05

Observe = Callable[[str, float], None]
"""Takes a stage's name and its seconds."""


def next_due(arrived: float, started: float, rate: float, has_dropped: bool) -> float:
    """When the next count may start, after that of a frame with these times in seconds.

    Where all frames are counted, as when only key frames are decoded, delays must not add up.
    """
    waited_s = 0 if has_dropped else started - arrived
    return started + 1 / rate - min(waited_s, _CATCHING_UP / rate)


class CameraLoop:
    def __init__(
        self, reporter: Reporter, turns: Turns, publisher: Publisher, observe: Observe
    ) -> None:
        self.counter = reporter.counter
        self.camera = reporter.counter.camera
        self.failure: BaseException | None = None
        self._reporter = reporter
        self._turns = turns
        self._publisher = publisher
        self._observe = observe
        self._last_turn = -math.inf
        self._due = -math.inf
        self._dropped = 0
        self._was_interrupted = False
        self._room = threading.Semaphore(_FRAMES_IN_HAND)
        # Each has one writer.
        self._frames_begun = 0
        self._frames_done = 0
        self._draining = threading.Event()
        # The second of a pair may be why the frame cannot be counted. None ends a queue's thread.
        self._to_count: queue.SimpleQueue[tuple[Frame, Prepared | str] | None] = queue.SimpleQueue()
        self._to_report: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._preparing = threading.Thread(target=self._prepare_all, name="prepare", daemon=True)
        self._counting = threading.Thread(target=self._count_all, name="count", daemon=True)
        self._reporting = threading.Thread(target=self._report_all, name="report", daemon=True)

    def start(self) -> None:
        for thread in (self._preparing, self._counting, self._reporting):
            thread.start()

    @property
    def has_played_all(self) -> bool:
        """Whether the source is a recording, and its last frame has been reported."""
        return self.camera.is_exhausted and self._frames_done == self._frames_begun

    @property
    def is_drained(self) -> bool:
        return not self._counting.is_alive() and self._frames_done == self._frames_begun

    def report_unavailable(self, problem: str, frame: Frame | None = None) -> None:
        """`frame` is the one that could not be counted, if the problem is a frame's."""
        self._was_interrupted = True
        if self.camera.is_live:
            # The first count after an outage is due at once.
            self._last_turn = -math.inf
            self._due = -math.inf
        self._to_report.put(partial(self._reporter.unavailable, problem, frame, self._publisher))

    def drain(self) -> None:
        """Take no more frames, but finish those in hand. The camera stays connected."""
        self._draining.set()

    def end(self) -> None:
        """Report what has been counted by now, and no more."""
        self.drain()
        self._to_report.put(None)
        self._room.release()

    def has_reported(self, timeout: float) -> bool:
        """After `end`: whether nothing more will be offered to the outputs."""
        self._reporting.join(timeout)
        return not self._reporting.is_alive()

    def has_counted(self, timeout: float) -> bool:
        """After `end`: whether the scheduler is no longer in use."""
        self._counting.join(timeout)
        return not self._counting.is_alive()

    def _prepare_all(self) -> None:
        while self._room.acquire() and self._wait_until_due():
            self._turns.take(self._last_turn)
            # Before the frame is taken, or a recording could seem over with one in hand.
            self._frames_begun += 1
            if not self._pass_on_frame():
                self._end_turn()
        self._to_count.put(None)

    def _wait_until_due(self) -> bool:
        """Returns False if no more frames are wanted."""
        while not self._draining.is_set():
            if self.camera.wait_for_frame(_POLL_S):
                delay = self._due - time.monotonic()
                if delay <= 0:
                    return True
                # Before Python 3.11, an event's timeout goes by the wall clock, which may be set.
                time.sleep(min(delay, _POLL_S))
        return False

    def _pass_on_frame(self) -> bool:
        """Returns False if there was none after all."""
        frame = None if self._draining.is_set() else self.camera.take()
        if frame is None:
            return False
        started = time.monotonic()
        self._last_turn = started
        # A recording has been thinned to its rate already.
        if self.camera.is_live and (rate := self.counter.settings.rate):
            has_dropped = self.camera.dropped != self._dropped
            self._dropped = self.camera.dropped
            self._due = next_due(frame.arrived, started, rate, has_dropped)
        with self._noting_failure():
            self._to_count.put((frame, self._prepared(frame)))
            self._observe("prepare", time.monotonic() - started)
            return True
        return False

    def _prepared(self, frame: Frame) -> Prepared | str:
        try:
            with self.counter.scheduler.watching_host():
                return self.counter.prepare(frame)
        except (PictureError, av.FFmpegError) as error:
            return first_line(error)
        except BackendError as error:
            return self._unless_fatal(error)

    def _unless_fatal(self, error: BackendError) -> str:
        if self.counter.scheduler.failure:
            raise error
        return str(error)

    def _count_all(self) -> None:
        for frame, prepared in iter(self._to_count.get, None):
            with self._noting_failure():
                self._count(frame, prepared)
            self._end_turn()

    def _count(self, frame: Frame, prepared: Prepared | str) -> None:
        if isinstance(prepared, str):
            self.report_unavailable(prepared, frame)
            return
        if self._was_interrupted:
            self._was_interrupted = False
            self.counter.forget()
        try:
            for one_pass in self.counter.passes:
                started = time.monotonic()
                counted = self.counter.count(prepared, one_pass)
                self._observe("count", time.monotonic() - started)
                for zoned in counted:
                    self._to_report.put(
                        partial(self._reporter.counted, frame, prepared, zoned, self._publisher)
                    )
        except BackendError as error:
            self.report_unavailable(self._unless_fatal(error), frame)
        else:
            self._to_report.put(partial(self._observe_age, frame))

    def _end_turn(self) -> None:
        self._turns.give_back()
        self._to_report.put(self._make_room)

    def _report_all(self) -> None:
        for report in iter(self._to_report.get, None):
            # A recording may rightly wait for an output.
            watched = self.counter.scheduler.watching_host if self.camera.is_live else nullcontext
            with self._noting_failure(), watched():
                report()

    def _observe_age(self, frame: Frame) -> None:
        self._observe("frame_to_count", time.monotonic() - frame.arrived)

    def _make_room(self) -> None:
        self._frames_done += 1
        self._room.release()

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        """The threads go on to their ends, so that they give their turns back."""
        try:
            yield
        except BaseException as error:
            self.failure = self.failure or error
            self.drain()
