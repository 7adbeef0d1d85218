"""Training a student: the recipes, the start and the batches."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from edgecount.models import hub
from edgecount.models.family import Weights
from edgecount.models.student.network import Student, StudentConfig, network_input, to_cells
from edgecount.runtime.families.student import StudentPipeline
from edgecount.runtime.images import upright_size
from edgecount.training.augment import Random
from edgecount.training.student.crops import Augmentation, Crop, CropSource
from edgecount.training.student.examples import Example, labelled_classes, labelled_examples
from edgecount.training.student.loss import student_loss
from edgecount.training.student.validation import validate
from edgecount.training.task import ParameterGroup, Schedule, Setting, Task, Validation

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
    """If all pictures have one height, the student takes that as its working height."""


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
        replace(_SCHEDULE, steps=600, batch=8, learning_rate=5e-4, validate_every=150),
        Augmentation(colour=0.8, soften=0.2, empty=0.03),
        is_for_site=True,
    ),
}


def labelled_task(recipe: StudentRecipe, setting: Setting) -> "StudentTask":
    """The student counts the classes that the labels name."""
    data, start = setting.data, cast(Student, setting.start.network) if setting.start else None
    classes, height = labelled_classes(data.train), start.config.working_height if start else None
    if recipe.is_for_site and not height:
        sizes = {upright_size(sample.path) for sample in data.train}
        heights = {StudentPipeline().working_size(size)[1] for size in sizes}
        height = heights.pop() if len(sizes) == 1 else None
    network = new_student(classes, height, start)
    sources = [labelled_examples(source, classes) for source in data.sources]
    crops = CropSource(sources, data.backgrounds, recipe.augmentation, [height])
    return StudentTask(recipe, network, crops, labelled_examples(data.validation, classes))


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

    def __init__(
        self, recipe: StudentRecipe, network: Student, crops: CropSource, validation: list[Example]
    ) -> None:
        super().__init__()
        self.schedule, self._recipe = recipe.schedule, recipe
        self.network = network.to(memory_format=torch.channels_last)
        self._crops, self._validation = crops, validation
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d) and layer.groups > 1:
                layer.forward = partial(_in_fp32, layer.forward)  # type: ignore[method-assign]

    def parameter_groups(self) -> list[ParameterGroup]:
        groups: dict[tuple[float, bool], list[nn.Parameter]] = {}
        for name, parameter in self.network.named_parameters():
            factor = _BACKBONE_RATE if name.startswith("backbone.") else 1.0
            groups.setdefault((factor, parameter.dim() > 1), []).append(parameter)
        return [ParameterGroup(parameters, *how) for how, parameters in groups.items()]

    def draw(self, random: Random) -> tuple[list[Crop], list[Crop]]:
        return (
            [self._crops.draw(random) for _ in range(self.schedule.batch)],
            [self._crops.draw_empty(random) for _ in range(self._recipe.mined_from)],
        )

    def forward(self, batch: tuple[list[Crop], list[Crop]], progress: float) -> Tensor:
        crops, empty = batch
        if empty:
            self.network.eval()
            with torch.no_grad():
                crops = [*crops, empty[int(self._logits(empty).sigmoid().sum((1, 2, 3)).argmax())]]
        self.network.train(self._recipe.live_norms)
        density = np.stack([crop.density(len(self.network.config.classes)) for crop in crops])
        return student_loss(self._logits(crops), torch.from_numpy(density).to(self.device))

    def _logits(self, crops: list[Crop]) -> Tensor:
        tiles = torch.from_numpy(np.stack([crop.pixels for crop in crops])).to(self.device)
        with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
            features = self.network.features(network_input(tiles, StudentPipeline()))
        return to_cells(self.network.output(features.float())).float()

    def validate(self) -> Validation:
        if not self._validation:
            # Whoever gives none judges the last step's weights themselves.
            return Validation(0, {}, collapsed=False)
        return validate(self.network, self._validation, self.network.config.working_height)

    def trained_weights(self) -> Weights:
        return {name: tensor.cpu() for name, tensor in self.network.state_dict().items()}


def _in_fp32(forward: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """A CPU takes ten times as long over a depthwise convolution's gradients in bfloat16."""
    with torch.autocast("cpu", enabled=False):
        return forward(x.float()).to(x.dtype)
