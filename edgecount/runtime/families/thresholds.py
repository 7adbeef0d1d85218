"""What the families share that count whatever scores above a threshold."""

import numpy as np

from edgecount.runtime.errors import UsageError
from edgecount.runtime.families.base import Settings

SITE_THRESHOLDS = np.arange(0.15, 0.65, 0.01).round(2).tolist()


def checked_threshold(given: float | None, own: float) -> float:
    """The user's, if there is one."""
    if given is not None and not 0 < given < 1:
        raise UsageError(f"the threshold must be between 0 and 1, not {given}")
    return float(given or own)


def with_thresholds(groups: list[list[Settings]], own: float) -> list[list[Settings]]:
    """Each of `site_settings` at every threshold, the present one first."""
    thresholds = dict.fromkeys((own, *SITE_THRESHOLDS))
    return [[{"threshold": each, **settings} for each in thresholds] for (settings,) in groups]
