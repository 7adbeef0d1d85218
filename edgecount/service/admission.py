"""What a service takes from strangers. It is decided before a pixel is decoded."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgecount.runtime.bundle import Bundle, matching_class
from edgecount.runtime.counter import Counter
from edgecount.runtime.errors import PictureError, UndecodableError, UnknownClassError, UsageError
from edgecount.runtime.families.base import check_tile_count
from edgecount.runtime.images import stored_size

MOST_BYTES = 32 << 20
MOST_PIXELS = 64_000_000

_MOST_TILES = 256
# The most that decoding takes.
_BYTES_PER_PIXEL = 20
# Pillow knows many more, of which one starts Ghostscript, and one decodes as soon as it is opened.
_FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF", "PPM")
# It may stand in a data URL, a form or JSON. Wrapped lines have 60 characters or more.
_BASE64 = re.compile(rb'(^|[",=])[A-Za-z0-9+/_%\\-]{60}')
_TEXT_BYTES = 512


class TooLargeError(PictureError):
    """A picture that is past a service's limit."""


def named_bundles(paths: Sequence[str]) -> dict[str, Bundle]:
    """By their folders' names, which go into addresses."""
    bundles: dict[str, Bundle] = {}
    for bundle in map(Bundle.open, paths):
        name = Path(os.path.normpath(bundle.path.absolute())).name
        if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
            raise UsageError(f"{bundle.path}: name its folder with letters, digits, '-' and '_'")
        if bundles.setdefault(name, bundle) is not bundle:
            raise UsageError(f"two bundles are in folders called '{name}'; rename one")
    return bundles


def admitted_pixels(counter: Counter, contents: bytes) -> int:
    """How many the picture has. Raises unless it is within the limits."""
    try:
        size = stored_size(contents, _FORMATS)
        if size[0] * size[1] > MOST_PIXELS:
            raise PictureError(f"{size[0]}x{size[1]} pixels is past the limit of {MOST_PIXELS:,}")
        for either_way_up in (size, size[::-1]):
            check_tile_count(counter.predictor.pipeline, either_way_up, _MOST_TILES)
    except UndecodableError:
        if _BASE64.search(contents[:_TEXT_BYTES]) and contents[:_TEXT_BYTES].isascii():
            raise UndecodableError(
                "the picture is base64 text; send its own bytes, as with curl --data-binary @FILE"
            ) from None
        # This decoder takes its memory before it tells the size.
        if contents[8:12] == b"WEBP":
            check_memory_for(MOST_PIXELS)
        raise
    except PictureError as error:
        raise TooLargeError(str(error)) from None
    return size[0] * size[1]


def check_memory_for(pixels: int) -> None:
    """Raises `MemoryError`. Some decoders call a picture damaged when they get no memory."""
    # Its pages are never touched.
    np.empty(pixels * _BYTES_PER_PIXEL, np.uint8)


def wanted_classes(counter: Counter, names: Sequence[str]) -> list[str]:
    """As the bundle calls them; all of them for none. An error names no path of the server."""
    wanted = []
    for name in names:
        if not (entry := matching_class(counter.bundle.manifest.classes, name)):
            raise UnknownClassError(
                f"no class '{name:.80}', only: {', '.join(counter.classes):.300}"
            )
        wanted.append(entry.name)
    return wanted or counter.classes
