"""The student as it is deployed."""

import copy

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from edgecount.export.blocks import DeploymentForm, Scope, constant
from edgecount.models.student.network import Maps, Student, to_cells
from edgecount.runtime.families.student import StudentPipeline


class DeployedStudent(DeploymentForm):
    """The first convolution takes raw pixels: normalising a frame would take as long as it does."""

    def __init__(self, network: Student, pipeline: StudentPipeline) -> None:
        super().__init__()
        self.network = network = copy.deepcopy(network).eval()
        backbone = network.backbone
        stem = fuse_conv_bn_eval(backbone.conv_stem, backbone.bn1)
        mean, std = (torch.tensor(part)[:, None, None] for part in (pipeline.mean, pipeline.std))
        assert stem.bias is not None
        stem.bias = constant(stem.bias - (stem.weight * mean / std).sum((1, 2, 3)))
        stem.weight = constant(stem.weight / (255 * std))
        stem.padding = (1, 1)
        backbone.conv_stem, backbone.bn1 = stem, backbone.bn1.act
        self.fp32_input = Scope(lambda tiles: tiles.float().permute(0, 3, 1, 2))
        # The densities of an empty scene are too small for FP16.
        self.fp32_output = _Heads(network)

    def forward(self, tiles: Tensor) -> tuple[Tensor, ...]:
        edges = self.network.edges(self.fp32_input(tiles))
        outputs: tuple[Tensor, ...] = self.fp32_output(self.network.features(edges))
        return outputs


class _Heads(torch.nn.Module):
    """The network's heads as one convolution, which reads the features once."""

    def __init__(self, network: Student) -> None:
        super().__init__()
        heads = network.heads()
        self._classes = len(network.config.classes)
        self._heads = len(heads)
        self.weight = constant(torch.cat([head.weight for head in heads]))
        self.bias = constant(torch.cat([head.bias for head in heads if head.bias is not None]))

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        cells = to_cells(F.conv2d(features, self.weight, self.bias))
        starts = range(0, self._heads * self._classes, self._classes)
        maps = Maps(*(cells[:, start : start + self._classes] for start in starts))
        return tuple(maps.as_outputs().values())
