"""Labelled pictures, whatever layout they came in."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgecount.runtime.errors import DataError
from edgecount.runtime.manifest import class_key

PEOPLE = "people"
WORDS_FOR_PEOPLE = ("person", "persons", "head", "heads")
# Two names that are this alike are one, mistyped.
_MISTYPED = 0.82


@dataclass(frozen=True, eq=False)
class Sample:
    """The truth about one class in one picture."""

    path: Path
    name: str
    """The class; empty where the labels name none."""
    count: float
    points: NDArray[np.float64] | None = None
    """(count, 2): x and y in pixels of the upright picture; None if only the count is known."""
    boxes: NDArray[np.float64] | None = None
    """(count, 4): left, top, right and bottom in pixels, where the labels have boxes."""
    heads: NDArray[np.float64] | None = None
    """(count, 2): x and y, where the labels have people's poses; NaN if no face is marked."""

    @property
    def radii(self) -> NDArray[np.float64] | None:
        """(count,): half the diagonal of each object's box in pixels."""
        if self.boxes is None:
            return None
        return np.linalg.norm(self.boxes[:, 2:] - self.boxes[:, :2], axis=1) / 2

    def require_points(self) -> NDArray[np.float64]:
        if self.points is None and self.count:
            raise DataError(f"{self.path}: has only a count, and this model learns from points")
        return np.zeros((0, 2)) if self.points is None else self.points


Splits = dict[str, list[Sample]]
"""Samples by the name of their split: "train", "val", "test", or "all" where there are none."""


def with_points(path: Path, name: str, points_xy: ArrayLike) -> Sample:
    points = np.asarray(points_xy, np.float64).reshape(-1, 2)
    if not np.isfinite(points).all():
        raise ValueError(f"a point of {path.name} is not a finite number")
    return Sample(path, class_key(name), len(points), points)


def with_boxes(path: Path, name: str, boxes_xyxy: ArrayLike) -> Sample:
    """Boxes are (left, top, right, bottom) in pixels; their centres become the points."""
    corners = np.asarray(boxes_xyxy, np.float64).reshape(-1, 2, 2)
    return replace(with_points(path, name, corners.mean(axis=1)), boxes=corners.reshape(-1, 4))


def check_spelling(name: str, others: set[str], root: Path) -> None:
    """Or the objects under a mistyped name would be taken for background."""
    if alike := spelt_alike(name, others):
        raise DataError(f"{root}: has the classes '{name}' and '{alike[0]}'; rename one")


def spelt_alike(name: str, others: Collection[str]) -> list[str]:
    # In a short name, two swapped letters are too much of a change for the ratio.
    swapped = [other for other in others if sorted(other) == sorted(name)]
    return swapped or get_close_matches(name, others, 1, _MISTYPED)


def for_single_class(
    samples: list[Sample], name: str, root: Path, words: Collection[str] = ()
) -> list[Sample]:
    """One sample per picture, for a model that counts one thing.

    Labels with one class mean that thing whatever they call it. Of several classes, the one that
    names people is taken, or the one among `words`, and the others count as background.
    """
    names = {sample.name for sample in samples} - {""}
    wanted = names if len(names) <= 1 else names & set(words or (name, *WORDS_FOR_PEOPLE))
    if len(wanted) != min(len(names), 1):
        raise DataError(
            f"{root}: has the classes {', '.join(sorted(names))}, and it is unclear which are "
            f"the {name} that this model counts; call those, and only those, '{name}'"
        )
    counted = {sample.path for sample in samples if sample.name in wanted or not sample.name}
    # Whoever draws objects draws all of them, but a table may just lack the row.
    if lacking := next((s for s in samples if s.points is None and s.path not in counted), None):
        raise DataError(f"{lacking.path}: has a count of '{lacking.name}', but none of {name}")
    for meant in wanted:
        check_spelling(meant, names - wanted, root)
    chosen = {sample.path: with_boxes(sample.path, name, []) for sample in samples}
    chosen |= {s.path: replace(s, name=name) for s in samples if s.name in wanted or not s.name}
    return list(chosen.values())
