"""What the loop reports."""

import math
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgecount.analytics.crossings import Crossing
from edgecount.analytics.occupancy import Occupancy
from edgecount.analytics.tracker import Tracks
from edgecount.live.events import Event, iso_time
from edgecount.runtime.drawing import points_as_lists
from edgecount.runtime.results import MAY_BE_LOW, in_words

Totals = dict[str, int]
"""A line's crossings so far, as "in" and "out"."""


@dataclass(frozen=True)
class SpaceReading:
    name: str
    occupancy: Occupancy
    doubt: str | None
    alerts: dict[str, bool]
    taken: float
    """By the monotonic clock."""

    def details(self) -> dict[str, Any]:
        return {
            "doubt": self.doubt,
            "may_have_missed": self.occupancy.may_have_missed,
            "alerts": self.alerts,
            "today": msgspec.to_builtins(self.occupancy.today),
            "last_day": msgspec.to_builtins(self.occupancy.last_day),
        }


@dataclass(frozen=True, kw_only=True)
class Reading:
    """One class on one camera. If there is a `problem`, only totals and spaces have numbers."""

    time: float
    """Unix time: when the frame arrived, or the problem was seen."""
    clock_offset: float = 0
    """`time` less the monotonic clock's. It changes only when the device's clock is set."""
    why_mistimed: str | None = None
    """Why `time` may be wrong."""
    is_recording: bool = False
    position: float | None = None
    """Seconds into a file."""
    camera: str
    source: str
    class_name: str
    problem: str | None = None
    count: float | None = None
    may_be_low: bool | None = None
    doubts: tuple[str, ...] = ()
    """Why the numbers may be wrong. Each is a cause, a colon and a remedy."""
    smoothed: float | None = None
    zones: dict[str, float | None] = field(default_factory=dict)
    alerts: dict[str, bool | None] = field(default_factory=dict)
    lines: dict[str, Totals] = field(default_factory=dict)
    crossings: tuple[Crossing, ...] = ()
    """Those that this frame made certain. A live camera's `lines` lag until they are stored."""
    tracks: Tracks | None = None
    """After the last frame that showed something new, if the camera has lines or dwell."""
    dwell: dict[str, float | None] = field(default_factory=dict)
    """By zone: the recent mean stay in seconds, or None if no stay has ended lately."""
    is_turned: bool = False
    """Whether the camera no longer shows the view that its lines, zones and masks were drawn on."""
    why_incomplete: tuple[str, ...] = ()
    """Why crossings may have been missed lately, in the form of `doubts`."""
    spaces: tuple[SpaceReading, ...] = ()
    """Those that have a door on this camera."""
    events: tuple[Event, ...] = ()
    """What has happened since the camera's last reading."""
    size: tuple[int, int] | None = None
    working_size: tuple[int, int] | None = None
    """(width, height) of the frame, and of the frame as the network saw it."""
    points: NDArray[np.float32] | None = None
    backend: str
    precision: str
    model: str = ""

    @property
    def status(self) -> str:
        return "unavailable" if self.problem else "ok"

    @property
    def doubt(self) -> str | None:
        return in_words(self.doubts)

    @property
    def lines_incomplete(self) -> bool | None:
        return bool(self.problem or self.why_incomplete) if self.lines else None

    @property
    def reason(self) -> str | None:
        """Why there is no count, or what is doubtful about it."""
        doubts = [MAY_BE_LOW] if self.may_be_low else []
        doubts += self.doubts
        if self.why_incomplete:
            others = in_words(each for each in self.why_incomplete if each not in self.doubts)
            doubts.append("the lines' totals are incomplete" + (f": {others}" if others else ""))
        for space in self.spaces:
            if space.doubt:
                cause = "" if self.why_incomplete else f": {space.doubt}"
                doubts.append(f"the occupancy of '{space.name}' is doubtful{cause}")
        if self.why_mistimed:
            doubts.append(f"the time may be wrong: {self.why_mistimed}")
        return self.problem or in_words(doubts)

    def as_line(self, with_points: bool = False) -> dict[str, Any]:
        width, height = self.size or (None, None)
        working_width, working_height = self.working_size or (None, None)
        line: dict[str, Any] = {
            "time": iso_time(self.time),
            "position": None if self.position is None else round(self.position, 3),
            "camera": self.camera,
            "source": self.source,
            "class": self.class_name,
            "status": self.status,
            "reason": self.reason,
            "count": self.count,
            "may_be_low": self.may_be_low,
            "doubt": self.doubt,
            "smoothed": self.smoothed,
            "zones": self.zones,
            "dwell": self.dwell,
            "alerts": self.alerts,
            "lines": self.lines,
            "lines_incomplete": self.lines_incomplete,
            "spaces": {space.name: space.occupancy.inside for space in self.spaces},
            "space_details": {space.name: space.details() for space in self.spaces},
            "width": width,
            "height": height,
            "working_width": working_width,
            "working_height": working_height,
            "backend": self.backend,
            "precision": self.precision,
            "model": self.model,
        }
        if with_points and self.points is not None:
            line["points"] = points_as_lists(self.points)
        return line


class NewSpaceReadings:
    """Several cameras bring a space's readings, so an output may get one twice, or too late."""

    def __init__(self) -> None:
        self._taken: dict[str, float] = {}

    def of(self, reading: Reading) -> list[SpaceReading]:
        new = [s for s in reading.spaces if s.taken > self._taken.get(s.name, -math.inf)]
        self._taken.update((space.name, space.taken) for space in new)
        return new
