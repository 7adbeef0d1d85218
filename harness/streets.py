"""A scene with edges in all directions, and what a camera that can be turned sees of it."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

VIEW = (240, 180)


def street(seed=0):
    """Twice as wide and as high as a view."""
    random = np.random.default_rng(seed)
    size = np.multiply(VIEW, 2)
    picture = Image.new("RGB", size.tolist(), (130, 130, 125))
    pen = ImageDraw.Draw(picture)
    for _ in range(160):
        corners = random.random(2) * size + random.normal(0, 25, (4, 2))
        pen.polygon(corners.ravel().tolist(), (int(random.integers(40, 220)),) * 3)
    return picture.filter(ImageFilter.GaussianBlur(0.7))


def view_of(scene, right=0.0, down=0.0, degrees=0.0, zoom=1.0):
    """`right` and `down` are shares of the view's sides."""
    middle = np.multiply(VIEW, (1 + right, 1 + down))
    half = np.divide(VIEW, 2 * zoom)
    box = (*(middle - half), *(middle + half))
    return scene.rotate(degrees, Image.Resampling.BILINEAR).resize(VIEW, box=box)
