"""Choosing a site's frames from pictures and videos: spread evenly, and no two alike."""

import logging
from dataclasses import dataclass
from pathlib import Path

from edgecount.labelling.variety import Thumbnail, differs, evenly, thumbnail_of
from edgecount.runtime.errors import DataError, PictureError
from edgecount.runtime.images import is_video, read_picture, require_pictures, time_order
from edgecount.runtime.progress import Progress

LEAST_FRAMES = 30

_HELD_OUT_SHARE = 0.2
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Frames:
    """From the earliest to the latest."""

    training: list[Path]
    held_out: list[Path]


def choose_frames(inputs: list[Path], most: int, scratch: Path, progress: Progress) -> Frames:
    """`inputs` are in the order of time. The frames of videos are written into `scratch`."""
    files: list[Path] = []
    for path in inputs:
        if is_video(path) or path.is_file():
            files.append(path)
        else:
            files += sorted(require_pictures(path, or_videos=True), key=time_order)
    found: list[Path] = []
    share = max(2 * most // max(sum(map(is_video, files)), 1), 1)
    for number, path in enumerate(files):
        if is_video(path):
            # It needs PyAV, which pictures do not.
            from edgecount.distillation.videos import write_frames

            found += write_frames(path, share, scratch / f"video-{number}", progress)
        else:
            found.append(path)
    candidates = evenly(found, 2 * most)
    chosen = evenly(_distinct(candidates, progress), most)
    if len(found) < LEAST_FRAMES:
        raise DataError(
            f"too few frames: found {len(found)}, and a student needs {LEAST_FRAMES}, better 150; "
            "a video gives two for each second"
        )
    if len(chosen) < LEAST_FRAMES:
        raise DataError(
            f"the frames are too alike: only {len(chosen)} of {len(candidates)} differ, and a "
            f"student needs {LEAST_FRAMES}; record for longer, or while more is going on"
        )
    _log.info("using %d of %d frames", len(chosen), len(found))
    held_out = round(len(chosen) * (1 - _HELD_OUT_SHARE))
    return Frames(chosen[:held_out], chosen[held_out:])


def _distinct(paths: list[Path], progress: Progress) -> list[Path]:
    """A held-out frame that is like an earlier one would prove nothing."""
    kept: dict[Path, Thumbnail] = {}
    for path in progress.track("Reading the frames", paths):
        try:
            thumbnail = thumbnail_of(read_picture(path))
        except PictureError as error:
            _log.warning("%s; it is left out", error)
            continue
        if differs(thumbnail, kept.values()):
            kept[path] = thumbnail
    return list(kept)
