"""The ways of running a bundle on this machine, and the one loop that opens and checks them."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import edgecount
from edgecount.runtime.backends import onnx_runtime, openvino, tensorrt
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.backends.cpu import usable_cores
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.camera_check import camera_check
from edgecount.runtime.checks.parity import self_check
from edgecount.runtime.engines import loader
from edgecount.runtime.engines.library import find_tensorrt
from edgecount.runtime.engines.loader import BuildOptions
from edgecount.runtime.errors import BackendError, ParityError, UnavailableError
from edgecount.runtime.files import is_there, write_atomically
from edgecount.runtime.hardware import board_model, is_jetson, processor_features
from edgecount.runtime.manifest import BF16, Graph
from edgecount.runtime.progress import SILENT, Progress

Survey = dict[str, str | UnavailableError]
"""For each backend its device's name, or why it cannot run."""

# Compiling an INT8 graph takes OpenVINO longer than all the rest of a start. Storing a large one
# would double its bundle.
_LARGEST_STORED_BYTES = 50e6
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Provider:
    target: str
    probe: Callable[[], str]
    """Names the device, or raises `UnavailableError`."""
    version: Callable[[], str]


BACKENDS = {
    tensorrt.NAME: Provider("gpu", loader.probe, lambda: str(find_tensorrt())),
    onnx_runtime.CUDA: Provider("gpu", onnx_runtime.probe_cuda, onnx_runtime.version),
    onnx_runtime.CPU: Provider("cpu", onnx_runtime.probe_cpu, onnx_runtime.version),
    openvino.NAME: Provider("cpu", openvino.probe, openvino.version),
}
"""Best first, until they have been timed."""


@dataclass(frozen=True)
class Candidate:
    backend: str
    graph: Graph
    weakly_typed: bool = False
    """TensorRT 10 is given the FP32 graph, and chooses where to use FP16."""
    in_bf16: bool = False
    """OpenVINO is given the FP32 graph, and computes it in bfloat16."""

    @property
    def precision(self) -> str:
        return BF16 if self.in_bf16 else "fp16" if self.weakly_typed else self.graph.precision

    @property
    def may_drift(self) -> bool:
        return self.in_bf16 or self.graph.is_approximate

    @property
    def drift(self) -> float | None:
        """As export measured it."""
        return None if self.in_bf16 else self.graph.drift

    @property
    def label(self) -> str:
        """The precision, with any shortcuts."""
        return str(self.graph) if self.graph.is_approximate else self.precision

    def __str__(self) -> str:
        if self.backend == tensorrt.NAME:
            return loader.engine_name(self.graph, self.weakly_typed)
        return f"{self.backend} in {self.label}"


def survey(names: Iterable[str] = BACKENDS) -> Survey:
    found: Survey = {}
    for name in names:
        try:
            found[name] = BACKENDS[name].probe()
        except UnavailableError as error:
            found[name] = error
    return found


def automatic_backends(surveyed: Survey | None = None) -> list[str]:
    """Those that work here and may be used without being named, best first; at least one."""
    # A Jetson that crawls on its CPU would look as if it worked.
    allowed = [tensorrt.NAME] if is_jetson() else list(BACKENDS)
    found = {name: surveyed[name] for name in allowed} if surveyed else survey(allowed)
    if usable := [name for name, device in found.items() if isinstance(device, str)]:
        return usable
    needed = tensorrt.NAME if is_jetson() else onnx_runtime.CPU
    raise UnavailableError(f"no backend can run: {found[needed]}")


def device_key(name: str) -> str:
    """The device by its name, and the version of the backend's library."""
    return "|".join((name, BACKENDS[name].probe(), board_model(), BACKENDS[name].version()))


def verdict_key(name: str) -> str:
    """What was checked or timed with a backend holds for as long as this stays the same."""
    # The number of cores decides how the tiles are batched.
    return f"{device_key(name)}|{processor_features()}|{usable_cores()}|{edgecount.__version__}"


def bf16_candidates(bundle: Bundle, name: str) -> list[Candidate]:
    """One, if it can run here and the model has shown in FP16 that it bears rounding."""
    bears_rounding = {"fp32", "fp16"} <= set(bundle.precisions)
    is_fit = name == openvino.NAME and bears_rounding and _can_check_bf16(bundle)
    return plain_candidates(bundle, name, BF16) if is_fit and openvino.has_bfloat16() else []


def _can_check_bf16(bundle: Bundle) -> bool:
    return "int8" in bundle.manifest.pipeline.tolerances


def plain_candidates(bundle: Bundle, name: str, precision: str | None = None) -> list[Candidate]:
    """Those that do all the work, best first. By default FP16 on a GPU, and FP32 on a CPU."""
    target, found = BACKENDS[name].target, []
    if precision == BF16:
        if not _can_check_bf16(bundle):
            raise UnavailableError(f"{bundle.path}: its family has no tolerances for {BF16}")
        return [Candidate(name, bundle.graph("fp32", target), in_bf16=True)]
    floats = [p for p in ("fp16", "fp32") if p in bundle.precisions]
    for wanted in [precision] if precision else floats if target == "gpu" else floats[-1:]:
        found.append(Candidate(name, bundle.graph(wanted, target)))
        may_be_weak = name == tensorrt.NAME and wanted == "fp16" and "fp32" in floats
        if may_be_weak and find_tensorrt().has_weak_typing:
            found.append(Candidate(name, bundle.graph("fp32", target), weakly_typed=True))
    return found


def open_first(
    bundle: Bundle,
    candidates: Sequence[Candidate],
    progress: Progress = SILENT,
    options: BuildOptions = loader.DEFAULT_OPTIONS,
    failed: list[tuple[Candidate, Exception]] | None = None,
) -> Backend:
    """The first that opens and passes its check. The others are announced, and put in `failed`."""
    for candidate, following in zip(candidates, [*candidates[1:], None], strict=True):
        try:
            if candidate.backend == tensorrt.NAME:
                return loader.open_engine(
                    bundle, candidate.graph, candidate.weakly_typed, options, progress
                )
            return _open_session(bundle, candidate)
        except (BackendError, ParityError) as error:
            if following is None:
                raise
            _log.warning("%s; falling back to %s", error, following)
            if failed is not None:
                failed.append((candidate, error))
    raise AssertionError("no candidates")


def _open_session(bundle: Bundle, candidate: Candidate) -> Backend:
    graph = candidate.graph
    is_cpu = BACKENDS[candidate.backend].target == "cpu"
    path = bundle.checked(graph.file)
    with ExitStack() as on_failure:
        backend = on_failure.enter_context(_unchecked_session(bundle, candidate, path))
        backend.shortcuts = graph.shortcuts
        # A CPU takes seconds over it, and so is checked only once.
        if not (is_cpu and is_there(_device_file(bundle, candidate, ".checked"))):
            try:
                self_check(backend, bundle, graph, is_cpu and not graph.is_approximate)
                if not is_cpu:
                    camera_check(backend, bundle, graph)
            except ParityError as error:
                raise ParityError(f"{path}: on {backend.name} it {error}") from error
            if is_cpu:
                remember_cpu_check(bundle, candidate)
        on_failure.pop_all()
    return backend


def _unchecked_session(bundle: Bundle, candidate: Candidate, path: Path) -> Backend:
    precision = candidate.precision
    batch = bundle.manifest.max_batch
    if candidate.backend == openvino.NAME:
        is_stored = precision == "int8" and path.stat().st_size < _LARGEST_STORED_BYTES
        stored = _device_file(bundle, candidate, ".compiled") if is_stored else None
        outputs = list(bundle.reference(candidate.graph).outputs)
        return openvino.open_graph(path, outputs, precision, batch, stored)
    if candidate.backend == onnx_runtime.CPU:
        return onnx_runtime.open_on_cpu(path, precision, batch)
    return onnx_runtime.OnnxRuntimeBackend(path, precision, batch, cuda=True)


def remember_cpu_check(bundle: Bundle, candidate: Candidate) -> None:
    with suppress(OSError):
        write_atomically(_device_file(bundle, candidate, ".checked"), b"")


def _device_file(bundle: Bundle, candidate: Candidate, suffix: str) -> Path:
    key = f"{verdict_key(candidate.backend)}|{candidate.precision}|{candidate.graph.file.sha256}"
    return bundle.device_file(key, suffix)
