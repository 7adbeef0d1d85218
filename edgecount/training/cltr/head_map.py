"""A side task for training from ImageNet weights: mark each head on a fine map.

Matching gives the backbone only a faint and shifting hint of where in a cell a head is. This map
says so directly. It is thrown away after training.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgecount.runtime.families.cltr import TILE

_CELL_PX = 4
_SIGMA_PX = 3.0


class HeadMap(nn.Module):
    def __init__(self, width: int, stride: int) -> None:
        super().__init__()
        self._cells = stride // _CELL_PX
        self.read = nn.Conv2d(width, self._cells**2, 1)
        nn.init.constant_(self.read.get_parameter("bias"), -math.log(99))

    def forward(self, features: Tensor, targets: list[Tensor]) -> Tensor:
        """The summed loss for tokens (batch, width, side, side), in about the units of one head."""
        logits = F.pixel_shuffle(self.read(features), self._cells)[:, 0].float()
        centres = torch.arange(_CELL_PX / 2, TILE, _CELL_PX, device=logits.device)
        wanted = torch.zeros_like(logits)
        for tile, target in enumerate(targets):
            if len(target):
                distances = (centres - TILE * target[:, :2, None]) / _SIGMA_PX
                rows, columns = torch.exp(-(distances**2) / 2).unbind(1)
                wanted[tile] = (rows[:, :, None] * columns[:, None, :]).amax(dim=0)
        cells_per_head = 2 * math.pi * (_SIGMA_PX / _CELL_PX) ** 2
        return F.binary_cross_entropy_with_logits(logits, wanted, reduction="sum") / cells_per_head
