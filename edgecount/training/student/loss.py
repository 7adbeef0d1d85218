"""The student's objective: one peak of the right size for each object, and the right density."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from edgecount.models.student.network import Maps
from edgecount.runtime.families.student_objects import USUAL_THRESHOLD
from edgecount.training.student.crops import Crop
from edgecount.training.student.targets import Targets, crop_targets

_BLOCK_CELLS = (8, 32)
_COUNT_WEIGHT = 0.4
_SCORE_WEIGHT = 1.5
_PEAK_BLOCK_CELLS = (36, 72)
_PEAK_COUNT_WEIGHT = 2.0
_THRESHOLD_LOGIT = math.log(USUAL_THRESHOLD / (1 - USUAL_THRESHOLD))
_SOFTNESS_LOGITS = 0.4
_FEW_OBJECTS = 10
_SMALL_LOSS = 15.0
_ROOT_WEIGHT = 4.0
_EACH_CROP = (1, 2, 3)


@dataclass(frozen=True)
class Objective:
    """What depends on how well the network knows its classes at the start."""

    counts_peaks: bool = False
    """The error of the count is a loss too."""
    score_say: float = 1.0
    """See `crop_targets`."""


KNOWN_CLASSES = Objective(counts_peaks=True)
# Their first peaks lie anywhere on an object, and a short run would only confirm those.
NEW_CLASSES = Objective(score_say=0.2)


def student_loss(maps: Maps, crops: list[Crop], objective: Objective) -> Tensor:
    targets = _targets(maps, crops, objective.score_say)
    losses = density_loss(maps.density, targets["density"], targets["trust"])
    if maps.scores is not None and maps.log_sizes is not None:
        size_errors = (maps.log_sizes - targets["log_sizes"]).abs() * targets["size_weights"]
        losses = losses + _SCORE_WEIGHT * _score_loss(maps.scores, targets)
        losses = losses + size_errors.sum(_EACH_CROP)
        if objective.counts_peaks:
            losses = losses + _PEAK_COUNT_WEIGHT * _peak_count_loss(maps.scores, targets)
    # A crop's gradient grows as the root of its loss. So each gets about the same say, where
    # else the densest crowds and the worst labels would decide everything.
    return (losses + _SMALL_LOSS).sqrt().mean() * _ROOT_WEIGHT


def density_loss(logits: Tensor, density: Tensor, trust: Tensor) -> Tensor:
    """(crops,) from three maps (crops, classes, rows, columns). `density` is the target."""
    cells = F.binary_cross_entropy_with_logits(logits, density.clamp(max=1), reduction="none")
    losses = (cells * trust).sum(_EACH_CROP)
    # An absolute error is least at the median, which for a doubtful wall is no one at all.
    error = (logits.sigmoid() - density) * trust
    return losses + _COUNT_WEIGHT * _count_errors(error, _BLOCK_CELLS)


def whole_count_loss(logits: Tensor, counts: Tensor) -> Tensor:
    """For one frame: `logits` is (1, classes, rows, columns), and `counts` (classes,).

    A count of NaN is not known, and teaches nothing.
    """
    known = ~counts.isnan()
    found = logits[0].sigmoid().sum((1, 2))[known]
    errors = F.smooth_l1_loss(found, counts[known], reduction="none")
    return (errors / (counts[known] + _FEW_OBJECTS).sqrt()).sum()


def outline_loss(logits: Tensor, crops: list[Crop]) -> Tensor:
    """A side task: `logits` (crops, 1, rows, columns) say which cells lie in an object's box."""
    covered = torch.from_numpy(np.stack([crop.covered for crop in crops])).to(logits.device)
    trust = torch.from_numpy(np.stack([crop.trust for crop in crops])).to(logits.device)
    weights = trust * ~covered.isnan()
    return F.binary_cross_entropy_with_logits(logits[:, 0], covered.nan_to_num(), weights)


def _score_loss(logits: Tensor, targets: dict[str, Tensor]) -> Tensor:
    """Cross-entropy at the peaks makes a score a probability. Other cells get a focal loss."""
    decided = torch.maximum(targets["objects"], targets["peaks"])
    focal = (logits.detach().sigmoid() * (1 - targets["nearness"])).square()
    weights = torch.maximum(decided, focal) * targets["trust"]
    cells = F.binary_cross_entropy_with_logits(logits, targets["objects"], reduction="none")
    return (cells * weights).sum(_EACH_CROP)


def _peak_count_loss(logits: Tensor, targets: dict[str, Tensor]) -> Tensor:
    """The error of the count that users get, with a threshold that is softened to give a slope.

    Probabilities alone count too few in a crowd, where many are unsure, and too many in clutter.
    """
    counted = ((logits - _THRESHOLD_LOGIT) / _SOFTNESS_LOGITS).sigmoid() * targets["peaks"]
    return _count_errors((counted - targets["objects"]) * targets["trust"], _PEAK_BLOCK_CELLS)


def _count_errors(errors: Tensor, sides: tuple[int, ...]) -> Tensor:
    """(crops,): the absolute errors, added up, of all squares with this many cells a side."""
    squares = (F.avg_pool2d(errors, side, ceil_mode=True, divisor_override=1) for side in sides)
    return torch.stack([sums.abs().sum(_EACH_CROP) for sums in squares]).sum(0)


def _targets(maps: Maps, crops: list[Crop], score_say: float) -> dict[str, Tensor]:
    """The fields of `Targets`, each shaped like a map."""
    shape = maps.density.shape
    scores = None if maps.scores is None else maps.scores.detach().cpu().numpy()
    sizes = None if maps.log_sizes is None else maps.log_sizes.detach().cpu().numpy()
    each = [
        crop_targets(
            crops[crop],
            number,
            None if scores is None else np.ascontiguousarray(scores[crop, number]),
            None if sizes is None else sizes[crop, number],
            score_say,
        )
        for crop, number in np.ndindex(shape[0], shape[1])
    ]
    return {
        name: torch.from_numpy(np.stack(parts)).reshape(shape).to(maps.density.device)
        for name, parts in zip(Targets._fields, zip(*each, strict=True), strict=True)
    }
