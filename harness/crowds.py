"""Views with near figures, and with a far crowd that only the full size shows well."""

from functools import cache

from PIL import Image, ImageDraw, ImageFilter

from edgecount.runtime.checks.scenes import _figure, generated_scene

_NEAR_HEAD_PX = 14


def crowd_of(size, near=0, shift=0, has_far_crowd=False):
    """The `near` ones stand below, `shift` pixels to the right, and the far ones above."""
    width, height = size
    picture = _ground(size, has_far_crowd).copy()
    pen = ImageDraw.Draw(picture)
    for number in range(near):
        x = width * (number + 0.5) / (near + 1) + shift
        _figure(pen, x, 0.65 * height, _NEAR_HEAD_PX, (60, 90, 170))
    return picture


@cache
def _ground(size, has_far_crowd):
    width, height = size
    picture = Image.new("RGB", size, (150, 150, 140))
    pen = ImageDraw.Draw(picture)
    for x in range(10, width, 64):
        pen.line((x, 0, x, height), (90, 90, 85), 5)
    picture = picture.filter(ImageFilter.GaussianBlur(0.7))
    if has_far_crowd:
        picture.paste(generated_scene(size, seed=2).crop((0, 0, width, height // 3)))
    return picture
