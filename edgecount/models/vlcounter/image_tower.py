"""CLIP ViT-B/16 at 384 px with semantic-conditioned prompt tuning (SPT)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from edgecount.models.layers import PackedAttention
from edgecount.runtime.families.vlcounter import PATCH
from edgecount.runtime.families.windows import WINDOW

GRID = WINDOW // PATCH
TEXT_WIDTH = 512
HEAD_SIZE = 64
# Which blocks feed the decoder's skips, counted back from the number of standard blocks.
SKIP_DEPTHS = (3, 4, 5)


def unit(x: Tensor) -> Tensor:
    """Scale the last axis to length 1. The sum of squares would overflow in FP16."""
    return (x.float() / x.float().norm(dim=-1, keepdim=True)).to(x.dtype)


class TowerOutput(NamedTuple):
    patches: Tensor
    """(batch, 576, 512): unit vectors in CLIP's joint space, row by row."""
    skips: Tensor
    """(batch, 3, 576, width): unit-length outputs of blocks 8, 7 and 6."""


class QuickGeluMlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.c_fc = nn.Linear(width, 4 * width)
        self.c_proj = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.c_fc(x)
        return self.c_proj(x * torch.sigmoid(1.702 * x))


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(width)
        self.attn = PackedAttention(width, width // HEAD_SIZE)
        self.ln_2 = nn.LayerNorm(width)
        self.mlp = QuickGeluMlp(width)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.ln_1(x)
        x = x + self.attn(normed, normed, normed)
        return x + self.mlp(self.ln_2(x))


class ValueBlock(nn.Module):
    """CLIP's last block as MaskCLIP uses it: each patch keeps its own value and mixes nothing."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(width)
        self.value = nn.Linear(width, width)
        self.out_proj = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.out_proj(self.value(self.ln_1(x)))


class Prompts(nn.Module):
    """SPT: learned tokens for every block, all shifted by a projection of the text."""

    def __init__(self, width: int, blocks: int, tokens: int, conditioned: bool) -> None:
        super().__init__()
        # The authors' last set, for the value block, has no effect but is in their files.
        self.tokens = nn.Parameter(torch.empty(blocks + 1, tokens, width).uniform_(-0.0625, 0.0625))
        self.prompt_proj = nn.Linear(width, width)
        self.text_proj = nn.Linear(TEXT_WIDTH, width) if conditioned else None
        self.norm = nn.LayerNorm(width, eps=1e-6)
        self.dropout = nn.Dropout(0.1)
        for projection in filter(None, (self.prompt_proj, self.text_proj)):
            nn.init.normal_(projection.weight, std=math.sqrt(2 / width))

    def forward(self, block: int, text: Tensor) -> Tensor:
        """One block's prompts, (batch, tokens, width)."""
        prompts = self.dropout(self.prompt_proj(self.tokens[block]).expand(len(text), -1, -1))
        if self.text_proj is not None:
            prompts = prompts + self.dropout(self.text_proj(text)[:, None].expand_as(prompts))
        return prompts


class ImageTower(nn.Module):
    def __init__(self, width: int, blocks: int, prompts: Prompts | None) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, width, PATCH, PATCH, bias=False)
        self.class_embedding = nn.Parameter(0.02 * torch.randn(width))
        self.positional_embedding = nn.Parameter(0.02 * torch.randn(GRID * GRID + 1, width))
        self.ln_pre = nn.LayerNorm(width)
        self.prompts = prompts
        self.blocks = nn.ModuleList(Block(width) for _ in range(blocks))
        self.value_block = ValueBlock(width)
        self.ln_post = nn.LayerNorm(width)
        self.proj = nn.Parameter(torch.randn(width, TEXT_WIDTH) / math.sqrt(width))

    def class_token(self) -> Tensor:
        """(width,). The authors add the embedding twice, and trained weights expect that."""
        return 2 * self.class_embedding + self.positional_embedding[0]

    def skip_blocks(self) -> list[int]:
        return [max(len(self.blocks) - depth, 0) for depth in SKIP_DEPTHS]

    def project(self, patches: Tensor) -> Tensor:
        """Take the last standard block's patches to CLIP's joint space, not yet of unit length."""
        patches = self.value_block(patches)
        if self.prompts is not None:
            patches = self.prompts.norm(patches)
        return self.ln_post(patches) @ self.proj

    def forward(self, pixels: Tensor, text: Tensor) -> TowerOutput:
        """pixels is normalised RGB (batch, 3, 384, 384), text (batch, 512)."""
        patches = self.conv1(pixels).flatten(2).transpose(1, 2) + self.positional_embedding[1:]
        x = self.ln_pre(torch.cat([self.class_token().expand(len(pixels), 1, -1), patches], dim=1))
        tokens = x.shape[1]
        outputs = []
        for index, block in enumerate(self.blocks):
            if self.prompts is not None:
                x = torch.cat([x, self.prompts(index, text)], dim=1)
            x = block(x)[:, :tokens]
            outputs.append(x[:, 1:])
        skips = torch.stack([outputs[index] for index in self.skip_blocks()], dim=1)
        return TowerOutput(unit(self.project(outputs[-1])), unit(skips))
