"""Ranking layers by how much their INT8 rounding moves the count, for the work that it saves."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
import torch
from torch import Tensor

from edgecount.calibration.interpreter import Interpreter, apply
from edgecount.calibration.layers import is_layer
from edgecount.calibration.quantiser import Quantiser
from edgecount.calibration.schemes import ScaleAndZeroPoint
from edgecount.calibration.work import multiplications
from edgecount.runtime.families.base import Pipeline, Tensors


@dataclass
class Sensitivity:
    input: str
    """The tensor that these layers read."""
    harm: float = 0.0
    """The squared change in count, to first order."""
    work: float = 0.0
    """Multiplications."""


def rank_layers(
    quantiser: Quantiser, pipeline: Pipeline, rows: Iterable[Tensors]
) -> list[Sensitivity]:
    """The worst first. One backward pass per tile gives the count's slope at all layers."""
    found: dict[str, Sensitivity] = {}

    def watch(node: gs.Node, inputs: list[Any], output: Tensor) -> None:
        if not is_layer(node):
            return
        entry = found.setdefault(node.inputs[0].name, Sensitivity(node.inputs[0].name))
        entry.work += multiplications(node, inputs, output)
        error = _rounding_error(quantiser, node, inputs, output)

        def add_harm(slope: Tensor) -> None:
            changes = slope * error
            # The sum alone may cancel by chance on so few tiles.
            entry.harm += float(changes.square().sum() + changes.sum() ** 2 / 4)

        output.requires_grad_().register_hook(add_harm)

    interpreter = Interpreter(quantiser.graph)
    for row in rows:
        with torch.enable_grad():
            outputs = interpreter.compute(row, watch)
        slopes = pipeline.count_slopes({k: v.detach().numpy() for k, v in outputs.items()})
        torch.autograd.backward(
            [outputs[name] for name in slopes], [torch.tensor(s) for s in slopes.values()]
        )
    return sorted(found.values(), key=lambda entry: -entry.harm / entry.work)


def least_sensitive(ranking: list[Sensitivity], float_share: float) -> list[str]:
    """The layers' inputs, without the worst that together do up to this share of the work."""
    shares = np.cumsum([entry.work for entry in ranking]) / sum(entry.work for entry in ranking)
    return [e.input for e, share in zip(ranking, shares, strict=True) if share > float_share]


@torch.no_grad()
def _rounding_error(
    quantiser: Quantiser, node: gs.Node, inputs: list[Any], exact: Tensor
) -> Tensor:
    how, is_convolution = quantiser.roundings[node.name], node.op == "Conv"
    scales, correction = torch.from_numpy(how.scales), torch.from_numpy(how.correction)
    if is_convolution:
        x, scales, correction = inputs[0], scales[:, None, None, None], correction[:, None, None]
    else:
        x = inputs[0] / torch.from_numpy(how.factors)
    weights = torch.from_numpy(how.weights) * scales
    result = apply(node, _fake_quantise(x, how.input), weights, *inputs[2:]) + correction
    if is_convolution and quantiser.scheme.quantises_outputs:
        channels = quantiser.statistics[node.outputs[0].name]
        result = _fake_quantise(result, quantiser.scheme.scale_and_zero_point(channels))
    return result - exact


def _fake_quantise(x: Tensor, affine: ScaleAndZeroPoint) -> Tensor:
    limits, zero = np.iinfo(affine.zero_point.dtype), int(affine.zero_point)
    return (x / affine.scale).round().clamp(limits.min - zero, limits.max - zero) * affine.scale
