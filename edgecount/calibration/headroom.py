"""Auditing every tensor's range, to find what FP16 cannot hold."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
import torch
from torch import Tensor

from edgecount.calibration.interpreter import Interpreter
from edgecount.runtime.families.base import Tensors
from edgecount.runtime.manifest import FP32_SCOPE

# Other pictures, and partial sums inside a kernel, may go this much further than the audit saw.
HEADROOM = 8
LARGEST_SAFE = float(np.finfo(np.float16).max) / HEADROOM
# Below its smallest normal number FP16 loses digits.
SMALLEST_SAFE = float(np.finfo(np.float16).smallest_normal) * HEADROOM


@dataclass(frozen=True)
class Peaks:
    """The largest magnitude of each float tensor, by its name."""

    ordinary: dict[str, float]
    """On pictures. Only these show underflow: a harsh tile may lift a tensor that is too small."""
    harsh: dict[str, float]
    """On a black tile, a white one, and the hardest noise."""

    def is_too_large(self, name: str) -> bool:
        return max(self.ordinary.get(name, 0), self.harsh.get(name, 0)) > LARGEST_SAFE

    def is_too_small(self, name: str) -> bool:
        return 0 < self.ordinary.get(name, 0) < SMALLEST_SAFE


@torch.no_grad()
def tensor_peaks(graph: gs.Graph, rows: Iterable[Tensors]) -> dict[str, float]:
    """The largest magnitude of each float tensor of an FP32 graph, weights included."""
    peaks = {
        name: float(np.abs(tensor.values).max(initial=0))
        for name, tensor in graph.tensors().items()
        if isinstance(tensor, gs.Constant) and tensor.dtype == np.float32
    }

    def watch(node: gs.Node, _inputs: list[Any], output: Tensor) -> None:
        if output.is_floating_point():
            name = node.outputs[0].name
            peaks[name] = max(peaks.get(name, 0), -float(output.min()), float(output.max()))

    interpreter = Interpreter(graph)
    for row in rows:
        interpreter.compute(row, watch)
    return peaks


def audited_peaks(graph: gs.Graph, rows: Iterable[Tensors], like: Tensors) -> Peaks:
    """The peaks on these rows, and on harsh tiles in place of `like`'s."""
    noise = 255 * np.random.default_rng(0).integers(2, size=like["tiles"].shape, dtype=np.uint8)
    harsh = (np.zeros_like(noise), np.full_like(noise, 255), noise)
    return Peaks(
        ordinary=tensor_peaks(graph, rows),
        harsh=tensor_peaks(graph, [like | {"tiles": tiles} for tiles in harsh]),
    )


def keep_unsafe_nodes_in_fp32(graph: gs.Graph, peaks: Peaks) -> list[str]:
    """Mark each node that reads or writes a tensor without headroom; returns their old names."""
    marked = []
    for node in graph.nodes:
        # A bias may be as small as it likes: it is added to something larger.
        scaled = [] if node.op in ("Add", "Sub") else node.inputs[:2]
        too_large = any(peaks.is_too_large(t.name) for t in (*node.inputs, *node.outputs))
        too_small = any(peaks.is_too_small(t.name) for t in (*scaled, *node.outputs))
        if (too_large or too_small) and FP32_SCOPE not in node.name:
            marked.append(node.name)
            node.name += f"{FP32_SCOPE}range"
    return marked
