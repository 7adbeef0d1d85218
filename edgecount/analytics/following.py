"""All that one camera's tracks are used for: its lines, and the dwell in its zones."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from edgecount.analytics.crossings import Crossing
from edgecount.analytics.dwell import Dwell
from edgecount.analytics.geometry import LineGeometry
from edgecount.analytics.lasting import LastingDoubts
from edgecount.analytics.lines import LineCounter
from edgecount.analytics.motion import LONGEST_STEP_S, Motion, MotionFinder
from edgecount.analytics.settings import Line, Mask, Zone
from edgecount.analytics.sightings import Sightings
from edgecount.analytics.tracker import Tracker, Tracks
from edgecount.analytics.unexplained import UnexplainedMovement
from edgecount.runtime.changes import Thumbnail
from edgecount.runtime.polygons import Region


@dataclass(frozen=True)
class Moment:
    """One frame, for all of its classes."""

    thumbnail: Thumbnail
    time: float
    """The frame's own."""
    clock: float
    """That of its arrival, or in a recording its position."""
    is_live: bool
    is_last: bool = False
    follows_outage: bool = False


class FollowedClass:
    def __init__(self, lines: LineCounter | None, dwells: dict[str, Dwell]) -> None:
        self.tracker = Tracker()
        self.tracks: Tracks | None = None
        """After the last frame that showed something new."""
        self.lasting_doubts = LastingDoubts()
        self.lines = lines
        self.dwells = dwells

    @property
    def doubts_of_dwell(self) -> set[str]:
        return {dwell.doubt for dwell in self.dwells.values() if dwell.doubt}


class Following:
    """Each frame must be given for every class, in turn."""

    def __init__(
        self, lines: list[Line], zones: list[Zone], masks: list[Mask], classes: Mapping[str, bool]
    ) -> None:
        """`classes` says by name whether each has totals from before."""
        holes = [mask.polygon for mask in masks]
        self._lines = lines
        self._unmasked = Region([], holes)
        self.classes = {
            name: FollowedClass(
                LineCounter(len(lines), has_totals) if lines else None,
                {zone.name: Dwell(Region([zone.polygon], holes)) for zone in zones if zone.dwell},
            )
            for name, has_totals in classes.items()
        }
        self._finder = MotionFinder()
        self._motion: Motion | None = None
        self._waiting: set[str] = set()
        self._geometry: LineGeometry | None = None

    def update(
        self,
        class_name: str,
        sightings: Sightings,
        moment: Moment,
        doubts: Iterable[str] = (),
        doubts_of_count: Collection[str] = (),
    ) -> list[Crossing]:
        """The new crossings. `doubts` hold for the totals too; those of the count may pass."""
        if class_name not in self._waiting:
            self._waiting = set(self.classes)
            self._motion = self._finder.update(moment.thumbnail, moment.time, moment.is_last)
        self._waiting.remove(class_name)
        followed = self.classes[class_name]
        causes = [*followed.lasting_doubts.among(doubts_of_count, moment.clock), *doubts]
        crossings = []
        if motion := self._motion:
            tracks = followed.tracker.update(sightings, motion, moment.time, moment.clock)
            tracks = tracks.ended() if moment.is_last else tracks
            followed.tracks = tracks
            for dwell in followed.dwells.values():
                dwell.update(tracks, motion.frame_step_s, moment.clock)
            if followed.lines:
                geometry = self._laid_out(sightings, moment)
                crossings = followed.lines.update(tracks, motion, geometry, moment.follows_outage)
                self._unexplained.note(crossings)
                causes += followed.lasting_doubts.not_outlasted(tracks, geometry, moment.clock)
                # With a known cause for lost tracks, the model is not to blame.
                if not (self._waiting or causes or (tracks.step_s or 0) > LONGEST_STEP_S):
                    self._check_for_unexplained(motion, moment)
        if followed.lines:
            followed.lines.review(causes, moment.clock, is_live=moment.is_live)
        return crossings

    def _laid_out(self, sightings: Sightings, moment: Moment) -> LineGeometry:
        shape = moment.thumbnail.shape
        if self._geometry is None or self._geometry.frame_size != sightings.frame_size:
            self._geometry = LineGeometry(self._lines, sightings.frame_size)
            self._unexplained = UnexplainedMovement(self._geometry, shape, self._unmasked)
        return self._geometry

    def _check_for_unexplained(self, motion: Motion, moment: Moment) -> None:
        if motion.difference is None or motion.is_panning:
            return
        every_class = [each.tracks for each in self.classes.values() if each.tracks]
        if line := self._unexplained.update(motion.difference, moment.time, every_class):
            cause = (
                f"things that the model does not find keep crossing '{line}': teach it this view "
                "with 'edgecount label', or mask what is not to be counted"
            )
            for followed in self.classes.values():
                if followed.lines:
                    followed.lines.review([cause], moment.clock, is_live=moment.is_live)
