"""Whether a frame shows a view that can be counted, and if not, why."""

import numpy as np
from av import VideoFrame
from av.video.reformatter import VideoReformatter

_HINT = "; if the camera looks at something plain, set plain_view = true"
BLANK = "the picture is blank"
TOO_DARK = "the view is too dark"
DAZZLED = "the camera is dazzled"
OUT_OF_FOCUS = "the view is badly out of focus"
COVERED = "the lens is covered" + _HINT


class VisibilityCheck:
    """Judges each frame on its own. Each camera and thread needs its own."""

    def __init__(self, *, plain_view: bool = False) -> None:
        self._plain_view = plain_view
        self._to_gray = VideoReformatter()

    def problem(self, video: VideoFrame) -> str | None:
        """The reason why the view cannot be counted, or None if it can."""
        gray = self._to_gray.reformat(video, 256, 144, "gray", interpolation="AREA", threads=1)
        middle = gray.to_ndarray()[20:-20].astype(np.float32)
        low, median, high = np.percentile(middle, [2, 50, 98])
        if high < 28:
            return BLANK if high - low < 2 else TOO_DARK
        if low > 240:
            return DAZZLED
        if self._plain_view:
            return None
        if np.percentile(np.abs(middle - median), 90) <= 1:
            return BLANK + _HINT
        if high - low < 20:
            return COVERED
        is_soft = np.percentile(np.abs(np.diff(middle, 2)), 99) < 0.04 * (high - low)
        return OUT_OF_FOCUS if is_soft else None
