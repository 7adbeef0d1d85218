"""The present state of every camera, for the page, the metrics and the health check."""

import itertools
import sqlite3
from collections import deque
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import timezone
from pathlib import Path

from edgecount.live.camera_counter import CameraCounter
from edgecount.live.history.queries import Range, Reader
from edgecount.live.ledger import Ledger
from edgecount.live.open_site import OpenSite
from edgecount.live.outputs.base import Output, View
from edgecount.live.readings import Reading
from edgecount.live.reporter import Reporter
from edgecount.live.spaces import Space

HISTORY_S = 600


@dataclass
class Panel:
    """One class on one camera."""

    counter: CameraCounter
    class_name: str
    number: int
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


class SiteStatus(Output):
    name = "board"
    """A label in the metrics."""

    def __init__(self) -> None:
        self.counters: list[CameraCounter] = []
        self.outputs: list[Output] = []
        self.reporters: dict[str, Reporter] = {}
        self.spaces: list[Space] = []
        self.history: Path | None = None
        self.is_reload_refused = False
        self._ledger: Ledger | None = None
        self._panels: dict[tuple[str, str], Panel] = {}
        self._numbers = itertools.count()

    @property
    def panels(self) -> list[Panel]:
        return list(self._panels.values())

    def follow(self, site: OpenSite, outputs: list[Output]) -> None:
        """At the start and after a reload. A panel keeps its number and its last minutes."""
        panels = {}
        for counter in site.counters:
            for name in counter.classes:
                key = (counter.camera.name, name)
                panel = self._panels.get(key) or Panel(counter, name, next(self._numbers))
                panels[key] = panel
                if panel.counter.camera is not counter.camera:
                    panel.latest = None
                panel.counter = counter
        self._panels = panels
        self._ledger = site.ledger
        self.counters = site.counters
        self.reporters = site.reporters
        self.spaces = site.spaces
        self.outputs = outputs
        self.history = Path(site.site.history) if site.site.history else None

    def offer(self, reading: Reading, view: View | None) -> None:
        panel = self._panels[reading.camera, reading.class_name]
        panel.latest = (reading, view)
        if reading.problem or not panel.history or abs(reading.time - panel.history[-1][0]) >= 1:
            panel.history.append((reading.time, reading.count))

    def stored_names(self, camera: str) -> dict[str, set[str]]:
        """Of the zones and the lines that have numbers, whether or not the site still has them."""
        names = {"zones": set(), "lines": self._ledger.lines_of(camera) if self._ledger else set()}
        if self.history:
            # A history that cannot be read has no numbers to pass on.
            with (
                suppress(sqlite3.Error),
                closing(Reader(self.history, Range([], timezone.utc))) as reader,
            ):
                for series in reader.series(camera, None):
                    if series.name:
                        names["lines" if series.is_line else "zones"].add(series.name)
        return names

    def is_turned(self, counter: CameraCounter) -> bool:
        panels = (self._panels.get((counter.camera.name, name)) for name in counter.classes)
        return any(panel and panel.latest and panel.latest[0].is_turned for panel in panels)

    def is_counting(self, counter: CameraCounter) -> bool:
        panels = (self._panels.get((counter.camera.name, name)) for name in counter.classes)
        return all(panel and panel.counted for panel in panels)
