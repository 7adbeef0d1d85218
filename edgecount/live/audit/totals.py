"""A line's totals, as counted or as someone has tallied them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from edgecount.runtime.errors import UsageError


@dataclass(frozen=True)
class LineTotals:
    entered: int
    left: int

    def __str__(self) -> str:
        return f"{self.entered} in, {self.left} out"


def accuracy(pairs: Iterable[tuple[LineTotals, LineTotals]]) -> float | None:
    """1, less the totals' errors as a share of the true crossings, and at least 0.

    Each pair is the counted totals and the true ones. Without a true crossing there is none.
    """
    errors = 0
    crossings = 0
    for counted, true in pairs:
        errors += abs(counted.entered - true.entered) + abs(counted.left - true.left)
        crossings += true.entered + true.left
    return max(crossings - errors, 0) / crossings if crossings else None


def read_tallies(texts: Iterable[str], lines: Sequence[str]) -> dict[str, LineTotals]:
    """By line, from texts such as door=10/13."""
    tallies = {}
    for text in texts:
        found = re.fullmatch(r"(.+)=\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text, re.DOTALL)
        if not found:
            raise UsageError(
                f"--truth takes a line, and how many went in and out, as in {lines[0]}=10/13"
            )
        name = found[1] if found[1] in lines else found[1].strip()
        if name not in lines:
            raise UsageError(f"--truth must name one of the camera's lines: {', '.join(lines)}")
        if name in tallies:
            raise UsageError(f"--truth is given twice for '{name}'")
        tallies[name] = LineTotals(int(found[2]), int(found[3]))
    return tallies
