"""A frame as a small grey picture, which shows where something has changed."""

import math

import numpy as np
from av.video.reformatter import VideoReformatter

from edgecount.cameras.frames import Frame
from edgecount.cameras.strips import Luma, luma_in_place
from edgecount.runtime.changes import Thumbnail

MOST_CELLS = 240
"""Along the longer side. At 1920x1080 a cell is about as large as the smallest head."""


class Thumbnailer:
    """Keeps FFmpeg's scaler from frame to frame. Each camera and thread needs its own."""

    def __init__(self) -> None:
        self._scaler = VideoReformatter()

    def of(self, frame: Frame) -> Thumbnail:
        """Upright, with square cells. The frame is never converted in full."""
        size = frame.upright_size
        cell = min(math.ceil(max(size) / MOST_CELLS), *size)
        luma = luma_in_place(frame.video) if frame.pixel_aspect == 1 else None
        if luma and luma.pixels.dtype == np.uint8 and len(luma.weights) == 1:
            grey = _cell_means(luma, cell)
        else:
            stored = size[::-1] if frame.orientation.swaps_axes else size
            width, height = (side // cell for side in stored)
            small = self._scaler.reformat(
                frame.video, width, height, "gray", interpolation="AREA", threads=1
            )
            grey = np.asarray(small.to_ndarray(), np.uint8)
        return frame.orientation.apply(grey).copy()


def _cell_means(luma: Luma, cell: int) -> Thumbnail:
    """In half the time that FFmpeg takes. What is left over at the far edges is in no cell."""
    rows, columns = (side // cell for side in luma.pixels.shape[:2])
    pixels = luma.pixels[: rows * cell, : columns * cell, 0]
    bands = pixels.reshape(rows, cell, -1).sum(axis=1, dtype=np.uint16)
    weights = np.full(cell, luma.weights[0] / cell**2, np.float32)
    sums = bands.astype(np.float32).reshape(rows, columns, cell) @ weights
    sums += luma.offset + 0.5
    return np.asarray(sums.clip(0, 255, out=sums), np.uint8)
