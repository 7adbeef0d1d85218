"""The counted frames with their overlay, as H.264 files."""

import itertools
import time
from fractions import Fraction
from pathlib import Path

import av
from PIL import Image

from edgecount.live.outputs.base import QueuedOutput, View, slug
from edgecount.live.outputs.room import check_room_for_video
from edgecount.live.readings import Reading

_MILLISECOND = Fraction(1, 1000)
_LIVE_FILE_S = 3600
# In fragments, a file that a power cut ends still plays.
_FRAGMENTED = {"movflags": "empty_moov+default_base_moof", "frag_duration": "2000000"}


class VideoOutput(QueuedOutput):
    """A file per camera and class; a new one every hour, at a new size, and if it is taken away."""

    name = "video"
    capacity = 32
    wants_views = True

    def __init__(self, folder: Path) -> None:
        super().__init__()
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._files: dict[tuple[str, str], _VideoFile] = {}

    def has_use_for(self, reading: Reading, view: View | None) -> bool:
        return view is not None or (reading.camera, reading.class_name) in self._files

    def write(self, reading: Reading, view: View | None) -> None:
        key = (reading.camera, reading.class_name)
        if file := self._files.get(key):
            is_old = reading.position is None and not 0 <= reading.time - file.start < _LIVE_FILE_S
            if is_old or reading.size not in (None, file.size) or not file.path.exists():
                self._files.pop(key).close()
        if not self.has_use_for(reading, view):
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        check_room_for_video(self._folder)
        clock = reading.time if reading.position is None else reading.position
        if key not in self._files and reading.size:
            self._files[key] = _VideoFile(self._new_path(reading), reading.size, clock)
        file = self._files[key]
        try:
            # Black while unavailable, or a player would go on showing the last count.
            file.add(view.drawn() if view else Image.new("RGB", file.size), clock)
        except av.FFmpegError:
            del self._files[key]
            raise

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def _new_path(self, reading: Reading) -> Path:
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(reading.time))
        stem = f"{slug(reading.camera)}.{slug(reading.class_name)}.{stamp}"
        paths = (self._folder / f"{stem}{f'.{n}' * (n > 1)}.mp4" for n in itertools.count(1))
        path = next(path for path in paths if not path.exists())
        path.touch(exist_ok=False)
        return path


class _VideoFile:
    def __init__(self, path: Path, size: tuple[int, int], start: float) -> None:
        self.path, self.size, self.start = path, size, start
        self._container = av.open(str(path.absolute()), "w", container_options=_FRAGMENTED)
        options = {"preset": "ultrafast", "tune": "zerolatency", "threads": "1", "g": "25"}
        self._stream = self._container.add_stream("libx264", options=options)
        encoder = self._stream.codec_context
        encoder.width, encoder.height = (side + side % 2 for side in size)
        encoder.time_base = self._stream.time_base = _MILLISECOND
        self._last = -1

    def add(self, image: Image.Image, clock: float) -> None:
        frame = av.VideoFrame.from_image(image)
        self._last = max(round(1000 * (clock - self.start)), self._last + 1)
        frame.pts, frame.time_base = self._last, _MILLISECOND
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._container:
            self._container.mux(self._stream.encode(None))
