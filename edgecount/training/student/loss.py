"""The student's objective: the right place for each object, and the right count in each block."""

from torch import Tensor
from torch.nn import functional as F

_BLOCK_CELLS = (8, 32)
_COUNT_WEIGHT = 0.4
_FEW_OBJECTS = 10


def student_loss(logits: Tensor, density: Tensor) -> Tensor:
    """Both are (crops, classes, rows, columns); `density` is the target, in objects per cell."""
    each = (1, 2, 3)
    losses = F.binary_cross_entropy_with_logits(logits, density.clamp(max=1), reduction="none").sum(
        each
    )
    # An absolute error is least at the median, which for a doubtful wall is no one at all.
    error = logits.sigmoid() - density
    for cells in _BLOCK_CELLS:
        sums = F.avg_pool2d(error, cells, ceil_mode=True, divisor_override=1)
        losses = losses + _COUNT_WEIGHT * sums.abs().sum(each)
    # Or the densest crowds would decide everything.
    return (losses / (density.sum(each) + _FEW_OBJECTS).sqrt()).mean()


def whole_count_loss(logits: Tensor, counts: Tensor) -> Tensor:
    """For one frame: `logits` is (1, classes, rows, columns), and `counts` (classes,)."""
    errors = F.smooth_l1_loss(logits[0].sigmoid().sum((1, 2)), counts, reduction="none")
    return (errors / (counts + _FEW_OBJECTS).sqrt()).sum()
