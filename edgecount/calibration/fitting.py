"""Choosing settings and count scales from a table of counts, judged by cross-validation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecount.evaluation.errors import margin
from edgecount.runtime.families.base import Settings

_COUNT_SCALES = np.geomspace(0.2, 5, 401).round(4).tolist()
# A fit is one of hundreds that were tried, and has to hold on days that its pictures do not show.
_CONFIDENCE = 0.99
# A share of the error so large that the milder form of a fit that has passed needs no more proof.
_PLAIN_GAIN = 0.4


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
    """The present one, which `found` includes; None for a model that counts points."""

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

    def borne_out(self, fitted: NDArray[np.float64]) -> float:
        """The mean count nearest to the present one, within the interval around `fitted`'s."""
        unsure = margin(fitted - self.true, _CONFIDENCE)
        return float(np.clip(self.found[0].mean(), fitted.mean() - unsure, fitted.mean() + unsure))


@dataclass(frozen=True)
class Correction:
    settings: Settings
    """Those that the classes share; empty if they stay as they are."""
    count_scales: dict[str, float]


@dataclass(frozen=True)
class Fit:
    classes: list[str]
    pictures: int
    best: Correction
    borne_out: Correction | None
    """As much of the best as the pictures make sure of, which is what may be stored."""
    before: float
    after: float
    """Mean absolute errors; after, each picture is counted with what the others chose."""
    uncertainty: float
    """Half of the 99% interval of their difference, taken as a share of the error before."""

    @property
    def is_better(self) -> bool:
        return self.before - self.after > self.uncertainty

    @property
    def correction(self) -> Correction | None:
        """What to store."""
        return self.borne_out if self.is_better else None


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
            errors = after if fit.correction else errors
        so_far += errors
    shared, _ = _fit(classes, settings, so_far)
    # At the present settings it would only repeat the first fits.
    return [*fits, shared] if shared.best.settings or not fits else fits


def corrections_to_store(fits: list[Fit]) -> list[Correction]:
    """Other settings bring their own count scales."""
    corrections = [fit.correction for fit in fits if fit.correction]
    return [each for each in corrections if each.settings] or corrections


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
    counts = sum(len(counted.true) for counted in classes)
    row = int(np.argmin(totals))
    best = Correction(
        settings[row] if row else {},
        {name: float(by_row[row]) for name, by_row in scales.items()},
    )
    if scales:
        borne_out = _smaller_scales(classes, row, best)
    else:
        borne_out = _milder_settings(classes, settings, before, used)
    fit = Fit(
        [counted.name for counted in classes],
        len(used),
        best,
        borne_out,
        float(before.sum() / counts),
        float(after.sum() / counts),
        _uncertainty(before[used], after[used]) * len(used) / counts,
    )
    return fit, after


def _uncertainty(before: NDArray[Any], after: NDArray[Any]) -> float:
    """Of the mean gain, from each picture's errors."""
    # Where a factor is wrong, the gain grows with the count. That spread is no doubt about it.
    share_left = after.sum() / before.sum() if before.any() else 0
    return margin(share_left * before - after, _CONFIDENCE)


def _smaller_scales(classes: list[Counted], row: int, best: Correction) -> Correction | None:
    """At the best settings, the count scales that move each mean count as far as is borne out."""
    scales = {}
    for counted in classes:
        present = counted.count_scales[0]
        scale = best.count_scales[counted.name]
        fitted = counted.found[row] * scale / present
        if fitted.mean() > 0:
            scale *= counted.borne_out(fitted) / fitted.mean()
        scales[counted.name] = round(float(np.clip(scale, _COUNT_SCALES[0], _COUNT_SCALES[-1])), 4)
    if not row and all(scales[counted.name] == counted.count_scale for counted in classes):
        return None
    return Correction(best.settings, scales)


def _milder_settings(
    classes: list[Counted], settings: list[Settings], before: NDArray[Any], used: NDArray[Any]
) -> Correction | None:
    """At the best picture scale, the best that move no mean count further than is borne out."""
    errors = np.sum([each.errors(len(settings), len(before))[:, 0] for each in classes], axis=0)
    totals = errors.sum(axis=1)
    best = np.argmin(totals)
    allowed = np.array([each.get("scale") == settings[best].get("scale") for each in settings])
    for counted in classes:
        means = counted.found.mean(axis=1)
        direction = np.sign(means[best] - means[0])
        allowed &= direction * (means - counted.borne_out(counted.found[best])) < 1e-9
    row = int(np.argmin(np.where(allowed, totals, np.inf)))
    # Unlike a smaller factor, they may have lost what made the best fit good.
    present, milder = before[used], errors[row, used]
    needed = min(_uncertainty(present, milder), _PLAIN_GAIN * present.mean())
    return Correction(settings[row], {}) if (present - milder).mean() > needed else None
