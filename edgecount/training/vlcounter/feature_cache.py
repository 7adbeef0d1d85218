"""A frozen image tower's features on disk, so that each view passes through it only once."""

import hashlib
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from edgecount.models.layers import normalise
from edgecount.models.vlcounter.image_tower import TEXT_WIDTH, ImageTower, TowerOutput
from edgecount.runtime.families.vlcounter import VLCounterPipeline
from edgecount.runtime.files import replacing


class FeatureCache:
    """One file of 3.2 MB per window. A folder serves one tower, which must have no prompts."""

    def __init__(self, tower: ImageTower, folder: Path) -> None:
        self._tower = tower
        self._folder = folder

    @torch.no_grad()
    def store(self, window: NDArray[np.uint8]) -> Path:
        """Compute the features of a uint8 RGB window (384, 384, 3), unless they are there."""
        path = self._folder / f"{hashlib.sha256(window.tobytes()).hexdigest()[:32]}.npy"
        if not path.exists():
            pipeline, device = VLCounterPipeline(), self._tower.proj.device
            pixels = normalise(
                torch.tensor(window[None], device=device), pipeline.mean, pipeline.std
            )
            patches, skips = self._tower(pixels, pixels.new_zeros(1, TEXT_WIDTH))
            packed = torch.cat([patches[0], *skips[0]], dim=-1)
            with replacing(path) as temporary, temporary.open("wb") as file:
                np.save(file, packed.half().cpu().numpy())
        return path


def load_features(path: Path) -> Tensor:
    """(576, 512 + 3 * width) in FP16: per patch, its vector and then its three skips."""
    return torch.from_numpy(np.load(path))


def unpack(features: Tensor) -> TowerOutput:
    """Split a batch of stored features into what the head takes."""
    features = features.float()
    skips = features[..., TEXT_WIDTH:].unflatten(-1, (3, -1)).transpose(1, 2)
    return TowerOutput(features[..., :TEXT_WIDTH], skips)
