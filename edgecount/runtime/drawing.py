"""Results drawn over their picture."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

# From cold to hot, as RGBA.
_HEAT = np.array([(40, 0, 140, 0), (210, 30, 90, 150), (255, 150, 0, 200), (255, 255, 160, 230)])
# The hottest colour needs at least this density, so that noise on an empty picture stays unseen.
_LEAST_PEAK = 0.002
_WARNING_COLOUR = "#ffd60a"
CLASS_COLOURS = (
    *("#ff2d55", "#00c8ff", "#ffd60a", "#30d158", "#bf5af2"),
    *("#ff9f0a", "#ffb3d9", "#4060ff", "#a2845e", "#b4ffe6"),
)


@dataclass(frozen=True)
class Layer:
    """One class."""

    label: str
    count: float
    points: NDArray[np.float32]
    """(points, 3): x, y and score."""
    sizes: NDArray[np.float32] | None = None
    """(points,): the diameter of a circle around each, in pixels."""


def format_count(count: float) -> str:
    """For people: whole counts as they are, a density's sum to one decimal."""
    return str(count) if isinstance(count, int) else f"{round(count, 1) + 0.0:.1f}"


def points_as_lists(points: NDArray[np.float32]) -> list[list[float]]:
    """For JSON: x, y and score, without digits that mean nothing."""
    steps = np.array([100.0, 100.0, 10_000.0])
    return (np.rint(points * steps) / steps).tolist()


def sizes_as_list(sizes: NDArray[np.float32]) -> list[float]:
    """For JSON."""
    return [round(size, 1) for size in sizes.tolist()]


def draw_layers(
    image: Image.Image,
    layers: list[Layer],
    density: NDArray[np.float32] | None = None,
    warnings: Sequence[str] = (),
) -> Image.Image:
    """A copy of the upright RGB picture with a heat map, the points, a legend and warnings.

    Of more classes than there are colours, those with the highest counts are drawn.
    """
    canvas = image.copy()
    if density is not None:
        heat = _heat_map(density).resize(canvas.size, Image.Resampling.BILINEAR)
        canvas.paste(heat, mask=heat)
    legend = []
    if (left_out := len(layers) - len(CLASS_COLOURS)) > 0:
        layers = sorted(layers, key=lambda layer: -layer.count)[: len(CLASS_COLOURS)]
        legend = [(f"{left_out} more not drawn", "white")]
    coloured = list(zip(layers, cycle(CLASS_COLOURS)))
    pen, radius = ImageDraw.Draw(canvas), max(2, round(max(canvas.size) / 300))
    for layer, colour in coloured:
        for x, y, _ in layer.points:
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), colour, "white")
        if layer.sizes is not None:
            for (x, y, _), size in zip(layer.points.tolist(), layer.sizes.tolist(), strict=True):
                pen.circle((x, y), size / 2, outline=colour, width=max(radius // 2, 1))
    legend[:0] = [(each.label, colour if layers[1:] else "white") for each, colour in coloured]
    legend += [(warning, _WARNING_COLOUR) for warning in warnings]
    font = ImageFont.load_default(max(12, min(canvas.size) // (15 + 3 * len(legend))))
    top = 0.0
    for label, colour in legend:
        _, _, right, bottom = pen.textbbox((6, top + 4), label, font)
        pen.rectangle((0, top, right + 6, bottom + 6), "black")
        pen.text((6, top + 4), label, colour, font)
        top = bottom + 6
    return canvas


def as_jpeg(image: Image.Image) -> bytes:
    image.save(encoded := io.BytesIO(), "JPEG", quality=80)
    return encoded.getvalue()


def as_data_url(image: Image.Image) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(as_jpeg(image)).decode()


def _heat_map(density: NDArray[np.float32]) -> Image.Image:
    level = density / max(float(np.quantile(density, 0.998)), _LEAST_PEAK)
    stops = np.linspace(0, 1, len(_HEAT))
    channels = [np.interp(level, stops, channel) for channel in _HEAT.T]
    return Image.fromarray(np.stack(channels, axis=-1).astype(np.uint8))
