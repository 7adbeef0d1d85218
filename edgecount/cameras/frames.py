"""A decoded frame, and its conversion to the picture that a player would show."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction

import av.filter
import numpy as np
from av import VideoFrame
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray
from PIL import Image

from edgecount.runtime.errors import PictureError
from edgecount.runtime.hdr import Hdr
from edgecount.runtime.images import Pixels, Prescaled

_Size = tuple[int, int]

_MOST_STRETCH = 8
# FFmpeg's quickest way to RGB cannot scale, so shrinking first takes a third of one pass for both.
_QUICKLY_CONVERTED = ("yuv420p", "yuvj420p")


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
    taken: float | None = None
    """When a live stream's frame was taken, in seconds on a clock of its own."""
    is_timed: bool = True
    """False in a recording that does not state its frame rate, so that `position` is a guess."""
    is_last: bool = False
    """Whether no frame of the recording will be counted after it."""
    is_damaged: bool = False
    pixel_aspect: float = 1.0
    """A stored pixel's width over its height."""
    orientation: Orientation = Orientation()
    hdr: Hdr | None = None
    """Noted when it is decoded, since PyAV hides a frame's own tags while a thread converts it."""

    @property
    def upright_size(self) -> tuple[int, int]:
        """(width, height) in square pixels."""
        if not 1 / _MOST_STRETCH <= (aspect := self.pixel_aspect) <= _MOST_STRETCH:
            raise PictureError(f"its pixels' aspect ratio is past the limit of {_MOST_STRETCH}:1")
        # Stretching one side loses nothing, where squeezing the other would.
        size = round(self.video.width * max(aspect, 1)), round(self.video.height / min(aspect, 1))
        return size[::-1] if self.orientation.swaps_axes else size

    @property
    def clock(self) -> float:
        """The seconds by which smoothing, alerts and reuse go."""
        return self.arrived if self.position is None else self.position

    @property
    def own_time(self) -> float:
        """Seconds by the camera's timestamps, which a network's delays do not disturb."""
        return self.clock if self.taken is None else self.taken

    @property
    def unix_time(self) -> float:
        """When it arrived, as Unix time."""
        return time.time() - (time.monotonic() - self.arrived)


class Converter:
    """Keeps FFmpeg's filters from frame to frame. Each camera and thread needs its own.

    They run on the caller's thread: by default each would start one per core, for every camera.
    """

    def __init__(self) -> None:
        self._smaller, self._to_rgb = VideoReformatter(), VideoReformatter()
        self._deinterlacers: dict[tuple[int, int, str], av.filter.Graph] = {}

    def upright_rgb(self, frame: Frame, size: tuple[int, int] | None = None) -> NDArray[np.uint8]:
        """(height, width, 3): deinterlaced, tone-mapped, with square pixels, turned and mirrored.

        With a `size` of (width, height) it is scaled to that, and never converted in full.
        """
        video, size = frame.video, size or frame.upright_size
        if video.interlaced_frame:
            video = self._deinterlaced(video)
        width, height = size[::-1] if frame.orientation.swaps_axes else size
        is_stretched = frame.pixel_aspect != 1 and size == frame.upright_size
        interpolation = "BICUBIC" if is_stretched else "BILINEAR"
        if video.format.name in _QUICKLY_CONVERTED and height < video.height:
            video = self._smaller.reformat(
                video, width, height, interpolation="BILINEAR", threads=1
            )
        rgb = self._to_rgb.reformat(
            video, width, height, "rgb24", interpolation=interpolation, threads=1
        )
        pixels = np.asarray(rgb.to_ndarray(), np.uint8)
        if frame.hdr:
            pixels = np.asarray(frame.hdr.tone_mapped(Image.fromarray(pixels)))
        return np.ascontiguousarray(frame.orientation.apply(pixels))

    def prescaled(self, frame: Frame, working_size: Callable[[_Size], _Size]) -> Pixels:
        """At the size that `working_size` gives. The full size is converted only to be shown."""
        size = frame.upright_size
        working = working_size(size)
        if working == size:
            return self.upright_rgb(frame)
        return Prescaled(
            self.upright_rgb(frame, working), size, lambda: Converter().upright_rgb(frame)
        )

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
