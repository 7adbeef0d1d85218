"""The size at which to count a view, judged by the objects that a first look finds in it.

Objects of too few pixels merge or are missed. More pixels than they need only cost time, and let
clutter pass for far objects. So the smaller objects of a view are brought to a size that suits
the network. scripts/score_sizes.py scores the rule.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgecount.runtime.polygons import Region

LEAST_SCORE = 0.3
"""Of the objects that have a say. It is not the threshold, which must not change the size."""
SMALL_SHARE = 0.25
"""Of the objects, which may be smaller than the size that suits the network."""

_RUNGS_PER_DOUBLING = 2
# The side of a square with the least area that a picture is shrunk to. Less would save little.
_LEAST_SIDE_PX = 380
# A few small objects may be clutter. At the full size or beyond it, more may be.
_FEW, _CROWD = 2.5, 8
# A network overrates sizes at the limit of what it sees: they grow as the root of the scale.
_OVERRATING = 2

_Floats = NDArray[np.floating[Any]]


class Sightings(NamedTuple):
    """The objects that one look has found. Each field has a row for each."""

    places: _Floats
    """x and y, from 0 to 1."""
    scores: _Floats
    sizes: _Floats
    """In the pixels that the network saw."""

    @classmethod
    def joined(cls, parts: Collection["Sightings"]) -> "Sightings":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def mean_of(cls, looks: Collection["Sightings"]) -> "Sightings":
        """All their objects, with as much weight as one look's."""
        together = cls.joined(looks)
        return together._replace(scores=together.scores / len(looks))

    def within(self, region: Region) -> "Sightings":
        inside = region.holds(self.places)
        return Sightings(*(field[inside] for field in self))

    @property
    def objects(self) -> float:
        return float(self.scores.sum())

    def show_a_crowd_beyond(self, first_look: "Sightings") -> bool:
        """Whether this look, at the full size, has found what was too small for the first."""
        return self.objects > 2 * first_look.objects + _CROWD


@dataclass(frozen=True)
class Ladder:
    """The few sizes at which a picture may be counted. Each has twice the pixels of the last."""

    scales: tuple[float, ...]
    """Factors on the full size, which is the picture's own unless `max_side` limits it."""
    first: int
    """The rung of the first look: half the size, which costs a quarter, or else the full size."""
    object_px: float

    @classmethod
    def of(cls, size: tuple[int, int], max_side: float, object_px: float) -> "Ladder":
        """`size` is the full (width, height)."""
        spare = math.floor(_rungs(math.sqrt(math.prod(size)) / _LEAST_SIDE_PX))
        below = max(spare, 0)
        may_enlarge = spare < 0 and max(size) * _scale(1) <= max_side
        scales = tuple(_scale(rung) for rung in range(-below, 2 if may_enlarge else 1))
        half = below - _RUNGS_PER_DOUBLING
        return cls(scales, half if half >= 0 else below, object_px)

    @property
    def offers_second_look(self) -> bool:
        """Whether a single picture gets one. After a look at the full size, it costs too much."""
        return self.first < self.full

    @property
    def full(self) -> int:
        """The rung of the full size."""
        return self.scales.index(1)

    def may_have_missed_all(self, seen: Sightings) -> bool:
        """Whether the first look has found nothing large enough to vouch for its size."""
        return self.first < self.full and not (seen.sizes >= self.object_px).any()

    def rung_for(self, seen: Sightings) -> int:
        """The rung that suits what the first look has seen."""
        if not len(seen.scores):
            return self.first
        few = _CROWD if self.scales[-1] > 1 else _FEW
        small = SMALL_SHARE * seen.objects
        too_small = _rungs(self.object_px / _size_above(seen, small + few))
        if too_small > 0:
            return min(self.first + round(_OVERRATING * too_small), len(self.scales) - 1)
        to_spare = _rungs(_size_above(seen, small) / self.object_px)
        return max(self.first - max(round(to_spare), 0), 0)


def _size_above(seen: Sightings, objects: float) -> float:
    """The least size but for the smallest objects, whose scores add up to this many."""
    order = np.argsort(seen.sizes)
    place = np.searchsorted(np.cumsum(seen.scores[order]), objects)
    return float(seen.sizes[order[place]]) if place < len(order) else math.inf


def _rungs(factor: float) -> float:
    return _RUNGS_PER_DOUBLING * math.log2(factor) if factor > 0 else -math.inf


def _scale(rungs: int) -> float:
    return float(2 ** (rungs / _RUNGS_PER_DOUBLING))
