"""Writing Q/DQ nodes into an FP32 graph, for a chosen set of its layers.

It is not ONNX Runtime's `quantize_static`, for three reasons:

- Export tries many sets of layers. Here each is written from one set of statistics, which also
  gives SmoothQuant's factors, the bias correction, and the rounding errors that rank the layers.
- At opset 17 that tool leaves the rest of the graph in FP32, which a strongly typed engine then
  runs in FP32, without fusing a ViT's attention. Here the nodes are marked for `to_fp16`.
- TensorRT refuses that tool's defaults: zero points other than 0, and INT32 biases.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import NDArray

from edgecount.calibration.layers import (
    Floats,
    Statistics,
    channel_wise_inputs,
    from_cube,
    layers_by_input,
    only_moves_values,
    reads_raw_pixels,
    weight_cube,
)
from edgecount.calibration.schemes import ScaleAndZeroPoint, Scheme
from edgecount.calibration.smoothing import equalise_feature_maps, smoothing_factors
from edgecount.runtime.manifest import FP32_SCOPE

# At opset 17 Q/DQ take FP32 only. What lies between them fuses into INT8 kernels all the same.
_SCOPE = f"{FP32_SCOPE}int8"


@dataclass(frozen=True)
class Rounding:
    """How one layer is quantised."""

    factors: Floats
    """(inputs,): its input is divided by these first."""
    input: ScaleAndZeroPoint
    weights: NDArray[np.int8]
    scales: Floats
    """(outputs,): the weights'."""
    correction: Floats
    """(outputs,): what the weights' rounding takes from the mean output."""


class Quantiser:
    def __init__(self, graph: gs.Graph, statistics: Statistics, scheme: Scheme) -> None:
        self.scheme = scheme
        self.graph = graph.copy()
        self.statistics = equalise_feature_maps(self.graph, statistics, scheme)
        self.roundings: dict[str, Rounding] = {}
        """By the layer's name."""
        for name, layers in layers_by_input(self.graph).items():
            channels = self.statistics[name]
            factors = np.ones_like(channels.mean)
            if reads_raw_pixels(layers[0]):
                # Whatever the calibration pictures' light, no pixel is clipped.
                channels = replace(channels, high=np.full_like(channels.high, 255))
            if layers[0].op == "MatMul":
                factors = smoothing_factors(channels, layers, scheme)
            channels = channels.divided(factors)
            affine = scheme.scale_and_zero_point(channels)
            for layer in layers:
                cube = weight_cube(layer) * factors[:, None, None]
                weights, scales = scheme.rounded(cube)
                correction = channels.mean @ (cube - weights * scales).sum(axis=1)
                self.roundings[layer.name] = Rounding(
                    factors, affine, from_cube(layer, weights), scales, correction
                )

    def quantised(self, inputs: Collection[str]) -> gs.Graph:
        """A copy in which the layers that read these tensors compute in INT8."""
        graph = self.graph.copy()
        chosen = [layers for name, layers in layers_by_input(graph).items() if name in inputs]
        maps = self._quantised_maps(graph, [n for ns in chosen for n in ns if n.op == "Conv"])
        for layers in chosen:
            first = self.roundings[layers[0].name]
            if layers[0].op == "MatMul":
                x = layers[0].inputs[0]
                smooth = _node(graph, "Mul", f"{x.name}.smooth", [x, 1 / first.factors])
                rounded = _through_int8(graph, smooth, first.input)
                for layer in layers:
                    layer.inputs[0] = rounded
            for layer in layers:
                affine = maps.get(layer.inputs[0].name, first.input)
                self._quantise_weights(graph, layer, self.roundings[layer.name], affine)
        tensors = graph.tensors()
        for name, affine in maps.items():
            for reader in list(tensors[name].outputs):
                # Each reader has a pair of its own, or neither runtime would fuse them.
                rounded = _through_int8(graph, tensors[name], affine, f".{reader.outputs[0].name}")
                reader.inputs = [rounded if t.name == name else t for t in reader.inputs]
        return graph.cleanup().toposort()

    def _quantised_maps(
        self, graph: gs.Graph, convolutions: list[gs.Node]
    ) -> dict[str, ScaleAndZeroPoint]:
        """The feature maps that are kept in INT8. Also marks the nodes between them."""
        maps = {n.inputs[0].name: self.roundings[n.name].input for n in convolutions}
        inside = {node.outputs[0].name for node in convolutions}
        for node in graph.nodes:
            output = node.outputs[0]
            names = channel_wise_inputs(node)
            # Nothing rounds its input on a GPU, where it is then better left in FP16.
            is_left_out = node.op == "Resize" and not self.scheme.quantises_outputs
            if names and set(names) <= inside | maps.keys() and not is_left_out:
                if output.name in self.statistics:
                    inside.add(output.name)
                    node.name += _SCOPE
                if only_moves_values(node) and names[0] in maps:
                    maps[output.name] = maps[names[0]]
            is_rectified = [reader.op for reader in output.outputs] == ["Relu"]
            if self.scheme.quantises_outputs and output.name in inside and not is_rectified:
                maps.setdefault(
                    output.name, self.scheme.scale_and_zero_point(self.statistics[output.name])
                )
        return maps

    def _quantise_weights(
        self, graph: gs.Graph, layer: gs.Node, how: Rounding, affine: ScaleAndZeroPoint
    ) -> None:
        name, is_convolution = layer.name, layer.op == "Conv"
        parts = [how.weights, how.scales, np.zeros(len(how.scales), np.int8)]
        axis = 0 if is_convolution else 1
        layer.inputs[1] = _node(graph, "DequantizeLinear", f"{name}.int8", parts, axis=axis)
        layer.name += _SCOPE
        if is_convolution:
            bias = how.correction + (layer.inputs.pop().values if len(layer.inputs) > 2 else 0)
            if self.scheme.quantises_outputs:
                scales = how.scales * np.float32(affine.scale)
                whole = np.round(bias / scales.astype(np.float64)).clip(-(2**30), 2**30)
                parts = [whole.astype(np.int32), scales, np.zeros(len(scales), np.int32)]
                layer.inputs.append(_node(graph, "DequantizeLinear", f"{name}.bias", parts, axis=0))
            else:
                layer.inputs.append(gs.Constant(f"{name}.bias", bias))
            return
        following, *others = layer.outputs[0].outputs
        if following.op == "Add" and not others:
            for index, tensor in enumerate(following.inputs):
                if isinstance(tensor, gs.Constant):
                    corrected = tensor.values + how.correction
                    following.inputs[index] = gs.Constant(f"{name}.bias", corrected)


def _through_int8(
    graph: gs.Graph, x: gs.Variable, affine: ScaleAndZeroPoint, suffix: str = ""
) -> gs.Variable:
    parameters = [np.array(affine.scale, np.float32), np.array(affine.zero_point)]
    name = f"{x.name}.quantised"
    existing = [node.outputs[0] for node in x.outputs if node.op == "QuantizeLinear"]
    whole = existing[0] if existing else _node(graph, "QuantizeLinear", name, [x, *parameters])
    whole.dtype = affine.zero_point.dtype
    return _node(graph, "DequantizeLinear", f"{x.name}.rounded{suffix}", [whole, *parameters])


def _node(graph: gs.Graph, op: str, name: str, inputs: list[Any], **attrs: int) -> gs.Variable:
    """Add a node whose inputs may be arrays; returns its FP32 output."""
    tensors = [
        gs.Constant(f"{name}.{index}", given) if isinstance(given, np.ndarray) else given
        for index, given in enumerate(inputs)
    ]
    output = gs.Variable(name, np.dtype(np.float32))
    graph.nodes.append(gs.Node(op, name + _SCOPE, attrs, tensors, [output]))
    return output
