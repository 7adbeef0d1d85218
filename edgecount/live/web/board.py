"""The present state of every camera, for the page, the metrics and the health check."""

from collections import deque
from dataclasses import dataclass, field

from edgecount.live.camera_counter import CameraCounter
from edgecount.live.outputs.base import Output, View
from edgecount.live.readings import Reading

HISTORY_S = 600


@dataclass
class Panel:
    """One class on one camera."""

    counter: CameraCounter
    class_name: str
    latest: tuple[Reading, View | None] | None = None
    """The frame is in memory only, and goes when the camera is unavailable."""
    history: deque[tuple[float, float | None]] = field(
        default_factory=lambda: deque(maxlen=HISTORY_S)
    )
    """Unix time and count, at most once a second."""

    @property
    def counted(self) -> Reading | None:
        latest = self.latest
        return latest[0] if latest and not latest[0].problem else None


class Board(Output):
    name = "board"

    def __init__(self, counters: list[CameraCounter]) -> None:
        self.counters = counters
        self.panels = [Panel(counter, name) for counter in counters for name in counter.classes]
        self._by_name = {(p.counter.camera.name, p.class_name): p for p in self.panels}

    def offer(self, reading: Reading, view: View | None) -> None:
        panel = self._by_name[reading.camera, reading.class_name]
        panel.latest = (reading, view)
        if reading.problem or not panel.history or abs(reading.time - panel.history[-1][0]) >= 1:
            panel.history.append((reading.time, reading.count))

    def is_counting(self, counter: CameraCounter) -> bool:
        name = counter.camera.name
        return all(self._by_name[name, class_name].counted for class_name in counter.classes)
