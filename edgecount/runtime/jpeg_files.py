"""Decoding a JPEG only if all its pixels are there.

Pillow refuses one that lacks its end marker, though it may be whole. It accepts one that has the
marker too soon, and leaves the rest grey, or blurred if it is progressive.
"""

import io
import re
from collections.abc import Iterator
from pathlib import Path

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

# Not the stuffed bytes and restart markers within a scan, nor the fill before a marker.
MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")

_END = b"\xff\xd9"
_START_OF_SCAN = b"\xff\xda"
_COEFFICIENTS = 64
# Two different continuations of a JPEG's data. The second has restart markers, to resume at.
_FILLERS = (bytes(64), b"".join(b"\xa5" * 64 + bytes([0xFF, 0xD0 + n]) for n in range(8)) * 2)
_CUT_SHORT = "it is cut short: its end marker comes before its last pixels"


def decoded_jpeg(image: JpegImageFile) -> Image.Image:
    """Raises OSError, as Pillow does, for one that is cut short."""
    file = image.fp
    assert file is not None

    def contents() -> bytes:
        # Loading closes a file that Pillow has opened itself.
        if getattr(file, "closed", False):
            return Path(str(image.filename)).read_bytes()
        file.seek(0)
        return file.read()

    is_progressive = image.info.get("progressive")
    try:
        image.load()
    except OSError:
        # Some cameras leave out the end marker.
        whole = None if is_progressive else _if_whole(contents())
        if whole is None:
            raise
        return whole
    if is_progressive:
        if not _has_every_scan(contents(), len(image.getbands())):
            raise OSError(_CUT_SHORT)
    elif _ends_in_grey(image) and _if_whole(_before_end(contents())) is None:
        raise OSError(_CUT_SHORT)
    return image


def _ends_in_grey(image: Image.Image) -> bool:
    """A block without data is mid-grey, so no other picture needs to be decoded again."""
    corner = image.crop((image.width - 1, image.height - 1, image.width, image.height))
    return set(corner.tobytes()) <= {127, 128}


def _if_whole(unended: bytes) -> Image.Image | None:
    """The pixels are whole if what follows the data changes none."""
    one, other = (Image.open(io.BytesIO(unended + filler + _END)) for filler in _FILLERS)
    return one if one.tobytes() == other.tobytes() else None


def _before_end(jpeg: bytes) -> bytes:
    end = next((at for marker, at in _markers(jpeg) if marker == _END), len(jpeg))
    return jpeg[:end]


def _has_every_scan(jpeg: bytes, components: int) -> bool:
    """Whether a scan begins for each coefficient's last bit. The last scan may be cut."""
    finished: set[tuple[int, int]] = set()
    for marker, at in _markers(jpeg):
        if marker == _START_OF_SCAN:
            header = jpeg[at + 5 : at + 2 + _length(jpeg, at)]
            first, last, bits = header[-3:]
            if bits & 0x0F == 0:
                for component in header[:-3:2]:
                    finished.update((component, index) for index in range(first, last + 1))
    return len(finished) >= components * _COEFFICIENTS


def _markers(jpeg: bytes) -> Iterator[tuple[bytes, int]]:
    """Each with its place, up to the first picture's end. A thumbnail's are passed over."""
    at = 2
    while found := MARKER.search(jpeg, at):
        yield found[0], found.start()
        if found[0] == _END:
            return
        at = found.end() + _length(jpeg, found.start())


def _length(jpeg: bytes, marker_at: int) -> int:
    return int.from_bytes(jpeg[marker_at + 2 : marker_at + 4], "big")
