"""CLTR's targets, its KMO Hungarian matcher, and its focal and L1 losses."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional as F

from edgecount.models.cltr.network import HEAD_CHANNEL, CltrOutput

NEIGHBOURS = 3
ALPHA = 0.25


@dataclass(frozen=True)
class LossWeights:
    """The defaults are the authors'. Triples are for (row, column, neighbour distance)."""

    focal: float = 2.0
    l1: tuple[float, float, float] = (5.0, 5.0, 5.0)
    matching_l1: tuple[float, float, float] = (5.0, 5.0, 5.0)


def make_targets(points_xy: NDArray[np.float64], side: int) -> Tensor:
    """(n, 2) pixels -> (n, 3): row, column and mean distance to three neighbours, over `side`."""
    distance = np.zeros(len(points_xy))
    if len(points_xy) > 1:
        nearest, _ = KDTree(points_xy).query(points_xy, k=min(NEIGHBOURS + 1, len(points_xy)))
        distance = nearest[:, 1:].mean(axis=1)
    return torch.from_numpy(np.column_stack([points_xy[:, ::-1], distance]) / side).float()


@torch.no_grad()
def match(
    logits: Tensor, points: Tensor, targets: Tensor, weights: LossWeights
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Pair one tile's queries with its targets at least cost; returns both lists of indices.

    Comparing the neighbour distance as a third coordinate is what the paper calls KMO.
    """
    score = logits[:, HEAD_CHANNEL].sigmoid()
    as_positive = -ALPHA * (1 - score) ** 2 * torch.log(score + 1e-8)
    as_negative = -(1 - ALPHA) * score**2 * torch.log(1 - score + 1e-8)
    scale = points.new_tensor(weights.matching_l1)
    cost = torch.cdist(points * scale, targets * scale, p=1)
    cost += weights.focal * (as_positive - as_negative)[:, None]
    # A diverged network must reach the training loop as a NaN loss, not as SciPy's error.
    queries, matched = linear_sum_assignment(cost.nan_to_num(0, 0, 0).cpu().numpy())
    return queries, matched


def layer_losses(
    logits: Tensor, points: Tensor, targets: list[Tensor], weights: LossWeights, matching: Tensor
) -> tuple[Tensor, Tensor]:
    """One decoder layer's summed focal loss, and its summed L1 error per channel (3,)."""
    positive = torch.zeros_like(logits)
    errors = []
    for tile, target in enumerate(targets):
        queries, matched = map(
            torch.as_tensor, match(logits[tile], matching[tile], target, weights)
        )
        positive[tile, queries, HEAD_CHANNEL] = 1
        errors.append((points[tile, queries] - target[matched]).abs())
    entropy = F.binary_cross_entropy_with_logits(logits, positive, reduction="none")
    balance = torch.where(positive > 0, ALPHA, 1 - ALPHA)
    focal = balance * (positive - logits.sigmoid()) ** 2 * entropy
    return focal.sum(), torch.cat(errors).sum(dim=0)


def cltr_loss(
    output: CltrOutput,
    targets: list[Tensor],
    weights: LossWeights,
    heads: float,
    matching_points: Tensor | None = None,
) -> Tensor:
    """The loss over all decoder layers, divided by `heads`, the number of targets in a batch.

    Pairs are made by the predicted points, unless `matching_points` gives others of their shape.
    """
    matching = output.points if matching_points is None else matching_points
    total = output.logits.new_zeros(())
    for logits, points, places in zip(output.logits, output.points, matching, strict=True):
        focal, l1 = layer_losses(logits, points, targets, weights, places)
        total = total + weights.focal * focal + (l1 * l1.new_tensor(weights.l1)).sum()
    return total / max(heads, 1.0)
