"""Taking frames from a video of unknown length, as `watch` would see them."""

import logging
from pathlib import Path

import av
from PIL import Image

from edgecount.cameras.frames import Converter
from edgecount.cameras.settings import SourceSettings
from edgecount.cameras.sources.source import Source
from edgecount.labelling.variety import Spread
from edgecount.runtime.errors import DataError, PictureError, SourceError, first_line
from edgecount.runtime.progress import Progress

_LEAST_INTERVAL_S = 0.5
_log = logging.getLogger(__name__)


def write_frames(video: Path, most: int, folder: Path, progress: Progress) -> list[Path]:
    """At even intervals, which double whenever there are more than `most`."""
    folder.mkdir()
    spread: Spread[Path] = Spread(_LEAST_INTERVAL_S, most, Path.unlink)
    converter = Converter()
    source = Source(SourceSettings(name="site", source=str(video.absolute())))
    try:
        with source.connect() as feed, progress.bar(f"Reading {video.name}") as bar:
            for number, frame in enumerate(feed.frames):
                if spread.wants(frame.clock) and not frame.is_damaged:
                    image, path = (
                        Image.fromarray(converter.upright_rgb(frame)),
                        folder / f"{number}.jpg",
                    )
                    image.save(path, quality=95, subsampling=0)
                    spread.add(frame.clock, path)
                    bar.update(0, f"{frame.clock:.0f} s")
    except (SourceError, PictureError, av.FFmpegError) as error:
        if not spread.frames:
            raise DataError(f"{video}: {first_line(error)}") from error
        _log.warning("%s: %s; its whole frames are used", video, first_line(error))
    return spread.frames
