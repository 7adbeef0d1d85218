"""Generated pictures for checks and benchmarks: balls and small figures, the same for a seed."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter


def generated_scene(size: tuple[int, int], seed: int) -> Image.Image:
    """An RGB picture of (width, height) pixels. Scenes differ in colours, sizes and crowding."""
    return scene_with_heads(size, seed)[0]


def scene_with_heads(size: tuple[int, int], seed: int) -> tuple[Image.Image, np.ndarray]:
    """The picture, and (figures, 3): each head's x, y and radius in pixels."""
    random = np.random.default_rng(seed)
    ground = random.integers(70, 200) + random.normal(0, 20, (3, 4, 3))
    image = Image.fromarray(ground.clip(0, 255).astype(np.uint8)).resize(size)
    pen = ImageDraw.Draw(image)
    area = size[0] * size[1]
    radius = min(size) * random.uniform(0.025, 0.05)
    colour = random.integers(30, 226, 3)
    for x, y in random.uniform(0, size, (round(area / radius**2 * random.uniform(0.02, 0.05)), 2)):
        _ball(pen, x, y, radius, colour)
    places = random.uniform(0, size, (round(area * random.uniform(1e-4, 4e-4)), 2))
    places = places[np.argsort(places[:, 1])]
    heads = np.c_[places, 4 + 5 * places[:, 1] / size[1]]
    for x, y, head in heads:
        _figure(pen, x, y, head, _rgb(random.integers(0, 256, 3)))
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(0.7)))
    noisy = pixels + random.normal(0, 3, pixels.shape)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8)), heads


def _ball(pen: ImageDraw.ImageDraw, x: float, y: float, radius: float, colour: np.ndarray) -> None:
    for step in np.linspace(0, 0.9, 10):
        shift, reach = 0.4 * step * radius, (1 - step) * radius
        box = (x - shift - reach, y - shift - reach, x - shift + reach, y - shift + reach)
        pen.ellipse(box, _rgb(colour * (0.5 + step) + 90 * step**3))


def _figure(
    pen: ImageDraw.ImageDraw, x: float, y: float, head: float, coat: tuple[int, ...]
) -> None:
    """(x, y) is the centre of the head, and `head` its radius."""
    for side in (-1, 0.2):
        pen.rectangle(
            (x + side * head, y + 5 * head, x + (side + 0.8) * head, y + 9 * head), "#23283a"
        )
    pen.rounded_rectangle((x - 1.7 * head, y + head, x + 1.7 * head, y + 5.5 * head), head, coat)
    pen.ellipse((x - head, y - 1.1 * head, x + head, y + head), "#161210")
    pen.ellipse((x - 0.7 * head, y - 0.3 * head, x + 0.7 * head, y + 1.3 * head), "#c89678")


def _rgb(colour: np.ndarray) -> tuple[int, ...]:
    return tuple(colour.clip(0, 255).astype(int).tolist())
