"""A URL that gives one picture per request."""

import math
import re
import time
from collections.abc import Generator
from contextlib import closing
from itertools import islice

import av
import numpy as np

from edgecount.cameras.frames import Frame
from edgecount.cameras.settings import SourceSettings
from edgecount.cameras.sources.http_body import Body
from edgecount.cameras.sources.jpeg_stream import MAX_PICTURE_BYTES, START, split_jpegs
from edgecount.runtime.errors import SourceError, UndecodableError
from edgecount.runtime.images import read_picture

_DEFAULT_RATE = 2.0
_NO_PICTURE = "its answer is no whole picture"
_OTHER_PICTURES = re.compile(rb"\x89PNG|BM|RIFF....WEBP", re.DOTALL)
# A photo may have a preview or a depth map behind it.
_MOST_JPEGS = 3


def is_snapshot(body: Body) -> bool:
    if not (head := body.peek(12)).startswith(START):
        return bool(_OTHER_PICTURES.match(head))
    return len(list(islice(split_jpegs(body.peek_chunks()), _MOST_JPEGS + 1))) <= _MOST_JPEGS


def polled_frames(camera: SourceSettings, first: Body) -> Generator[Frame, None, None]:
    # However low the rate, the camera must be heard from within its timeout.
    interval = min(1 / (camera.rate or _DEFAULT_RATE), camera.timeout / 2)
    body, asked = first, -math.inf
    while True:
        with closing(body):
            if not is_snapshot(body):
                # As when a camera has started, and now sends its stream.
                raise SourceError(_NO_PICTURE)
            contents = body.peek(MAX_PICTURE_BYTES)
        yield _frame_of(contents)
        time.sleep(max(asked + interval - time.monotonic(), 0))
        asked = time.monotonic()
        body = Body(camera, camera.source)


def _frame_of(contents: bytes) -> Frame:
    arrived = time.monotonic()
    try:
        pixels = np.asarray(read_picture(contents))
    except UndecodableError:
        raise SourceError(_NO_PICTURE) from None
    return Frame(av.VideoFrame.from_ndarray(pixels), arrived)
