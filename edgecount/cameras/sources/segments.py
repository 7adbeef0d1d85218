"""Playing a folder of a recorder's segments as one recording."""

from collections.abc import Generator
from dataclasses import replace
from pathlib import Path

import av

from edgecount.cameras.frames import Frame
from edgecount.cameras.settings import SourceSettings
from edgecount.cameras.sources.reader import open_input
from edgecount.cameras.sources.recording import frame_duration_s, recorded_frames
from edgecount.runtime.errors import SourceError
from edgecount.runtime.images import is_video, time_order

_MOST_FAULTS_NAMED = 3


def find_segments(folder: Path) -> list[Path]:
    """In the order of their names. Not those in folders below, which may be other cameras'."""
    videos = [path for path in folder.iterdir() if is_video(path) and not path.is_dir()]
    return sorted((path for path in videos if not path.name.startswith(".")), key=time_order)


def segment_frames(camera: SourceSettings, folder: Path) -> Generator[Frame, None, None]:
    """Goes on after a faulty segment, and raises after the last, as a single file does."""
    faults = []
    # Where the segments so far end: in the recording, and by their own timestamps.
    end_s = 0.0
    stamped_end_s: float | None = None
    for path in find_segments(folder):
        try:
            with open_input(camera, str(path), {}) as container:
                start_s = None
                for frame in recorded_frames(container):
                    assert frame.position is not None
                    stamp_s = None if frame.video.pts is None else frame.video.time
                    if start_s is None:
                        start_s = end_s + _pause_s(stamped_end_s, stamp_s)
                        duration_s = frame_duration_s(container)
                    position = start_s + frame.position
                    end_s = position + duration_s
                    stamped_end_s = None if stamp_s is None else stamp_s + duration_s
                    yield replace(frame, position=position)
        except SourceError as error:
            faults.append(f"{path.name}: {error}")
        except av.FFmpegError as error:
            faults.append(f"{path.name}: {error.strerror}")
    if faults:
        unnamed = len(faults) - _MOST_FAULTS_NAMED
        rest = f"; and {unnamed} more" if unnamed > 0 else ""
        raise SourceError("; ".join(faults[:_MOST_FAULTS_NAMED]) + rest)


def _pause_s(end_s: float | None, start_s: float | None) -> float:
    """Timestamps that run on show a pause between two segments. Those that start anew cannot."""
    return 0.0 if end_s is None or start_s is None else max(start_s - end_s, 0.0)
