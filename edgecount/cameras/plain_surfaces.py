"""Telling a plain floor or road from a covered lens.

Neither has strong edges. But a cover is too near to be in focus, so it shows only shading and the
sensor's noise, while a surface has faint lines, specks or a grain of its own.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecount.cameras.strips import BLACK, COARSE, MARGIN, Levels, Luma, ridges
from edgecount.runtime.poor_views import quantile

_LEAST_SAMPLES = 64

# A joint, a kerb or a marking is sharp, stands out from the rest of its strip, and goes on in
# the strips on both sides. Noise forms no lines.
_LEAST_LINE, _LEAST_LINE_SHARPNESS, _LINE_OVER_NOISE = 2.0, 0.25, 2.5
_LINE_REACH = 6  # samples
# The share of the strips that lines must cross. A caption is wide, so it crosses more columns.
_LINED_ROWS, _LINED_COLUMNS = 0.2, 0.4
_CAPTION_WHITE = 235


# From one size to its double, the ridges of a grain grow by a steady factor. Those of noise shrink,
# and those of shading or blur grow ever faster.
_LEAST_GROWTH, _MOST_GROWTH, _MOST_SPEEDUP = 1.0, 2.0, 1.1
_LEAST_BROAD_GROWTH, _MOST_BROAD_GROWTH = 0.95, 1.8
# Compression leaves a weak grain in smooth shading, and more where that is steep.
_LEAST_GRAIN, _LEAST_GRAIN_PER_CONTRAST, _MOST_CONTRAST = 0.3, 0.01, 50

# Compression wipes a smooth road's grain, but leaves its grit: pale specks, all over the view.
# In pixels and levels. A speck fills two rows and two columns, which a hot pixel does not.
_SPECK_REACH, _MOST_SPECK_ROWS = 4, 120
_LEAST_SPECK, _SPECK_OVER_NOISE = 8, 6
# The view is cut into this many parts each way. A caption lies in fewer than half of them.
_PARTS, _SPECKED_SHARE = 4, 0.5


def is_plain_surface(luma: Luma, rows: Levels, contrast: float) -> bool:
    """`rows` are the luma's strips, and `contrast` its highlights less its shadows."""
    if rows.shape[1] < _LEAST_SAMPLES:
        return False
    if _lined_share(rows) >= _LINED_ROWS:
        return True
    columns = replace(luma, pixels=luma.pixels.swapaxes(0, 1)).strips()
    if columns.shape[1] < _LEAST_SAMPLES:
        return False
    return (
        _has_grain(rows, columns, contrast)
        or _lined_share(columns) >= _LINED_COLUMNS
        or _specked_share(luma) > _SPECKED_SHARE
    )


def _specked_share(luma: Luma) -> float:
    """The share of the view's parts that hold a small, sharp spot."""
    height, width, _ = luma.pixels.shape
    tops = np.linspace(MARGIN * height, (1 - MARGIN) * height - 2, _MOST_SPECK_ROWS).astype(int)
    inside = luma.main_channel[:, int(MARGIN * width) : int((1 - MARGIN) * width)]
    upper, lower = (inside[rows] * np.float32(sum(luma.weights)) for rows in (tops, tops + 1))
    both = np.minimum(upper, lower)
    squares = np.minimum(both[:, 1:], both[:, :-1])
    either = np.maximum(upper, lower)
    beside = np.maximum(either[:, : -2 * _SPECK_REACH - 1], either[:, 2 * _SPECK_REACH + 1 :])
    heights = squares[:, _SPECK_REACH:-_SPECK_REACH] - beside
    noise = quantile(np.abs(ridges(upper[::4], _SPECK_REACH)).ravel(), 0.9)
    is_speck = heights >= max(_LEAST_SPECK, _SPECK_OVER_NOISE * noise)
    columns = is_speck.shape[1] // _PARTS
    parts = is_speck[:, : _PARTS * columns].reshape(_PARTS, -1, _PARTS, columns)
    return float(parts.any(axis=(1, 3)).mean())


def _has_grain(rows: Levels, columns: Levels, contrast: float) -> bool:
    fine, coarse, broad = (_usual_ridges(rows) + _usual_ridges(columns)) / 2
    if contrast > _MOST_CONTRAST or coarse < max(
        _LEAST_GRAIN, _LEAST_GRAIN_PER_CONTRAST * contrast
    ):
        return False
    if not _LEAST_GROWTH * fine <= coarse <= _MOST_GROWTH * fine:
        return False
    most_growth = min(_MOST_SPEEDUP * coarse / fine, _MOST_BROAD_GROWTH)
    return bool(_LEAST_BROAD_GROWTH <= broad / coarse <= most_growth)


def _usual_ridges(strips: Levels) -> Levels:
    """Their median strength at the sizes of 2, 4 and 8 samples."""
    strengths = []
    for _ in range(3):
        strips = (strips[:, :-1:2] + strips[:, 1::2]) / 2
        strengths.append(quantile(np.abs(ridges(strips, 1)).ravel(), 0.5))
    return np.array(strengths)


def _lined_share(strips: Levels) -> float:
    """The share of the strips that a sharp line crosses, however faint it is."""
    is_drawn = _nearby((strips <= BLACK) | (strips >= _CAPTION_WHITE), _LINE_REACH)
    is_seen = ~is_drawn[:, COARSE:-COARSE]
    fine = np.abs(ridges(strips, 1))[:, COARSE - 1 : 1 - COARSE] * is_seen
    coarse = _nearby(np.abs(ridges(strips, COARSE)), COARSE - 1)
    # Compression wipes the noise from some strips, and leaves it in others.
    own_noise = np.sort(fine, axis=1)[:, int(0.8 * fine.shape[1]), None]
    noise = np.maximum(own_noise, quantile(fine[is_seen], 0.9))
    least = np.maximum(_LINE_OVER_NOISE * noise, _LEAST_LINE)
    is_edge = (fine >= least) & (fine >= _LEAST_LINE_SHARPNESS * coarse)
    is_near_edge = _nearby(is_edge, _LINE_REACH)
    is_line = is_edge[1:-1] & is_near_edge[:-2] & is_near_edge[2:]
    return float(is_line.any(axis=1).mean())


def _nearby(strips: NDArray[Any], reach: int) -> NDArray[Any]:
    """The greatest value within `reach` samples."""
    greatest = strips.copy()
    for shift in range(1, reach + 1):
        np.maximum(greatest[:, shift:], strips[:, :-shift], out=greatest[:, shift:])
        np.maximum(greatest[:, :-shift], strips[:, shift:], out=greatest[:, :-shift])
    return greatest
