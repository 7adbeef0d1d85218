"""Initial values that let a small CLTR learn in minutes instead of hundreds of epochs.

From random values, most of training goes into teaching each query where to look. Here the
reference points start on a regular grid, and every attention starts on its own neighbourhood.
Only values are set: the architecture is unchanged.
"""

import math

import torch
from torch import Tensor, nn

from edgecount.models.cltr.network import Cltr
from edgecount.models.cltr.transformer import DecoderLayer
from edgecount.runtime.families.cltr import TILE

# The sine code's highest frequencies, which are the ones that tell neighbouring cells apart.
_FREQUENCIES = 4
# How much lower an attention logit is one cell away from where a query looks.
_FIRST_LAYER_FALLOFF = 4.0
_LATER_LAYER_FALLOFF = 2.0
_SELF_ATTENTION_FALLOFF = 0.7
# Later layers' heads look beside the query, in cells as (down, right).
_GLANCES = ((-0.6, 0.0), (0.6, 0.0), (0.0, -0.6), (0.0, 0.6))
# Cycles per tile of the position code kept in the query embedding.
_EMBEDDING_CYCLES = (0.7, 1.3, 2.1, 3.4)

# Learning rates by part of a parameter's name. Reference points stay put. Attention's queries and
# keys are multiplied by large gains or by each other, and run away at the full rate.
_RATE_FACTORS = {
    **dict.fromkeys(("query_embed", "ref_point_head"), 0.0),
    **dict.fromkeys(("query_scale", "pos_proj", "pos_sine_proj", "content_proj", "in_proj"), 0.05),
    "point_embed": 0.5,
}


def rate_factor(parameter_name: str) -> float:
    return next((factor for part, factor in _RATE_FACTORS.items() if part in parameter_name), 1.0)


@torch.no_grad()
def is_on_grid(network: Cltr) -> bool:
    grid = _grid(math.isqrt(network.config.queries))
    points = network.reference_logits().sigmoid().cpu()
    return points.shape == grid.shape and torch.allclose(points, grid, atol=1e-3)


def _grid(side: int) -> Tensor:
    centres = (torch.arange(side) + 0.5) / side
    return torch.cartesian_prod(centres, centres)


@torch.no_grad()
def start_on_grid(network: Cltr) -> None:
    """Set the initial values. The number of queries must be a square."""
    side = math.isqrt(network.config.queries)
    _place_reference_points(network, _grid(side))
    # The backbone's features reach the first attention without a norm.
    network.get_parameter("encoder.0.self_attn.in_proj_weight")[: 2 * network.config.width] *= 0.1
    gate = network.decoder.query_scale.get_submodule("layers.1")
    nn.init.zeros_(gate.get_parameter("weight"))
    nn.init.ones_(gate.get_parameter("bias"))
    for index, layer in enumerate(network.decoder.layers):
        assert isinstance(layer, DecoderLayer)
        _aim_cross_attention(layer, cell=network.config.stride / TILE, first=index == 0)
        _aim_self_attention(layer, cell=1 / side)
    # The state starts at zero, where LayerNorm's gradient is huge and its output arbitrary.
    network.decoder.get_parameter("layers.0.norm1.weight").zero_()


def _place_reference_points(network: Cltr, grid: Tensor) -> None:
    """Store each point's logits in its embedding and make the MLP pass them through."""
    angles = 2 * math.pi * grid[:, :, None] * torch.tensor(_EMBEDDING_CYCLES)
    code = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
    embedding = network.query_embed.weight.zero_()
    embedding[:, : code.shape[1]] = code
    embedding[:, -2:] = grid.logit()
    head = network.decoder.ref_point_head
    for parameter in head.parameters():
        parameter.zero_()
    both_signs = torch.cat([torch.eye(2), -torch.eye(2)])
    head.get_parameter("layers.0.weight")[:4, -2:] = both_signs
    head.get_parameter("layers.1.weight")[:, :4] = both_signs.T


def _aim_cross_attention(layer: DecoderLayer, cell: float, first: bool) -> None:
    """Make the positional logit a sum of cosines of the distance between query and token."""
    width = layer.norm1.normalized_shape[0]
    head_size = width // layer.heads
    rates = [2 * math.pi / 10000 ** (j / (width // 4)) for j in range(_FREQUENCIES)]
    falloff = _FIRST_LAYER_FALLOFF if first else _LATER_LAYER_FALLOFF
    gain = _gain(rates, cell, falloff, 2 * head_size)
    _clear(layer.ca_kpos_proj, layer.ca_qpos_sine_proj, layer.ca_qcontent_proj, layer.ca_qpos_proj)
    for head in range(layer.heads):
        glance = (0.0, 0.0) if first else _GLANCES[head % len(_GLANCES)]
        for axis in (0, 1):
            for j, rate in enumerate(rates):
                channel = head * head_size + 2 * (axis * _FREQUENCIES + j)
                pair = slice(channel, channel + 2)
                # The reference points' code has its two halves the other way round.
                token, query = axis * width // 2 + 2 * j, (1 - axis) * width // 2 + 2 * j
                # A token's position is its cell's far corner, half a cell past its centre.
                turn = rate * cell * (0.5 + glance[axis])
                rotation = [[math.cos(turn), math.sin(turn)], [-math.sin(turn), math.cos(turn)]]
                layer.ca_kpos_proj.weight[pair, token : token + 2] = gain * torch.eye(2)
                layer.ca_qpos_sine_proj.weight[pair, query : query + 2] = gain * torch.tensor(
                    rotation
                )


def _aim_self_attention(layer: DecoderLayer, cell: float) -> None:
    """Let queries hear their neighbours, with whom they must agree on who takes a head."""
    head_size = layer.norm1.normalized_shape[0] // layer.heads
    rates = [2 * math.pi * cycles for cycles in _EMBEDDING_CYCLES]
    channels = 4 * len(rates)
    selection = _gain(rates, cell, _SELF_ATTENTION_FALLOFF, head_size) * torch.eye(channels)
    for projection in (layer.sa_qpos_proj, layer.sa_kpos_proj):
        _clear(projection)
        projection.weight.unflatten(0, (layer.heads, head_size))[:, :channels, :channels] = (
            selection
        )
    layer.sa_qcontent_proj.weight.mul_(0.2)
    layer.sa_kcontent_proj.weight.mul_(0.2)


def _gain(rates: list[float], cell: float, falloff: float, head_size: int) -> float:
    """The factor on both codes that lowers the scaled dot product by `falloff` one cell away."""
    drop = sum(1 - math.cos(rate * cell) for rate in rates) / math.sqrt(head_size)
    return math.sqrt(falloff / drop)


def _clear(*projections: nn.Linear | None) -> None:
    for projection in filter(None, projections):
        projection.weight.zero_()
        projection.bias.zero_()
