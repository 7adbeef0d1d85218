"""Choosing a site's frames from pictures and videos: spread evenly, and no two alike."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from edgecount.runtime.errors import DataError, PictureError
from edgecount.runtime.images import is_video, read_picture, require_pictures
from edgecount.runtime.progress import Progress

LEAST_FRAMES = 30

_HELD_OUT_SHARE = 0.2
_THUMBNAIL = (160, 90)
# A distant person who moves changes about this many cells; a clock in a corner changes fewer.
_LEAST_CHANGED_CELLS, _LEAST_CHANGE = 25, 12
_Item = TypeVar("_Item")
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
            files += sorted(require_pictures(path, or_videos=True), key=_by_number)
    found: list[Path] = []
    share = max(2 * most // max(sum(map(is_video, files)), 1), 1)
    for number, path in enumerate(files):
        if is_video(path):
            # It needs PyAV, which pictures do not.
            from edgecount.distillation.videos import write_frames

            found += write_frames(path, share, scratch / f"video-{number}", progress)
        else:
            found.append(path)
    candidates = _evenly(found, 2 * most)
    chosen = _evenly(_distinct(candidates, progress), most)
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


def _by_number(path: Path) -> str:
    """So that frame 9 comes before frame 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def _evenly(items: Sequence[_Item], most: int) -> list[_Item]:
    places = np.linspace(0, len(items) - 1, min(most, len(items)))
    return [items[round(place)] for place in places]


def _distinct(paths: list[Path], progress: Progress) -> list[Path]:
    """A held-out frame that is like an earlier one would prove nothing."""
    kept: dict[Path, np.ndarray] = {}
    for path in progress.track("Reading the frames", paths):
        try:
            grey = read_picture(path).convert("L").resize(_THUMBNAIL, Image.Resampling.BOX)
        except PictureError as error:
            _log.warning("%s; it is left out", error)
            continue
        cells = np.asarray(grey, np.float32)
        cells = cells - cells.mean()
        changed = ((np.abs(cells - other) >= _LEAST_CHANGE).sum() for other in kept.values())
        if all(count >= _LEAST_CHANGED_CELLS for count in changed):
            kept[path] = cells
    return list(kept)
