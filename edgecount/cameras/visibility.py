"""Whether a frame shows a view that can be counted, and if not, why.

A view that can be counted has sharp edges which stand out from the sensor's noise. They are looked
for along a few thin strips, which are read from the frame without converting the rest of it.
Levels are luma, from 0 (black) to 255 (white). scripts/score_visibility.py scores the thresholds.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from av import VideoFrame
from av.video.reformatter import ColorRange, VideoReformatter
from numpy.typing import NDArray

BLANK = "the picture is blank"
BLANK_OR_COVERED = "the picture is blank, or the lens is covered"
COVERED = "the lens is covered"
COVERED_OR_DARK = "the lens is covered, or the view is too dark"
COVERED_OR_BLURRED = "the lens is covered, or badly out of focus"
TOO_DARK = "the view is too dark"
DAZZLED = "the camera is dazzled"
OUT_OF_FOCUS = "the view is badly out of focus"
PLAIN_VIEW_HINT = "; if the camera looks at something plain, set plain_view = true in site.toml"

_STRIPS, _STRIP_ROWS = 40, 4
# Cameras write their clock and name in this share of the frame, along its edges.
_MARGIN = 0.1
# A sample is 2 pixels wide, and wider in frames so large that they are shrunk to be counted.
_PIXELS_PER_SAMPLE, _MOST_SAMPLES = 2, 1024
_PATCH = 16  # samples
_COARSE = 4  # samples
# A quarter of the strips must show an edge for it to count. A caption crosses fewer.
_EDGE_QUANTILE = 0.75
# The quietest patches give the noise, up to what auto-gain can make. Where the view has texture,
# such as a heap of small things, they hold that too, so less of them is put down to noise.
_NOISE_QUANTILE, _MOST_NOISE, _MOST_NOISE_IN_TEXTURE = 0.2, 7.0, 3.0
# At twice the coarse size, noise keeps about 0.75 of its strength, and a texture all of it.
_TEXTURE_KEEPS = 0.9
# In pure noise, a strip's strongest patch and any one patch stay below this many times a quiet one.
_NOISE_PEAK, _NOISE_USUAL = 3.0, 1.5

_BLACK, _WHITE = 16, 245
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

_Levels = NDArray[np.floating[Any]]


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
        view = _measure(self._strips(video))
        if view.even_share >= _PAINTED_SHARE and self._is_primary_colour(video):
            return BLANK
        certain = _problem_of_any_view(view)
        if certain or self._plain_view:
            return certain
        likely = _problem_unless_plain(view)
        return likely and likely + PLAIN_VIEW_HINT

    def _strips(self, video: VideoFrame) -> _Levels:
        if (luma := _luma_in_place(video)) is None:
            # A frame that has the format already would come back as it is.
            readable = "rgb24" if video.format.name == "gray" else "gray"
            return self._strips(self._to_readable.reformat(video, format=readable, threads=1))
        return luma.strips()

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


def _measure(strips: _Levels) -> _Measures:
    """`strips` is (strips, samples)."""
    if (missing := 4 * _PATCH - strips.shape[1]) > 0:
        strips = np.pad(strips, ((0, 0), (0, missing)), "symmetric")
    shifted = [strips[:, shift : shift - _COARSE] for shift in range(_COARSE)]
    smooth = sum(shifted[1:], shifted[0]) / _COARSE
    cells = smooth[:, ::_COARSE]
    levels = np.sort(cells, axis=None)
    shadows, level, highlights = (float(levels[int(p * levels.size)]) for p in (0.02, 0.5, 0.96))

    ridges = _ridges(smooth, _COARSE)
    length = ridges.shape[1]
    lit = _inside_black_borders(strips)
    inside = _patches(lit[:, :length] & lit[:, -length:]).all(axis=2)
    coarse = _power(ridges) * inside
    fine = _power(_ridges(strips, 1)[:, _COARSE : _COARSE + length]) * inside
    strongest = np.arange(len(strips)), coarse.argmax(axis=1)
    edge, fine_edge = (_quantile(power[strongest], _EDGE_QUANTILE) for power in (coarse, fine))
    most_noise = _MOST_NOISE_IN_TEXTURE if _has_texture(cells) else _MOST_NOISE
    noise, fine_noise = (
        min(_quantile(power[inside], _NOISE_QUANTILE), most_noise**2) for power in (coarse, fine)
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


def _has_texture(cells: _Levels) -> bool:
    coarse, broad = _ridges(cells, 1), _ridges((cells[:, 1:] + cells[:, :-1]) / 2, 2)
    kept = np.abs(broad).mean(axis=1) / (np.abs(coarse).mean(axis=1) + 1e-6)
    return _quantile(kept, 0.5) > _TEXTURE_KEEPS


def _power(ridges: _Levels) -> _Levels:
    """(strips, patches): the mean square of each patch."""
    patches = _patches(ridges)
    return np.einsum("spi,spi->sp", patches, patches) / _PATCH


def _ridges(strips: _Levels, distance: int) -> _Levels:
    """How far each sample is from the mean of those `distance` either side. Shading gives 0."""
    sides = strips[:, : -2 * distance] + strips[:, 2 * distance :]
    return strips[:, distance:-distance] - sides / 2


def _patches(strips: NDArray[Any]) -> NDArray[Any]:
    """(strips, patches, samples of a patch)."""
    return strips[:, : strips.shape[1] // _PATCH * _PATCH].reshape(len(strips), -1, _PATCH)


def _inside_black_borders(strips: _Levels) -> NDArray[np.bool_]:
    """The edge of a black bar or of a fisheye's circle stays sharp, whatever the lens sees."""
    is_lit, columns = strips > _BLACK, np.arange(strips.shape[1], dtype=np.int16)
    first, last = is_lit.argmax(axis=1), len(columns) - 1 - is_lit[:, ::-1].argmax(axis=1)
    is_between = (columns > first[:, None]) & (columns < last[:, None])
    return is_between & is_lit.any(axis=1, keepdims=True)


def _quantile(values: NDArray[Any], share: float) -> float:
    """NumPy's own takes ten times as long on so few values."""
    return float(np.sort(values)[int(share * values.size)]) if values.size else 0.0


@dataclass(frozen=True)
class _Luma:
    pixels: NDArray[Any]
    """(height, width, channels): a view of the frame's memory."""
    weights: tuple[float, ...]
    offset: float
    """A pixel's level is its channels, weighted, plus this."""

    def strips(self) -> _Levels:
        """(strips, samples): evenly spaced across the frame, within its margins."""
        height, width, _ = self.pixels.shape
        step = max(_PIXELS_PER_SAMPLE, round(max(height, width) / _MOST_SAMPLES))
        step, left = min(step, width), int(_MARGIN * width)
        right = left + max((width - 2 * left) // step, 1) * step
        tops = np.linspace(_MARGIN * height, (1 - _MARGIN) * height - _STRIP_ROWS, _STRIPS)
        rows = (tops.astype(int)[:, None] + np.arange(_STRIP_ROWS)).clip(0, height - 1)
        lines = self.pixels[rows, left:right].sum(axis=1, dtype=np.float32)
        total = sum(
            weight / (step * _STRIP_ROWS) * lines[:, shift::step, channel]
            for channel, weight in enumerate(self.weights)
            if weight
            for shift in range(step)
        )
        return np.asarray(total + self.offset, np.float32)


_PACKED = {
    "yuyv422": (1, 0),
    "uyvy422": (0, 1),
    "rgb24": (0.299, 0.587, 0.114),
    "bgr24": (0.114, 0.587, 0.299),
    "rgba": (0.299, 0.587, 0.114, 0),
    "bgra": (0.114, 0.587, 0.299, 0),
}
_PLANAR = re.compile(r"(gray|yuv[aj]?4\d\dp)(\d+le)?|nv\d\d")


def _luma_in_place(video: VideoFrame) -> _Luma | None:
    """None for a rare format, or rows that are stored from the bottom up."""
    name, plane, bits = video.format.name, video.planes[0], video.format.components[0].bits
    weights = (1,) if _PLANAR.fullmatch(name) else _PACKED.get(name)
    if weights is None or plane.line_size < 0:
        return None
    values = np.asarray(plane).view(np.uint8 if bits == 8 else "<u2").reshape(video.height, -1)
    pixels = values[:, : video.width * len(weights)].reshape(video.height, video.width, -1)
    is_full_range = video.color_range == ColorRange.JPEG or video.format.is_rgb
    if is_full_range or name.startswith(("gray", "yuvj")):
        black, gain = 0, 1.0
    else:
        black, gain = 16, 255 / 219
    return _Luma(
        pixels, tuple(gain * weight / 2 ** (bits - 8) for weight in weights), -gain * black
    )
