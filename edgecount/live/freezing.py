"""Noticing a live source that repeats a picture, or a few, while its timestamps move on."""

import math
import zlib

from edgecount.runtime.changes import Thumbnail

FROZEN = "the picture has frozen: restart the camera, or the recorder that relays it"

# An encoder may repeat a still view exactly, but each key frame brings new noise from the sensor.
_FROZEN_AFTER_S = 300.0
# A frozen picture that is encoded again decodes in several ways, which recur with each key frame.
_MOST_PICTURES = 1024
# A recorder may go on writing its clock, in this share of the rows at the top or the bottom.
_CAPTION_SHARE = 0.15


class FreezeCheck:
    def __init__(self) -> None:
        self._seen: dict[int, None] = {}
        """Checksums, the oldest first."""
        self._last_new = math.inf

    def is_frozen(self, thumbnail: Thumbnail, clock: float) -> bool:
        """Whether for long there has been no picture but exact copies of earlier ones."""
        caption = round(_CAPTION_SHARE * len(thumbnail))
        checksum = zlib.crc32(thumbnail[caption : len(thumbnail) - caption].tobytes())
        if checksum not in self._seen:
            self._seen[checksum] = None
            self._last_new = clock
            if len(self._seen) > _MOST_PICTURES:
                del self._seen[next(iter(self._seen))]
        return clock - self._last_new >= _FROZEN_AFTER_S
