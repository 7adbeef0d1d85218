"""Pieces for the deployment forms, written so that they trace to graphs that TensorRT fuses.

A submodule whose attribute name starts with `fp32_` stays in FP32 in every graph.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from edgecount.runtime.families.base import Pipeline


class DeploymentForm(nn.Module):
    """Made from a plain network, its pipeline and the items of one shortcut.

    It takes the graph's inputs by name, and returns the outputs in order.
    """

    @staticmethod
    def shortcuts(network: Any) -> list[dict[str, int]]:
        """Ways of doing less work that `--max-drift` may try, the mildest first."""
        return []


class Normalise(nn.Module):
    """uint8 RGB (batch, rows, columns, 3) -> float32 (batch, 3, rows, columns)."""

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__()
        self.mean = constant(torch.tensor(pipeline.mean)[:, None, None])
        self.std = constant(torch.tensor(pipeline.std)[:, None, None])

    def forward(self, tiles: Tensor) -> Tensor:
        # Planes first: ONNX Runtime is ten times slower at arithmetic along an axis of three.
        return (tiles.float().permute(0, 3, 1, 2) / 255 - self.mean) / self.std


class Scope(nn.Module):
    """Gives a function a module's name, which the exporter puts into its nodes' names."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *arguments: Tensor) -> Tensor:
        return self.function(*arguments)


def constant(values: Tensor) -> nn.Parameter:
    return nn.Parameter(values.detach().clone(), requires_grad=False)


def linear(weight: Tensor, bias: Tensor | None, scale: float = 1.0) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=bias is not None, device="meta")
    layer.weight = constant(weight * scale)
    if bias is not None:
        layer.bias = constant(bias * scale)
    return layer


def unpack_maps(weight: Tensor, bias: Tensor, heads: int) -> tuple[nn.Linear, nn.Linear, nn.Linear]:
    """Packed attention's query, key and value maps, with the softmax's scale in the first."""
    (query, key, value), biases = weight.chunk(3), bias.chunk(3)
    scale = (len(query) // heads) ** -0.5
    return linear(query, biases[0], scale), linear(key, biases[1]), linear(value, biases[2])


def by_head(x: Tensor, heads: int) -> Tensor:
    """(batch, tokens, width) -> (batch, tokens, heads, size). Only the batch stays dynamic."""
    return x.reshape(-1, int(x.shape[1]), heads, int(x.shape[2]) // heads)


def attention(query: Tensor, key: Tensor, value: Tensor, *, gain: int = 1) -> Tensor:
    """MatMul, Softmax, MatMul on (batch, tokens, heads, size).

    The query is already scaled, but for `gain`, which multiplies the scores.
    """
    scores = query.transpose(1, 2) @ key.permute(0, 2, 3, 1)
    weights = torch.softmax(scores if gain == 1 else scores * gain, dim=-1)
    return (weights @ value.transpose(1, 2)).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    """(batch, tokens, heads, size) -> (batch, tokens, width)."""
    return x.reshape(-1, int(x.shape[1]), int(x.shape[2]) * int(x.shape[3]))


def for_each_row(values: Tensor, like: Tensor) -> Tensor:
    """Repeat a constant for every row of the batch."""
    return values.expand(like.shape[0], *(int(size) for size in values.shape))
