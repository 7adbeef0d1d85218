"""What a camera sends when its view is spoiled.

Each fault takes a scene, as float32 (height, width, 3) from 0 to 255, and a random generator, and
gives the light that reaches the sensor. `filmed` adds what the camera does to that.
"""

import io

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from harness.clips import jpeg_of


def light_of(picture):
    return np.asarray(picture.convert("RGB"), np.float32)


def picture_of(light):
    return Image.fromarray(light.round().clip(0, 255).astype(np.uint8))


def filmed(light, random, noise=2.0, grain=1, caption=False, codec=None):
    """A frame. `noise` is in levels, `grain` its size in pixels, and `codec` h264 or mjpeg."""
    height, width = light.shape[:2]
    speckle = Image.fromarray(random.standard_normal((height // grain, width // grain), np.float32))
    speckle = np.asarray(speckle.resize((width, height), Image.Resampling.BICUBIC))
    picture = picture_of(light + np.float32(noise) * speckle[..., None])
    if caption:
        pen = ImageDraw.Draw(picture)
        style = {"font_size": height / 20, "stroke_width": 1, "stroke_fill": "black"}
        pen.text((0.03 * width, 0.04 * height), "2026-01-01 Thu 12:00:00", "white", **style)
        pen.text((0.7 * width, 0.88 * height), "Camera 01", "white", **style)
    if codec == "mjpeg":
        with av.open(io.BytesIO(jpeg_of(picture, quality=int(random.integers(50, 91))))) as jpeg:
            return next(jpeg.decode(video=0))
    frame = av.VideoFrame.from_image(picture).reformat(width & ~1, height & ~1, "yuv420p")
    return _through_h264(frame, int(random.integers(20, 33))) if codec == "h264" else frame


def _through_h264(frame, quality):
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt = frame.width, frame.height, "yuv420p"
    encoder.framerate = 25
    encoder.options = {"qp": str(quality), "preset": "veryfast", "threads": "1"}
    (packet,) = encoder.encode(frame) + encoder.encode(None)
    decoder = av.CodecContext.create("h264", "r")
    return (decoder.decode(packet) + decoder.decode(None))[0]


def _places(scene):
    """x and y of each pixel in widths of the picture, shaped to broadcast with it."""
    y, x = np.ogrid[: scene.shape[0], : scene.shape[1]]
    return [(axis / scene.shape[1]).astype(np.float32)[..., None] for axis in (x, y)]


def clouds(scene, random, columns, rows):
    """Smooth random shading with a deviation of about 1."""
    knots = Image.fromarray(random.standard_normal((rows, columns), np.float32))
    return np.asarray(knots.resize(scene.shape[1::-1], Image.Resampling.BICUBIC))[..., None]


def _glow(scene, x, y, reach):
    """1 at (x, y), given as shares of the width and height, and fading over `reach` widths."""
    across, down = _places(scene)
    return np.exp(-((across - x) ** 2 + (down - y * down.max()) ** 2) / (2 * reach**2))


def _tint(random, darkest, brightest):
    return (random.uniform(darkest, brightest) * random.uniform(0.7, 1.2, 3)).astype(np.float32)


def cap(scene, random):
    return np.full_like(scene, random.uniform(2, 60))


def light_leak(scene, random):
    leak = _glow(
        scene, random.choice([0.0, 1.0]).item(), random.random(), random.uniform(0.05, 0.3)
    )
    return random.uniform(2, 25) + _tint(random, 40, 220) * leak


def cloth(scene, random):
    """With folds, and a weave of 3 to 12 pixels."""
    x, y = _places(scene)
    turns = 2 * np.pi * scene.shape[1] / random.uniform(3, 12)
    warp = clouds(scene, random, 6, 4)
    weave = np.sin(turns * x + 3 * warp) + np.sin(turns * y - 3 * warp)
    folds = clouds(scene, random, int(random.integers(4, 16)), 3)
    shading = 1 + random.uniform(0.03, 0.25) * folds + random.uniform(0, 0.06) * weave
    return _tint(random, 30, 170) * shading


def hand(scene, random):
    """Fingers, with the light shining red between them."""
    x, y = _places(scene)
    along = random.uniform(6, 14) * (x + random.uniform(-0.6, 0.6) * y)
    gaps = np.sin(along + 0.2 * clouds(scene, random, 4, 3)) ** 8
    return np.float32([1, 0.45, 0.3]) * (random.uniform(30, 130) + random.uniform(20, 140) * gaps)


def tape(scene, random):
    """It lets a trace of the scene's light through."""
    trace = gaussian_blur(scene, scene.shape[1] * random.uniform(0.02, 0.08))
    return _tint(random, 40, 150) + random.uniform(0.1, 0.5) * trace


def torch(scene, random):
    """A burnt-out disc, whose glare veils the scene."""
    beam = _glow(scene, *random.uniform(0.25, 0.75, 2).tolist(), random.uniform(0.15, 0.4))
    return random.uniform(0.03, 0.3) * scene + random.uniform(20, 120) + 500 * beam


def sun(scene, random):
    """The whole view is washed out."""
    beam = _glow(scene, random.random(), random.uniform(0, 0.4), random.uniform(0.2, 0.5))
    return random.uniform(0.1, 0.3) * scene + random.uniform(170, 215) + 200 * beam


def overexposed(scene, random):
    return scene * random.uniform(4, 10) + random.uniform(60, 160)


def veiled(scene, contrast):
    """As by glare or haze, which leave this share of the contrast."""
    return 250 - contrast * (250 - scene)


def gaussian_blur(scene, deviation):
    return light_of(picture_of(scene).filter(ImageFilter.GaussianBlur(deviation)))


def disc_blur(scene, radius):
    """As a lens out of focus blurs. It is about as strong as a deviation of half the radius."""
    reach = int(radius)
    padded = np.pad(scene, ((reach, reach), (reach + 1, reach), (0, 0)), "edge").cumsum(axis=1)
    height, width = scene.shape[:2]
    total, area = np.zeros_like(scene), 0
    for row in range(2 * reach + 1):
        half = int((radius**2 - (row - reach) ** 2) ** 0.5)
        total += padded[row : row + height, reach + 1 + half :][:, :width]
        total -= padded[row : row + height, reach - half :][:, :width]
        area += 2 * half + 1
    return total / area


COVERS = (cap, light_leak, cloth, hand, tape)
GLARES = (torch, sun, overexposed)
