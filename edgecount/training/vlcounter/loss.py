"""VLCounter's density target, the paper's two losses, and the starter's loss on counts."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d
from torch import Tensor
from torch.nn import functional as F

from edgecount.runtime.families.vlcounter import DENSITY_SCALE, DENSITY_SIGMA, PATCH
from edgecount.runtime.families.windows import WINDOW

RANK_WEIGHT = 1e-6
_RANK_BANDS = ((0.8, 1.0), (0.6, 0.8), (0.4, 0.6))

# Errors count relative to the number of objects plus this.
_SMALL_COUNT = 20
# A window of nothing must count under 1, which takes more than its share of the loss.
_EMPTY_WEIGHT = 4.0
_SQUARED_WEIGHT, _REGION_WEIGHT, _WINDOW_WEIGHT = 2.0, 0.5, 0.5
_REGION_PX = 96
# Row i is what the blur makes of a single point at pixel i.
_BLUR = torch.from_numpy(gaussian_filter1d(np.eye(WINDOW, dtype=np.float32), DENSITY_SIGMA))


def density_target(points_xy: NDArray[np.float64]) -> Tensor:
    """(384, 384), summing to 60 per distinct pixel that holds a point."""
    columns, rows = np.unique(points_xy.astype(int).clip(0, WINDOW - 1), axis=0).T
    return (DENSITY_SCALE * _BLUR[rows]).T @ _BLUR[columns]


def rank_loss(counting_map: Tensor, target: Tensor) -> Tensor:
    """Cells nearer to an object should be more like the text. Shapes (b, 24, 24), (b, 384, 384)."""
    level = target[:, ::PATCH, ::PATCH]
    # A constant map gives NaN here, which is in no band, as the authors have it.
    level = (level - level.min()) / (level.max() - level.min())
    total = counting_map.new_zeros(())
    for low, high in _RANK_BANDS:
        # The masks are inside the exponent, so a cell outside the band adds 1.
        inside = (counting_map * ((level > low) & (level < high))).flatten(1).logsumexp(dim=1)
        below = (counting_map * (level < low)).flatten(1).logsumexp(dim=1)
        total = total + (torch.logaddexp(inside, below) - inside).mean()
    return total


def paper_loss(density: Tensor, counting_map: Tensor, target: Tensor) -> Tensor:
    return F.mse_loss(density, target) + RANK_WEIGHT * rank_loss(counting_map, target)


def count_loss(density: Tensor, target: Tensor, placed: Tensor, objects: Tensor) -> Tensor:
    """Miscounted objects per cell, at several cell sizes, relative to how many there are.

    Maps are (batch, 384, 384). `placed` (batch,) is false where only a target's sum is known, and
    `objects` (batch,) is how many objects of any class a window shows.
    """
    cells = F.avg_pool2d((density - target)[:, None], PATCH, divisor_override=DENSITY_SCALE)
    regions = F.avg_pool2d(cells, _REGION_PX // PATCH, divisor_override=1)
    # In small cells an absolute error would favour counting nothing, so there it is squared.
    local = _SQUARED_WEIGHT * cells.square().sum(dim=(1, 2, 3))
    local = local + _REGION_WEIGHT * regions.abs().sum(dim=(1, 2, 3))
    total = local * placed + _WINDOW_WEIGHT * regions.sum(dim=(1, 2, 3)).abs()
    return (total * torch.where(objects > 0, 1, _EMPTY_WEIGHT) / (objects + _SMALL_COUNT)).mean()
