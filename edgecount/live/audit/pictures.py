"""An audit's pictures.

A crossing is certain only some time after it happened, so they are taken in a second pass over the
recording. That keeps no frames in memory, and lets the number of crossings decide which get one.
"""

import bisect
from collections.abc import Iterator, Sequence
from contextlib import suppress

import av
import numpy as np
from msgspec.structs import replace
from PIL import Image, ImageDraw

from edgecount.analytics.crossings import Crossing
from edgecount.analytics.geometry import LineGeometry
from edgecount.analytics.settings import Line
from edgecount.cameras.frames import Converter, Frame
from edgecount.cameras.settings import SourceSettings
from edgecount.cameras.sources.source import Source
from edgecount.runtime.errors import PictureError, SourceError

CLOSE_UP = (240, 180)
LINE_COLOUR = "#ffd60a"
_DIRECTION_COLOURS = {"in": "#30d158", "out": "#ff9f0a"}
# A close-up's width: in sizes of the object, and at least as a share of the frame's.
_SURROUNDINGS = 10
_LEAST_SHARE = 0.2
# Pillow draws no smooth edges, but shrinking makes them.
_FINER = 2


def pictures_at(
    camera: SourceSettings, positions: Sequence[float]
) -> Iterator[tuple[int, Image.Image]]:
    """For each of `positions`, which ascend: its number, and the whole frame that is nearest."""
    converter = Converter()
    done = 0
    for frame, until in _spans(camera):
        reached = bisect.bisect_right(positions, until)
        if reached > done:
            with suppress(PictureError, av.FFmpegError):
                image = Image.fromarray(converter.upright_rgb(frame))
                yield from ((number, image) for number in range(done, reached))
                done = reached
        if done == len(positions):
            return


def _spans(camera: SourceSettings) -> Iterator[tuple[Frame, float]]:
    """Each whole frame, and the position up to which it is the nearest."""
    before: Frame | None = None
    source = Source(replace(camera, rate=None))
    # The first pass has marked the recording's faults.
    with suppress(SourceError, av.FFmpegError), source.connect() as feed:
        for frame in (frame for frame in feed.frames if not frame.is_damaged):
            if before:
                yield before, (before.clock + frame.clock) / 2
            before = frame
    if before:
        yield before, np.inf


def close_up(frame: Image.Image, line: Line, crossing: Crossing) -> Image.Image:
    """Around the place of the crossing, with the line, a ring on the object and its direction."""
    geometry = LineGeometry([line], frame.size)
    ends = np.array(line.points) * frame.size
    place = ends[0] + crossing.along * (ends[1] - ends[0])
    shape = np.array(CLOSE_UP) / CLOSE_UP[0]
    wanted = max(_SURROUNDINGS * crossing.size, _LEAST_SHARE * frame.width)
    window = shape * min(wanted, *(frame.size / shape))
    corner = np.maximum(np.minimum(place - window / 2, frame.size - window), 0)
    far_corner = np.minimum(corner + window, frame.size)
    size = (_FINER * CLOSE_UP[0], _FINER * CLOSE_UP[1])
    image = frame.resize(size, Image.Resampling.BILINEAR, (*corner, *far_corner))

    zoom = size[0] / window[0]
    centre = (place - corner) * zoom
    radius = float(np.clip(0.8 * crossing.size * zoom, size[0] / 24, size[0] / 6))
    way = geometry.inward[0] * (1 if crossing.direction == "in" else -1)
    tip = centre + way * (radius + size[0] / 8)
    head = [tip + (side * geometry.forward[0] - 2 * way) * size[0] / 45 for side in (-1, 1)]
    colour = _DIRECTION_COLOURS[crossing.direction]
    pen = ImageDraw.Draw(image)
    pen.line(((ends - corner) * zoom).ravel().tolist(), LINE_COLOUR, _FINER)
    pen.circle(centre.tolist(), radius, outline=colour, width=2 * _FINER)
    pen.line([*(centre + way * radius), *(tip - way * _FINER * 4)], colour, 2 * _FINER)
    pen.polygon([*tip, *head[0], *head[1]], colour)
    return image.reduce(_FINER)
