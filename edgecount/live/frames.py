"""A decoded frame, and its conversion to the picture that a player would show."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction

import av.filter
import numpy as np
from av import VideoFrame
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from edgecount.runtime.errors import PictureError

_MOST_STRETCH = 8


@dataclass(frozen=True)
class Orientation:
    """How to get from the stored picture to the upright one, in this order."""

    swaps_axes: bool = False
    mirrors_x: bool = False
    mirrors_y: bool = False

    @classmethod
    def of(cls, video: VideoFrame) -> "Orientation | None":
        """By the frame's display matrix, if it has one, to the nearest quarter turn."""
        # `video.side_data` would tie the frame's megabytes into a reference cycle.
        if (matrix := SideDataContainer(video).get("DISPLAYMATRIX")) is None:  # type: ignore[call-arg]
            return None
        # It takes (x, y) to (ax + cy, bx + dy).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)

    def apply(self, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        pixels = pixels.swapaxes(0, 1) if self.swaps_axes else pixels
        return pixels[:: -1 if self.mirrors_y else 1, :: -1 if self.mirrors_x else 1]


@dataclass(frozen=True)
class Frame:
    video: VideoFrame
    arrived: float = field(default_factory=time.monotonic)
    position: float | None = None
    """Seconds into a recording; None for a live source."""
    is_damaged: bool = False
    pixel_aspect: float = 1.0
    """A stored pixel's width over its height."""
    orientation: Orientation = Orientation()

    @property
    def clock(self) -> float:
        """The seconds by which smoothing, alerts and reuse go."""
        return self.arrived if self.position is None else self.position


class Converter:
    """Keeps FFmpeg's filters from frame to frame. Each camera and thread needs its own.

    They run on the caller's thread: by default each would start one per core, for every camera.
    """

    def __init__(self) -> None:
        self._to_rgb = VideoReformatter()
        self._deinterlacers: dict[tuple[int, int, str], av.filter.Graph] = {}

    def upright_rgb(self, frame: Frame) -> NDArray[np.uint8]:
        """(height, width, 3): deinterlaced, with square pixels, turned and mirrored."""
        video, aspect = frame.video, frame.pixel_aspect
        if not 1 / _MOST_STRETCH <= aspect <= _MOST_STRETCH:
            raise PictureError(f"its pixels' aspect ratio is past the limit of {_MOST_STRETCH}:1")
        if video.interlaced_frame:
            video = self._deinterlaced(video)
        # Stretching one side loses nothing, where squeezing the other would.
        width, height = round(video.width * max(aspect, 1)), round(video.height / min(aspect, 1))
        interpolation = "BILINEAR" if aspect == 1 else "BICUBIC"
        rgb = self._to_rgb.reformat(
            video, width, height, "rgb24", interpolation=interpolation, threads=1
        )
        return np.ascontiguousarray(frame.orientation.apply(np.asarray(rgb.to_ndarray(), np.uint8)))

    def _deinterlaced(self, video: VideoFrame) -> VideoFrame:
        """Only counted frames come here, so each stands in for the neighbours that yadif wants."""
        key = (video.width, video.height, video.format.name)
        if key not in self._deinterlacers:
            graph = av.filter.Graph()
            source = graph.add_buffer(None, *key[:2], video.format, time_base=Fraction(1))
            # It works on the middle one when the third arrives, and lets the others pass.
            yadif = graph.add("yadif", enable="eq(mod(n,3),2)", threads="1")
            graph.link_nodes(source, yadif, graph.add("buffersink")).configure()
            self._deinterlacers = {key: graph}
        graph = self._deinterlacers[key]
        for _ in range(3):
            graph.vpush(video)
            with suppress(av.BlockingIOError):
                middle = graph.vpull()
        return middle
