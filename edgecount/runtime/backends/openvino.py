"""OpenVINO on the CPU, which also computes in bfloat16 where the processor has it."""

import hashlib
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from edgecount.runtime.backends.base import Backend
from edgecount.runtime.backends.cpu import LEAST_TILES_PER_WORKER, tells_of_no_memory, usable_cores
from edgecount.runtime.errors import BackendError, OutOfMemoryError, UnavailableError
from edgecount.runtime.extras import import_optional, install_advice
from edgecount.runtime.families.base import Tensors, join_rows, take_rows
from edgecount.runtime.files import write_atomically
from edgecount.runtime.hardware import processor_name
from edgecount.runtime.manifest import BF16

NAME = "openvino"

_TELEMETRY = "openvino_telemetry"
_DIGEST_BYTES = hashlib.sha256().digest_size
_SETTINGS = {
    "PERFORMANCE_HINT": "LATENCY",
    # Decoders, and other processes, need the same cores.
    "ENABLE_CPU_PINNING": "NO",
    "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
    # The kernels for about 35 sizes of a student's tiles and strips. Each takes up to 5 MB.
    "CPU_RUNTIME_CACHE_CAPACITY": "1280",
}


def library() -> Any:
    """Importing OpenVINO reports to Intel, unless its package for that cannot be imported."""
    hides = "openvino" not in sys.modules
    before = sys.modules.get(_TELEMETRY)
    if hides:
        sys.modules[_TELEMETRY] = None  # type: ignore[assignment]
    try:
        return import_optional("openvino", "OpenVINO", install_advice("openvino"))
    finally:
        if hides and before:
            sys.modules[_TELEMETRY] = before
        elif hides:
            sys.modules.pop(_TELEMETRY, None)


def probe() -> str:
    """The device's name; raises if this backend cannot run."""
    library()
    return processor_name()


def version() -> str:
    return str(library().__version__)


def has_bfloat16() -> bool:
    return "BF16" in _capabilities()


@cache
def _capabilities() -> list[str]:
    try:
        return list(library().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"))
    except RuntimeError:
        # Compiling a graph then fails too, and says why.
        return []


class OpenVinoRunner(Backend):
    """Runs a compiled model that takes one row at a time. A batch's rows run side by side."""

    name = NAME
    is_on_cpu = True

    def __init__(self, model: Any, outputs: list[str], precision: str, max_batch: int) -> None:
        """Compiling gives an output several names, so the caller tells which are wanted."""
        self.device = probe()
        self.precision = precision
        self.max_batch = max_batch
        self.gains_by_batching = max_batch > 1
        self._tensor = library().Tensor
        self._outputs = outputs
        self._requests = [model.create_infer_request() for _ in range(max_batch)]

    def run_batch(self, inputs: Tensors) -> Tensors:
        # OpenVINO reads these where they are, if they are contiguous and writable.
        own = {name: np.require(values, requirements=["C", "W"]) for name, values in inputs.items()}
        requests = self._requests[: len(inputs["tiles"])]
        try:
            for row, request in enumerate(requests):
                for name, values in take_rows(own, slice(row, row + 1)).items():
                    request.set_tensor(name, self._tensor(values, shared_memory=True))
                request.start_async()
            return join_rows([self._result(request) for request in requests])
        except (RuntimeError, MemoryError) as error:
            for request in requests:
                # None may still be running when the next batch comes.
                with suppress(RuntimeError, MemoryError):
                    request.wait()
            if tells_of_no_memory(error):
                raise OutOfMemoryError(f"{self.name} ran out of memory") from error
            raise BackendError(f"{self.name} failed: {_reason(error)}") from error

    def _result(self, request: Any) -> Tensors:
        request.wait()
        return {name: request.get_tensor(name).data.copy() for name in self._outputs}

    def close(self) -> None:
        self._requests = []


def open_graph(
    graph: Path, outputs: list[str], precision: str, max_batch: int, stored: Path | None = None
) -> OpenVinoRunner:
    """`stored` is where the compiled model may be kept."""
    if precision == BF16 and not has_bfloat16():
        raise UnavailableError(f"this processor has no bfloat16 instructions: {processor_name()}")
    # As on a GPU, what an INT8 graph leaves in float is computed in 16 bits.
    is_short = precision in (BF16, "int8") and has_bfloat16()
    # Left to itself, OpenVINO would compute FP32 in 16 bits too.
    floats = "bf16" if is_short else "f32"
    streams = max(min(usable_cores(), max_batch // LEAST_TILES_PER_WORKER), 1)
    settings = _SETTINGS | {"INFERENCE_PRECISION_HINT": floats, "NUM_STREAMS": str(streams)}
    core = library().Core()
    try:
        model = _stored_model(core, stored, settings) or _compiled(core, graph, stored, settings)
        return OpenVinoRunner(model, outputs, precision, max_batch if streams > 1 else 1)
    except (RuntimeError, MemoryError) as error:
        raise BackendError(f"{graph}: {NAME} cannot load it: {_reason(error)}") from error


def _compiled(core: Any, graph: Path, stored: Path | None, settings: dict[str, str]) -> Any:
    network = core.read_model(graph)
    # It is faster on axes of a fixed length.
    shapes = {port.get_any_name(): port.get_partial_shape() for port in network.inputs}
    for shape in shapes.values():
        shape[0] = 1
    network.reshape(shapes)
    model = core.compile_model(network, "CPU", settings)
    if stored:
        contents = model.export_model().getvalue()
        with suppress(OSError):
            write_atomically(stored, hashlib.sha256(contents).digest() + contents)
    return model


def _stored_model(core: Any, stored: Path | None, settings: dict[str, str]) -> Any:
    """None unless it is there and whole. OpenVINO's own cache is not written in one step."""
    with suppress(OSError, RuntimeError):
        found = stored.read_bytes() if stored else b""
        digest, contents = found[:_DIGEST_BYTES], found[_DIGEST_BYTES:]
        if hashlib.sha256(contents).digest() == digest:
            return core.import_model(contents, "CPU", settings)
    return None


def _reason(error: BaseException) -> str:
    """Its messages begin with the places in its source through which the error has passed."""
    return str(error).strip().rpartition("\n")[2] or type(error).__name__
