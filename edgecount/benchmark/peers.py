"""What a user could do with the plain network instead: compile it, or export it as it is.

Each peer runs at its own defaults, and "tuned" at the fastest settings that need no calibration.
"""

import copy
import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from edgecount.models.checkpoint import Checkpoint
from edgecount.models.torch_backend import TorchBackend
from edgecount.runtime.backends import openvino
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.backends.cpu import usable_cores
from edgecount.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from edgecount.runtime.bundle import Reference
from edgecount.runtime.families.base import Pipeline, Tensors, take_rows
from edgecount.runtime.hardware import processor_features

Makers = dict[str, Callable[[], Backend]]
"""By the peer's name."""

_OPENVINO_PRECISIONS = {"f32": "fp32", "f16": "fp16", "bf16": "bf16"}


def compiling_peers(checkpoint: Checkpoint, pipeline: Pipeline, batch: int) -> Makers:
    def plain() -> Backend:
        network: Any = torch.compile(checkpoint.network, dynamic=False)
        return TorchBackend(checkpoint.family, network, pipeline, batch)

    return {
        "torch.compile": plain,
        "torch.compile-tuned": lambda: _TunedTorch(checkpoint, pipeline, batch),
    }


def exporting_peers(
    checkpoint: Checkpoint, pipeline: Pipeline, reference: Reference, folder: Path
) -> Makers:
    """They share one file in `folder`, for one of the reference's tiles at a time."""

    @cache
    def plain_file() -> Path:
        example = take_rows(reference.inputs, [0])
        with warnings.catch_warnings(), redirect_stdout(sys.stderr):
            warnings.simplefilter("ignore")
            torch.onnx.export(
                _Plain(checkpoint, pipeline, reference).eval(),
                tuple(torch.tensor(values) for values in example.values()),
                folder / "plain.onnx",
                input_names=list(reference.inputs),
                output_names=list(reference.outputs),
                verbose=False,
            )
        return folder / "plain.onnx"

    def on_openvino(settings: dict[str, str], max_batch: int) -> Backend:
        model = openvino.library().Core().compile_model(plain_file(), "CPU", settings)
        chosen = _OPENVINO_PRECISIONS[
            model.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        ]
        return openvino.OpenVinoRunner(model, list(reference.outputs), chosen, max_batch)

    tiles = len(reference.inputs["tiles"])
    workers = min(usable_cores(), tiles)
    makers: Makers = {
        "plain-onnx": lambda: OnnxRuntimeBackend(plain_file(), "fp32", max_batch=1),
        "plain-openvino": lambda: on_openvino({}, max_batch=1),
    }
    if workers == 1:
        # Their defaults are made for one tile at a time, at the lowest precision that is fast.
        return makers
    side_by_side = {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": str(workers)}
    return makers | {
        "plain-onnx-tuned": lambda: OnnxRuntimeBackend(
            plain_file(), "fp32", tiles, workers=workers
        ),
        "plain-openvino-tuned": lambda: on_openvino(side_by_side, tiles),
    }


class _TunedTorch(TorchBackend):
    """With frozen weights, channels last, and in 16 bits where the device is made for that."""

    def __init__(self, checkpoint: Checkpoint, pipeline: Pipeline, batch: int) -> None:
        network: Any = copy.deepcopy(checkpoint.network)
        network = torch.compile(network.to(memory_format=torch.channels_last), dynamic=False)
        super().__init__(checkpoint.family, network, pipeline, batch)
        is_gpu = self._device.type == "cuda"
        on_cpu = "bf16" if "bf16" in processor_features() else "fp32"
        self.precision = "fp16" if is_gpu else on_cpu

    def run_batch(self, inputs: Tensors) -> Tensors:
        short = torch.float16 if self.precision == "fp16" else torch.bfloat16
        autocast = torch.autocast(self._device.type, short, enabled=self.precision != "fp32")
        # The switch is read while a shape is first run, and PyTorch documents no other way to it.
        with autocast, import_module("torch._inductor.config").patch(freezing=True):
            return super().run_batch(inputs)


class _Plain(nn.Module):
    def __init__(self, checkpoint: Checkpoint, pipeline: Pipeline, reference: Reference) -> None:
        super().__init__()
        self.network = copy.deepcopy(checkpoint.network).cpu()
        self._family, self._pipeline, self._reference = checkpoint.family, pipeline, reference

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        inputs = dict(zip(self._reference.inputs, tensors, strict=True))
        outputs = self._family.run(self.network, self._pipeline, inputs)
        return tuple(outputs[name] for name in self._reference.outputs)
