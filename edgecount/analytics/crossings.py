"""Counting the crossings that tracks make."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgecount.analytics.arrays import Integers
from edgecount.analytics.geometry import LineGeometry
from edgecount.analytics.tracker import Tracks

# In sizes of the object. Whoever sways about a line within the first has not crossed it, unless
# their track ends beyond the second.
_SWAY = 1.0
_NOISE = 0.2
# A lorry need not move by its own length. This and the next are shares of the frame's longer side.
_WIDEST_SWAY = 0.05
# Whoever has moved that far has crossed this far beyond the line, or by half their size.
_FAR_BEYOND = 0.025

# What is remembered of a track for one line. Lengths are pixels.
_RELATION = np.dtype(
    [
        # Where it counts as being: 1 inside, -1 outside, 0 not known yet.
        ("side", np.float64),
        # How far inside, and how far along, it was last seen, and when.
        ("distance", np.float64),
        ("along", np.float64),
        ("time", np.float64),
        # That distance without the movement of the whole picture.
        ("unswayed", np.float64),
        # How far inwards it has come by its own movement, and the furthest that was on `side`.
        ("walked", np.float64),
        ("furthest", np.float64),
        ("was_stirring", np.bool_),
        # When and where it last changed sides.
        ("passed_time", np.float64),
        ("passed_along", np.float64),
    ],
    align=True,
)


@dataclass(frozen=True)
class Crossing:
    line: str
    direction: Literal["in", "out"]
    seconds_ago: float = 0.0
    """From the crossing to the frame that made it certain."""
    along: float = 0.5
    """Where, as a share of the way from the line's first end to its second."""
    size: float = 0.0
    """The object's, in pixels."""


class Crossings:
    """It must be given every frame's tracks of one tracker."""

    def __init__(self, line_count: int) -> None:
        self._identities: Integers = np.zeros(0, np.int64)
        self._relations = np.zeros((0, line_count), _RELATION)

    def update(self, tracks: Tracks, geometry: LineGeometry) -> list[Crossing]:
        """The new ones, the earliest first."""
        self._align_with(tracks)
        self._move(tracks, geometry)
        relations = self._relations
        side = relations["side"]
        distance = relations["distance"]
        sway = np.minimum(_SWAY * tracks.sizes, _WIDEST_SWAY * max(tracks.frame_size))[:, None]
        far = np.maximum(_FAR_BEYOND * max(tracks.frame_size), tracks.sizes[:, None] / 2)
        beyond = np.minimum(sway, far)
        needed = np.where(tracks.is_ending[:, None], _NOISE * sway, beyond)
        # A picture that sways carries the line over people who stand still, and a model's
        # points wander among them.
        has_walked = relations["furthest"] - side * relations["walked"] > sway
        is_across = (side * distance < -needed) & has_walked
        is_across &= tracks.is_firm[:, None]
        settles = is_across | ((side == 0) & (np.abs(distance) > _NOISE * sway))
        if not settles.any():
            return []
        side[settles] = np.sign(distance[settles])
        relations["furthest"][settles] = (side * relations["walked"])[settles]
        rows, lines = (each.tolist() for each in np.nonzero(is_across))
        crossings = [
            Crossing(
                geometry.lines[line].name,
                "in" if relation["side"] > 0 else "out",
                tracks.time - float(relation["passed_time"]),
                float(relation["passed_along"]),
                float(tracks.sizes[row]),
            )
            for row, line, relation in zip(rows, lines, relations[is_across], strict=True)
            if 0 <= relation["passed_along"] <= 1 and not tracks.is_part_of_another(row)
        ]
        return sorted(crossings, key=lambda crossing: -crossing.seconds_ago)

    def _align_with(self, tracks: Tracks) -> None:
        """Leave a row for each of the tracks. New ones come last, and begin with zeros."""
        if len(self._identities) != len(tracks.identities) or tracks.is_new.any():
            rows = np.searchsorted(self._identities, tracks.identities[~tracks.is_new])
            relations = np.zeros((len(tracks.identities), self._relations.shape[1]), _RELATION)
            relations[: len(rows)] = self._relations.take(rows, axis=0)
            self._relations = relations
        self._identities = tracks.identities

    def _move(self, tracks: Tracks, geometry: LineGeometry) -> None:
        relations = self._relations
        distance = geometry.distances(tracks.expected)
        along = geometry.alongs(tracks.expected)
        # The others may have been seen in a frame of another size.
        is_seen = tracks.is_seen[:, None]
        passes = is_seen & ((distance >= 0) != (relations["distance"] >= 0))
        if passes.any():
            last = relations[passes]
            share = last["distance"] / (last["distance"] - distance[passes])
            moved = along[passes] - last["along"]
            relations["passed_along"][passes] = last["along"] + share * moved
            relations["passed_time"][passes] = last["time"] + share * (tracks.time - last["time"])
        is_stirring = tracks.is_stirring[:, None]
        is_moving = is_seen & is_stirring & relations["was_stirring"]
        relations["was_stirring"] = is_stirring
        unswayed = distance - geometry.inward @ tracks.offset
        relations["walked"] += is_moving * (unswayed - relations["unswayed"])
        np.copyto(relations["distance"], distance, where=is_seen)
        np.copyto(relations["unswayed"], unswayed, where=is_seen)
        np.copyto(relations["along"], along, where=is_seen)
        np.copyto(relations["time"], tracks.time, where=is_seen)
        furthest = relations["furthest"]
        np.maximum(furthest, relations["side"] * relations["walked"], out=furthest)
