"""A decoded frame, and whether it shows anything."""

import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from av import VideoFrame
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

# Cells this large average a dark sensor's noise away.
_CELLS = (64, 36)
_LEAST_CONTRAST = 8
_DARK = 32
# A camera may write its clock near the top or bottom edge, and "no signal" anywhere on black.
_CAPTION_ROWS, _CAPTION_PERCENT = 5, 4
# A lens makes no colour this even, unless it is clipped to black or white. A recorder does.
_PAINTED_LEVELS, _PAINTED_SHARE, _BRIGHT = 2, 0.9, 223


@dataclass(frozen=True)
class Frame:
    video: VideoFrame
    arrived: float = field(default_factory=time.monotonic)
    position: float | None = None
    """Seconds into a file; None for a live source."""
    is_damaged: bool = False

    @property
    def clock(self) -> float:
        """The seconds by which smoothing, alerts and reuse go."""
        return self.arrived if self.position is None else self.position


class Converter:
    """Keeps FFmpeg's scalers from frame to frame. Each thread needs its own.

    They run on the caller's thread: by default each would start one per core, for every camera.
    """

    def __init__(self) -> None:
        self._to_rgb, self._to_cells = VideoReformatter(), VideoReformatter()

    def upright_rgb(self, frame: Frame) -> NDArray[np.uint8]:
        """(height, width, 3)."""
        pixels = self._to_rgb.reformat(frame.video, format="rgb24", threads=1).to_ndarray()
        return np.ascontiguousarray(np.rot90(pixels, round(frame.video.rotation / 90)), np.uint8)

    def is_blank(self, frame: Frame) -> bool:
        """One colour all over, but for a caption."""
        cells = self._to_cells.reformat(
            frame.video, *_CELLS, "rgb24", interpolation="AREA", threads=1
        ).to_ndarray()
        low, high = np.percentile(cells, [0, 100 - _CAPTION_PERCENT], axis=(0, 1))
        is_dark = high.max() < _DARK and (high - low).max() < _LEAST_CONTRAST
        middle = cells[_CAPTION_ROWS:-_CAPTION_ROWS]
        is_plain = np.ptp(middle, axis=(0, 1)).max() < _LEAST_CONTRAST
        return bool(is_dark or is_plain or _is_painted(cells))


def _is_painted(cells: NDArray[Any]) -> bool:
    colour = np.median(cells, axis=(0, 1))
    if colour.max() < _DARK or colour.min() > _BRIGHT:
        return False
    return bool((np.abs(cells - colour) <= _PAINTED_LEVELS).all(axis=2).mean() >= _PAINTED_SHARE)
