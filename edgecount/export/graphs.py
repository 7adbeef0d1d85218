"""Tracing a network's deployment form to an opset-17 ONNX graph with a dynamic batch."""

import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import onnx_graphsurgeon as gs
import torch
from torch import nn

from edgecount.export.cltr import DeployedCltr
from edgecount.export.vlcounter import DeployedVLCounter
from edgecount.models.checkpoint import Checkpoint
from edgecount.runtime.bundle import Reference
from edgecount.runtime.families.base import Pipeline

DEPLOYMENT_FORMS: dict[str, Callable[[Any, Pipeline], nn.Module]] = {
    "cltr": DeployedCltr,
    "vlcounter": DeployedVLCounter,
}
"""Per family. Each takes the reference's inputs by name and returns its outputs in order."""

OPSET = 17
IR_VERSION = 8
_BATCH = "batch"


@torch.no_grad()
def trace(checkpoint: Checkpoint, pipeline: Pipeline, reference: Reference) -> onnx.ModelProto:
    """The FP32 graph, with every tensor's type known."""
    deployed = DEPLOYMENT_FORMS[checkpoint.family.name](checkpoint.network, pipeline).eval()
    example = {name: torch.from_numpy(values[:1]) for name, values in reference.inputs.items()}
    written = io.BytesIO()
    with warnings.catch_warnings():
        # About sizes that become constants, as intended, and about this exporter's age.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            deployed,
            tuple(example.values()),
            written,  # type: ignore[arg-type]
            input_names=list(reference.inputs),
            output_names=list(reference.outputs),
            dynamic_axes={name: {0: _BATCH} for name in reference.inputs},
            opset_version=OPSET,
            # The newer exporter writes invalid files at this opset.
            dynamo=False,
        )
    graph = gs.import_onnx(onnx.load_from_string(written.getvalue()))
    graph.fold_constants().cleanup()
    for output in graph.outputs:
        output.shape = [_BATCH, *reference.outputs[output.name].shape[1:]]
    return onnx.shape_inference.infer_shapes(to_model(graph), strict_mode=True)


def to_model(graph: gs.Graph) -> onnx.ModelProto:
    model: onnx.ModelProto = gs.export_onnx(graph.toposort(), ir_version=IR_VERSION)
    return model


def write_graph(model: onnx.ModelProto, path: Path) -> None:
    onnx.save(model, path)
    onnx.checker.check_model(path, full_check=True)
