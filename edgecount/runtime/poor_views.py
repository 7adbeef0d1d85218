"""Darkness, noise, blur, glare and lack of colour, in the pixels that the network sees.

They are measured on a fixed number of short runs of pixels, so the cost does not grow with the
picture. Levels are luma, from 0 (black) to 255 (white). scripts/score_poor_views.py scores the
limits.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

TOO_DARK = "poor light: light the scene, or lengthen the camera's exposure"
NOISY = "heavy noise: light the scene, or lower the camera's gain"
BLURRED = "blur: clean and focus the lens, or lower the scale if the picture was enlarged"
GLARE = "glare or haze: shade and clean the lens, or shorten the camera's exposure"
NO_COLOUR = "no colour, as in night mode: keep the camera in colour, or label its grey frames"

_ROWS, _COLUMNS = 32, 12
_RUN_LENGTH, _RUN_HEIGHT = 32, 2
_CELL_LENGTH = 4
# Cameras write their clock and name in this share of the frame, along its edges.
_MARGIN = 0.1
_LEAST_SIDE = 2 * _RUN_LENGTH
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_BLACK, _WHITE = 16, 245

# Sharpness is judged on the runs with the most contrast, if enough of them cross an edge.
_LEAST_EDGE, _LEAST_EDGES, _MOST_EDGES = 20, 12, 96
# Noise is about as strong in the quietest runs as in the busiest, and a scene's texture is not.
_LEAST_NOISE_EVENNESS = 0.5
_LEAST_UNCLIPPED_SHARE = 0.25
# A pale floor has no shadows either, but it is plainer than a scene behind a veil.
_LEAST_VEILED_DETAIL, _USUAL_NOISE_SPAN = 0.035, 2
# Beside a white sky or wall the shadows stay dark. Overexposure lifts them too.
_MUCH_WHITE, _PALE_SHADOWS = 0.15, 42
# Rounding parts a grey picture's channels by up to this much.
_MOST_GREY_CHROMA = 2
# A recorder's caption can be coloured, and lie further in than the margin.
_CAPTION_ROWS = 2

_Levels = NDArray[np.float32]


@dataclass(frozen=True)
class ViewQuality:
    shadows: float
    highlights: float
    """The levels of the darkest and the brightest parts."""
    white_share: float
    detail: float
    """A usual run's contrast, as a share of that from the shadows to white. A veil keeps it."""
    noise: float
    """Its deviation in levels, or 0 if it cannot be told from the scene's texture."""
    sharpness: float | None
    """About 1 in a sharp photo, and 0.3 after a Gaussian blur of 2 pixels. None without edges."""
    chroma: int
    """The most by which a pixel's red or blue differs from its green, but for a caption's."""

    @property
    def is_grey(self) -> bool:
        # A plain floor can be grey to a colour camera too.
        return self.chroma <= _MOST_GREY_CHROMA and self.sharpness is not None


@dataclass(frozen=True)
class ViewLimits:
    """How poor a view may be before a model's counts fall."""

    least_highlights: float = 70
    most_noise: float = 3.5
    least_sharpness: float = 0.45
    most_shadows: float = 80
    most_white_share: float = 0.55
    needs_colour: bool = False

    def doubts(self, view: ViewQuality | None) -> tuple[str, ...]:
        if view is None:
            return ()
        is_veiled = view.shadows > self.most_shadows and view.detail >= _LEAST_VEILED_DETAIL
        is_overexposed = view.white_share > self.most_white_share or (
            view.white_share > _MUCH_WHITE and view.shadows > _PALE_SHADOWS
        )
        faults = {
            TOO_DARK: view.highlights < self.least_highlights,
            NOISY: view.noise > self.most_noise,
            BLURRED: view.sharpness is not None and view.sharpness < self.least_sharpness,
            GLARE: is_veiled or is_overexposed,
            NO_COLOUR: self.needs_colour and view.is_grey,
        }
        return tuple(doubt for doubt, is_present in faults.items() if is_present)


def measure_view(
    tiles: NDArray[np.uint8], origins: NDArray[np.int64], size: tuple[int, int], enlargement: float
) -> ViewQuality | None:
    """Of a picture of `size` (width, height), or None if that is too small to judge.

    `tiles` is RGB (tiles, rows, columns, 3), and `origins` (tiles, 2) has their corners as (x, y).
    The blur that comes of our own `enlargement` is no fault of the picture's.
    """
    if min(size) < _LEAST_SIDE:
        return None
    places = _places(tuple(map(tuple, origins.tolist())), tiles.shape[1:3], size)
    lines = tiles.reshape(*tiles.shape[:2], -1)
    windows = sliding_window_view(lines, (_RUN_HEIGHT, 3 * _RUN_LENGTH), axis=(1, 2))
    pixels = windows[places].reshape(-1, 3)
    luma = pixels.astype(np.float32) @ _LUMA
    # NumPy is quickest along the last axis, so that is the longest.
    runs = luma.reshape(-1, _RUN_HEIGHT, _RUN_LENGTH).transpose(1, 2, 0).copy()
    return _quality(runs, enlargement, _chroma(pixels))


@lru_cache(64)
def _places(
    origins: tuple[tuple[int, ...], ...], tile_shape: tuple[int, ...], size: tuple[int, int]
) -> tuple[NDArray[np.intp], ...]:
    """Each run's tile, row, and first byte in that row. A run on a seam moves into one tile."""
    run = np.array([_RUN_LENGTH, _RUN_HEIGHT])
    tile = np.array(tile_shape[::-1])
    lefts, tops = (
        np.linspace(_MARGIN * side, (1 - _MARGIN) * side - length, count).astype(np.intp)
        for side, length, count in zip(size, run, (_COLUMNS, _ROWS), strict=True)
    )
    starts = np.stack(np.meshgrid(lefts, tops), axis=-1).reshape(-1, 1, 2) - np.array(origins)
    inside = starts.clip(0, tile - run)
    numbers = np.abs(inside - starts).sum(axis=2).argmin(axis=1)
    x, y = inside[np.arange(len(numbers)), numbers].T
    return numbers, y, 3 * x


def _quality(runs: _Levels, enlargement: float, chroma: int) -> ViewQuality:
    """`runs` is (rows of a run, columns of a run, runs)."""
    runs = _without_black_bars(runs)
    profiles = (runs[0] + runs[1]) / 2
    cells = profiles.reshape(-1, _CELL_LENGTH, profiles.shape[1]).sum(axis=1) / _CELL_LENGTH
    levels = np.sort(cells, axis=None)
    shadows = float(levels[int(0.003 * levels.size)])
    # Each run's brightest cell is left out, since it may be a road's grit.
    in_order = np.sort(cells, axis=0)
    usual_span = quantile(in_order[-2] - in_order[0], 0.6)
    return ViewQuality(
        shadows=shadows,
        highlights=float(levels[int(0.99 * levels.size)]),
        white_share=np.count_nonzero(levels > _WHITE) / levels.size,
        detail=(usual_span - _USUAL_NOISE_SPAN) / (256 - shadows),
        noise=_noise(_unclipped(runs, cells.mean(axis=0))),
        sharpness=_sharpness(profiles, enlargement),
        chroma=chroma,
    )


def _chroma(pixels: NDArray[np.uint8]) -> int:
    """Of the runs' RGB (pixels, 3). Video stores colour coarsely, so a few of each are enough."""
    red, green, blue = pixels[:: 2 * _CELL_LENGTH].T.astype(np.int16, order="C")
    chromas = np.maximum(np.abs(red - green), np.abs(blue - green))
    return int(np.sort(chromas.reshape(_ROWS, -1).max(axis=1))[-1 - _CAPTION_ROWS])


def _without_black_bars(runs: _Levels) -> _Levels:
    """A bar is black and has a sharp edge, whatever the lens sees."""
    grid = runs[0].reshape(_RUN_LENGTH, _ROWS, _COLUMNS)
    lit_rows = grid.max(axis=0).max(axis=1) > _BLACK
    lit_columns = grid.max(axis=1).min(axis=0) > _BLACK
    is_lit = np.outer(lit_rows, lit_columns).ravel()
    # If most of it is black, it is a dark view.
    return runs[..., is_lit] if 0.5 < is_lit.mean() < 1 else runs


def _unclipped(runs: _Levels, levels: _Levels) -> _Levels:
    """Black and white cut the noise off, so that it would seem as uneven as a texture."""
    is_between = (levels > _BLACK) & (levels < _WHITE)
    return runs[..., is_between] if _LEAST_UNCLIPPED_SHARE < is_between.mean() < 1 else runs


def _noise(runs: _Levels) -> float:
    # Few edges show in the diagonal differences. In noise, their mean is 1.6 deviations.
    diagonals = np.diff(runs[0] - runs[1], axis=0)
    deviations = np.abs(diagonals).mean(axis=0) / 1.6
    quiet = quantile(deviations, 0.1)
    return quiet if quiet >= _LEAST_NOISE_EVENNESS * quantile(deviations, 0.9) else 0.0


def _sharpness(profiles: _Levels, enlargement: float) -> float | None:
    """How abruptly the levels bend at an edge, as a share of its contrast."""
    spans = np.ptp(profiles, axis=0)
    edges = np.argsort(spans)[-_MOST_EDGES:]
    edges = edges[spans[edges] >= _LEAST_EDGE]
    if len(edges) < _LEAST_EDGES:
        return None
    across = profiles[:, edges]
    bends = np.abs(across[4:] + across[:-4] - 2 * across[2:-2]).max(axis=0)
    return enlargement * quantile(bends / spans[edges], 0.75)


def quantile(values: NDArray[Any], share: float) -> float:
    """NumPy's own takes ten times as long on so few values."""
    return float(np.sort(values)[int(share * values.size)]) if values.size else 0.0
