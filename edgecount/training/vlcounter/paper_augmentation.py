"""The augmentation of VLCounter's released training code."""

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import functional as transforms

from edgecount.runtime.families.vlcounter import VLCounterPipeline
from edgecount.runtime.families.windows import WINDOW
from edgecount.runtime.images import read_picture
from edgecount.training.augment import Random
from edgecount.training.vlcounter.views import Labelled, View, inside, maybe_mirrored

_PROBABILITY = 0.4


def paper_view(random: Random, picture: Labelled) -> View:
    image = read_picture(picture[0].path)
    size = VLCounterPipeline().resized_size(image.size)
    scale = np.divide(size, image.size)
    points = {sample.name: sample.require_points() * scale for sample in picture}
    view = View(image.resize(size, Image.Resampling.BILINEAR), points, {})
    if random.random() < _PROBABILITY:
        view = maybe_mirrored(random, _warped(random, _degraded(random, view)))
    x, y = random.integers(0, np.subtract(size, WINDOW) + 1).tolist()
    points = {name: inside(xy - (x, y), WINDOW) for name, xy in view.points.items()}
    return View(view.image.crop((x, y, x + WINDOW, y + WINDOW)), points, {})


def _degraded(random: Random, view: View) -> View:
    pixels = transforms.to_tensor(view.image)
    pixels = (pixels + torch.from_numpy(random.normal(0, 0.1, pixels.shape)).float()).clamp(0, 1)
    pixels = transforms.adjust_brightness(pixels, random.uniform(0.75, 1.25))
    pixels = transforms.adjust_contrast(pixels, random.uniform(0.85, 1.15))
    pixels = transforms.adjust_saturation(pixels, random.uniform(0.85, 1.15))
    pixels = transforms.adjust_hue(pixels, random.uniform(-0.15, 0.15))
    pixels = transforms.gaussian_blur(pixels, [7, 9], [random.uniform(0.1, 2)] * 2)
    return View(transforms.to_pil_image(pixels), view.points, {})


def _warped(random: Random, view: View) -> View:
    size = np.array(view.image.size)
    turn, shear = np.radians([random.uniform(-15, 15), random.uniform(-10, 10)])
    rotation = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    linear = random.uniform(0.8, 1.2) * rotation @ [[1, np.tan(shear)], [0, 1]]
    shift = size / 2 - linear @ size / 2 + random.uniform(-0.2, 0.2, 2) * size
    backwards = np.linalg.inv(np.vstack([np.column_stack([linear, shift]), [0, 0, 1]]))
    image = view.image.transform(
        view.image.size,
        Image.Transform.AFFINE,
        backwards[:2].ravel().tolist(),
        Image.Resampling.BILINEAR,
    )
    return View(image, {name: xy @ linear.T + shift for name, xy in view.points.items()}, {})
