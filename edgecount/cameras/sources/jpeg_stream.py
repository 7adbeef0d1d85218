"""Finding the JPEGs in a stream of bytes.

Small cameras get multipart wrong in many ways, so only the pictures' own markers are believed.
"""

from collections.abc import Iterable, Iterator

from edgecount.runtime.errors import SourceError
from edgecount.runtime.jpeg_files import MARKER

START = b"\xff\xd8\xff"
MAX_PICTURE_BYTES = 64 << 20

_START_CODE, _END_CODE = 0xD8, 0xD9


def split_jpegs(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Each picture as soon as its end has arrived. One that is cut short is left out."""
    buffer, at = bytearray(), 0
    for chunk in chunks:
        buffer += chunk
        if len(buffer) > MAX_PICTURE_BYTES:
            raise SourceError(f"a picture is past the limit of {MAX_PICTURE_BYTES >> 20} MiB")
        while True:
            # `at` is how far the picture at the buffer's start has been read, or 0 between two.
            if not at:
                start = buffer.find(START)
                del buffer[: start if start >= 0 else -len(START)]
                if start < 0:
                    break
                at = 2
            if not (marker := MARKER.search(buffer, at)):
                at = max(at, len(buffer) - 1)
                break
            code, end = buffer[marker.end() - 1], marker.end()
            if code in (_START_CODE, _END_CODE):
                if code == _END_CODE:
                    yield bytes(buffer[:end])
                del buffer[: marker.start()]
                at = 0
            elif len(buffer) >= end + 2:
                # Over the segment, which may hold a thumbnail with markers of its own.
                at = end + int.from_bytes(buffer[end : end + 2], "big")
            else:
                break
