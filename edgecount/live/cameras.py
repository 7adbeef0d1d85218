"""One reader per source. A live camera offers its newest frame, and a file every frame."""

import math
import random
import threading
import time
from abc import ABC, abstractmethod
from contextlib import closing
from itertools import chain

import av

from edgecount.live.decoder import Decoder
from edgecount.live.frames import Converter, Frame
from edgecount.live.memory import release_memory
from edgecount.live.newest import new_frames
from edgecount.live.secrets import Secrets
from edgecount.live.site import CameraSettings
from edgecount.live.sources import is_file, open_source
from edgecount.runtime.errors import SourceError, first_line

BLANK = "the picture is blank"

_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.25, 2.5
_START_GRACE_S = 3.0
_BLANK_CHECK_S = 0.5


class Camera(ABC):
    """`changed` guards the offered frame, and is notified when there is a new one."""

    is_live: bool

    def __init__(
        self, settings: CameraSettings, secrets: Secrets, changed: threading.Condition
    ) -> None:
        self.settings = settings
        self.name = settings.name
        self.shown_source = secrets.hide(settings.source) if self.is_live else settings.source
        self.frames = self.dropped = self.reconnects = 0
        self.last_frame: float | None = None
        """When the newest frame arrived, by the monotonic clock."""
        self.error: str | None = None
        self.has_ended = False
        self._secrets, self._changed = secrets, changed
        self._offered: Frame | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._read, name="camera", daemon=True)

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
    def has_frame(self) -> bool:
        return self._offered is not None

    def take(self) -> Frame:
        """Call with `changed` held, if `has_frame`."""
        frame, self._offered = self._offered, None
        assert frame is not None
        self._changed.notify_all()
        return frame

    def problem(self, now: float) -> str | None:
        """Why no count from this camera can be believed at present."""
        return None

    def _offer(self, frame: Frame | None) -> None:
        with self._changed:
            self.dropped += self._offered is not None
            self._offered = frame
            self._changed.notify_all()

    def _describe(self, error: Exception) -> str:
        # FFmpeg's full message repeats the URL.
        text = error.strerror if isinstance(error, av.FFmpegError) else first_line(error)
        return (
            "no answer in time"
            if isinstance(error, av.ExitError)
            else self._secrets.hide(text or "")
        )

    @abstractmethod
    def _read(self) -> None: ...


class LiveCamera(Camera):
    is_live = True
    _is_blank = _was_open = False

    def problem(self, now: float) -> str | None:
        if now - (self.last_frame or self._started + _START_GRACE_S) > self.settings.timeout:
            return self.error or "no new frames"
        return self.error or (BLANK if self._is_blank else None)

    def _read(self) -> None:
        wait, converter = _FIRST_WAIT_S, Converter()
        while not self._stopping.is_set():
            before = self.frames
            try:
                self._follow(converter)
            except Exception as error:  # Whatever a camera does, it is tried again.
                self.error = self._describe(error)
            self._offer(None)
            if self._was_open:
                self._was_open = False
                release_memory()
            wait = _FIRST_WAIT_S if self.frames > before else min(2 * wait, _LONGEST_WAIT_S)
            # Cameras that fell together should not all knock at once.
            time.sleep(wait * random.uniform(0.7, 1))
            self.reconnects += 1

    def _follow(self, converter: Converter) -> None:
        checked = -math.inf
        with (
            open_source(self.settings) as container,
            closing(new_frames(container, self.settings.timeout)) as frames,
        ):
            self._was_open = True
            for frame in frames:
                if self._stopping.is_set():
                    return
                # Here as well as before counting, since the camera's turn may be far off.
                if frame.arrived - checked >= _BLANK_CHECK_S:
                    checked, self._is_blank = frame.arrived, converter.is_blank(frame)
                self.frames += 1
                self.last_frame, self.error = frame.arrived, None
                self._offer(None if self._is_blank else frame)


class FileCamera(Camera):
    is_live = False

    def _read(self) -> None:
        try:
            self._play()
        except Exception as error:
            self.error = self._describe(error)
        with self._changed:
            self.has_ended = True
            self._changed.notify_all()

    def _play(self) -> None:
        rate, last_tick, start, damaged = self.settings.rate, -1, None, 0
        with open_source(self.settings) as container:
            stream = container.streams.video[0]
            decoded = chain.from_iterable(map(Decoder(stream).decode, container.demux(stream)))
            for index, (video, is_damaged) in enumerate(decoded):
                damaged += is_damaged
                timed = index / (stream.guessed_rate or 25) if video.pts is None else video.time
                start = timed if start is None else start
                position = float(timed - start)
                tick = math.floor(position * rate + 1e-6) if rate else index
                if tick == last_tick:
                    continue
                last_tick = tick
                with self._changed:
                    self._changed.wait_for(lambda: not self.has_frame or self._stopping.is_set())
                if self._stopping.is_set():
                    return
                self.frames += 1
                self.last_frame = time.monotonic()
                self._offer(Frame(video, position=position, is_damaged=is_damaged))
        if damaged or not self.frames:
            raise SourceError(
                f"it has damaged frames: {damaged}" if damaged else "it has no frames"
            )


def make_camera(settings: CameraSettings, secrets: Secrets, changed: threading.Condition) -> Camera:
    return (FileCamera if is_file(settings.source) else LiveCamera)(settings, secrets, changed)
