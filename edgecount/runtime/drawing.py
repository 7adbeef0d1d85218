"""A result drawn over its picture."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

# From cold to hot, as RGBA.
_HEAT = np.array([(40, 0, 140, 0), (210, 30, 90, 150), (255, 150, 0, 200), (255, 255, 160, 230)])
# The hottest colour needs at least this density, so that noise on an empty picture stays unseen.
_LEAST_PEAK = 0.002


def format_count(count: float) -> str:
    """For people: whole counts as they are, a density's sum to one decimal."""
    return str(count) if isinstance(count, int) else f"{round(count, 1) + 0.0:.1f}"


def points_as_lists(points: NDArray[np.float32]) -> list[list[float]]:
    """For JSON: x, y and score, without digits that mean nothing."""
    return [[round(x, 2), round(y, 2), round(score, 4)] for x, y, score in points.tolist()]


def draw_counts(
    image: Image.Image,
    label: str,
    points: NDArray[np.float32] | None,
    density: NDArray[np.float32] | None,
) -> Image.Image:
    """A copy of the upright RGB picture with a heat map, the points and the label."""
    canvas = image.copy()
    if density is not None:
        heat = _heat_map(density).resize(canvas.size, Image.Resampling.BILINEAR)
        canvas.paste(heat, mask=heat)
    pen = ImageDraw.Draw(canvas)
    radius = max(2, round(max(canvas.size) / 300))
    for x, y, _ in () if points is None else points:
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), "#ff2d55", "white")
    font = ImageFont.load_default(max(12, min(canvas.size) // 18))
    _, _, right, bottom = pen.textbbox((6, 4), label, font)
    pen.rectangle((0, 0, right + 6, bottom + 6), "black")
    pen.text((6, 4), label, "white", font)
    return canvas


def _heat_map(density: NDArray[np.float32]) -> Image.Image:
    level = density / max(float(np.quantile(density, 0.998)), _LEAST_PEAK)
    stops = np.linspace(0, 1, len(_HEAT))
    channels = [np.interp(level, stops, channel) for channel in _HEAT.T]
    return Image.fromarray(np.stack(channels, axis=-1).astype(np.uint8))
