"""The network with which a student's training begins."""

import msgspec
import torch

from edgecount.models import hub
from edgecount.models.family import Weights
from edgecount.models.student.network import Student, StudentConfig
from edgecount.training.student.material import Material

# An object's middle cell holds about a tenth of its density.
_SCORE_ABOVE_DENSITY = 1.5
_HEADS = ("output.", "scores.", "sizes.")


def student_config(start: Student | None, material: Material) -> StudentConfig:
    """That of `start`, for the material's classes."""
    sized = material.sized_classes()
    if start and start.config.finds_objects:
        sized |= set(start.config.classes) - set(start.config.unsized)
    return msgspec.structs.replace(
        start.config if start else StudentConfig(),
        classes=material.classes,
        finds_objects=material.has_whole_objects,
        unsized=tuple(name for name in material.classes if name not in sized),
        taught=(),
        needs_colour=False,
    )


def new_student(config: StudentConfig, start: Student | None) -> Student:
    """With all that `start` knows of these classes; without one, with an ImageNet backbone."""
    network = Student(config)
    if config.finds_objects:
        # A size that no label teaches must stay small, or an object would hide its neighbours.
        torch.nn.init.zeros_(network.sizes.weight)
    weights = network.state_dict()
    if start is None or start.config.coarse_blocks < config.coarse_blocks:
        imagenet = hub.imagenet_weights(config.backbone)
        weights |= {f"backbone.{key}": imagenet[key] for key in network.backbone.state_dict()}
    if start is None:
        network.load_state_dict(weights)
        return network
    network.load_state_dict(weights | _inherited(start, network))
    # So that the added blocks change nothing at first.
    for block in network.backbone.blocks[3][start.config.coarse_blocks :]:
        torch.nn.init.zeros_(block.pw_proj.bn.weight)
        torch.nn.init.zeros_(block.pw_proj.bn.bias)
    return network


def _inherited(start: Student, network: Student) -> Weights:
    known = dict(start.state_dict())
    if not start.config.finds_objects:
        known["scores.weight"] = known["output.weight"]
        known["scores.bias"] = known["output.bias"] + _SCORE_ABOVE_DENSITY
    weights = {}
    for key, fresh in network.state_dict().items():
        if key in known and key.startswith(_HEADS):
            classes = start.config.classes
            by_class = dict(zip(classes, known[key].chunk(len(classes)), strict=True))
            classes = network.config.classes
            own = zip(classes, fresh.chunk(len(classes)), strict=True)
            weights[key] = torch.cat([by_class.get(name, rows) for name, rows in own])
        elif key in known:
            weights[key] = known[key]
    return weights
