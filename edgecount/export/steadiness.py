"""Measuring how far PyTorch disagrees with itself on a tile.

A ViT turns a few background patches into scratch space, and a patch at that tipping point magnifies
rounding hundreds of times. No graph can match PyTorch's map there, and none should be blamed.
"""

import copy
from collections.abc import Iterator

import torch

from edgecount.models.checkpoint import Checkpoint
from edgecount.models.torch_backend import TorchBackend
from edgecount.runtime.checks.parity import Differences
from edgecount.runtime.families.base import Pipeline, Tensors

# Relative. FP32 loses its last three bits in sums of a thousand terms, whose order no one fixes.
# FP16 sums in FP32, and loses its last bit in storing weights and tensors.
_ROUNDING = {"fp32": 8 * torch.finfo(torch.float32).eps, "fp16": torch.finfo(torch.float16).eps}
_PERTURBATIONS = 6


def pytorch_movements(
    checkpoint: Checkpoint, pipeline: Pipeline, row: Tensors, expected: Tensors, precision: str
) -> Iterator[Differences]:
    """How the outputs move, each time that all weights are moved as rounding would move them.

    No exported graph has a part in it. There are none for a family that is steady.
    """
    for seed in range(_PERTURBATIONS if checkpoint.family.has_unsteady_tiles else 0):
        network = copy.deepcopy(checkpoint.network).requires_grad_(False)
        random = torch.Generator().manual_seed(seed)
        for weight in network.parameters():
            noise = 2 * torch.rand(weight.shape, generator=random) - 1
            weight.add_(weight * noise * _ROUNDING[precision])
        moved = TorchBackend(checkpoint.family, network, pipeline, 1).run(row)
        yield pipeline.differences(expected, moved)
