"""The loss for a CLTR whose queries sit on a grid, where each should mind its own cell.

With the authors' weights a confident query 50 px away wins a head from the one on top of it, and
an idle query's point is never trained: it can wander far on a rounding error.
"""

import torch
from torch import Tensor

from edgecount.models.cltr.network import CltrOutput
from edgecount.runtime.families.cltr import TILE
from edgecount.training.cltr.loss import LossWeights, cltr_loss

_WEIGHTS = LossWeights(focal=4.0, l1=(10.0, 10.0, 2.0), matching_l1=(40.0, 40.0, 5.0))
_NEAR_PX = 10
_NEAR_WEIGHT, _IDLE_WEIGHT = 40.0, 0.8


def grid_loss(
    output: CltrOutput, targets: list[Tensor], references: Tensor, heads: float
) -> Tensor:
    """`references` is (queries, 2) as (row, column) in tile units; the rest as in `cltr_loss`."""
    points = output.points[..., :2]
    # Matching halfway between where a query sits and where it points keeps the pairs steady.
    halfway = torch.cat([(points + references) / 2, output.points[..., 2:]], dim=-1)
    total = cltr_loss(output, targets, _WEIGHTS, heads, matching_points=halfway)
    for tile, target in enumerate(targets):
        # Every query points at a head that is near it, matched or not, and else at itself.
        wanted, weights = references, torch.full_like(references[:, 0], _IDLE_WEIGHT)
        if len(target):
            distance, nearest = torch.cdist(references, target[:, :2], p=torch.inf).min(dim=1)
            near = distance < _NEAR_PX / TILE
            wanted = torch.where(near[:, None], target[nearest, :2], references)
            weights[near] = _NEAR_WEIGHT
        errors = (points[:, tile] - wanted).abs().sum(dim=-1)
        total = total + (weights * errors).sum() / max(heads, 1.0)
    return total
