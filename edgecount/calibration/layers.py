"""The layers of an ONNX graph that can compute in INT8, and what passes through them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
import torch
from numpy.typing import NDArray
from torch import Tensor

from edgecount.calibration.interpreter import Interpreter
from edgecount.runtime.families.base import Tensors
from edgecount.runtime.manifest import FP32_SCOPE

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Channels:
    """One tensor over the calibration tiles; each field is (channels,)."""

    low: Floats
    high: Floats
    mean: Floats
    mean_square: Floats

    @property
    def peak(self) -> Floats:
        return np.maximum(-self.low, self.high)

    def divided(self, factors: Floats) -> "Channels":
        low, high, mean = (values / factors for values in (self.low, self.high, self.mean))
        return Channels(low, high, mean, self.mean_square / factors**2)


Statistics = dict[str, Channels]
"""By the tensor's name."""


def is_layer(node: gs.Node) -> bool:
    return (
        node.op in ("Conv", "MatMul")
        and isinstance(node.inputs[1], gs.Constant)
        and FP32_SCOPE not in node.name
    )


def reads_raw_pixels(node: gs.Node) -> bool:
    """Whether its input is the tiles, as floats and in planes."""
    tensor = node.inputs[0]
    for op in ("Transpose", "Cast"):
        if [writer.op for writer in tensor.inputs] != [op]:
            return False
        tensor = tensor.inputs[0].inputs[0]
    return bool(tensor.name == "tiles")


def only_moves_values(node: gs.Node) -> bool:
    """Each value of its output is one of the same channel of its first input."""
    return node.op == "MaxPool" or (node.op == "Resize" and node.attrs["mode"] == "nearest")


def channel_wise_inputs(node: gs.Node) -> list[str]:
    """The names of those from which a positive factor per channel passes to its output."""
    if node.op in ("Add", "Relu"):
        return [tensor.name for tensor in node.inputs]
    return [node.inputs[0].name] if only_moves_values(node) else []


def layers_by_input(graph: gs.Graph) -> dict[str, list[gs.Node]]:
    """Layers that read one tensor, like a query, key and value, are quantised together."""
    layers: dict[str, list[gs.Node]] = {}
    for node in filter(is_layer, graph.nodes):
        layers.setdefault(node.inputs[0].name, []).append(node)
    return layers


def weight_cube(node: gs.Node) -> Floats:
    """A layer's weights as (inputs, kernel positions, outputs); 0 between different groups."""
    weight: Floats = node.inputs[1].values
    if node.op == "MatMul":
        return weight[:, None]
    groups, (outputs, inputs) = node.attrs.get("group", 1), weight.shape[:2]
    blocks = weight.reshape(groups, outputs // groups, inputs, -1)
    cube: Floats = np.einsum("goik,gh->gikho", blocks, np.eye(groups, dtype=weight.dtype))
    return cube.reshape(groups * inputs, -1, outputs)


def from_cube(node: gs.Node, cube: NDArray[Any]) -> NDArray[Any]:
    """The inverse of `weight_cube`."""
    if node.op == "Conv":
        groups, (inputs, positions, _) = node.attrs.get("group", 1), cube.shape
        cube = np.einsum(
            "gikgo->goik", cube.reshape(groups, inputs // groups, positions, groups, -1)
        )
    return np.ascontiguousarray(cube).reshape(node.inputs[1].shape)


def feature_maps(graph: gs.Graph) -> set[str]:
    """The convolutions' outputs, and what channel-wise operators make of those alone."""
    maps: set[str] = set()
    for node in graph.nodes:
        names = channel_wise_inputs(node)
        if (names and maps.issuperset(names)) or (node.op == "Conv" and is_layer(node)):
            maps.add(node.outputs[0].name)
    return maps


@torch.no_grad()
def gather_statistics(graph: gs.Graph, rows: Iterable[Tensors]) -> Statistics:
    """For the layers' inputs and the feature maps. Memory does not grow with the rows."""
    axes = dict.fromkeys(feature_maps(graph), 1) | {
        name: 1 if nodes[0].op == "Conv" else -1 for name, nodes in layers_by_input(graph).items()
    }
    totals: dict[str, Tensor] = {}

    def watch(node: gs.Node, _inputs: list[Any], output: Tensor) -> None:
        if (name := node.outputs[0].name) in axes:
            x = output.movedim(axes[name], -1).flatten(0, -2)
            seen = torch.stack([-x.amin(0), x.amax(0), x.mean(0), x.square().mean(0)])
            before = totals.get(name, torch.zeros_like(seen))
            totals[name] = torch.cat([before[:2].maximum(seen[:2]), before[2:] + seen[2:]])

    interpreter, count = Interpreter(graph), 0
    for row in rows:
        interpreter.compute(row, watch)
        count += 1
    return {
        name: Channels(*(total * torch.tensor([[-1], [1], [1 / count], [1 / count]])).numpy())
        for name, total in totals.items()
    }
