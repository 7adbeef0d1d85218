"""Running an ONNX graph node by node in PyTorch.

ONNX Runtime on a CPU computes FP16 graphs in FP32, and shows no tensor between two nodes. Here
every FP16 tensor is rounded, and overflows, as on a GPU; and every node can be watched.

NaN or infinity in any tensor is an error. The outputs alone would not show it: a sigmoid, a softmax
or a ReLU turns an infinity into a number that is finite and wrong.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
import torch
from torch import Tensor

from edgecount.calibration.operators import UnsupportedNodeError, as_tensor, bind
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.errors import NonFiniteError
from edgecount.runtime.families.base import Tensors
from edgecount.runtime.hardware import processor_name

Watch = Callable[[gs.Node, list[Any], Tensor], None]
"""Called with each node, its inputs' values and its output's."""


class Interpreter(Backend):
    """Sums inside one node are in FP32, which a GPU's need not be."""

    name = "emulated GPU"
    max_batch = 1

    def __init__(self, graph: gs.Graph, precision: str = "fp32") -> None:
        self.precision = precision
        self.device = processor_name()
        self._nodes = list(graph.toposort().nodes)
        self._outputs = [tensor.name for tensor in graph.outputs]
        read = [(node, tensor) for node in self._nodes for tensor in node.inputs]
        self._last_reader = {tensor.name: node for node, tensor in read}
        self._constants = {
            t.name: as_tensor(t.values) for _, t in read if isinstance(t, gs.Constant)
        }
        for name, constant in self._constants.items():
            self._check_finite(name, constant)

    def compute(self, inputs: Tensors, watch: Watch | None = None) -> dict[str, Tensor]:
        values = self._constants | {name: as_tensor(array) for name, array in inputs.items()}
        for node in self._nodes:
            arguments = [values.get(tensor.name) for tensor in node.inputs]
            result = apply(node, *arguments)
            (output,) = node.outputs
            values[output.name] = result.half().float() if output.dtype == np.float16 else result
            self._check_finite(output.name, values[output.name])
            if watch:
                watch(node, arguments, values[output.name])
            for name in {tensor.name for tensor in node.inputs} - set(self._outputs):
                if self._last_reader[name] is node:
                    values.pop(name, None)
        return {name: values[name] for name in self._outputs}

    @torch.no_grad()
    def run_batch(self, inputs: Tensors) -> Tensors:
        return {name: tensor.numpy() for name, tensor in self.compute(inputs).items()}

    def close(self) -> None:
        self._constants = {}

    def _check_finite(self, name: str, x: Tensor) -> None:
        # A sum is the quickest look: it keeps any NaN or infinity.
        if x.is_floating_point() and not math.isfinite(x.detach().sum()):
            raise NonFiniteError(f"{self.name} ({self.precision}) has NaN or infinity in '{name}'")


def apply(node: gs.Node, *inputs: Any) -> Tensor:
    """One node's output."""
    try:
        return bind(node)(*inputs)
    except UnsupportedNodeError as error:
        raise UnsupportedNodeError(f"{node.op} '{node.name}': {error}") from None
