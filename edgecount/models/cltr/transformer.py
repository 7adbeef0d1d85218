"""CLTR's encoder and its Conditional DETR decoder. Attribute names are the checkpoint's."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgecount.models.layers import PackedAttention, attend, split_heads


def sine_code(coordinates: Tensor, width: int) -> Tensor:
    """(..., 2) in tile units -> (..., width): per coordinate, sine and cosine in turn."""
    steps = torch.arange(width // 4, device=coordinates.device) / (width // 4)
    angles = 2 * math.pi * coordinates.float()[..., None] / 10000**steps
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-3).to(coordinates.dtype)


def token_positions(side: int) -> Tensor:
    """(side * side, 2): each token's (row, column), which is its cell's far corner."""
    steps = torch.arange(1, side + 1) / (side + 1e-6)
    return torch.cartesian_prod(steps, steps)


class Mlp(nn.Module):
    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(widths))

    def forward(self, x: Tensor) -> Tensor:
        for index, layer in enumerate(self.layers):
            x = layer(F.relu(x) if index else x)
        return x


class FeedForwardLayer(nn.Module):
    """What encoder and decoder layers share: they end with the same two-layer network."""

    def __init__(self, width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.linear1 = nn.Linear(width, hidden)
        self.linear2 = nn.Linear(hidden, width)
        self.dropout = nn.Dropout(dropout)

    def feed_forward(self, x: Tensor) -> Tensor:
        return self.dropout(self.linear2(self.dropout(F.relu(self.linear1(x)))))


class EncoderLayer(FeedForwardLayer):
    def __init__(self, width: int, heads: int, hidden: int, dropout: float) -> None:
        super().__init__(width, hidden, dropout)
        self.self_attn = PackedAttention(width, heads, dropout)
        self.norm1 = nn.LayerNorm(width)
        self.norm2 = nn.LayerNorm(width)

    def forward(self, memory: Tensor, position: Tensor) -> Tensor:
        """memory is (batch, tokens, width), position (tokens, width)."""
        placed = memory + position
        memory = self.norm1(memory + self.dropout(self.self_attn(placed, placed, memory)))
        return self.norm2(memory + self.feed_forward(memory))


class ProjectedAttention(nn.Module):
    """Attention on inputs that are already projected and split into heads."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.out_proj = nn.Linear(width, width)
        nn.init.zeros_(self.out_proj.bias)

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return self.out_proj(attend(query, key, value, self.dropout if self.training else 0.0))


class DecoderLayer(FeedForwardLayer):
    def __init__(self, width: int, heads: int, hidden: int, dropout: float, first: bool) -> None:
        super().__init__(width, hidden, dropout)
        self.heads = heads
        self.sa_qcontent_proj = nn.Linear(width, width)
        self.sa_qpos_proj = nn.Linear(width, width)
        self.sa_kcontent_proj = nn.Linear(width, width)
        self.sa_kpos_proj = nn.Linear(width, width)
        self.sa_v_proj = nn.Linear(width, width)
        self.self_attn = ProjectedAttention(width, dropout)
        self.norm1 = nn.LayerNorm(width)
        self.ca_qcontent_proj = nn.Linear(width, width)
        self.ca_qpos_proj = nn.Linear(width, width) if first else None
        self.ca_qpos_sine_proj = nn.Linear(width, width)
        self.ca_kcontent_proj = nn.Linear(width, width)
        self.ca_kpos_proj = nn.Linear(width, width)
        self.ca_v_proj = nn.Linear(width, width)
        self.cross_attn = ProjectedAttention(width, dropout)
        self.norm2 = nn.LayerNorm(width)
        self.norm3 = nn.LayerNorm(width)

    def forward(
        self, state: Tensor, embedding: Tensor, spatial: Tensor, memory: Tensor, position: Tensor
    ) -> Tensor:
        """Update the queries' state (batch, queries, width).

        `embedding` is the learned query embedding, `spatial` the gated code of the reference
        points, `memory` the encoder's tokens and `position` their code.
        """
        query = self.sa_qcontent_proj(state) + self.sa_qpos_proj(embedding)
        key = self.sa_kcontent_proj(state) + self.sa_kpos_proj(embedding)
        mixed = self.self_attn(
            self._join(query), self._join(key), self._join(self.sa_v_proj(state))
        )
        state = self.norm1(state + self.dropout(mixed))

        query, key = self.ca_qcontent_proj(state), self.ca_kcontent_proj(memory)
        key_position = self.ca_kpos_proj(position)
        if self.ca_qpos_proj is not None:
            query, key = query + self.ca_qpos_proj(embedding), key + key_position
        seen = self.cross_attn(
            self._join(query, self.ca_qpos_sine_proj(spatial)),
            self._join(key, key_position),
            self._join(self.ca_v_proj(memory)),
        )
        state = self.norm2(state + self.dropout(seen))
        return self.norm3(state + self.feed_forward(state))

    def _join(self, content: Tensor, position: Tensor | None = None) -> Tensor:
        """Split into heads; each head gets its share of content and of position side by side."""
        if position is None:
            return split_heads(content, self.heads)
        parts = (content, position.expand_as(content))
        return torch.cat([split_heads(part, self.heads) for part in parts], dim=-1)


class Decoder(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int, dropout: float, depth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            DecoderLayer(width, heads, hidden, dropout, first=index == 0) for index in range(depth)
        )
        self.query_scale = Mlp(width, width, width)
        self.ref_point_head = Mlp(width, width, 2)
        self.norm = nn.LayerNorm(width)

    def reference_points(self, embedding: Tensor) -> Tensor:
        """(queries, 2): where each query starts, as (row, column) in tile units."""
        return self.ref_point_head(embedding).float().sigmoid()

    def reference_code(self, embedding: Tensor) -> Tensor:
        """(queries, width). Column first, unlike the tokens' code: trained weights expect it."""
        code = sine_code(self.reference_points(embedding).flip(-1), embedding.shape[-1])
        return code.to(embedding.dtype)

    def forward(self, embedding: Tensor, memory: Tensor, position: Tensor) -> Tensor:
        """Return every layer's normalised state, (layers, batch, queries, width)."""
        code = self.reference_code(embedding)
        state = memory.new_zeros(len(memory), *embedding.shape)
        states = []
        for index, layer in enumerate(self.layers):
            spatial = code * self.query_scale(state) if index else code
            state = layer(state, embedding, spatial, memory, position)
            states.append(self.norm(state))
        return torch.stack(states)
