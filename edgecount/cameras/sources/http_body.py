"""An HTTP response's bytes. FFmpeg fetches them, so logins, TLS and options work as for streams."""

import errno
from collections.abc import Iterator

from edgecount.cameras.settings import SourceSettings
from edgecount.cameras.sources.reader import ONE_RESPONSE, open_input

_RAW = {"raw_packet_size": str(1 << 16), "probesize": "32"}


class Body:
    """A file that can be read once, and looked into first."""

    def __init__(
        self, camera: SourceSettings, url: str, options: dict[str, str] | None = None
    ) -> None:
        self._container = open_input(
            camera, url, (options or {}) | _RAW, format=ONE_RESPONSE, timeout=camera.timeout
        )
        size = self._container.size or 0
        self.has_length = size > 0 and not _is_placeholder(size)
        self._packets = self._container.demux()
        self._ahead = bytearray()

    def peek(self, size: int) -> bytes:
        """The next `size` bytes, or all that are left."""
        while len(self._ahead) < size and self._fetch():
            pass
        return bytes(self._ahead[:size])

    def peek_chunks(self) -> Iterator[bytes]:
        seen = 0
        while seen < len(self._ahead) or self._fetch():
            chunk, seen = bytes(self._ahead[seen:]), len(self._ahead)
            yield chunk

    def read(self, size: int = 1 << 20) -> bytes:
        """Waits only if nothing has arrived."""
        if not self._ahead:
            self._fetch()
        chunk = bytes(self._ahead[:size])
        del self._ahead[:size]
        return chunk

    def close(self) -> None:
        self._container.close()

    def _fetch(self) -> bool:
        try:
            packet = next(self._packets, None)
        except OSError as error:
            # To FFmpeg, a server that ends its answer by hanging up unannounced has broken off.
            if self.has_length or error.errno != errno.EIO:
                raise
            return False
        self._ahead += bytes(packet) if packet else b""
        return bool(packet and packet.size)


def _is_placeholder(size: int) -> bool:
    """Some cameras give an endless stream the greatest length that they can think of."""
    return size in (2**31 - 1, 2**32 - 1) or size >= 2**40 or str(size).startswith("9" * 8)
