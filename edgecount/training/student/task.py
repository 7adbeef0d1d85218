"""One round of a student's training: its batches, its parameters and its forward pass."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from edgecount.models.family import Weights
from edgecount.models.student.network import Student, to_cells
from edgecount.training.augment import Random
from edgecount.training.precision import cpu_has_bfloat16
from edgecount.training.student.crops import Crop, CropSource
from edgecount.training.student.loss import outline_loss, student_loss, whole_count_loss
from edgecount.training.student.material import Material
from edgecount.training.student.recipes import StudentRecipe
from edgecount.training.student.shortcuts import quick_input, take_shortcuts
from edgecount.training.student.validation import validate
from edgecount.training.task import ParameterGroup, Task, Validation

_BACKBONE_RATE = 0.5
_MUON_RATE = 2.5
_OUTLINE_WEIGHT = 4.0
_NORM_MOMENTUM = 0.02

_Frame = tuple[NDArray[np.uint8], NDArray[np.float64]]
"""A whole one, with the count of each class."""


@dataclass(frozen=True)
class _Batch:
    crops: list[Crop]
    decoys: list[Crop]
    """To be mined."""
    frames: list[_Frame]
    mosaic: int = 1
    """The crops pass through the network in squares of this many a side."""


@dataclass(frozen=True)
class Anchor:
    """What is validated and stored lies this share of the way back to these weights."""

    weights: Weights
    share: float

    @classmethod
    def at(cls, network: Student, share: float) -> "Anchor | None":
        return cls(copy.deepcopy(network.state_dict()), share) if share else None

    def applied_to(self, trained: Weights) -> Weights:
        return trained | {
            name: trained[name].lerp(before.cpu(), self.share)
            for name, before in self.weights.items()
            if before.is_floating_point()
        }


class StudentTask(Task):
    network: Student

    def __init__(
        self,
        recipe: StudentRecipe,
        network: Student,
        material: Material,
        heights: Sequence[int | None],
        anchor: Anchor | None = None,
    ) -> None:
        """Each picture is scaled to one of `heights`; None leaves it as it is."""
        super().__init__()
        self._anchor = anchor
        self.schedule = recipe.schedule
        self.network = network.to(memory_format=torch.channels_last)
        self.outlines = nn.Conv2d(network.config.width, 4, 1) if recipe.is_long else None
        self._recipe = recipe
        self._material = material
        self._heights = heights
        placed = [
            replace(source, examples=examples)
            for source in material.sources
            if (examples := [example for example in source.examples if example.has_places])
        ]
        self._crops = CropSource(placed, material.backgrounds, recipe.augmentation, heights)
        self._counted = [example for example in material.examples if not example.has_places]
        self._counted_share = len(self._counted) / len(material.examples)
        backbone = network.backbone
        first_layers = [backbone.conv_stem, backbone.bn1, backbone.blocks[0]]
        self._frozen = first_layers if recipe.is_long else []
        for layer in self._frozen:
            layer.requires_grad_(False)
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm2d) and recipe.is_long:
                layer.momentum = _NORM_MOMENTUM
        take_shortcuts(network)

    def parameter_groups(self) -> list[ParameterGroup]:
        heads = {id(head.weight) for head in [*self.network.heads(), self.outlines] if head}
        groups: dict[tuple[float, bool, bool], list[nn.Parameter]] = {}
        for name, parameter in self.named_parameters():
            is_kernel = parameter.dim() > 1
            mixes_channels = is_kernel and parameter.shape[1] > 1
            by_muon = self._recipe.is_long and mixes_channels and id(parameter) not in heads
            factor = _BACKBONE_RATE if name.startswith("network.backbone.") else 1.0
            factor *= _MUON_RATE if by_muon else 1.0
            if parameter.requires_grad:
                groups.setdefault((factor, is_kernel, by_muon), []).append(parameter)
        return [ParameterGroup(parameters, *how) for how, parameters in groups.items()]

    def draw(self, random: Random) -> _Batch:
        if self._counted and random.random() < self._counted_share:
            return _Batch([], [], list(self._draw_frames(random)))
        crops = [self._crops.draw(random) for _ in range(self.schedule.batch)]
        decoys = [self._crops.draw_decoy(random) for _ in range(self._recipe.mined_from)]
        count = len(crops) + min(len(decoys), self._recipe.mined)
        mosaics = [side for side in self._recipe.mosaics if count % side**2 == 0]
        return _Batch(crops, decoys, [], int(random.choice(mosaics or [1])))

    def _draw_frames(self, random: Random) -> Iterator[_Frame]:
        """A count holds only for the whole frame. Together they have about a batch's pixels."""
        room = self._recipe.batch_pixels
        while True:
            example = self._counted[random.integers(len(self._counted))]
            height = self._heights[int(random.integers(len(self._heights)))]
            pixels = self._crops.draw_whole(random, example, height)
            counts = example.marks.counts(len(self._material.classes))
            counts[list(example.unlabelled)] = np.nan
            yield pixels, counts
            room -= pixels[..., 0].size
            if room < pixels[..., 0].size:
                return

    def forward(self, batch: _Batch, progress: float) -> Tensor:
        crops = batch.crops + self._hardest(batch.decoys) if batch.decoys else batch.crops
        self.network.train(progress < self._recipe.live_norms_until)
        for layer in self._frozen:
            layer.eval()
        if batch.frames:
            return torch.stack([self._frame_loss(*frame) for frame in batch.frames]).mean()
        features = self._features([crop.pixels for crop in crops], batch.mosaic)
        with torch.autocast(self.device.type, enabled=False):
            loss = student_loss(self.network.maps(features), crops, self._recipe.objective)
            if self.outlines is None:
                return loss
            return loss + _OUTLINE_WEIGHT * outline_loss(to_cells(self.outlines(features)), crops)

    def _frame_loss(self, pixels: NDArray[np.uint8], counts: NDArray[np.float64]) -> Tensor:
        logits = self.network.maps(self._features([pixels])).density.float()
        return whole_count_loss(logits, torch.tensor(counts).float().to(self.device))

    @torch.no_grad()
    def _hardest(self, decoys: list[Crop]) -> list[Crop]:
        self.network.eval()
        outputs = self.network.maps(self._features([crop.pixels for crop in decoys])).as_outputs()
        # Squared, one sure object outweighs a haze.
        seen = outputs["scores"].square() if "scores" in outputs else outputs["density"]
        vacant = np.stack([crop.trust * (1 - crop.covered) for crop in decoys])
        falsely_seen = (seen.sum(1).cpu().numpy() * vacant).sum((1, 2))
        return [decoys[number] for number in np.argsort(-falsely_seen)[: self._recipe.mined]]

    def _features(self, pictures: list[NDArray[np.uint8]], mosaic: int = 1) -> Tensor:
        tiles = _joined(torch.from_numpy(np.stack(pictures)).to(self.device), mosaic)
        with torch.autocast("cpu", torch.bfloat16, enabled=cpu_has_bfloat16()):
            edges = self.network.edges(quick_input(tiles))
            features = self.network.features(edges).float()
        return _parted(features.permute(0, 2, 3, 1), mosaic).permute(0, 3, 1, 2)

    def validate(self) -> Validation:
        height = self.network.config.working_height
        return validate(self._as_stored(), self._material.validation, height)

    def trained_weights(self) -> Weights:
        weights = {name: tensor.cpu() for name, tensor in self.network.state_dict().items()}
        return self._anchor.applied_to(weights) if self._anchor else weights

    def _as_stored(self) -> Student:
        network = copy.deepcopy(self.network)
        network.load_state_dict(self.trained_weights())
        return network


def _joined(squares: Tensor, side: int) -> Tensor:
    """(n, rows, columns, channels) -> (n / side², rows * side, columns * side, channels)."""
    grid = squares.unflatten(0, (-1, side, side))
    return grid.transpose(2, 3).flatten(3, 4).flatten(1, 2)


def _parted(mosaics: Tensor, side: int) -> Tensor:
    """The inverse of `_joined`."""
    grid = mosaics.unflatten(2, (side, -1)).unflatten(1, (side, -1))
    return grid.transpose(2, 3).flatten(0, 2)
