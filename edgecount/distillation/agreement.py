"""Judging a student against its teacher, who does not always agree with itself either."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_SPREADS_ALLOWED = 1.5
# For a teacher that never wavers: a part of one object, or a share of the count.
_LEAST_ALLOWED, _LEAST_ALLOWED_SHARE = 0.25, 0.03
_STANDARD_ERRORS = 2


@dataclass(frozen=True)
class Agreement:
    """One class on the held-out frames, in objects per frame."""

    class_name: str
    teacher: float
    student: float
    """The mean counts."""
    difference: float
    """The mean absolute difference between the student and the mean of the teacher's views."""
    error: float
    """The standard error of that."""
    spread: float
    """The same difference between one of the teacher's views and the mean of its others."""

    @classmethod
    def of(cls, name: str, student: NDArray[np.float64], views: NDArray[np.float64]) -> "Agreement":
        """The counts are (frames,) and (frames, views)."""
        teacher, count = views.mean(axis=1), views.shape[1]
        differences = np.abs(student - teacher)
        others = (views.sum(axis=1, keepdims=True) - views) / (count - 1)
        return cls(
            name,
            teacher=float(teacher.mean()),
            student=float(student.mean()),
            difference=float(differences.mean()),
            error=float(differences.std(ddof=1) / np.sqrt(len(differences))),
            spread=float(np.abs(views - others).mean()),
        )

    @property
    def is_too_far(self) -> bool:
        least = max(_LEAST_ALLOWED, _LEAST_ALLOWED_SHARE * self.teacher)
        allowed = max(_SPREADS_ALLOWED * self.spread, least)
        return self.difference - _STANDARD_ERRORS * self.error > allowed
