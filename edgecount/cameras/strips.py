"""Thin strips across a frame, read without converting the rest of it, for the check of the view."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from av import VideoFrame
from av.video.reformatter import ColorRange
from numpy.typing import NDArray

from edgecount.runtime.hdr import Hdr

Levels = NDArray[np.floating[Any]]
"""Luma, from 0 (black) to 255 (white)."""

BLACK = 16
COARSE = 4
"""The size of a small head, in samples."""

_STRIPS, _STRIP_ROWS = 40, 4
# Cameras write their clock and name in this share of the frame, along its edges.
MARGIN = 0.1
# A sample is 2 pixels wide, and wider in frames so large that they are shrunk to be counted.
_PIXELS_PER_SAMPLE, _MOST_SAMPLES = 2, 1024


def ridges(strips: Levels, distance: int) -> Levels:
    """How far each sample is from the mean of those `distance` either side. Shading gives 0."""
    sides = strips[:, : -2 * distance] + strips[:, 2 * distance :]
    return strips[:, distance:-distance] - sides / 2


@dataclass(frozen=True)
class Luma:
    pixels: NDArray[Any]
    """(height, width, channels): a view of the frame's memory."""
    weights: tuple[float, ...]
    offset: float
    """A pixel's level is its channels, weighted, plus this."""
    hdr: Hdr | None = None

    @property
    def main_channel(self) -> NDArray[Any]:
        """(height, width): a view of the one that weighs most."""
        return self.pixels[..., self.weights.index(max(self.weights))]

    def strips(self) -> Levels:
        """(strips, samples): evenly spaced across the frame, within its margins."""
        height, width, _ = self.pixels.shape
        step = max(_PIXELS_PER_SAMPLE, round(max(height, width) / _MOST_SAMPLES))
        step, left = min(step, width), int(MARGIN * width)
        right = left + max((width - 2 * left) // step, 1) * step
        tops = np.linspace(MARGIN * height, (1 - MARGIN) * height - _STRIP_ROWS, _STRIPS)
        rows = (tops.astype(int)[:, None] + np.arange(_STRIP_ROWS)).clip(0, height - 1)
        lines = self.pixels[rows, left:right].sum(axis=1, dtype=np.float32)
        total = sum(
            weight / (step * _STRIP_ROWS) * lines[:, shift::step, channel]
            for channel, weight in enumerate(self.weights)
            if weight
            for shift in range(step)
        )
        levels = total + self.offset
        if self.hdr:
            levels = np.interp(levels, np.arange(256), self.hdr.levels)
        return np.asarray(levels, np.float32)


_PACKED = {
    "yuyv422": (1, 0),
    "uyvy422": (0, 1),
    "rgb24": (0.299, 0.587, 0.114),
    "bgr24": (0.114, 0.587, 0.299),
    "rgba": (0.299, 0.587, 0.114, 0),
    "bgra": (0.114, 0.587, 0.299, 0),
}
_PLANAR = re.compile(r"(gray|yuv[aj]?4\d\dp)(\d+le)?|nv\d\d")


def luma_in_place(video: VideoFrame) -> Luma | None:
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
    return Luma(pixels, tuple(gain * weight / 2 ** (bits - 8) for weight in weights), -gain * black)
