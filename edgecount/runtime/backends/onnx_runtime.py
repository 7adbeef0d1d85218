"""ONNX Runtime, on the CPU or on CUDA."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from edgecount.runtime.backends.base import Backend
from edgecount.runtime.backends.cpu import LEAST_TILES_PER_WORKER, tells_of_no_memory, usable_cores
from edgecount.runtime.backends.cuda import find_gpu
from edgecount.runtime.errors import BackendError, OutOfMemoryError, UnavailableError, first_line
from edgecount.runtime.extras import (
    CUDNN_PACKAGES,
    clashes,
    import_optional,
    install_advice,
    versions_of,
)
from edgecount.runtime.families.base import Tensors, join_rows, take_rows
from edgecount.runtime.hardware import is_jetson, processor_name, restricted_cores

CPU = "onnxruntime-cpu"
CUDA = "onnxruntime-cuda"

_CUDA_PROVIDER = "CUDAExecutionProvider"
_FATAL_ONLY = 4
_PRINT_PROVIDERS = (
    "import sys; sys.path[:] = sys.argv[1:]; import onnxruntime; "
    "print(*onnxruntime.get_available_providers())"
)


def disable_telemetry() -> None:
    """Its Linux wheels report to Microsoft, from a thread that also hangs a forked process.

    Only this variable keeps that thread from starting, and only if it is set before the import.
    """
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def probe_cpu() -> str:
    """The device's name; raises if this backend cannot run."""
    _providers("cpu")
    return processor_name()


def probe_cuda() -> str:
    if _CUDA_PROVIDER not in _providers("gpu"):
        raise UnavailableError(f"this ONNX Runtime is built without CUDA; {install_advice('gpu')}")
    return find_gpu().name


def version() -> str:
    return str(_library("cpu").__version__)


class OnnxRuntimeBackend(Backend):
    def __init__(
        self, graph: Path, precision: str, max_batch: int, cuda: bool = False, workers: int = 1
    ) -> None:
        """With several `workers`, that many tiles run side by side, each on one thread."""
        self.name = CUDA if cuda else CPU
        self.device = probe_cuda() if cuda else probe_cpu()
        self.precision = precision
        self.max_batch = max_batch
        self.is_on_cpu = not cuda
        self.gains_by_batching = cuda or workers > 1
        onnxruntime = _library("cpu")
        if cuda:
            # It finds pip's CUDA and cuDNN only when asked, and prints what it misses.
            with redirect_stdout(sys.stderr):
                onnxruntime.preload_dlls()
        options = onnxruntime.SessionOptions()
        # Failures come back as exceptions, which say the same once.
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = 1 if workers > 1 else restricted_cores() or 0
        # Otherwise its threads keep every core busy while the next picture is being decoded.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # Within a run too, a thread that waits for one that the host has displaced should make way.
        options.add_session_config_entry("session.intra_op.spin_duration_us", "30")
        # TF32 is on by default, and would make "fp32" as coarse as FP16.
        providers = [(_CUDA_PROVIDER, {"use_tf32": 0})] if cuda else ["CPUExecutionProvider"]
        try:
            self._session = onnxruntime.InferenceSession(
                graph, options, providers, enable_fallback=False
            )
        except Exception as error:  # Its errors share no base class.
            raise BackendError(
                self._explain(f"{graph}: {self.name} cannot load it: {first_line(error)}")
            ) from error
        if cuda and _CUDA_PROVIDER not in self._session.get_providers():
            raise UnavailableError(
                self._explain("ONNX Runtime cannot load its CUDA and cuDNN libraries")
            )
        self._outputs = [output.name for output in self._session.get_outputs()]
        self._workers = ThreadPoolExecutor(workers) if workers > 1 else None

    def run_batch(self, inputs: Tensors) -> Tensors:
        if self._workers is None:
            return self._run(inputs)
        rows = [take_rows(inputs, [row]) for row in range(len(inputs["tiles"]))]
        try:
            outputs = self._workers.map(self._run, rows)
        except RuntimeError:
            # Python ends its pools before the program's exit handlers run, which may still count.
            outputs = map(self._run, rows)
        return join_rows(list(outputs))

    def _run(self, inputs: Tensors) -> Tensors:
        feeds = {name: np.ascontiguousarray(values) for name, values in inputs.items()}
        try:
            return dict(zip(self._outputs, self._session.run(None, feeds), strict=True))
        except Exception as error:
            if self.name == CPU and tells_of_no_memory(error):
                raise OutOfMemoryError(f"{self.name} ran out of memory") from error
            raise BackendError(self._explain(f"{self.name} failed: {first_line(error)}")) from error

    def _explain(self, failure: str) -> str:
        causes = clashes(versions_of(CUDNN_PACKAGES)) if self.name == CUDA else []
        return "; ".join([failure, *causes])

    def close(self) -> None:
        if self._workers:
            self._workers.shutdown()
        self._session = None


def open_on_cpu(graph: Path, precision: str, max_batch: int) -> OnnxRuntimeBackend:
    cores = usable_cores()
    if 1 < cores <= max_batch / LEAST_TILES_PER_WORKER:
        return OnnxRuntimeBackend(graph, precision, max_batch, workers=cores)
    # On a few cores, a larger batch would only take memory.
    return OnnxRuntimeBackend(graph, precision, min(max_batch, max(cores // 2, 1)))


def _library(extra: str) -> Any:
    disable_telemetry()
    return import_optional("onnxruntime", "ONNX Runtime", install_advice(extra))


def _providers(extra: str) -> list[str]:
    """On a Jetson the import can abort the process, so a child process tries it."""
    if not is_jetson() or "onnxruntime" in sys.modules or not find_spec("onnxruntime"):
        return _library(extra).get_available_providers()
    child = _import_in_child()
    if child.returncode < 0:
        raise UnavailableError(
            f"importing ONNX Runtime crashes ({signal.strsignal(-child.returncode)}), as "
            "versions before 1.27 do when CPU cores are switched off; use the tensorrt "
            "backend, or a power mode with all cores (sudo nvpmodel)"
        )
    if child.returncode:
        last_line = child.stderr.strip().rpartition("\n")[2]
        raise UnavailableError(f"ONNX Runtime is installed, but does not load ({last_line})")
    return child.stdout.split()


@cache
def _import_in_child() -> "subprocess.CompletedProcess[str]":
    disable_telemetry()
    command = [sys.executable, "-c", _PRINT_PROVIDERS, *sys.path]
    return subprocess.run(command, capture_output=True, text=True, errors="replace")
