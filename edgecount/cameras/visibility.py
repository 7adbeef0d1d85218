"""Whether a frame shows a view that can be counted, and if not, why.

A view that can be counted has sharp edges which stand out from the sensor's noise. They are looked
for along a few thin strips, which are read from the frame without converting the rest of it.
A view with too few of them gets a closer look, in case it is a plain floor or road.
Levels are luma, from 0 (black) to 255 (white). scripts/score_visibility.py scores the thresholds.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from av import VideoFrame
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from edgecount.cameras.plain_surfaces import is_plain_surface
from edgecount.cameras.strips import BLACK, COARSE, Levels, Luma, luma_in_place, ridges
from edgecount.runtime.hdr import Hdr
from edgecount.runtime.poor_views import quantile

BLANK = "the picture is blank"
BLANK_OR_COVERED = "the picture is blank, or the lens is covered"
COVERED = "the lens is covered"
COVERED_OR_DARK = "the lens is covered, or the view is too dark"
COVERED_OR_BLURRED = "the lens is covered, or badly out of focus"
TOO_DARK = "the view is too dark"
DAZZLED = "the camera is dazzled"
OUT_OF_FOCUS = "the view is badly out of focus"
PLAIN_VIEW_HINT = "; if the camera looks at something plain, set plain_view = true in site.toml"

_PATCH = 16  # samples
# A quarter of the strips must show an edge for it to count. A caption crosses fewer.
_EDGE_QUANTILE = 0.75
# The quietest patches give the noise, up to what auto-gain can make. Where the view has texture,
# such as a heap of small things, they hold that too, so less of them is put down to noise.
_NOISE_QUANTILE, _MOST_NOISE, _MOST_NOISE_IN_TEXTURE = 0.2, 7.0, 3.0
# At twice the coarse size, noise keeps about 0.75 of its strength, and a texture all of it.
_TEXTURE_KEEPS = 0.9
# In pure noise, a strip's strongest patch and any one patch stay below this many times a quiet one.
_NOISE_PEAK, _NOISE_USUAL = 3.0, 1.5

_WHITE = 245
# `crowd` loses most heads at 15% of a street's light, where its highlights fall to about 30.
_LEAST_HIGHLIGHTS, _LEAST_PLAIN_LEVEL = 36, 22
# Rooms and streets have a detail of 10 to 70, and half of that in half the light.
_LEAST_DETAIL, _LEAST_DETAIL_PER_LEVEL, _CLEAR_DETAIL = 3.5, 0.03, 10
# Sharp photos have 0.5, and 0.2 or more when enlarged twice. A Gaussian blur of 2.5 pixels leaves
# a little less than this, and `crowd` loses most heads there.
_LEAST_SHARPNESS = 0.14
# Compression leaves steps of about a level in smooth shading. They are not sharp edges.
_LEAST_FINE_DETAIL = 1.2
# Glare burns out a part of the view and veils the rest. Beside a white sky, detail stays strong.
_GLARE_SHARE, _GLARE_DETAIL, _VEILED_SHADOWS = 0.25, 18, 200
# A few things on a white table look like this too.
_OVEREXPOSED_SHARE, _OVEREXPOSED_SHADOWS = 0.6, 100
# A lens makes no colour this even, unless it is clipped to black or white. A recorder does.
_PAINTED_LEVELS, _PAINTED_SHARE = 2, 0.88
# Shading this strong is more often a scene, blurred beyond recognition, than a cover.
_SCENE_CONTRAST = 80


@dataclass(frozen=True)
class _Measures:
    shadows: float
    level: float
    highlights: float
    """The 2nd, 50th and 96th percentile of the levels."""
    white_share: float
    even_share: float
    """The share of the view that is at `level`."""
    detail: float
    """The strength of the edges less that of the noise, in levels, at the size of a small head."""
    sharpness: float
    """Their strength at a quarter of that size, as a share. Blur lowers it; dim light does not."""


class VisibilityCheck:
    """Judges each frame on its own. It keeps FFmpeg's scalers, so each thread needs its own.

    With `plain_view`, a view without detail is taken for an empty surface, not for a cover.
    """

    def __init__(self, *, plain_view: bool = False) -> None:
        self._plain_view = plain_view
        self._to_readable, self._to_colours = VideoReformatter(), VideoReformatter()

    def problem(self, video: VideoFrame) -> str | None:
        """The reason why the view cannot be counted, or None if it can."""
        luma = self._luma(video)
        strips = luma.strips()
        view = _measure(strips)
        if view.even_share >= _PAINTED_SHARE and self._is_primary_colour(video):
            return BLANK
        certain = _problem_of_any_view(view)
        if certain or self._plain_view:
            return certain
        likely = _problem_unless_plain(view)
        contrast = view.highlights - view.shadows
        if likely in (COVERED, COVERED_OR_BLURRED) and is_plain_surface(luma, strips, contrast):
            return None
        return likely and likely + PLAIN_VIEW_HINT

    def _luma(self, video: VideoFrame) -> Luma:
        hdr = Hdr.of(video.color_trc, video.color_primaries)
        if (luma := luma_in_place(video)) is None:
            # A frame that has the format already would come back as it is.
            readable = "rgb24" if video.format.name == "gray" else "gray"
            luma = self._luma(self._to_readable.reformat(video, format=readable, threads=1))
        return replace(luma, hdr=hdr) if hdr else luma

    def _is_primary_colour(self, video: VideoFrame) -> bool:
        """Pure blue, as recorders paint it, or pure green or red. No belt is."""
        few = self._to_colours.reformat(video, 16, 10, "rgb24", interpolation="POINT", threads=1)
        least, middle, most = np.sort(np.median(few.to_ndarray(), axis=(0, 1)))
        return bool(middle - least < 10 and most > 2 * middle + 20)


def _problem_of_any_view(view: _Measures) -> str | None:
    """What a plain surface, with or without things on it, does not explain."""
    has_detail = view.detail >= _LEAST_DETAIL
    if view.level < _LEAST_PLAIN_LEVEL and not has_detail:
        is_black = view.level < _PAINTED_LEVELS and view.even_share >= _PAINTED_SHARE
        return BLANK if is_black else COVERED_OR_DARK
    if view.level < _LEAST_PLAIN_LEVEL and view.highlights < _LEAST_HIGHLIGHTS:
        return TOO_DARK
    if view.white_share >= _GLARE_SHARE and view.detail < _GLARE_DETAIL:
        return DAZZLED
    if view.detail >= _CLEAR_DETAIL and view.sharpness < _LEAST_SHARPNESS:
        return OUT_OF_FOCUS
    return None


def _problem_unless_plain(view: _Measures) -> str | None:
    if view.shadows > _VEILED_SHADOWS and _LEAST_DETAIL <= view.detail < _GLARE_DETAIL:
        return DAZZLED
    if view.white_share >= _OVEREXPOSED_SHARE and view.shadows > _OVEREXPOSED_SHADOWS:
        return DAZZLED
    if view.highlights < _LEAST_HIGHLIGHTS:
        return COVERED_OR_DARK
    if view.even_share >= _PAINTED_SHARE:
        return BLANK_OR_COVERED
    if (
        view.detail >= max(_LEAST_DETAIL, _LEAST_DETAIL_PER_LEVEL * view.level)
        and view.sharpness >= _LEAST_SHARPNESS
        and view.sharpness * view.detail >= _LEAST_FINE_DETAIL
    ):
        return None
    return COVERED_OR_BLURRED if view.highlights - view.shadows > _SCENE_CONTRAST else COVERED


def _measure(strips: Levels) -> _Measures:
    """`strips` is (strips, samples)."""
    if (missing := 4 * _PATCH - strips.shape[1]) > 0:
        strips = np.pad(strips, ((0, 0), (0, missing)), "symmetric")
    shifted = [strips[:, shift : shift - COARSE] for shift in range(COARSE)]
    smooth = sum(shifted[1:], shifted[0]) / COARSE
    cells = smooth[:, ::COARSE]
    levels = np.sort(cells, axis=None)
    shadows, level, highlights = (float(levels[int(p * levels.size)]) for p in (0.02, 0.5, 0.96))

    edges = ridges(smooth, COARSE)
    length = edges.shape[1]
    lit = _inside_black_borders(strips)
    inside = _patches(lit[:, :length] & lit[:, -length:]).all(axis=2)
    coarse = _power(edges) * inside
    fine = _power(ridges(strips, 1)[:, COARSE : COARSE + length]) * inside
    strongest = np.arange(len(strips)), coarse.argmax(axis=1)
    edge, fine_edge = (quantile(power[strongest], _EDGE_QUANTILE) for power in (coarse, fine))
    most_noise = _MOST_NOISE_IN_TEXTURE if _has_texture(cells) else _MOST_NOISE
    noise, fine_noise = (
        min(quantile(power[inside], _NOISE_QUANTILE), most_noise**2) for power in (coarse, fine)
    )
    return _Measures(
        shadows,
        level,
        highlights,
        white_share=float(np.mean(levels > _WHITE)),
        even_share=float(np.mean(np.abs(levels - level) <= _PAINTED_LEVELS)),
        detail=max(edge - _NOISE_PEAK**2 * noise, 0) ** 0.5,
        sharpness=(max(fine_edge - _NOISE_USUAL**2 * fine_noise, 0) / max(edge, 1)) ** 0.5,
    )


def _has_texture(cells: Levels) -> bool:
    coarse, broad = ridges(cells, 1), ridges((cells[:, 1:] + cells[:, :-1]) / 2, 2)
    kept = np.abs(broad).mean(axis=1) / (np.abs(coarse).mean(axis=1) + 1e-6)
    return quantile(kept, 0.5) > _TEXTURE_KEEPS


def _power(edges: Levels) -> Levels:
    """(strips, patches): the mean square of each patch."""
    patches = _patches(edges)
    return np.einsum("spi,spi->sp", patches, patches) / _PATCH


def _patches(strips: NDArray[Any]) -> NDArray[Any]:
    """(strips, patches, samples of a patch)."""
    return strips[:, : strips.shape[1] // _PATCH * _PATCH].reshape(len(strips), -1, _PATCH)


def _inside_black_borders(strips: Levels) -> NDArray[np.bool_]:
    """The edge of a black bar or of a fisheye's circle stays sharp, whatever the lens sees."""
    is_lit, columns = strips > BLACK, np.arange(strips.shape[1], dtype=np.int16)
    first, last = is_lit.argmax(axis=1), len(columns) - 1 - is_lit[:, ::-1].argmax(axis=1)
    is_between = (columns > first[:, None]) & (columns < last[:, None])
    return is_between & is_lit.any(axis=1, keepdims=True)
