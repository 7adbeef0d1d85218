"""Drawn people seen from above, which stand in for photos from over a door or from a drone.

A figure is a few shaded limbs in three dimensions, so it leans as a real one does away from the
point under the camera. Bags and lone blobs are drawn in the same way, and are not labelled.
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from edgecount.training.augment import background_picture, plain_picture

SIDE = 384
HEAD_METRES = 0.21
SKINS = np.array([(235, 195, 170), (205, 155, 125), (160, 110, 80), (95, 65, 50)])
HAIRS = np.array([(18, 16, 16), (30, 24, 22), (55, 40, 30), (105, 75, 48), (175, 150, 105)])
RIGHT, AHEAD, UP = np.eye(3)


def draw_scene(random: np.random.Generator, grounds: list[Path]) -> tuple[Image.Image, np.ndarray]:
    """The picture, and (heads, 3): x, y and size in pixels."""
    is_plain = random.random() < 0.15
    ground = plain_picture(random, SIDE) if is_plain else background_picture(random, SIDE, grounds)
    camera_height = np.exp(random.uniform(np.log(2.8), np.log(14)))
    pixels_per_metre = np.exp(random.uniform(np.log(28), np.log(130)))
    view = SIDE / pixels_per_metre
    below_camera = random.normal(0, 0.22 * camera_height, 2)

    balls, people = [], []
    for _ in range(random.integers(1, 4 + int(1.3 * view))):
        place = np.r_[random.uniform(-view / 2, view / 2, 2), 0]
        if any(np.linalg.norm(place - other) < 0.55 for other, _ in people):
            continue
        is_person = random.random() < 0.72
        parts = person(random) if is_person else thing(random)
        angle = random.uniform(0, 2 * np.pi)
        turn = np.array([(np.cos(angle), np.sin(angle)), (-np.sin(angle), np.cos(angle))])
        parts[:, :2] = parts[:, :2] @ turn + place[:2]
        balls.append(parts)
        if is_person:
            people.append((place, parts[-1]))

    def project(points: np.ndarray) -> np.ndarray:
        zoom = camera_height / (camera_height - points[:, 2:3])
        places = below_camera + (points[:, :2] - below_camera) * zoom
        return np.c_[places + view / 2, points[:, 3:4] * zoom] * pixels_per_metre

    every = np.concatenate(balls)
    every = every[np.argsort(every[:, 2], kind="stable")]
    sun = random.normal(0, random.choice([0.1, 0.7]), 2)
    shadows = np.c_[every[:, :2] + every[:, 2:3] * sun + view / 2, every[:, 3]] * pixels_per_metre
    image = paint(random, shade(random, ground, shadows), project(every), every[:, 4:], grounds)
    heads = project(np.reshape([head for _, head in people], (-1, 7)))
    heads[:, 2] *= 2.4
    return image, heads[((heads[:, :2] > 0) & (heads[:, :2] < SIDE)).all(axis=1)]


def person(random: np.random.Generator) -> np.ndarray:
    """(balls, 7): x, y, z and radius in metres, and RGB. The last is the top of the head."""
    skin = SKINS[random.integers(len(SKINS))] * random.uniform(0.8, 1.05)
    hair = HAIRS[random.integers(len(HAIRS))] if random.random() < 0.85 else cloth(random)
    shirt, trousers, shoes = cloth(random), 0.7 * cloth(random), cloth(random)
    forearm = skin if random.random() < 0.5 else shirt
    stride = random.uniform(-0.38, 0.38)
    girth = random.uniform(0.9, 1.3)
    neck = 1.45 * UP + random.uniform(-0.02, 0.15) * AHEAD
    parts = []
    for side in (-1, 1):
        hip = 0.9 * UP + 0.08 * side * RIGHT
        foot = 0.11 * side * RIGHT + side * stride * AHEAD
        shoulder = neck - 0.06 * UP + 0.17 * side * girth * RIGHT
        swing = -0.5 * side * stride * AHEAD + 0.06 * side * RIGHT
        elbow = shoulder - 0.28 * UP + swing + random.normal(0, 0.04, 3)
        hand = elbow - 0.15 * UP + swing + random.uniform(0, 0.25) * AHEAD
        hand += random.normal(0, 0.06, 3)
        parts += [
            limb(foot, foot + 0.16 * AHEAD, 0.05, shoes),
            limb(foot + 0.08 * UP, hip, 0.075, trousers),
            limb(hip, neck - 0.12 * UP + 0.08 * side * RIGHT, 0.115 * girth, shirt),
            limb(neck - 0.03 * UP, shoulder, 0.075 * girth, shirt),
            limb(shoulder, elbow, 0.052 * girth, shirt),
            limb(elbow, hand, 0.04, forearm),
            limb(hand, hand + 0.04 * AHEAD, 0.04, skin),
        ]
    if random.random() < 0.2:
        parts.append(limb(UP - 0.18 * AHEAD, neck - 0.2 * (UP + AHEAD), 0.13, cloth(random)))
    head = neck + 0.15 * UP + 0.03 * AHEAD
    if random.random() < 0.3:
        parts.append(limb(neck - 0.1 * AHEAD, head - 0.03 * AHEAD, 0.08, hair))
    parts.append(limb(neck, head + random.uniform(0.01, 0.05) * AHEAD, 0.075, skin))
    parts.append(limb(head - 0.03 * AHEAD, head + 0.05 * UP, HEAD_METRES / 2.4, hair))
    balls = np.concatenate(parts)
    balls[:, :4] *= random.uniform(0.88, 1.08)
    return balls


def thing(random: np.random.Generator) -> np.ndarray:
    """A bag, a post, a bush or a ball, as for `person`."""
    colour = cloth(random)
    spread = random.uniform(0.03, 0.35)
    parts = []
    for _ in range(random.integers(1, 5)):
        start, end = np.c_[random.normal(0, spread, (2, 2)), random.uniform(0, 1, 2)]
        colour = colour if random.random() < 0.7 else cloth(random)
        parts.append(limb(start, end, random.uniform(0.03, 0.2), colour))
    return np.concatenate(parts)


def cloth(random: np.random.Generator) -> np.ndarray:
    grey = 15 + 225 * random.random() ** 1.8
    return (grey * np.exp(random.normal(0, random.choice([0.05, 0.5]), 3))).clip(0, 245)


def limb(start: np.ndarray, end: np.ndarray, radius: float, colour: np.ndarray) -> np.ndarray:
    count = 2 + int(2.5 * np.linalg.norm(end - start) / radius)
    return np.c_[np.linspace(start, end, count), np.tile([radius, *colour], (count, 1))]


def shade(random: np.random.Generator, ground: Image.Image, discs: np.ndarray) -> Image.Image:
    """`discs` are (discs, 3): x, y and radius in pixels."""
    light = Image.new("L", ground.size, 255)
    pen = ImageDraw.Draw(light)
    darkness = int(random.uniform(80, 245))
    for x, y, radius in discs[::2].tolist():
        pen.circle((x, y), radius, darkness)
    light = light.filter(ImageFilter.BoxBlur(random.uniform(0.5, 6)))
    return ImageChops.multiply(ground, light.convert("RGB"))


def paint(
    random: np.random.Generator,
    ground: Image.Image,
    discs: np.ndarray,
    colours: np.ndarray,
    textures: list[Path],
) -> Image.Image:
    """The lowest disc first. Their relief gives the shading, and a photo the folds."""
    layer = Image.new("RGBA", ground.size)
    pen = ImageDraw.Draw(layer)
    for (x, y, radius), colour in zip(discs.tolist(), colours.astype(int).tolist(), strict=True):
        pen.circle((x, y), radius, (*colour, 255))
    mask = layer.getchannel("A").filter(ImageFilter.BoxBlur(0.5))
    relief = mask.filter(ImageFilter.GaussianBlur(float(np.median(discs[:, 2]))))
    height = np.asarray(relief, np.float32) / 255
    slope = height - np.roll(height, random.integers(-4, 5, 2), (0, 1))
    texture = np.asarray(background_picture(random, SIDE, textures).convert("L"), np.float32)
    texture = ((texture - texture.mean()) / (texture.std() + 5)).clip(-2, 2)
    light = 0.55 + 0.5 * height + slope + random.uniform(0.05, 0.22) * texture
    pixels = np.asarray(layer)[..., :3] * light[..., None] + 4 * texture[..., None]
    image = Image.composite(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), ground, mask)
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0.3, 1.1)))
