"""Tracing a network's deployment form to an opset-17 ONNX graph with a dynamic batch."""

import io
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import onnx
import onnx_graphsurgeon as gs
import torch

from edgecount.calibration.headroom import audited_peaks, keep_unsafe_nodes_in_fp32
from edgecount.export.forms import DEPLOYMENT_FORMS
from edgecount.models.checkpoint import Checkpoint
from edgecount.runtime.backends.onnx_runtime import disable_telemetry
from edgecount.runtime.bundle import Reference
from edgecount.runtime.families.base import Pipeline, Tensors, take_rows

OPSET = 17
IR_VERSION = 8
_BATCH = "batch"


@dataclass(frozen=True)
class Network:
    graph: gs.Graph
    """In FP32, with every tensor's type known, and marked where FP16 would not do."""
    reference: Reference
    """What PyTorch computes, with the same shortcut."""
    shortcut: dict[str, int]
    without_headroom: int
    """How many nodes the audit keeps in FP32."""


@torch.no_grad()
def trace(
    checkpoint: Checkpoint,
    pipeline: Pipeline,
    reference: Reference,
    audited: Iterable[Tensors],
    shortcut: dict[str, int],
) -> Network:
    """`audited` are single rows of inputs, on which the tensors' ranges are measured as well."""
    form = DEPLOYMENT_FORMS[checkpoint.family.name](checkpoint.network, pipeline, **shortcut).eval()
    inputs = {name: torch.from_numpy(values) for name, values in reference.inputs.items()}
    if shortcut:
        outputs = zip(reference.outputs, form(**inputs), strict=True)
        reference = Reference(reference.inputs, {k: v.contiguous().numpy() for k, v in outputs})
    axes = _dynamic_axes(pipeline, reference)
    written = io.BytesIO()
    with warnings.catch_warnings():
        # About sizes that become constants, as intended, and about this exporter's age.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            form,
            tuple(values[:1] for values in inputs.values()),
            written,  # type: ignore[arg-type]
            input_names=list(reference.inputs),
            output_names=list(reference.outputs),
            dynamic_axes={name: axes[name] for name in reference.inputs},
            opset_version=OPSET,
            # The newer exporter writes invalid files at this opset.
            dynamo=False,
        )
    graph = gs.import_onnx(onnx.load_from_string(written.getvalue()))
    # Folding imports ONNX Runtime.
    disable_telemetry()
    graph.fold_constants().cleanup()
    for output in graph.outputs:
        sizes = enumerate(reference.outputs[output.name].shape)
        output.shape = [axes[output.name].get(axis, size) for axis, size in sizes]
    graph = gs.import_onnx(onnx.shape_inference.infer_shapes(_to_model(graph), strict_mode=True))
    first, last = (take_rows(reference.inputs, [row]) for row in (0, -1))
    peaks = audited_peaks(graph, chain([first, last], audited), like=first)
    marked = keep_unsafe_nodes_in_fp32(graph, peaks)
    return Network(graph, reference, shortcut, len(marked))


def _dynamic_axes(pipeline: Pipeline, reference: Reference) -> dict[str, dict[int, str]]:
    """The batch and the pipeline's free axes, and those of the outputs that follow from them."""
    tensors = reference.inputs | reference.outputs
    axes = {name: {0: _BATCH} for name in tensors}
    for name, free in pipeline.free_axes.items():
        axes[name] |= {axis: f"{name}_{axis}" for axis in free}
    for name, values in pipeline.take_slots(reference.outputs, []).items():
        if not values.size:
            axes[name][1] = axes["text"][1]
    for axis in pipeline.free_axes.get("tiles", ()):
        # Tiles are (batch, rows, columns, 3), and maps (batch, classes, rows, columns).
        for name, values in reference.outputs.items():
            stride = reference.inputs["tiles"].shape[axis] // values.shape[axis + 1]
            axes[name][axis + 1] = f"{axes['tiles'][axis]}/{stride}"
    return axes


def write_graph(graph: gs.Graph, path: Path) -> None:
    onnx.save(_to_model(graph), path)
    onnx.checker.check_model(path, full_check=True)


def _to_model(graph: gs.Graph) -> onnx.ModelProto:
    model: onnx.ModelProto = gs.export_onnx(graph.toposort(), ir_version=IR_VERSION)
    return model
