"""CLTR (Liang, Xu and Bai, ECCV 2022): a Conditional DETR that finds heads as points."""

import math
from typing import Annotated, Literal, NamedTuple

import msgspec
import torch
from torch import Tensor, nn

from edgecount.models.cltr.backbone import ResNet
from edgecount.models.cltr.transformer import Decoder, EncoderLayer, Mlp, sine_code, token_positions

HEAD_CHANNEL = 1
"""Of the two independent scores, the one that means "head". The other is never a positive."""

Size = Annotated[int, msgspec.Meta(ge=1, le=8192)]


class CltrConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The architecture. The defaults are those of the released model."""

    backbone: Literal["resnet18", "resnet34", "resnet50", "resnet101"] = "resnet50"
    stride: Literal[8, 16, 32] = 32
    width: Size = 256
    heads: Size = 8
    hidden: Size = 2048
    encoder_layers: Size = 6
    decoder_layers: Size = 6
    queries: Size = 700
    dropout: float = 0.1


class CltrOutput(NamedTuple):
    """The predictions after every decoder layer; the last layer's are the model's answer."""

    logits: Tensor
    """(layers, batch, queries, 2)."""
    points: Tensor
    """(layers, batch, queries, 3): row, column, mean distance to neighbours, in tile units."""


class Cltr(nn.Module):
    def __init__(self, config: CltrConfig) -> None:
        super().__init__()
        self.config = config
        width = config.width
        sizes = (width, config.heads, config.hidden, config.dropout)
        self.backbone = ResNet(config.backbone, config.stride)
        self.input_proj = nn.Conv2d(self.backbone.channels, width, 1)
        self.encoder = nn.ModuleList(EncoderLayer(*sizes) for _ in range(config.encoder_layers))
        self.decoder = Decoder(*sizes, config.decoder_layers)
        self.query_embed = nn.Embedding(config.queries, width)
        self.class_embed = nn.Linear(width, 2)
        self.point_embed = Mlp(width, width, width, 3)

        for parameter in (*self.encoder.parameters(), *self.decoder.parameters()):
            if parameter.dim() > 1:
                nn.init.xavier_uniform_(parameter)
        nn.init.constant_(self.class_embed.bias, -math.log(99))
        for parameter in self.point_embed.layers[-1].parameters():
            nn.init.zeros_(parameter)

    def position_code(self, side: int) -> Tensor:
        """(side * side, width) for a square grid of tokens."""
        return sine_code(token_positions(side), self.config.width).to(self.query_embed.weight)

    def reference_logits(self) -> Tensor:
        """(queries, 2): the reference points before the sigmoid, which the offsets are added to."""
        points = self.decoder.reference_points(self.query_embed.weight)
        return torch.log(points.clamp(min=1e-5) / (1 - points).clamp(min=1e-5))

    def forward(self, pixels: Tensor) -> CltrOutput:
        """Find heads in normalised square RGB tiles, (batch, 3, side, side)."""
        return self.locate(self.input_proj(self.backbone(pixels)))

    def locate(self, features: Tensor) -> CltrOutput:
        """Run the transformer and the heads on projected features, (batch, width, side, side)."""
        position = self.position_code(features.shape[-1])
        memory = features.flatten(2).transpose(1, 2)
        for layer in self.encoder:
            memory = layer(memory, position)
        states = self.decoder(self.query_embed.weight, memory, position)
        points = self.point_embed(states).float() + nn.functional.pad(
            self.reference_logits(), (0, 1)
        )
        return CltrOutput(self.class_embed(states).float(), points.sigmoid())
