"""Frames on their way to a folder, in files without a name, of which a kill leaves nothing."""

import io
import logging
import os
import shutil
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from PIL import Image

from edgecount.labelling.variety import Thumbnail
from edgecount.runtime.files import write_atomically

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A frame that may be saved once the whole recording is known."""

    moment: str
    thumbnail: Thumbnail
    size: tuple[int, int]
    offset: int


class Scratch:
    """All candidates share one file, since a process may not be allowed to open one for each."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._free_offsets: dict[tuple[int, int], list[int]] = defaultdict(list)

    def add(self, image: Image.Image, moment: str, thumbnail: Thumbnail) -> Candidate:
        free = self._free_offsets[image.size]
        offset = self._file.seek(free.pop()) if free else self._file.seek(0, os.SEEK_END)
        # Most are discarded again, so they are not compressed.
        self._file.write(image.tobytes())
        return Candidate(moment, thumbnail, image.size, offset)

    def discard(self, candidate: Candidate) -> None:
        self._free_offsets[candidate.size].append(candidate.offset)

    def image(self, candidate: Candidate) -> Image.Image:
        width, height = candidate.size
        self._file.seek(candidate.offset)
        return Image.frombytes("RGB", candidate.size, self._file.read(3 * width * height))


def save_png(image: Image.Image, path: Path) -> None:
    """On Linux the file has no name until it is whole. Elsewhere it has a hidden one till then."""
    encoded = io.BytesIO()
    image.save(encoded, "PNG", compress_level=1)
    try:
        _write_then_name(path, encoded.getvalue())
    except (AttributeError, OSError):
        write_atomically(path, encoded.getvalue())


def remove_hidden_frames(folder: Path) -> None:
    """Those that version 0.3.0 left when it was killed."""
    for hidden in filter(Path.is_dir, folder.glob(".capture????????")):
        if all(path.name.endswith("s.bmp") for path in hidden.iterdir()):
            shutil.rmtree(hidden)
            _log.warning("%s: removed; it held frames of a capture that was killed", hidden)


def _write_then_name(path: Path, contents: bytes) -> None:
    with os.fdopen(os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb") as file:
        file.write(contents)
        file.flush()
        os.fsync(file.fileno())
        # Only with a descriptor, which an absolute path ignores, does Python follow this link.
        os.link(f"/proc/self/fd/{file.fileno()}", path, src_dir_fd=file.fileno())
