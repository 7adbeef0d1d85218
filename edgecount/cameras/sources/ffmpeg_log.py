"""FFmpeg's log, the only place where it tells of some faults. It holds URLs, so is never shown."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

import av.logging

from edgecount.runtime.errors import SourceError

# Not every error: sound cameras cause some with each key frame, as by their own kinds of SEI.
_LOST_DATA = re.compile(
    # The decoders of H.265 and JPEG. Units of the types below 22 hold the picture.
    r"Could not find ref|Error constructing the frame RPS|PPS id out of range"
    r"|undecodable NALU: (1?\d|2[01])\b|First slice in a frame missing|being the first in the same"
    r"|EOI missing"
    # The readers of RTP, Matroska, MP4 and HLS.
    r"|RTP: missed|bad cseq"
    r"|File ended prematurely|EBML number|exceeds containing master|considered as invalid data"
    r"|partial file|Failed to open segment"
)

av.logging.set_level(av.logging.WARNING)
av.logging.set_skip_repeated(False)
logging.getLogger("libav").handlers = [logging.NullHandler()]
logging.getLogger("libav").propagate = False


class Complaints:
    """What FFmpeg logs on this thread during a `with` block."""

    def __enter__(self) -> "Complaints":
        self._capture = av.logging.Capture()
        self._entries = self._capture.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._capture.__exit__(None, None, None)

    def mention(self, pattern: str | re.Pattern[str]) -> bool:
        return any(re.search(pattern, message) for _, _, message in self._entries)

    @property
    def tell_of_lost_data(self) -> bool:
        return self.mention(_LOST_DATA)


@contextmanager
def naming_certificate_faults() -> Iterator[None]:
    """FFmpeg itself calls them all an input/output error."""
    with Complaints() as complaints:
        try:
            yield
        except av.FFmpegError:
            if complaints.mention("certificate's owner does not match"):
                raise SourceError("its certificate is for another host name") from None
            if complaints.mention("(?i)peer certificate"):
                advice = "name it as ca_file in site.toml, or set tls_verify = false"
                raise SourceError(f"its certificate is not trusted; {advice}") from None
            raise
