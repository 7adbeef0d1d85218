"""Rewriting an FP32 graph in FP16, except where a node's name asks for FP32.

ONNX Runtime's converter rounds to FP16 between any two nodes that it leaves in FP32, which a
strongly typed engine would faithfully do. Here a tensor is cast only where the type changes.
"""

from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from edgecount.runtime.manifest import FP32_SCOPE

_FP16, _FP32 = np.dtype(np.float16), np.dtype(np.float32)


def to_fp16(graph: gs.Graph) -> gs.Graph:
    """A copy whose inputs and outputs keep their types. All tensors must have their types."""
    graph = graph.copy()
    converted: dict[tuple[str, Any], Any] = {}

    def as_type(tensor: Any, dtype: Any) -> Any:
        if tensor.dtype not in (_FP16, _FP32) or tensor.dtype == dtype:
            return tensor
        if (tensor.name, dtype) not in converted:
            name = f"{tensor.name}.{dtype.name}"
            if isinstance(tensor, gs.Constant):
                copy = gs.Constant(name, tensor.values.astype(dtype))
            else:
                copy = gs.Variable(name, dtype, tensor.shape)
                graph.nodes.append(
                    gs.Node("Cast", name, {"to": _onnx_type(dtype)}, [tensor], [copy])
                )
            converted[tensor.name, dtype] = copy
        return converted[tensor.name, dtype]

    for node in list(graph.nodes):
        dtype = _FP32 if _needs_fp32(node, graph) else _FP16
        # Shape reads no values, and Resize's scales are FP32 by definition.
        data_inputs = {"Shape": 0, "Resize": 1}.get(node.op, len(node.inputs))
        for index in range(data_inputs):
            node.inputs[index] = as_type(node.inputs[index], dtype)
        for output in node.outputs:
            if output.dtype == _FP32:
                output.dtype = dtype
    return graph.cleanup().toposort()


def _needs_fp32(node: gs.Node, graph: gs.Graph) -> bool:
    return (
        FP32_SCOPE in node.name
        # These name their own output type.
        or node.op in ("Cast", "ConstantOfShape")
        or any(output in graph.outputs for output in node.outputs)
    )


def _onnx_type(dtype: Any) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype))
