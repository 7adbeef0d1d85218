"""Training CLTR: the recipes, the batches, and choosing the threshold on validation pictures."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from edgecount.evaluation.metrics import count_hits
from edgecount.models import hub
from edgecount.models.cltr.family import CltrFamily, normalise_padded
from edgecount.models.cltr.network import HEAD_CHANNEL, Cltr, CltrConfig
from edgecount.models.family import Weights
from edgecount.models.torch_backend import TorchBackend
from edgecount.runtime.families.cltr import TILE, CltrPipeline
from edgecount.runtime.images import read_picture
from edgecount.runtime.manifest import fixed_classes
from edgecount.runtime.predictor import Predictor
from edgecount.training.augment import Random
from edgecount.training.cltr.crops import Augmentation, Crop, CropSource
from edgecount.training.cltr.grid_loss import grid_loss
from edgecount.training.cltr.grid_start import is_on_grid, rate_factor, start_on_grid
from edgecount.training.cltr.head_map import HeadMap
from edgecount.training.cltr.loss import LossWeights, cltr_loss, make_targets
from edgecount.training.task import (
    ParameterGroup,
    Schedule,
    Setting,
    Task,
    Validation,
    is_collapsed,
    mean_over_processes,
)

_THRESHOLDS = np.arange(0.05, 0.8, 0.005).round(3)
_HIT_DISTANCE_PX = 8
_NORM_EPSILON = 1e-5
_FROZEN_BACKBONE = ("backbone.conv1.", "backbone.bn1.", "backbone.layer1.")


@dataclass(frozen=True)
class CltrRecipe:
    config: CltrConfig
    schedule: Schedule
    augmentation: Augmentation
    on_grid: bool = False
    """Start a new network with its queries on a grid. Such a network keeps them there."""
    live_norms_until: float = 0.0
    """The share of the run in which the trained stages' BatchNorms follow the batches."""
    head_map: bool = False
    """Add the side task of `edgecount.training.cltr.head_map`."""
    mined_from: int = 0
    """Add to each batch the quarter of this many empty tiles in which the network sees the most."""
    half_weights: bool = False
    """Store the matrices in FP16, which halves the file."""


_STARTER = CltrRecipe(
    CltrConfig("resnet18", 16, 128, 4, 512, 1, 2, 256, dropout=0.0),
    Schedule(steps=4800, batch=6, learning_rate=6e-4, validate_every=1200),
    Augmentation(
        rescale=0.7,
        scale_range=(0.6, 1.8),
        colour=0.5,
        soften=0.15,
        pad=0.06,
        aim_at_head=0.6,
        empty=0.04,
    ),
    on_grid=True,
    live_norms_until=0.8,
    head_map=True,
    half_weights=True,
)
PRESETS = {
    "starter": _STARTER,
    # The starter's second stage, against seeing heads in clutter, which validation hardly has.
    "decoys": replace(
        _STARTER,
        schedule=Schedule(
            steps=700, batch=6, learning_rate=1e-4, validate_every=700, start_competes=False
        ),
        augmentation=replace(_STARTER.augmentation, empty=0.08, decoy=0.3),
        live_norms_until=0.0,
        head_map=False,
    ),
    # The third, against the few patterned rooms in which most false heads are found.
    "polish": replace(
        _STARTER,
        schedule=Schedule(
            steps=1400, batch=6, learning_rate=1e-4, validate_every=700, start_competes=False
        ),
        augmentation=replace(_STARTER.augmentation, decoy=0.15),
        live_norms_until=0.0,
        head_map=False,
        mined_from=8,
    ),
    "finetune": replace(
        _STARTER,
        schedule=Schedule(steps=400, batch=8, learning_rate=1e-4, validate_every=100),
        augmentation=replace(_STARTER.augmentation, rescale=0.5, scale_range=(0.75, 1.33)),
        live_norms_until=0.0,
        head_map=False,
        half_weights=False,
    ),
    # 1,500 epochs of NWPU-Crowd at 16 tiles on each of 4 GPUs.
    "paper": CltrRecipe(
        CltrConfig(),
        Schedule(
            steps=73_500,
            batch=16,
            learning_rate=1e-4,
            validate_every=980,
            shape="drop",
            weight_decay=5e-4,
            decoupled_decay=False,
            second_moment_decay=0.999,
            clip=None,
        ),
        Augmentation(),
    ),
}


class CltrTask(Task):
    network: Cltr

    def __init__(self, recipe: CltrRecipe, setting: Setting) -> None:
        super().__init__()
        data, start = setting.data, setting.start
        for sample in data.train:
            sample.require_points()
        self.schedule = recipe.schedule
        self._recipe = recipe
        self._validation = data.validation
        self.network = start.network if start else _new_network(recipe)  # type: ignore[assignment]
        self.network.to(memory_format=torch.channels_last)
        config = self.network.config
        self.head_map = HeadMap(config.width, config.stride) if recipe.head_map else None
        self._crops = CropSource(data.train, data.backgrounds, recipe.augmentation, config.queries)
        self._norms = [
            module
            for name, module in self.network.named_modules()
            if isinstance(module, nn.BatchNorm2d) and not f"{name}.".startswith(_FROZEN_BACKBONE)
        ]
        self._on_grid = is_on_grid(self.network)
        for name, parameter in self.network.named_parameters():
            fixed = self._on_grid and not rate_factor(name)
            parameter.requires_grad_(not fixed and not name.startswith(_FROZEN_BACKBONE))
        for norm in self._norms:
            norm.requires_grad_(recipe.live_norms_until > 0)

    def parameter_groups(self) -> list[ParameterGroup]:
        by_factor: dict[float, list[nn.Parameter]] = {}
        for name, parameter in self.named_parameters():
            if parameter.requires_grad:
                factor = rate_factor(name) if self._on_grid else 1.0
                by_factor.setdefault(factor, []).append(parameter)
        return [ParameterGroup(parameters, factor) for factor, parameters in by_factor.items()]

    def draw(self, random: Random) -> tuple[list[Crop], list[Crop]]:
        return (
            [self._crops.draw(random) for _ in range(self.schedule.batch)],
            [self._crops.draw_background(random) for _ in range(self._recipe.mined_from)],
        )

    def forward(self, batch: tuple[list[Crop], list[Crop]], progress: float) -> Tensor:
        crops, empty = batch
        for norm in self._norms:
            norm.train(progress < self._recipe.live_norms_until)
        if empty:
            crops = [*crops, *self._hardest(empty)]
        features = self._features(crops)
        targets = [make_targets(crop.points, TILE).to(self.device) for crop in crops]
        heads = mean_over_processes(sum(map(len, targets)), self.device)
        output = self.network.locate(features)
        if self._on_grid:
            loss = grid_loss(output, targets, self.network.reference_logits().sigmoid(), heads)
        else:
            loss = cltr_loss(output, targets, LossWeights(), heads)
        if self.head_map:
            loss = loss + self.head_map(features, targets) / max(heads, 1)
        return loss

    def _features(self, crops: list[Crop]) -> Tensor:
        tiles = torch.from_numpy(np.stack([crop.pixels for crop in crops])).to(self.device)
        padding = torch.tensor([crop.padding for crop in crops], device=self.device)
        pixels = normalise_padded(tiles, padding, CltrPipeline())
        return self.network.input_proj(self.network.backbone(pixels))

    @torch.no_grad()
    def _hardest(self, empty: list[Crop]) -> list[Crop]:
        scores = self.network.locate(self._features(empty)).logits[-1, ..., HEAD_CHANNEL].sigmoid()
        # Every query is a little unsure; the power leaves those near the threshold.
        return [empty[index] for index in (scores**4).sum(1).topk(len(empty) // 4).indices]

    def validate(self) -> Validation:
        """Count whole pictures as a bundle would, and pick the threshold with the least error."""
        pipeline = CltrPipeline(threshold=float(_THRESHOLDS[0]))
        backend = TorchBackend(CltrFamily(), self.network, pipeline, self.schedule.batch)
        predictor = Predictor(pipeline, fixed_classes(pipeline.fixed_classes), backend)
        found, (one_pass,) = [], predictor.passes()
        for sample in self._validation:
            tiles = predictor.prepare(read_picture(sample.path))
            outputs = predictor.infer(one_pass, tiles.inputs)
            # So low a threshold fills tiles that the chosen one will not.
            (result,) = predictor.decode_with(one_pass, tiles, outputs, None)
            found.append(result.require_points())
        true = np.array([sample.count for sample in self._validation])
        counts = np.array([(points[:, 2:] >= _THRESHOLDS).sum(axis=0) for points in found])
        errors = np.abs(counts - true[:, None]).mean(axis=0)
        # The middle of the best, since a small validation set leaves many ties.
        tied = np.flatnonzero(errors == errors.min())
        best = tied[len(tied) // 2]
        threshold = float(_THRESHOLDS[best])
        figures = {"MAE": float(errors[best]), "threshold": threshold}
        if all(sample.points is not None for sample in self._validation) and true.any():
            hits = sum(
                count_hits(
                    points[points[:, 2] >= threshold, :2], sample.require_points(), _HIT_DISTANCE_PX
                )
                for points, sample in zip(found, self._validation, strict=True)
            )
            figures["F1"] = float(2 * hits / (counts[:, best].sum() + true.sum()))
        # On a few dozen pictures the MAE alone is too noisy to choose a checkpoint by.
        score = figures["MAE"] / max(float(true.mean()), 1) - figures.get("F1", 0)
        return Validation(score, figures, is_collapsed(counts[:, best], true), threshold)

    def trained_weights(self) -> Weights:
        half = self._recipe.half_weights
        return {
            name: tensor.cpu().half() if half and tensor.dim() > 1 else tensor.cpu()
            for name, tensor in self.network.state_dict().items()
        }


def _new_network(recipe: CltrRecipe) -> Cltr:
    network = Cltr(recipe.config)
    imagenet = hub.imagenet_weights(recipe.config.backbone)
    network.backbone.load_state_dict({key: imagenet[key] for key in network.backbone.state_dict()})
    _shrink_convolutions(network.backbone)
    if recipe.on_grid:
        start_on_grid(network)
    return network


@torch.no_grad()
def _shrink_convolutions(backbone: nn.Module) -> None:
    """Bring the weights to the usual size, which each following BatchNorm makes up for.

    timm's are about eight times as large, so an ordinary learning rate would barely move them.
    """
    layers = [m for m in backbone.modules() if isinstance(m, nn.Conv2d | nn.BatchNorm2d)]
    for convolution, norm in zip(layers[::2], layers[1::2], strict=True):
        factor = (2 / convolution.weight[0].numel()) ** 0.5 / convolution.weight.std()
        variance = norm.get_buffer("running_var")
        spread = (variance + _NORM_EPSILON).sqrt()
        convolution.weight.mul_(factor)
        norm.get_buffer("running_mean").mul_(factor)
        variance.mul_(factor**2)
        norm.weight.mul_((variance + _NORM_EPSILON).sqrt() / (factor * spread))
