"""CLTR as it is deployed: the same function, with all that no picture changes computed once."""

import copy
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from edgecount.export.blocks import (
    DeploymentForm,
    Normalise,
    attention,
    by_head,
    constant,
    for_each_row,
    join_heads,
    linear,
    unpack_maps,
)
from edgecount.models.cltr.family import picture_mask
from edgecount.models.cltr.network import HEAD_CHANNEL, Cltr
from edgecount.models.cltr.transformer import DecoderLayer, EncoderLayer
from edgecount.runtime.families.base import Pipeline

# The first attention reads the backbone's features, which no norm has bounded, and its scores grow
# with their square. So its input is divided by this, and the scores are multiplied back. If need be
# the audit keeps that product and the softmax in FP32, and the attention still fuses.
_FIRST_ATTENTION_DIVISOR = 8


class DeployedCltr(DeploymentForm):
    @staticmethod
    def shortcuts(network: Cltr) -> list[dict[str, int]]:
        """Every decoder layer was trained to give the answer, so the last ones can go."""
        layers = network.config.decoder_layers
        return [{"decoder_layers": n} for n in sorted({2 * layers // 3, layers // 3} - {0})[::-1]]

    def __init__(
        self, network: Cltr, pipeline: Pipeline, decoder_layers: int | None = None
    ) -> None:
        super().__init__()
        self._tokens = (pipeline.tile // network.config.stride) ** 2
        position = network.position_code(pipeline.tile // network.config.stride)
        embedding = network.query_embed.weight
        first, *later = (
            layer
            for layer in list(network.decoder.layers)[:decoder_layers]
            if isinstance(layer, DecoderLayer)
        )
        self.fp32_input = _Input(pipeline)
        self.backbone = _with_norms_folded(network.backbone)
        self.input_proj = network.input_proj
        self.encoder = nn.Sequential(
            *(
                _Encoder(layer, position, 1 if index else _FIRST_ATTENTION_DIVISOR)
                for index, layer in enumerate(network.encoder)
                if isinstance(layer, EncoderLayer)
            )
        )
        self.code = constant(network.decoder.reference_code(embedding))
        self.first = _FirstDecoder(first, embedding, self.code, position)
        self.later = nn.ModuleList(_LaterDecoder(layer, embedding, position) for layer in later)
        self.query_scale = network.decoder.query_scale
        self.norm = network.decoder.norm
        self.point_hidden = nn.ModuleList(list(network.point_embed.layers)[:-1])
        self.fp32_output = _Outputs(network)

    def forward(self, tiles: Tensor, padding: Tensor) -> tuple[Tensor, Tensor]:
        features = self.input_proj(self.backbone(self.fp32_input(tiles, padding)))
        memory = features.reshape(-1, self.input_proj.out_channels, self._tokens).transpose(1, 2)
        memory = self.encoder(memory)
        state = self.first(memory)
        for layer in self.later:
            state = layer(state, self.code * self.query_scale(state), memory)
        hidden = state = self.norm(state)
        for layer in self.point_hidden:
            hidden = F.relu(layer(hidden))
        outputs: tuple[Tensor, Tensor] = self.fp32_output(state, hidden)
        return outputs


class _Input(nn.Module):
    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__()
        self.normalise = Normalise(pipeline)
        self._side = pipeline.tile

    def forward(self, tiles: Tensor, padding: Tensor) -> Tensor:
        return self.normalise(tiles) * picture_mask(padding, self._side)


class _Encoder(nn.Module):
    def __init__(self, layer: EncoderLayer, position: Tensor, divisor: int) -> None:
        super().__init__()
        self.layer = layer
        self.position = constant(position)
        packed = layer.self_attn
        *maps, self.value = unpack_maps(packed.in_proj_weight, packed.in_proj_bias, packed.heads)
        # Dividing the weights instead would take small ones below FP16's normal numbers.
        self.query, self.key = (linear(m.weight, m.bias / divisor) for m in maps)
        self._divisor = divisor

    def forward(self, memory: Tensor) -> Tensor:
        layer, placed = self.layer, memory + self.position
        if self._divisor != 1:
            placed = placed * (1 / self._divisor)
        parts = (self.query(placed), self.key(placed), self.value(memory))
        query, key, value = (by_head(part, layer.self_attn.heads) for part in parts)
        mixed = join_heads(attention(query, key, value, gain=self._divisor**2))
        memory = layer.norm1(memory + layer.self_attn.out_proj(mixed))
        return layer.norm2(memory + layer.feed_forward(memory))


class _Decoder(nn.Module):
    """A decoder layer from its cross-attention on."""

    def __init__(self, layer: DecoderLayer, position: Tensor) -> None:
        super().__init__()
        self.layer = layer
        self._head_size = position.shape[1] // layer.heads
        self._scale = (2 * self._head_size) ** -0.5
        key_position = layer.ca_kpos_proj(position)
        # Softmax ignores what all keys share, and FP16 rounds smaller products less.
        self.key_position = constant(key_position - key_position.mean(dim=0))
        # TensorRT fuses attention only if values are as wide as keys, so they get zeros.
        weight, bias = (
            F.pad(values.reshape(layer.heads, self._head_size, -1), (0, 0, 0, self._head_size))
            for values in (layer.ca_v_proj.weight, layer.ca_v_proj.bias)
        )
        self.wide_value = linear(weight.flatten(0, 1), bias.flatten())

    def _side_by_side(self, content: Tensor, position: Tensor) -> Tensor:
        return torch.cat([by_head(part, self.layer.heads) for part in (content, position)], dim=3)

    def _look(self, state: Tensor, query: Tensor, key: Tensor, memory: Tensor) -> Tensor:
        layer = self.layer
        key = self._side_by_side(key, for_each_row(self.key_position, memory))
        seen = attention(query, key, by_head(self.wide_value(memory), layer.heads))
        seen = join_heads(seen[:, :, :, : self._head_size])
        state = layer.norm2(state + layer.cross_attn.out_proj(seen))
        return layer.norm3(state + layer.feed_forward(state))


class _FirstDecoder(_Decoder):
    """The state starts at zero, so self-attention and the cross-attention's query are constant."""

    def __init__(self, layer: DecoderLayer, embedding: Tensor, code: Tensor, position: Tensor):
        super().__init__(layer, position)
        assert layer.ca_qpos_proj is not None
        self.state = constant(layer.norm1(layer.self_attn.out_proj(layer.sa_v_proj.bias)))
        content = layer.ca_qcontent_proj(self.state) + layer.ca_qpos_proj(embedding)
        query = self._side_by_side(content[None], layer.ca_qpos_sine_proj(code)[None])
        self.query = constant(query[0] * self._scale)

    def forward(self, memory: Tensor) -> Tensor:
        key = self.layer.ca_kcontent_proj(memory) + self.key_position
        return self._look(self.state, for_each_row(self.query, memory), key, memory)


class _LaterDecoder(_Decoder):
    def __init__(self, layer: DecoderLayer, embedding: Tensor, position: Tensor) -> None:
        super().__init__(layer, position)
        scale = self._head_size**-0.5
        self.self_query = linear(layer.sa_qcontent_proj.weight, None, scale)
        self.self_query_offset = constant(
            (layer.sa_qpos_proj(embedding) + layer.sa_qcontent_proj.bias) * scale
        )
        self.self_key = linear(layer.sa_kcontent_proj.weight, None)
        self.self_key_offset = constant(layer.sa_kpos_proj(embedding) + layer.sa_kcontent_proj.bias)
        self.content_query, self.spatial_query = (
            linear(projection.weight, projection.bias, self._scale)
            for projection in (layer.ca_qcontent_proj, layer.ca_qpos_sine_proj)
        )

    def forward(self, state: Tensor, spatial: Tensor, memory: Tensor) -> Tensor:
        layer = self.layer
        parts = (
            self.self_query(state) + self.self_query_offset,
            self.self_key(state) + self.self_key_offset,
            layer.sa_v_proj(state),
        )
        mixed = join_heads(attention(*(by_head(part, layer.heads) for part in parts)))
        state = layer.norm1(state + layer.self_attn.out_proj(mixed))
        query = self._side_by_side(self.content_query(state), self.spatial_query(spatial))
        return self._look(state, query, layer.ca_kcontent_proj(memory), memory)


class _Outputs(nn.Module):
    """Only the head score and the two coordinates. FP16 would move points by whole pixels."""

    def __init__(self, network: Cltr) -> None:
        super().__init__()
        channel = slice(HEAD_CHANNEL, HEAD_CHANNEL + 1)
        self.score = linear(network.class_embed.weight[channel], network.class_embed.bias[channel])
        weight, bias = network.point_embed.layers[-1].parameters()
        self.offset = linear(weight[:2], None)
        self.reference = constant(network.reference_logits() + bias[:2])

    def forward(self, state: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.score(state).reshape(-1, len(self.reference))
        return logits, torch.sigmoid(self.offset(hidden) + self.reference)


def _with_norms_folded(backbone: nn.Module) -> nn.Module:
    backbone = copy.deepcopy(backbone)
    for parent in list(backbone.modules()):
        for (name, layer), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(layer, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                parent.add_module(name, fuse_conv_bn_eval(layer, norm))
                parent.add_module(norm_name, nn.Identity())
    return backbone
