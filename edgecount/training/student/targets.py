"""What the network should give for a crop.

A label's place is not exact to the cell, and that of a head in a body's box is a guess. So each
object is taught at the cell near its mark that the network already scores highest.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgecount.runtime.families.student import CELL
from edgecount.runtime.peaks import Map, object_peaks
from edgecount.training.student.crops import Crop
from edgecount.training.student.marks import Floats, Marks

# Standard deviations: the least in pixels, and as a share of an object's size.
_LEAST_BLUR_PX, _BLUR_PER_SIZE = 3.0, 0.17
_LEAST_LEEWAY_PX, _LEEWAY_PER_SIZE = 4.0, 0.25
_MOST_DEVIATIONS = 2
_LEAST_PEAK_LOGIT = -4.0
# In logits. Teaching a cell beside a peak would only move the peak.
_PEAK_BONUS = 2.0
_GUESSED_SIZE_WEIGHT = 0.2
# A box with no sign of a head where one was guessed often holds only a hand, or a statue.
_UNLIKELY_GUESS_WEIGHT = 0.3


class Targets(NamedTuple):
    """Maps (rows, columns) of one class in one crop."""

    density: Map
    """In objects per cell."""
    trust: Map
    """The weight of each cell's loss."""
    objects: Map
    """1 at one cell for each object."""
    peaks: Map
    """1 where the network now has a peak, which is counted if its score is high enough."""
    nearness: Map
    """1 at a mark, and 0 far from any."""
    log_sizes: Map
    """The natural logarithm of the nearest object's size in pixels."""
    size_weights: Map
    """They add up to 1 for each object whose size was measured."""


def crop_targets(
    crop: Crop, number: int, scores: Map | None, log_sizes: Map | None, score_say: float = 1.0
) -> Targets:
    """For the class of this number. `scores` (logits) and `log_sizes` are the network's.

    With a lower `score_say`, an object's cell depends less on the scores, and more on its mark.
    """
    marks = crop.marks[crop.marks.classes == number]
    nothing = np.zeros_like(crop.trust)
    trust = nothing if number in crop.unlabelled else crop.trust
    targets = Targets(nothing, trust, nothing, nothing, nothing, nothing, nothing)
    if scores is not None and log_sizes is not None:
        peaks = nothing.copy()
        peaks.flat[object_peaks(scores, log_sizes, _LEAST_PEAK_LOGIT, CELL)] = 1
        targets = targets._replace(peaks=peaks)
        if len(marks):
            targets, marks = _with_objects(targets, marks, scores + _PEAK_BONUS * peaks, score_say)
    return targets._replace(density=density_of(marks, len(nothing)))


def density_of(marks: Marks, side: int) -> Map:
    """(side, side) in objects per cell: each mark blurred by its size, with none of it lost."""
    blurs = np.fmax(_LEAST_BLUR_PX, _BLUR_PER_SIZE * marks.sizes)
    deviations = np.hypot(blurs[:, None], marks.slack)
    bells = np.exp(-_squared_distances(marks, deviations, side).clip(max=60) / 2)
    bells /= bells.sum(axis=2, keepdims=True)
    return np.asarray((bells[:, 1].T * marks.weights.astype(np.float32)) @ bells[:, 0])


def _with_objects(
    targets: Targets, marks: Marks, preference: Map, score_say: float
) -> tuple[Targets, Marks]:
    """Give each mark a cell. The marks come back with each guessed place moved to its cell."""
    side = len(preference)
    owners, distances = _nearest_marks(marks, side)
    near = np.flatnonzero(distances <= _MOST_DEVIATIONS**2)
    merits = score_say * preference.flat[near] - distances.flat[near] / 2
    best_first = near[np.argsort(-merits, kind="stable")]
    placed, firsts = np.unique(owners.flat[best_first], return_index=True)
    cells = best_first[firsts]
    objects = np.zeros_like(preference)
    objects.flat[cells] = 1

    is_guess = marks.slack[placed].any(axis=1)
    places = marks.places.copy()
    places[placed[is_guess]] = (np.c_[cells % side, cells // side][is_guess] + 0.5) * CELL

    beliefs = np.ones(len(marks), np.float32)
    is_unlikely = is_guess & (preference.flat[cells] < _LEAST_PEAK_LOGIT)
    beliefs[placed[is_unlikely]] = _UNLIKELY_GUESS_WEIGHT

    nearness = np.zeros_like(preference)
    nearness.flat[near] = np.exp(-distances.flat[near] / 2)
    totals = np.bincount(owners.ravel(), nearness.ravel(), len(marks)).clip(1e-6)
    weights = np.where(marks.is_measured, 1, _GUESSED_SIZE_WEIGHT) * np.isfinite(marks.sizes)
    targets = targets._replace(
        trust=np.where(nearness > 0, beliefs[owners], targets.trust),
        objects=objects,
        nearness=nearness,
        log_sizes=np.log(np.fmax(marks.sizes, 1)).astype(np.float32)[owners],
        size_weights=nearness * (beliefs * weights / totals).astype(np.float32)[owners],
    )
    return targets, replace(marks, places=places, slack=np.zeros_like(marks.slack))


def _nearest_marks(marks: Marks, side: int) -> tuple[NDArray[np.intp], Map]:
    """For each cell: the nearest mark, and its squared distance in units of that mark's leeway."""
    leeways = np.fmax(_LEAST_LEEWAY_PX, _LEEWAY_PER_SIZE * marks.sizes)
    along = _squared_distances(marks, np.hypot(leeways[:, None], marks.slack), side)
    distances = np.ascontiguousarray(along[:, 1].T)[:, None] + np.ascontiguousarray(along[:, 0].T)
    owners = distances.argmin(axis=2)
    return owners, np.take_along_axis(distances, owners[..., None], axis=2)[..., 0]


def _squared_distances(marks: Marks, deviations: Floats, side: int) -> Map:
    """(marks, 2, side): to the middles of the columns and of the rows, in `deviations`."""
    middles = (np.arange(side) + 0.5) * CELL
    return np.square((middles - marks.places[..., None]) / deviations[..., None], dtype=np.float32)
