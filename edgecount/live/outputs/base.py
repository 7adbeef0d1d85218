"""The contract of an output, and the bounded queue and thread behind most of them."""

import hashlib
import math
import re
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass

from PIL import Image, ImageDraw

from edgecount.analytics.settings import Zone
from edgecount.live.readings import Reading
from edgecount.live.site import CameraSettings
from edgecount.runtime.errors import first_line
from edgecount.runtime.images import Pixels, as_image
from edgecount.runtime.results import Result

_HUNG_S = 5.0


@dataclass(frozen=True)
class View:
    """The frame behind a reading."""

    pixels: Pixels
    result: Result
    settings: CameraSettings

    def drawn(self) -> Image.Image:
        image = self.result.draw(as_image(self.pixels))
        pen = ImageDraw.Draw(image)
        for shape in (*self.settings.zones, *self.settings.masks):
            corners = [(x * image.width, y * image.height) for x, y in shape.polygon]
            colour = "#00e0ff" if isinstance(shape, Zone) else "#909090"
            pen.line([*corners, corners[0]], colour, max(2, image.width // 400))
        for line in self.settings.lines:
            ends = [(x * image.width, y * image.height) for x, y in line.points]
            pen.line(ends, "#ffd60a", max(2, image.width // 400))
        return image


class Output(ABC):
    name: str
    unit = "readings"
    """What it writes."""
    dropped = 0
    """Those that did not fit into the queue, could not be written, or were left at the end."""

    @property
    def fault(self) -> str | None:
        """Why it fails at present. For the log alone, since it may name a path or a host."""
        return None

    @property
    def is_behind(self) -> bool:
        return False

    @abstractmethod
    def offer(self, reading: Reading, view: View | None) -> None:
        """Returns at once, and never raises."""

    def start(self) -> None:  # noqa: B027
        """Begin to write."""

    def discard(self) -> None:  # noqa: B027
        """It will not be started after all."""

    def finish(self) -> None:  # noqa: B027
        """Nothing more will come."""

    def wait(self, timeout: float) -> bool:
        """Whether everything has been written, after `finish`."""
        return True

    def abandon(self) -> None:  # noqa: B027
        """What has not been written by now is lost."""


class QueuedOutput(Output):
    """Writes on a thread of its own. When the queue is full, the oldest reading goes."""

    capacity = 1000
    wants_views = False
    settle_s = 3
    """An output that loses every other reading must not pass for healthy half the time."""

    def __init__(self) -> None:
        self._queue: deque[tuple[Reading, View | None]] = deque(maxlen=self.capacity)
        self._changed = threading.Condition()
        self._is_finishing = False
        self._writing_since: float | None = None
        self._loss: str | None = None
        self._last_loss = -math.inf
        self._has_written_since_loss = True
        self._thread = threading.Thread(target=self._work, name=self.name, daemon=True)

    @abstractmethod
    def write(self, reading: Reading, view: View | None) -> None:
        """Raises if the reading is lost."""

    def has_use_for(self, reading: Reading, view: View | None) -> bool:
        """A reading that needs no writing does not show that the output works."""
        return True

    def close(self) -> None:
        """Called after the last `write`."""

    @property
    def is_behind(self) -> bool:
        return len(self._queue) >= self.capacity // 4

    @property
    def fault(self) -> str | None:
        with self._changed:
            now = time.monotonic()
            if self._writing_since is not None and now - self._writing_since > _HUNG_S:
                return f"a write has been waiting for more than {_HUNG_S:g} seconds"
            is_over = self._has_written_since_loss and now - self._last_loss > self.settle_s
            return None if is_over else self._loss

    def offer(self, reading: Reading, view: View | None) -> None:
        with self._changed:
            if len(self._queue) == self.capacity:
                self._lose(f"it is too slow, and loses {self.unit}")
            self._queue.append((reading, view if self.wants_views else None))
            self._changed.notify()

    def start(self) -> None:
        self._thread.start()

    def finish(self) -> None:
        with self._changed:
            self._is_finishing = True
            self._changed.notify()

    def wait(self, timeout: float) -> bool:
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def abandon(self) -> None:
        with self._changed:
            if self._thread.is_alive():
                why = self.fault or "it did not finish in time"
                self._lose_waiting(why)
                if self._writing_since is not None:
                    self._lose(why)

    def _work(self) -> None:
        while item := self._next():
            try:
                if self.has_use_for(*item):
                    self.write(*item)
                    self._has_written_since_loss = True
            except Exception as error:  # A full disk must not stop the counting.
                self._lose(first_line(error))
        try:
            self.close()
        except Exception as error:
            self._lose(first_line(error))

    def _next(self) -> tuple[Reading, View | None] | None:
        with self._changed:
            self._writing_since = None
            self._changed.wait_for(lambda: self._queue or self._is_finishing)
            if not self._queue:
                return None
            self._writing_since = time.monotonic()
            return self._queue.popleft()

    def _lose_waiting(self, why: str) -> None:
        with self._changed:
            self._lose(why, len(self._queue))
            self._queue.clear()

    def _lose(self, why: str, readings: int = 1) -> None:
        with self._changed:
            self.dropped += readings
            self._loss, self._last_loss = why, time.monotonic()
            self._has_written_since_loss = False


def slug(name: str) -> str:
    """For topics and file names: a plain name as it is, any other with a hash to tell it apart."""
    if re.fullmatch(r"[a-z0-9_-]{1,40}", name):
        return name
    digest = hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:6]
    return f"{re.sub(r'[^a-z0-9]+', '_', name.lower())[-33:].strip('_')}-{digest}".lstrip("-")
