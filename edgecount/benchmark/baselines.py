"""The PyTorch rows: the plain network, and on a GPU also the best that PyTorch alone can do."""

import copy
from collections.abc import Callable
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn

from edgecount.export.forms import DEPLOYMENT_FORMS
from edgecount.models.checkpoint import Checkpoint
from edgecount.models.torch_backend import TorchBackend
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.families.base import Pipeline, Tensors


def eager_baseline(checkpoint: Checkpoint, pipeline: Pipeline, batch: int) -> Backend:
    """In FP32. It moves the checkpoint's network to the GPU if there is one."""
    network = checkpoint.network.cuda() if torch.cuda.is_available() else checkpoint.network
    return TorchBackend(checkpoint.family, network, pipeline, batch)


def gpu_baselines(
    checkpoint: Checkpoint, pipeline: Pipeline, batch: int, example: Tensors
) -> list[Backend]:
    """Each has run the example, so that a lack of memory shows here."""
    if not torch.cuda.is_available():
        return []
    half = copy.deepcopy(checkpoint.network).cuda().half()
    form = half_precision_form(checkpoint, pipeline).cuda()
    eager = TorchBackend(checkpoint.family, half, pipeline, batch)
    graphed = _Graphed(form, batch, outputs=list(eager.run_batch(example)))
    graphed.run_batch(example)
    return [eager, graphed]


@torch.no_grad()
def half_precision_form(checkpoint: Checkpoint, pipeline: Pipeline) -> nn.Module:
    """The deployment form in FP16, with the same parts in FP32 as the exported graph."""
    network = copy.deepcopy(checkpoint.network).cpu()
    form = DEPLOYMENT_FORMS[checkpoint.family.name](network, pipeline).eval()
    parts = {name: m for name, m in form.named_modules() if name.split(".")[-1].startswith("fp32_")}
    exact = {parameter for part in parts.values() for parameter in part.parameters()}
    for parameter in set(form.parameters()) - exact:
        parameter.data = parameter.data.half()
    form.register_forward_pre_hook(lambda _, inputs: _cast(inputs, torch.float16))
    for name, part in parts.items():
        part.register_forward_pre_hook(lambda _, inputs: _cast(inputs, torch.float32))
        if not name.endswith("fp32_output"):
            part.register_forward_hook(lambda _, _inputs, output: _cast(output, torch.float16))
    return form


def _cast(values: Any, dtype: torch.dtype) -> Any:
    if isinstance(values, tuple):
        return tuple(_cast(value, dtype) for value in values)
    return values.to(dtype) if values.is_floating_point() else values


class _Graphed(Backend):
    """Replays one CUDA graph per batch size, which spares Python's launch of each kernel."""

    name = "pytorch-cuda-graph"
    precision = "fp16"

    def __init__(self, form: nn.Module, max_batch: int, outputs: list[str]) -> None:
        self.device = torch.cuda.get_device_name()
        self.max_batch = max_batch
        self._form, self._outputs = form, outputs
        self._replays: dict[int, Callable[[list[Tensor]], tuple[Tensor, ...]]] = {}

    @torch.no_grad()
    def run_batch(self, inputs: Tensors) -> Tensors:
        names = signature(self._form.forward).parameters
        tensors = [torch.tensor(inputs[name]) for name in names if name in inputs]
        if (rows := len(tensors[0])) not in self._replays:
            self._replays[rows] = self._capture([tensor.cuda() for tensor in tensors])
        results = zip(self._outputs, self._replays[rows](tensors), strict=True)
        return {name: tensor.contiguous().cpu().numpy() for name, tensor in results}

    def _capture(self, buffers: list[Tensor]) -> Callable[[list[Tensor]], tuple[Tensor, ...]]:
        # The first call sets libraries up, which must happen outside the capture and its stream.
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            self._form(*buffers)
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            outputs: tuple[Tensor, ...] = self._form(*buffers)

        def replay(tensors: list[Tensor]) -> tuple[Tensor, ...]:
            for buffer, tensor in zip(buffers, tensors, strict=True):
                buffer.copy_(tensor)
            graph.replay()
            return outputs

        return replay

    def close(self) -> None:
        self._replays.clear()
