"""One reader per source. A live camera offers its newest frame, and a recording every frame."""

import math
import random
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

import av

from edgecount.cameras.frames import Frame
from edgecount.cameras.secrets import shown_source
from edgecount.cameras.settings import SourceSettings
from edgecount.cameras.sources.source import Source, is_file
from edgecount.cameras.sources.thinning import tick_of
from edgecount.cameras.visibility import VisibilityCheck
from edgecount.cameras.waiting import WaitingFrames
from edgecount.memory import release_memory
from edgecount.runtime.errors import EdgecountError, SourceError

_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.25, 2.5
_START_GRACE_S = 3.0
_GOOD_VIEW_CHECK_S, _BAD_VIEW_CHECK_S = 1.0, 0.5


class Camera:
    """Its thread reads the source. One other may take its frames."""

    def __init__(self, settings: SourceSettings) -> None:
        self.settings = settings
        self.name = settings.name
        self.shown_source = shown_source(settings.source)
        self.is_live = not is_file(settings.source)
        """A URL counts as live until it turns out to be a recording."""
        self.frames = 0
        self.reconnects = 0
        self.last_frame: float | None = None
        """When the newest frame arrived, by the monotonic clock."""
        self.error: str | None = None
        self.has_ended = False
        self._source = Source(settings)
        self._changed = threading.Condition()
        self._waiting = WaitingFrames()
        self._visibility = VisibilityCheck(plain_view=settings.plain_view)
        self._checking = threading.Lock()
        self._last_good_view = -math.inf
        self._view_problem: str | None = None
        self._may_turn_live = False
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._read, name="camera", daemon=True)

    def configure(self, settings: SourceSettings, *, keeps_bursts: bool) -> None:
        """`settings` may differ from the present ones in anything but their `connection`."""
        self.settings = settings
        self._source.rate = settings.rate
        self._waiting.keeps_bursts = keeps_bursts

    def start(self) -> None:
        self._started = time.monotonic()
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        with self._changed:
            self._changed.notify_all()

    def join(self, timeout: float) -> None:
        self._thread.join(timeout)

    @property
    def dropped(self) -> int:
        """Frames that gave way to newer ones."""
        return self._waiting.dropped

    @property
    def is_exhausted(self) -> bool:
        """Whether it is a recording, and its last frame has been taken."""
        with self._changed:
            return self.has_ended and not self._waiting

    def wait_for_frame(self, timeout: float) -> bool:
        """Whether one can be taken. The wait also ends when the source does, or is stopped."""
        with self._changed:
            if not self._waiting:
                self._changed.wait(timeout)
            return bool(self._waiting)

    def take(self) -> Frame | None:
        with self._changed:
            self._changed.notify_all()
            return self._waiting.take()

    def frame_problem(self, frame: Frame) -> str | None:
        """Why one of its frames cannot be counted."""
        if frame.is_damaged:
            return "the frame is damaged"
        with self._checking:
            problem = self._visibility.problem(frame.video)
            if problem is None:
                self._last_good_view = frame.arrived
        return problem

    def problem(self, now: float) -> str | None:
        """Why no count from this live camera can be believed at present."""
        if now - (self.last_frame or self._started + _START_GRACE_S) > self._source.timeout:
            return self.error or "no new frames"
        return self.error or self._view_problem

    def _read(self) -> None:
        wait = _FIRST_WAIT_S
        while not self._stopping.is_set():
            before = self.frames
            was_open = self._connect()
            if self.is_live:
                self._offer(None)
            else:
                with self._changed:
                    self.has_ended = True
                    self._changed.notify_all()
                if not self._may_turn_live:
                    return
            if was_open:
                release_memory()
            wait = _FIRST_WAIT_S if self.frames > before else min(2 * wait, _LONGEST_WAIT_S)
            # Cameras that fell together should not all knock at once.
            time.sleep(wait * random.uniform(0.7, 1))
            self.reconnects += 1

    def _connect(self) -> bool:
        """Reads for as long as one connection lasts. Returns whether there was one."""
        was_open = False
        try:
            with self._source.connect() as feed:
                was_open = True
                if not feed.is_recording:
                    self.is_live, self.has_ended = True, False
                    self._follow(feed.frames)
                elif self.frames:
                    # As a playlist that has been closed: it has been counted.
                    raise SourceError("the stream ended")
                else:
                    self.is_live, self.error = False, None
                    self._may_turn_live = feed.may_turn_live
                    self._play(feed.frames)
        except Exception as error:  # Whatever a camera does, it is tried again.
            if not self.has_ended:
                self.error = _describe(error)
        return was_open

    def _follow(self, frames: Iterable[Frame]) -> None:
        checked = -math.inf
        for frame in frames:
            if self._stopping.is_set():
                return
            # Counting checks each frame that it takes, but the camera's turn may be far off.
            if not self._view_problem:
                checked = max(checked, self._last_good_view)
            every_s = _BAD_VIEW_CHECK_S if self._view_problem else _GOOD_VIEW_CHECK_S
            if frame.arrived - checked >= every_s:
                checked = frame.arrived
                self._view_problem = self.frame_problem(frame)
            self.frames += 1
            self.last_frame = frame.arrived
            self.error = None
            self._offer(None if self._view_problem else frame)

    def _thinned(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        last_tick = -1
        for index, frame in enumerate(frames):
            # Thinning by times that are a guess could leave far fewer frames than were asked for.
            rate = self.settings.rate if frame.is_timed else None
            tick = tick_of(frame.clock, rate) if rate else index
            if tick != last_tick:
                yield frame
            last_tick = tick

    def _play(self, frames: Iterable[Frame]) -> None:
        for frame in _with_last_marked(self._thinned(frames)):
            with self._changed:
                self._changed.wait_for(lambda: not self._waiting or self._stopping.is_set())
            if self._stopping.is_set():
                return
            self.frames += 1
            self.last_frame = time.monotonic()
            self._offer(replace(frame, arrived=self.last_frame))

    def _offer(self, frame: Frame | None) -> None:
        with self._changed:
            if frame:
                self._waiting.add(frame, self.settings.rate)
            else:
                self._waiting.clear()
            self._changed.notify_all()


def _with_last_marked(frames: Iterator[Frame]) -> Iterator[Frame]:
    """Also where an error ends them."""
    held = next(frames, None)
    while held:
        try:
            following = next(frames, None)
        except Exception:
            yield replace(held, is_last=True)
            raise
        yield held if following else replace(held, is_last=True)
        held = following


def _describe(error: Exception) -> str:
    """Only our own messages and stock phrases, since any other may quote the URL."""
    if isinstance(error, av.ExitError):
        return "no answer in time"
    if isinstance(error, EdgecountError):
        return str(error)
    return getattr(error, "strerror", None) or type(error).__name__
