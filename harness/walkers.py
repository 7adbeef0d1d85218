"""Clips of figures on known paths."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from edgecount.runtime.checks.scenes import _figure

SIZE, FPS = (384, 256), 10
DOOR = {"name": "door", "points": [[0.5, 0], [0.5, 1]], "inside": [1, 0.5]}
LEVEL = {"name": "level", "points": [[0, 0.5], [1, 0.5]], "inside": [0.5, 1]}


def path(*stops):
    """Each stop is (seconds, x, y), in shares of the frame. Outside their times nobody is there."""
    times, *axes = np.transpose(stops)
    return lambda t: (
        [np.interp(t, times, axis) for axis in axes] if times[0] <= t <= times[-1] else None
    )


def frame_of(places):
    picture = Image.new("RGB", SIZE, (150, 150, 140))
    pen = ImageDraw.Draw(picture)
    for x in range(10, SIZE[0], 48):
        pen.line((x, 0, x, SIZE[1]), (110, 110, 105), 3)
    for x, y in sorted(places, key=lambda place: place[1]):
        _figure(pen, x * SIZE[0], y * SIZE[1], 6, (60, 90, 170))
    return picture.filter(ImageFilter.GaussianBlur(0.7))


def walking_clip(file, paths, seconds, dropped=()):
    """`dropped` has the numbers of the frames that are left out."""
    with av.open(str(file), "w") as container:
        options = {"crf": "18", "g": str(FPS), "bf": "0", "preset": "veryfast"}
        stream = container.add_stream("libx264", FPS, options=options)
        stream.codec_context.width, stream.codec_context.height = SIZE
        for index in (index for index in range(round(seconds * FPS)) if index not in dropped):
            frame = av.VideoFrame.from_image(
                frame_of(filter(None, (p(index / FPS) for p in paths)))
            )
            frame.pts, frame.time_base = index, Fraction(1, FPS)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return file


# Two go in, and one out, in four seconds.
PASSING = [
    path((0, 0.1, 0.1), (4, 0.9, 0.15)),
    path((0, 0.9, 0.4), (4, 0.2, 0.4)),
    path((0.5, 0.3, 0.7), (4, 0.8, 0.65)),
]
