"""What an audit keeps of a recording's readings. It does not grow with the recording's length."""

from collections import Counter
from dataclasses import dataclass

from edgecount.analytics.crossings import Crossing
from edgecount.analytics.settings import Line
from edgecount.live.audit.totals import LineTotals
from edgecount.live.audit.traffic import Traffic
from edgecount.live.outputs.base import Output, View
from edgecount.live.readings import Reading

MOST_LISTED = 10_000
_MOST_MARKS = 50


@dataclass(frozen=True, eq=False)
class Passage:
    """One crossing."""

    position: float
    """Seconds into the recording."""
    class_name: str
    crossing: Crossing


@dataclass(frozen=True)
class Mark:
    """A reason to doubt the totals."""

    cause: str
    position: float | None
    """At which it first came. None if it is about the whole recording."""
    is_uncounted: bool
    """Whether frames could not be counted for it."""

    def __str__(self) -> str:
        return f"frames were not counted: {self.cause}" if self.is_uncounted else self.cause


class Findings(Output):
    name = "audit"

    def __init__(self, lines: list[Line]) -> None:
        self.passages: list[Passage] = []
        """The first `MOST_LISTED`, in the order in which they became certain."""
        self.traffic = Traffic(lines)
        self.frames = 0
        """Those that were counted."""
        self.uncounted_frames = 0
        self.first_position: float | None = None
        """Of a frame that was counted."""
        self.position = 0.0
        self.last_counted: dict[str, Reading] = {}
        """By class."""
        self._marks: dict[str, Mark] = {}
        self._frames_seen: Counter[tuple[str, bool]] = Counter()

    @property
    def marks(self) -> list[Mark]:
        return list(self._marks.values())

    def totals(self, line: str, class_name: str | None = None) -> LineTotals:
        """As `watch` gives them. Without a class, those of all classes together."""
        readings = self.last_counted.items()
        own = [each.lines[line] for name, each in readings if class_name in (None, name)]
        return LineTotals(sum(each["in"] for each in own), sum(each["out"] for each in own))

    def offer(self, reading: Reading, view: View | None) -> None:
        for cause in _causes_in(reading):
            if cause not in self._marks and len(self._marks) < _MOST_MARKS:
                self._marks[cause] = Mark(cause, reading.position, bool(reading.problem))
        if reading.position is None:
            return
        self.position = reading.position
        self._count_frame(reading)
        if reading.problem:
            return
        if self.first_position is None:
            self.first_position = reading.position
        self.last_counted[reading.class_name] = reading
        if reading.tracks:
            self.traffic.update(reading.class_name, reading.tracks)
        for crossing in reading.crossings[: MOST_LISTED - len(self.passages)]:
            position = max(reading.position - crossing.seconds_ago, 0)
            self.passages.append(Passage(position, reading.class_name, crossing))

    def finish(self) -> None:
        self.traffic.end_tracks()

    def _count_frame(self, reading: Reading) -> None:
        """Each frame has a reading for each class."""
        key = (reading.class_name, reading.problem is None)
        self._frames_seen[key] += 1
        if reading.problem:
            self.uncounted_frames = max(self.uncounted_frames, self._frames_seen[key])
        else:
            self.frames = max(self.frames, self._frames_seen[key])


def _causes_in(reading: Reading) -> list[str]:
    if reading.problem:
        return [reading.problem]
    # It holds the doubts about the view too.
    return list(reading.why_incomplete)
