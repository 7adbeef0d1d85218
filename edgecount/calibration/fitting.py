"""Choosing settings and count scales from a table of counts, judged by cross-validation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecount.evaluation.errors import margin
from edgecount.runtime.families.base import Settings

_COUNT_SCALES = np.geomspace(0.2, 5, 401).round(4).tolist()


@dataclass(frozen=True)
class Counted:
    """One class in the pictures that have its true count."""

    name: str
    pictures: NDArray[np.int64]
    """(counts,): their numbers, which are in order of time."""
    true: NDArray[np.float64]
    found: NDArray[np.float64]
    """(settings, counts), with the present settings first."""
    count_scale: float | None
    """The present one, which `found` includes; None for a model without a density."""

    @property
    def count_scales(self) -> list[float]:
        """Those to try, the present one first."""
        return [self.count_scale, *_COUNT_SCALES] if self.count_scale else [1.0]

    def errors(self, rows: int, pictures: int) -> NDArray[np.float64]:
        """(rows of `found`, count scales, pictures): absolute, and 0 where it has no true count."""
        factors = np.divide(self.count_scales, self.count_scales[0])[:, None]
        errors = np.zeros((rows, len(factors), pictures))
        errors[..., self.pictures] = np.abs(self.found[:rows, None] * factors - self.true)
        return errors


@dataclass(frozen=True)
class Fit:
    classes: list[str]
    pictures: int
    settings: Settings
    """Those that the classes share; empty if they stay as they are."""
    count_scales: dict[str, float]
    before: float
    after: float
    """Mean absolute errors; after, each picture is counted with what the others chose."""
    uncertainty: float
    """Half of the 95% interval of their difference."""

    @property
    def is_better(self) -> bool:
        return self.before - self.after > self.uncertainty


def best_fits(classes: list[Counted], settings: list[Settings]) -> list[Fit]:
    """Each class's count scale, which costs no speed. Then the best of the `settings`, with
    new count scales, measured against what the first fits have gained.
    """
    pictures = 1 + max(int(counted.pictures.max()) for counted in classes)
    fits, so_far = [], np.zeros(pictures)
    for counted in classes:
        errors = counted.errors(1, pictures)[0, 0]
        if counted.count_scale:
            fit, after = _fit([counted], settings[:1], errors)
            fits.append(fit)
            errors = after if fit.is_better else errors
        so_far += errors
    shared, _ = _fit(classes, settings, so_far)
    # At the present settings it would only repeat the first fits.
    return [*fits, shared] if shared.settings or not fits else fits


def fits_to_store(fits: list[Fit]) -> list[Fit]:
    """Other settings bring their own count scales."""
    better = [fit for fit in fits if fit.is_better]
    return [fit for fit in better if fit.settings] or better


def _fit(
    classes: list[Counted], settings: list[Settings], before: NDArray[Any]
) -> tuple[Fit, NDArray[Any]]:
    """By leave-one-out cross-validation. Also returns each picture's error, as `before` has it."""
    totals, scales = np.zeros(len(settings)), {}
    others, own = np.zeros((2, len(settings), len(before)))
    for counted in classes:
        errors = counted.errors(len(settings), len(before))
        sums = errors.sum(axis=2)
        without = sums[..., None] - errors
        totals, others = totals + sums.min(axis=1), others + without.min(axis=1)
        own = own + np.take_along_axis(errors, without.argmin(axis=1)[:, None], 1)[:, 0]
        if counted.count_scale:
            scales[counted.name] = np.take(counted.count_scales, sums.argmin(axis=1))
    after = np.take_along_axis(own, np.argmin(others, axis=0)[None], 0)[0]
    used = np.unique(np.concatenate([counted.pictures for counted in classes]))
    row, counts = int(np.argmin(totals)), sum(len(counted.true) for counted in classes)
    fit = Fit(
        [counted.name for counted in classes],
        len(used),
        settings[row] if row else {},
        {name: float(by_row[row]) for name, by_row in scales.items()},
        float(before.sum() / counts),
        float(after.sum() / counts),
        margin((before - after)[used]) * len(used) / counts,
    )
    return fit, after
