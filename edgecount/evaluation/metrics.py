"""Counting error, and localisation by one-to-one matching."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree


@dataclass(frozen=True)
class Localisation:
    precision: float
    recall: float
    f1: float

    @classmethod
    def of(cls, hits: float, predicted: float, true: float) -> "Localisation":
        """From totals over all pictures. A share of nothing is 0."""
        return cls(
            hits / max(predicted, 1), hits / max(true, 1), 2 * hits / max(predicted + true, 1)
        )


def mean_absolute_error(predicted: ArrayLike, true: ArrayLike) -> float:
    return float(np.abs(np.subtract(predicted, true)).mean())


def root_mean_squared_error(predicted: ArrayLike, true: ArrayLike) -> float:
    return float(np.sqrt(np.square(np.subtract(predicted, true)).mean()))


def count_hits(predicted_xy: NDArray[Any], true_xy: NDArray[Any], distance: ArrayLike) -> int:
    """The most pairs that can be made within `distance` pixels (one, or one per true point)."""
    if not len(predicted_xy) or not len(true_xy):
        return 0
    near = KDTree(predicted_xy).query_ball_point(true_xy, distance)
    columns = np.concatenate(near).astype(np.int64)
    row_starts = np.cumsum([0, *map(len, near)])
    pairs = csr_matrix(
        (np.ones(len(columns)), columns, row_starts), shape=(len(true_xy), len(predicted_xy))
    )
    return int((maximum_bipartite_matching(pairs) >= 0).sum())
