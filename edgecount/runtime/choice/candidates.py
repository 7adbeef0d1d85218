"""The ways of running a bundle on this machine, and the one loop that opens and checks them."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from edgecount.runtime.backends import onnx_runtime, tensorrt
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.camera_check import camera_check
from edgecount.runtime.checks.parity import self_check
from edgecount.runtime.engines import loader
from edgecount.runtime.engines.library import find_tensorrt
from edgecount.runtime.engines.loader import BuildOptions
from edgecount.runtime.errors import BackendError, ParityError, UnavailableError
from edgecount.runtime.files import is_there, write_atomically
from edgecount.runtime.hardware import board_model, is_jetson
from edgecount.runtime.manifest import Graph
from edgecount.runtime.progress import SILENT, Progress

Survey = dict[str, str | UnavailableError]
"""For each backend its device's name, or why it cannot run."""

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
}
"""Best first."""


@dataclass(frozen=True)
class Candidate:
    backend: str
    graph: Graph
    weakly_typed: bool = False
    """TensorRT 10 is given the FP32 graph, and chooses where to use FP16."""

    def __str__(self) -> str:
        if self.backend == tensorrt.NAME:
            return loader.engine_name(self.graph, self.weakly_typed)
        return f"{self.backend} in {self.graph}"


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
    raise UnavailableError(f"no backend can run: {[*found.values()][-1]}")


def device_key(name: str) -> str:
    """What was measured with a backend holds for as long as this stays the same."""
    return "|".join((name, BACKENDS[name].probe(), board_model(), BACKENDS[name].version()))


def plain_candidates(bundle: Bundle, name: str, precision: str | None = None) -> list[Candidate]:
    """Those that do all the work, best first. By default FP16 on a GPU, and FP32 on a CPU."""
    target, found = BACKENDS[name].target, []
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
    graph, is_cpu = candidate.graph, candidate.backend == onnx_runtime.CPU
    path, batch = bundle.checked(graph.file), bundle.manifest.max_batch
    with ExitStack() as on_failure:
        if is_cpu:
            backend = onnx_runtime.open_on_cpu(path, graph.precision, batch)
        else:
            backend = onnx_runtime.OnnxRuntimeBackend(path, graph.precision, batch, cuda=True)
        on_failure.enter_context(backend).shortcuts = graph.shortcuts
        # A CPU takes seconds over it, and so is checked only once.
        if not (is_cpu and is_there(_check_record(bundle, graph))):
            try:
                self_check(backend, bundle, graph, is_cpu and not graph.is_approximate)
                if not is_cpu:
                    camera_check(backend, bundle, graph)
            except ParityError as error:
                raise ParityError(f"{path}: on {backend.name} it {error}") from error
            if is_cpu:
                remember_cpu_check(bundle, graph)
        on_failure.pop_all()
    return backend


def remember_cpu_check(bundle: Bundle, graph: Graph) -> None:
    with suppress(OSError):
        write_atomically(_check_record(bundle, graph), b"")


def _check_record(bundle: Bundle, graph: Graph) -> Path:
    # The number of cores decides how the tiles are batched.
    key = f"{device_key(onnx_runtime.CPU)}|{onnx_runtime.usable_cores()}|{graph.file.sha256}"
    return bundle.device_file(key, ".checked")
