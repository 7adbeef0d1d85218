"""Training examples: a window, a name to ask for, and the density that is the right answer."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from edgecount.models.vlcounter.image_tower import GRID, TEXT_WIDTH
from edgecount.runtime.families.vlcounter import DENSITY_SCALE, PATCH
from edgecount.runtime.families.windows import WINDOW
from edgecount.training.augment import Random
from edgecount.training.vlcounter.aligned_start import Appearance
from edgecount.training.vlcounter.feature_cache import load_features
from edgecount.training.vlcounter.loss import density_target
from edgecount.training.vlcounter.names import Vocabulary

# Likeness has a spread of 1 over all names. Photographed objects mostly reach this range with
# their own name; only names below the limit are taught as absent.
_PRESENT_LIKENESS = (1.0, 5.0)
_ABSENT_LIKENESS = 0.8
_MOVES = 3
_TEMPTING_SHARE, _TEMPTING_NAMES = 0.6, 40


@dataclass(frozen=True)
class Scene:
    """A view whose pixels are at hand, or whose features are in the cache."""

    window: NDArray[np.uint8] | Path
    points: dict[str, NDArray[np.float64]]
    counts: dict[str, float]

    @property
    def present(self) -> list[str]:
        return [n for n, xy in self.points.items() if len(xy)] + [
            n for n, c in self.counts.items() if c
        ]

    def features(self) -> Tensor:
        assert isinstance(self.window, Path)
        return load_features(self.window)

    def object_features(self) -> dict[str, Tensor]:
        """Per class with points, the cached patch vectors (n, 512) under them."""
        patches = self.features()[:, :TEXT_WIDTH]
        cells = {name: (xy // PATCH).astype(int) @ (1, GRID) for name, xy in self.points.items()}
        return {name: patches[np.unique(at)].float() for name, at in cells.items() if len(at)}


@dataclass(frozen=True)
class Example:
    window: Tensor
    """uint8 RGB (384, 384, 3), or cached features (576, channels)."""
    text: Tensor
    target: Tensor
    placed: bool
    """False if the target is only right in its sum."""
    objects: float
    """Of all classes."""


Appearances = dict[str, Appearance]


def make_example(
    random: Random, scene: Scene, vocabulary: Vocabulary, absent_share: float, seen: Appearances
) -> Example:
    """Ask for one of the scene's classes or, `absent_share` of the time, for something else."""
    present = scene.present
    absent = vocabulary.unrelated(present)
    for appearance in seen.values():
        absent &= (appearance.likeness(vocabulary.embeddings) < _ABSENT_LIKENESS).numpy()
    name = None
    if present and (random.random() >= absent_share or not absent.any()):
        name = present[random.integers(len(present))]
        text = vocabulary.embeddings[vocabulary.index[name]]
        if name in seen:
            text = made_recognisable(random, text, name, seen)
    elif not present and isinstance(scene.window, Path) and random.random() < _TEMPTING_SHARE:
        text = _tempting_text(random, scene, vocabulary)
    else:
        text = vocabulary.embeddings[random.choice(np.flatnonzero(absent))]

    if name in scene.counts:
        target = torch.full((WINDOW, WINDOW), scene.counts[name] * DENSITY_SCALE / WINDOW**2)
    else:
        target = density_target(scene.points[name] if name else np.zeros((0, 2)))
    window = scene.features() if isinstance(scene.window, Path) else torch.tensor(scene.window)
    objects = sum(map(len, scene.points.values())) + sum(scene.counts.values())
    return Example(window, text, target, name not in scene.counts, objects)


def _tempting_text(random: Random, scene: Scene, vocabulary: Vocabulary) -> Tensor:
    """One of the names most like an empty scene. Most others would count nothing in it anyway."""
    texts = vocabulary.embeddings
    likeness = (texts - texts.mean(dim=0)) @ scene.features()[:, :TEXT_WIDTH].float().mean(dim=0)
    likest = likeness.argsort(descending=True)[:_TEMPTING_NAMES]
    return texts[likest[random.integers(len(likest))]]


def made_recognisable(random: Random, text: Tensor, name: str, seen: Appearances) -> Tensor:
    """Move a text as little as it takes for its class to be like it, and the others unlike it.

    CLIP does not recognise every class in every picture, least of all a small rendered cut-out.
    Asked for by its plain name, such an object would teach the head to count whatever the name.
    The likeness is drawn at random, so that the count does not come to depend on it.
    """
    own = torch.tensor([other == name for other in seen])
    least = _PRESENT_LIKENESS[0] + np.ptp(_PRESENT_LIKENESS) * random.random() ** 2
    for _ in range(_MOVES):
        now = torch.stack([appearance.likeness(text) for appearance in seen.values()])
        wanted = torch.where(own, now.clamp(min=least), now.clamp(max=_ABSENT_LIKENESS / 2))
        slopes = torch.stack([appearance.slope(text) for appearance in seen.values()])
        # Two classes that look the same cannot be told apart; the damping keeps the move bounded.
        overlaps = slopes @ slopes.T
        overlaps += 0.05 * overlaps.diag().diag()
        text = text + torch.linalg.solve(overlaps, wanted - now) @ slopes
    return text
