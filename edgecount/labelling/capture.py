"""Saving a camera's or a recording's frames, with the pixels that `watch` would count."""

import logging
import math
import re
import tempfile
import time
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from datetime import datetime, timezone
from pathlib import Path

import av
from msgspec.structs import replace
from PIL import Image

from edgecount.cameras.camera import Camera
from edgecount.cameras.frames import Converter, Frame
from edgecount.cameras.settings import SourceSettings
from edgecount.cameras.sources.source import check_source
from edgecount.labelling.scratch import Candidate, Scratch, remove_hidden_frames, save_png
from edgecount.labelling.variety import Spread, Thumbnail, differs, evenly, thumbnail_of
from edgecount.runtime.errors import PictureError, SourceError, first_line
from edgecount.runtime.images import find_pictures, read_picture
from edgecount.runtime.progress import Bar, Progress

LIVE_INTERVAL_S = 10.0
ALIKE = "like an earlier frame"

_LOOKS_PER_S = 10
# A view in which nothing happens must not hold the command for ever.
_PATIENCE_FACTOR, _LEAST_PATIENCE_S = 3, 15
_NUMBERED = re.compile(r"(\d{4,9})_")
_log = logging.getLogger(__name__)


class Capture:
    """Pictures that are in the folder already stay, and no new one is like them."""

    def __init__(
        self, camera: SourceSettings, folder: Path, frames: int, every_s: float | None
    ) -> None:
        """Without `every_s`, a recording's frames are spread over all of it."""
        check_source(camera)
        self.saved: list[Path] = []
        self.skipped: Counter[str] = Counter()
        """How many frames, by the reason."""
        self._folder, self._wanted, self._every_s = folder, frames, every_s
        self._look_s = min(1 / _LOOKS_PER_S, every_s or 1)
        self._camera = Camera(replace(camera, rate=1 / self._look_s))
        self._converter = Converter()
        self._thumbnails: dict[Path, Thumbnail] = {}
        self._last_saved = -math.inf

    def run(self, progress: Progress) -> None:
        """An interrupt ends it early, with the frames so far."""
        self._folder.mkdir(parents=True, exist_ok=True)
        remove_hidden_frames(self._folder)
        for path in progress.track("Reading the folder", find_pictures(self._folder)):
            with suppress(PictureError):
                self._thumbnails[path] = thumbnail_of(read_picture(path))
        with (
            # Not in the system's folder for such files, which may be in memory.
            tempfile.TemporaryFile(dir=self._folder) as file,
            progress.bar("Capturing", self._wanted) as bar,
            closing(self._frames()) as frames,
        ):
            scratch = Scratch(file)
            spread = Spread(1 / _LOOKS_PER_S, 2 * self._wanted, scratch.discard)
            with suppress(KeyboardInterrupt):
                for frame in frames:
                    if frame.position is None or self._every_s:
                        self._take_if_due(frame, bar)
                    else:
                        self._keep_if_due(frame, spread, scratch, bar)
                    if len(self.saved) == self._wanted:
                        break
            for candidate in evenly(spread.frames, self._wanted):
                self._save(scratch.image(candidate), candidate.moment, bar)

    def _keep_if_due(
        self, frame: Frame, spread: Spread[Candidate], scratch: Scratch, bar: Bar
    ) -> None:
        if spread.wants(frame.clock) and (new := self._new_image(frame, spread.frames)):
            image, thumbnail = new
            spread.add(frame.clock, scratch.add(image, _moment(frame), thumbnail))
            bar.update(0, f"at {frame.clock:.0f} s")

    def _take_if_due(self, frame: Frame, bar: Bar) -> None:
        is_due = frame.clock - self._last_saved >= (self._every_s or LIVE_INTERVAL_S) - 1e-6
        if is_due and (new := self._new_image(frame)):
            image, thumbnail = new
            self._thumbnails[self._save(image, _moment(frame), bar)] = thumbnail
            self._last_saved = frame.clock

    def _new_image(
        self, frame: Frame, candidates: Sequence[Candidate] = ()
    ) -> tuple[Image.Image, Thumbnail] | None:
        earlier = [*self._thumbnails.values(), *(other.thumbnail for other in candidates)]
        try:
            if not (problem := self._camera.frame_problem(frame)):
                image = Image.fromarray(self._converter.upright_rgb(frame))
                thumbnail = thumbnail_of(image)
                if differs(thumbnail, reversed(earlier)):
                    return image, thumbnail
                self._refuse_a_repeat(frame, thumbnail)
        except (PictureError, av.FFmpegError) as error:
            problem = first_line(error)
        self.skipped[problem or ALIKE] += 1
        return None

    def _refuse_a_repeat(self, frame: Frame, thumbnail: Thumbnail) -> None:
        """A second run would get the neighbours of the first one's frames, numbered later."""
        name = f"_{_moment(frame)}.png"
        for path, other in self._thumbnails.items() if frame.position is not None else ():
            if path.name.endswith(name) and (other == thumbnail).all():
                raise SourceError(
                    f"{path}: is from this recording; for more of its frames, use a new folder"
                )

    def _save(self, image: Image.Image, moment: str, bar: Bar) -> Path:
        """The number comes first, so that the order holds over several runs and recordings."""
        taken = (int(n[1]) for path in self._folder.iterdir() if (n := _NUMBERED.match(path.name)))
        path = self._folder / f"{max(taken, default=0) + 1:04}_{moment}.png"
        save_png(image, path)
        self.saved.append(path)
        bar.update(len(self.saved))
        return path

    def _frames(self) -> Generator[Frame, None, None]:
        camera, planned_s = self._camera, self._wanted * (self._every_s or LIVE_INTERVAL_S)
        deadline = time.monotonic() + max(_PATIENCE_FACTOR * planned_s, _LEAST_PATIENCE_S)
        camera.start()
        said = None
        try:
            while not camera.is_live or time.monotonic() < deadline:
                has_ended = camera.is_exhausted
                camera.wait_for_frame(0 if has_ended else 0.5)
                frame = camera.take()
                if frame:
                    yield frame
                    if camera.is_live:
                        time.sleep(self._look_s)
                    continue
                problem = camera.problem(time.monotonic()) if camera.is_live else camera.error
                if problem and not camera.frames:
                    raise SourceError(f"{camera.shown_source}: {problem}")
                if problem and problem != said:
                    _log.warning("%s: %s", camera.shown_source, said := problem)
                if has_ended:
                    return
        finally:
            camera.stop()
            camera.join(1)


def _moment(frame: Frame) -> str:
    """For a file's name: the time in UTC, or the seconds into a recording."""
    if frame.position is not None:
        return f"{frame.position:08.2f}s"
    return datetime.fromtimestamp(frame.unix_time, timezone.utc).strftime("%Y%m%dT%H%M%SZ")
