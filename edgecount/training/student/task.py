"""Training a student: the recipes, the start and the batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from edgecount.models import hub
from edgecount.models.family import Weights
from edgecount.models.student.network import Student, StudentConfig, network_input, to_cells
from edgecount.runtime.families.student import StudentPipeline
from edgecount.training.augment import Random
from edgecount.training.student.crops import Augmentation, Crop, CropSource
from edgecount.training.student.examples import Example
from edgecount.training.student.loss import student_loss, whole_count_loss
from edgecount.training.student.validation import validate
from edgecount.training.task import ParameterGroup, Schedule, Task, Validation

_BACKBONE_RATE = 0.5


@dataclass(frozen=True)
class StudentRecipe:
    schedule: Schedule
    augmentation: Augmentation
    live_norms: bool = False
    """The BatchNorms follow the batches, which are too small for that to be the last word."""
    mined_from: int = 0
    """Add to each batch the one of this many empty crops in which the network sees the most."""
    is_for_site: bool = False
    """It is trained in the two rounds of `SiteTask`."""

    @property
    def batch_pixels(self) -> int:
        return self.schedule.batch * self.augmentation.side**2


_GENERAL = Augmentation(far=0.55, colour=0.7, soften=0.35, grey=0.08, empty=0.13, mix=0.15)
_SCHEDULE = Schedule(
    steps=15000, batch=12, learning_rate=2e-3, validate_every=1500, weight_decay=0.05, clip=5.0
)
PRESETS = {
    "starter": StudentRecipe(_SCHEDULE, _GENERAL, live_norms=True),
    # Larger crops, since much of a small one lies near an edge, and little of a whole frame.
    "polish": StudentRecipe(
        replace(_SCHEDULE, steps=6000, batch=5, learning_rate=3e-4, start_competes=False),
        replace(_GENERAL, side=384, empty=0.03, least_spacing_px=6, close_up=0.25),
        mined_from=3,
    ),
    "finetune": StudentRecipe(
        replace(_SCHEDULE, steps=1000, batch=8, learning_rate=5e-4, validate_every=250),
        Augmentation(
            near_scale=1.5, least_spacing_px=4, colour=0.8, light=0.8, soften=0.4, empty=0.03
        ),
        is_for_site=True,
    ),
}


@dataclass(frozen=True)
class Material:
    sources: list[list[Example]]
    backgrounds: list[Path]
    heights: Sequence[int | None]
    """Each picture is scaled to one of them; None leaves it as it is."""
    validation: list[Example]

    @property
    def examples(self) -> list[Example]:
        return [example for source in self.sources for example in source]


@dataclass(frozen=True)
class _Batch:
    crops: list[Crop]
    empty: list[Crop]
    """To be mined."""
    frames: list[tuple[NDArray[np.uint8], NDArray[np.float64]]]
    """Whole ones, with the count of each class."""


def new_student(classes: tuple[str, ...], height: int | None, start: Student | None) -> Student:
    """With all that `start` knows of these classes; without one, with an ImageNet backbone."""
    config = start.config if start else StudentConfig()
    network = Student(msgspec.structs.replace(config, classes=classes, working_height=height))
    if start is None:
        imagenet, backbone = hub.imagenet_weights(config.backbone), network.backbone
        backbone.load_state_dict({key: imagenet[key] for key in backbone.state_dict()})
        return network
    weights = start.state_dict()
    for key, fresh in network.output.state_dict(prefix="output.").items():
        known = dict(zip(config.classes, weights[key].chunk(len(config.classes)), strict=True))
        own = zip(classes, fresh.chunk(len(classes)), strict=True)
        weights[key] = torch.cat([known.get(name, rows) for name, rows in own])
    network.load_state_dict(weights)
    return network


class StudentTask(Task):
    network: Student

    def __init__(self, recipe: StudentRecipe, network: Student, material: Material) -> None:
        super().__init__()
        self.schedule, self._recipe, self._material = recipe.schedule, recipe, material
        self.network = network.to(memory_format=torch.channels_last)
        placed = [own for each in material.sources if (own := [e for e in each if e.has_places])]
        self._crops = CropSource(
            placed, material.backgrounds, recipe.augmentation, material.heights
        )
        self._counted = [example for example in material.examples if not example.has_places]
        self._counted_share = len(self._counted) / len(material.examples)
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d) and layer.groups > 1:
                layer.forward = partial(_in_fp32, layer)  # type: ignore[method-assign]

    def parameter_groups(self) -> list[ParameterGroup]:
        groups: dict[tuple[float, bool], list[nn.Parameter]] = {}
        for name, parameter in self.network.named_parameters():
            factor = _BACKBONE_RATE if name.startswith("backbone.") else 1.0
            groups.setdefault((factor, parameter.dim() > 1), []).append(parameter)
        return [ParameterGroup(parameters, *how) for how, parameters in groups.items()]

    def draw(self, random: Random) -> _Batch:
        if self._counted and random.random() < self._counted_share:
            return _Batch([], [], list(self._draw_frames(random)))
        crops = [self._crops.draw(random) for _ in range(self.schedule.batch)]
        empty = [self._crops.draw_empty(random) for _ in range(self._recipe.mined_from)]
        return _Batch(crops, empty, [])

    def _draw_frames(self, random: Random) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """A count holds only for the whole frame. Together they have about a batch's pixels."""
        room, heights = self._recipe.batch_pixels, self._material.heights
        while True:
            example = self._counted[random.integers(len(self._counted))]
            height = heights[int(random.integers(len(heights)))]
            pixels = self._crops.draw_whole(random, example, height)
            yield pixels, example.counts(len(self.network.config.classes))
            if (room := room - pixels[..., 0].size) < pixels[..., 0].size:
                return

    def forward(self, batch: _Batch, progress: float) -> Tensor:
        crops = batch.crops
        if batch.empty:
            self.network.eval()
            with torch.no_grad():
                counts = (
                    self._logits([crop.pixels for crop in batch.empty]).sigmoid().sum((1, 2, 3))
                )
            crops = [*crops, batch.empty[int(counts.argmax())]]
        self.network.train(self._recipe.live_norms)
        if batch.frames:
            losses = [
                whole_count_loss(self._logits([pixels]), torch.tensor(true).float().to(self.device))
                for pixels, true in batch.frames
            ]
            return torch.stack(losses).mean()
        density = np.stack([crop.density(len(self.network.config.classes)) for crop in crops])
        logits = self._logits([crop.pixels for crop in crops])
        return student_loss(logits, torch.from_numpy(density).to(self.device))

    def _logits(self, pictures: list[NDArray[np.uint8]]) -> Tensor:
        tiles = torch.from_numpy(np.stack(pictures)).to(self.device)
        with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
            features = self.network.features(network_input(tiles, StudentPipeline()))
        return to_cells(self.network.output(features.float())).float()

    def validate(self) -> Validation:
        if not self._material.validation:
            # Whoever gives none judges the last step's weights themselves.
            return Validation(0, {}, collapsed=False)
        return validate(self.network, self._material.validation, self.network.config.working_height)

    def trained_weights(self) -> Weights:
        return {name: tensor.cpu() for name, tensor in self.network.state_dict().items()}


def _in_fp32(layer: nn.Conv2d, x: Tensor) -> Tensor:
    """A CPU takes ten times as long over a depthwise convolution's gradients in bfloat16."""
    with torch.autocast("cpu", enabled=False):
        return nn.Conv2d.forward(layer, x.float()).to(x.dtype)
