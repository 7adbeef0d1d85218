"""A frame as a small grey picture, which shows where something has changed."""

import numpy as np
from av.video.reformatter import VideoReformatter

from edgecount.cameras.frames import Frame
from edgecount.runtime.changes import Thumbnail

LONGER_SIDE = 192


class Thumbnailer:
    """Keeps FFmpeg's scaler from frame to frame. Each camera and thread needs its own."""

    def __init__(self) -> None:
        self._scaler = VideoReformatter()

    def of(self, frame: Frame, longer_side: int = LONGER_SIDE) -> Thumbnail:
        """Upright, with square cells. The frame is never converted in full."""
        size = frame.upright_size
        factor = min(longer_side / max(size), 1)
        columns, rows = (max(round(side * factor), 1) for side in size)
        width, height = (rows, columns) if frame.orientation.swaps_axes else (columns, rows)
        grey = self._scaler.reformat(
            frame.video, width, height, "gray", interpolation="AREA", threads=1
        )
        return frame.orientation.apply(np.asarray(grey.to_ndarray(), np.uint8)).copy()
