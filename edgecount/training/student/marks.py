"""Where the objects of a picture are, as labels or a teacher give them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Marks:
    """Each field has one row for a mark. Lengths are in pixels."""

    places: Floats
    """(marks, 2): x and y. Where only a count is known, one mark at NaN holds all of it."""
    classes: NDArray[np.int64]
    weights: Floats
    """The share of an object that lies there."""
    sizes: Floats
    """The side of a square with the area of the object's box; NaN if it is not known."""
    is_measured: NDArray[np.bool_]
    """The size comes from a box, and is no guess from the distance to the neighbours."""
    slack: Floats
    """(marks, 2): the standard deviation of a place that is only a guess, along x and y."""

    @classmethod
    def at(cls, places: ArrayLike, classes: ArrayLike = 0, weights: ArrayLike = 1.0) -> "Marks":
        """Of unknown size, at exactly these places."""
        points = np.asarray(places, np.float64).reshape(-1, 2)
        count = len(points)
        return cls(
            points,
            np.full(count, classes, np.int64),
            np.full(count, weights, np.float64),
            sizes=np.full(count, np.nan),
            is_measured=np.zeros(count, bool),
            slack=np.zeros((count, 2)),
        )

    @classmethod
    def joined(cls, parts: Iterable["Marks"]) -> "Marks":
        columns = zip(*(vars(part).values() for part in (cls.at([]), *parts)), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: Any) -> "Marks":
        return Marks(*(column[rows] for column in vars(self).values()))

    def to_bytes(self) -> bytes:
        return b"".join(column.tobytes() for column in vars(self).values())

    def counts(self, classes: int) -> Floats:
        return np.bincount(self.classes, self.weights, classes).astype(float)

    def moved(self, matrix: Floats) -> "Marks":
        """By an affine map (2, 3)."""
        linear = matrix[:, :2]
        return replace(
            self,
            places=transformed(self.places, matrix),
            sizes=self.sizes * np.sqrt(abs(np.linalg.det(linear))),
            slack=np.sqrt(self.slack**2 @ linear.T**2),
        )


def transformed(points: Floats, matrix: Floats) -> Floats:
    """(..., 2) as x and y, by an affine map (2, 3)."""
    return points @ matrix[:, :2].T + matrix[:, 2]
