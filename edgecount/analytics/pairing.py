"""Pairing two sets of places, without comparing each with all the others."""

import numpy as np

from edgecount.analytics.arrays import Floats, Integers


def near_pairs(centres: Floats, radii: Floats, places: Floats) -> tuple[Integers, Integers, Floats]:
    """For each place within a centre's radius: the rows of both, and their squared distance."""
    by_x = np.argsort(places[:, 0])
    first, end = np.searchsorted(places[by_x, 0], (centres[:, 0] - radii, centres[:, 0] + radii))
    counts = end - first
    owners = np.repeat(np.arange(len(centres)), counts)
    near = by_x[np.arange(len(owners)) + np.repeat(end - counts.cumsum(), counts)]
    squares = (places[:, 0][near] - centres[:, 0][owners]) ** 2
    squares += (places[:, 1][near] - centres[:, 1][owners]) ** 2
    inside = np.flatnonzero(squares <= (radii**2)[owners])
    return owners[inside], near[inside], squares[inside]


def cheapest_first(firsts: Integers, seconds: Integers, costs: Floats) -> tuple[Integers, Integers]:
    """Of the possible pairs, those that use each first and each second at most once."""
    order = np.argsort(costs)
    chosen: dict[int, int] = {}
    taken = set()
    for first, second in zip(firsts[order].tolist(), seconds[order].tolist(), strict=True):
        if first not in chosen and second not in taken:
            chosen[first] = second
            taken.add(second)
    return np.fromiter(chosen, np.int64), np.fromiter(chosen.values(), np.int64)
