"""Taking frames from a video of unknown length, as `watch` would see them."""

import logging
from pathlib import Path

import av
from PIL import Image

from edgecount.live.frames import Converter
from edgecount.live.site import CameraSettings
from edgecount.live.sources.source import Source
from edgecount.runtime.errors import DataError, PictureError, SourceError, first_line
from edgecount.runtime.progress import Progress

_LEAST_INTERVAL_S = 0.5
_log = logging.getLogger(__name__)


def write_frames(video: Path, most: int, folder: Path, progress: Progress) -> list[Path]:
    """At even intervals, which double whenever there are more than `most`."""
    folder.mkdir()
    written: dict[int, Path] = {}
    converter, every = Converter(), 1
    source = Source(CameraSettings(name="site", source=str(video.absolute())))
    try:
        with source.connect() as feed, progress.bar(f"Reading {video.name}") as bar:
            for frame in feed.frames:
                tick = int(frame.clock / _LEAST_INTERVAL_S) // every * every
                if tick in written or frame.is_damaged:
                    continue
                written[tick] = path = folder / f"{tick}.jpg"
                Image.fromarray(converter.upright_rgb(frame)).save(path, quality=95, subsampling=0)
                bar.update(0, f"{frame.clock:.0f} s")
                if len(written) > most:
                    every *= 2
                    for tick in [tick for tick in written if tick % every]:
                        written.pop(tick).unlink()
    except (SourceError, PictureError, av.FFmpegError) as error:
        if not written:
            raise DataError(f"{video}: {first_line(error)}") from error
        _log.warning("%s: %s; its whole frames are used", video, first_line(error))
    return list(written.values())
