"""Good views with little in them. Each gives the light, as the faults of `spoiled_views` do."""

import numpy as np
from PIL import Image, ImageDraw

from harness.spoiled_views import clouds, gaussian_blur


def floor(size, random):
    """Tiles or slabs, whose joints are 8 to 20% darker."""
    joints = Image.new("L", (2 * max(size),) * 2)
    pen = ImageDraw.Draw(joints)
    apart = int(size[0] * random.uniform(0.1, 0.4))
    width = int(random.integers(2, 5))
    for at in range(int(random.integers(apart)), joints.width, apart):
        pen.line((at, 0, at, joints.height), 255, width)
        pen.line((0, at, joints.width, at), 255, width)
    return _surface(joints, -random.uniform(0.08, 0.2), size, random)


def road(size, random):
    """Asphalt with one worn line, which may be dashed, in any direction."""
    paint = Image.new("L", (2 * max(size),) * 2)
    pen = ImageDraw.Draw(paint)
    x = paint.width / 2 + min(size) * random.uniform(-0.25, 0.25)
    period = min(size) // 3
    dash = period * random.choice([0.6, 1])
    for y in range(0, paint.height, period):
        pen.line((x, y, x, y + dash), 255, size[0] // 80)
    return _surface(paint, random.uniform(0.12, 0.35), size, random)


def asphalt(size, random):
    """No line at all, only stains and stones of every size."""
    level = random.uniform(70, 165)
    light = np.full((size[1], size[0], 3), level, np.float32)
    strength = random.uniform(0.7, 1.5)
    for pixels in (3, 6, 12, 24, 48, 96):
        light += strength * clouds(light, random, size[0] // pixels, size[1] // pixels)
    return gaussian_blur(light, random.uniform(0.5, 1.2))


def gritty_road(size, random):
    """Smooth, as when it is wet, with pale stones of 2 to 5 pixels."""
    stones = Image.new("L", (2 * max(size),) * 2)
    pen = ImageDraw.Draw(stones)
    for centre in random.uniform(0, stones.width, (int(random.integers(800, 2000)), 2)):
        pen.circle(centre.tolist(), random.uniform(1, 2.5), int(random.integers(100, 256)))
    return _surface(stones, random.uniform(0.3, 0.6), size, random)


def _surface(marks, contrast, size, random):
    """The middle of the marks, turned, on a mottled grey in uneven light, through a cheap lens."""
    angle = random.choice([0, 90, random.uniform(0, 180)])
    left = (marks.width - size[0]) // 2
    top = (marks.height - size[1]) // 2
    marks = marks.rotate(angle, Image.Resampling.BILINEAR)
    marks = np.float32(marks.crop((left, top, left + size[0], top + size[1])))[..., None] / 255
    shading = 1 + 0.06 * clouds(marks, random, 4, 3) + 0.008 * clouds(marks, random, 90, 60)
    light = np.float32([1, 0.98, 0.94]) * random.uniform(70, 165) * shading * (1 + contrast * marks)
    return gaussian_blur(light, random.uniform(0.5, 1.2))


SURFACES = (floor, road, asphalt, gritty_road)
