"""One class's crossings on one camera, and whether their totals are complete."""

import math
from collections.abc import Iterable

from edgecount.analytics.crossings import Crossing, Crossings
from edgecount.analytics.geometry import LineGeometry
from edgecount.analytics.misses import BEGAN_ANEW, TOO_FEW_FRAMES, MissCheck
from edgecount.analytics.motion import Motion
from edgecount.analytics.tracker import Tracks

OUTAGE = "the camera was unavailable for a while: mend what the log names as the cause"
PANNING = "the whole picture keeps moving one way: fix the camera, with still surroundings in view"

# So that whoever looks once a minute sees it. A recording's totals stay incomplete to its end.
_INCOMPLETE_FOR_S = 60
# On each side of a line, in sizes of the object, and at most this share of the frame's longer side.
_LEAST_ROOM = 2.0
_AMPLE_ROOM = 0.07


def lacks_room(geometry: LineGeometry, line: str, size: float) -> bool:
    """Whether it is too near the frame's edge for objects of that size, in pixels."""
    return geometry.room(line) < min(_LEAST_ROOM * size, _AMPLE_ROOM * max(geometry.frame_size))


class LineCounter:
    def __init__(self, line_count: int, has_earlier_totals: bool = False) -> None:
        """Earlier totals mean that there was a time in which nobody counted."""
        self._crossings = Crossings(line_count)
        self._misses = MissCheck()
        self._was_restarted = has_earlier_totals
        self._marked_until: dict[str, float] = {}
        self._causes: list[str] = []

    @property
    def why_incomplete(self) -> tuple[str, ...]:
        """Why crossings may have been missed lately: each cause, a colon and its remedy."""
        return tuple(self._marked_until)

    def update(
        self, tracks: Tracks, motion: Motion, geometry: LineGeometry, follows_outage: bool
    ) -> list[Crossing]:
        crossings = self._crossings.update(tracks, geometry)
        if cause := self._misses.cause(tracks, motion, geometry):
            self._causes.append(OUTAGE if follows_outage and cause == TOO_FEW_FRAMES else cause)
        if motion.is_panning:
            self._causes.append(PANNING)
        for crossing in crossings:
            if lacks_room(geometry, crossing.line, crossing.size):
                self._causes.append(
                    f"the line '{crossing.line}' is too near the picture's edge: move it inwards"
                )
        return crossings

    def review(self, other_causes: Iterable[str], clock: float, *, is_live: bool) -> None:
        """After every frame, also one that was not followed."""
        if self._was_restarted and is_live:
            self._causes.append(BEGAN_ANEW)
        self._was_restarted = False
        marks = {cause: until for cause, until in self._marked_until.items() if until > clock}
        for cause in (*self._causes, *other_causes):
            marks[cause] = clock + (_INCOMPLETE_FOR_S if is_live else math.inf)
        self._marked_until = marks
        self._causes = []
