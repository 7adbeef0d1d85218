"""How far counts are from the truth, and how sure that figure is."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from edgecount.evaluation.metrics import mean_absolute_error, root_mean_squared_error
from edgecount.runtime.errors import UsageError

Interval = tuple[float, float]

_LEAST_PICTURES = 3
# A steady rise, as while a platform fills, would otherwise be worth no more than one picture.
_LEAST_WORTH = 4
# A density's count that rounds to the true one is right.
_ROUNDING = 0.5


@dataclass(frozen=True)
class Tolerance:
    amount: float
    is_percent: bool

    @classmethod
    def parse(cls, text: str) -> "Tolerance":
        # A bare 0.1 may mean a tenth of the count or of an object.
        if not (parts := re.fullmatch(r"(\d{0,4}[.,]?\d{1,4})\s?%|(\d{1,9})", text.strip())):
            raise UsageError(f"a tolerance is like 10%, or a whole number of objects; not '{text}'")
        return cls(float((parts[1] or parts[2]).replace(",", ".")), bool(parts[1]))

    def holds(self, predicted: NDArray[Any], true: NDArray[Any]) -> NDArray[np.bool_]:
        allowed = self.amount * true / 100 if self.is_percent else self.amount
        return np.asarray(np.abs(predicted - true) <= np.maximum(allowed, _ROUNDING) + 1e-9)

    def __str__(self) -> str:
        return f"{self.amount:g}{'%' * self.is_percent}"


@dataclass(frozen=True)
class Errors:
    """An interval has 95% confidence, and is None for fewer than three pictures."""

    counts: int
    mae: float
    mae_interval: Interval | None
    percent: float | None
    """The MAE as a percentage of the mean true count, unless that is 0."""
    percent_interval: Interval | None
    bias: float
    """The mean of predicted less true."""
    bias_interval: Interval | None
    within_tolerance: float
    """The share of the counts, from 0 to 1."""
    rmse: float
    mean_true: float
    mean_predicted: float

    @classmethod
    def of(
        cls,
        predicted: NDArray[Any],
        true: NDArray[Any],
        pictures: NDArray[Any],
        tolerance: Tolerance,
    ) -> "Errors":
        """`pictures` has the number of each count's picture; they are numbered in order of time."""
        error, (_, picture) = predicted - true, np.unique(pictures, return_inverse=True)
        ones, absolute, signed, objects = (
            np.bincount(picture, values) for values in (None, np.abs(error), error, true)
        )
        has_objects = bool(true.any())
        return cls(
            counts=len(true),
            mae=mean_absolute_error(predicted, true),
            mae_interval=_interval(absolute, ones, least=0),
            percent=float(100 * absolute.sum() / true.sum()) if has_objects else None,
            percent_interval=_interval(100 * absolute, objects, least=0) if has_objects else None,
            bias=float(error.mean()),
            bias_interval=_interval(signed, ones),
            within_tolerance=float(tolerance.holds(predicted, true).mean()),
            rmse=root_mean_squared_error(predicted, true),
            mean_true=float(true.mean()),
            mean_predicted=float(predicted.mean()),
        )


def margin(values: NDArray[Any], confidence: float = 0.95) -> float:
    """Half of the interval of their mean, by Student's t. They are in order of time.

    Neighbouring frames err alike, and so tell less than as many separate pictures.
    """
    centred = values - values.mean()
    if not centred.any():
        return 0.0
    likeness = centred[1:] @ centred[:-1] / (centred @ centred)
    # A short series understates it.
    likeness = np.clip(likeness + (1 + 3 * likeness) / len(values), 0, 1)
    worth = max(len(values) * (1 - likeness) / (1 + likeness), min(len(values), _LEAST_WORTH))
    return float(stdtrit(worth - 1, (1 + confidence) / 2) * values.std(ddof=1) / math.sqrt(worth))


def _interval(
    above: NDArray[Any], below: NDArray[Any], least: float = -math.inf
) -> Interval | None:
    """Of the ratio of two sums over the pictures."""
    if len(above) < _LEAST_PICTURES:
        return None
    ratio = float(above.sum() / below.sum())
    half = margin(above - ratio * below) / float(below.mean())
    return max(ratio - half, least), ratio + half
