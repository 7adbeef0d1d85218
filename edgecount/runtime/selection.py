"""Choosing a backend and a precision. Every step down from the best that is here is announced."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise

from edgecount.runtime.backends import onnx_runtime, tensorrt
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.backends.onnx_runtime import OnnxRuntimeBackend, open_on_cpu
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.engines import supply
from edgecount.runtime.engines.library import find_tensorrt
from edgecount.runtime.engines.supply import EngineRequest
from edgecount.runtime.engines.winner import WinnerRecord
from edgecount.runtime.errors import BackendError, ParityError, UnavailableError, UsageError
from edgecount.runtime.families.base import Pipeline
from edgecount.runtime.hardware import board_model, has_nvidia_driver, is_jetson
from edgecount.runtime.manifest import PRECISIONS, Graph
from edgecount.runtime.parity import self_check
from edgecount.runtime.progress import SILENT, Progress

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choice:
    target: str
    probe: Callable[[], str]
    """Names the device, or raises `UnavailableError`."""
    version: Callable[[], str]
    open: Callable[[Bundle, EngineRequest, Progress], Backend]


def _open_tensorrt(bundle: Bundle, request: EngineRequest, progress: Progress) -> Backend:
    return supply.EngineSupply(bundle, request, progress).open().backend


def _open_cuda(bundle: Bundle, request: EngineRequest, progress: Progress) -> Backend:
    graph = _graph(bundle, request, "gpu", "fp16", "fp32")
    path = bundle.checked(graph.file)
    backend = OnnxRuntimeBackend(path, graph.precision, bundle.manifest.max_batch, cuda=True)
    try:
        self_check(backend, bundle.manifest.pipeline, bundle.reference(graph))
    except ParityError as error:
        backend.close()
        reason = f"{path}: on {backend.name} it {error}"
        is_chosen = request.precision or request.graph
        if is_chosen or graph.precision == "fp32" or "fp32" not in bundle.precisions:
            raise ParityError(reason) from error
        _log.warning("%s; falling back to FP32", reason)
        return _open_cuda(bundle, EngineRequest("fp32"), progress)
    return backend


def _open_cpu(bundle: Bundle, request: EngineRequest, progress: Progress) -> Backend:
    graph = _graph(bundle, request, "cpu", "fp32", "fp16")
    return open_on_cpu(bundle.checked(graph.file), graph.precision, bundle.manifest.max_batch)


def _graph(bundle: Bundle, request: EngineRequest, target: str, best: str, other: str) -> Graph:
    precision = request.precision or (best if best in bundle.precisions else other)
    return request.graph or bundle.graph(precision, target)


BACKENDS = {
    tensorrt.NAME: Choice("gpu", supply.probe, lambda: str(find_tensorrt()), _open_tensorrt),
    onnx_runtime.CUDA: Choice("gpu", onnx_runtime.probe_cuda, onnx_runtime.version, _open_cuda),
    onnx_runtime.CPU: Choice("cpu", onnx_runtime.probe_cpu, onnx_runtime.version, _open_cpu),
}
"""Best first."""


def survey(names: Iterable[str] = BACKENDS) -> dict[str, str | UnavailableError]:
    """For each backend its device's name, or why it cannot run."""
    found: dict[str, str | UnavailableError] = {}
    for name in names:
        try:
            found[name] = BACKENDS[name].probe()
        except UnavailableError as error:
            found[name] = error
    return found


def automatic_candidates() -> list[str]:
    """The backends that may be used without being named. Counting probes no others."""
    # A Jetson that crawls on its CPU would look as if it worked.
    return [tensorrt.NAME] if is_jetson() else list(BACKENDS)


def automatic_backends(found: dict[str, str | UnavailableError]) -> list[str]:
    """The backends that the automatic choice tries, in order."""
    allowed = automatic_candidates()
    if usable := [name for name in allowed if isinstance(found[name], str)]:
        return usable
    raise UnavailableError(f"no backend can run: {found[allowed[-1]]}")


def check_precision(precision: str | None) -> None:
    if precision not in (None, *PRECISIONS):
        raise UsageError(f"unknown precision '{precision}'; choose from {', '.join(PRECISIONS)}")


def open_backend(
    bundle: Bundle, name: str | None, precision: str | None, progress: Progress = SILENT
) -> Backend:
    """Open the named backend or fail; without a name, the best one that works."""
    check_precision(precision)
    if name is not None:
        if name not in BACKENDS:
            raise UsageError(f"unknown backend '{name}'; choose from {', '.join(BACKENDS)}")
        try:
            BACKENDS[name].probe()
        except UnavailableError as error:
            raise UnavailableError(f"the backend {name} cannot run: {error}") from error
        return _open_best(bundle, name, precision, progress)
    found = survey(automatic_candidates())
    names = automatic_backends(found)
    if tensorrt.NAME not in names and has_nvidia_driver():
        _log.warning("this machine has an NVIDIA GPU, but: %s", found[tensorrt.NAME])
    for candidate, following in pairwise(names):
        try:
            return _open_best(bundle, candidate, precision, progress)
        except (BackendError, ParityError) as error:
            _log.warning("%s; falling back to %s", error, following)
    return _open_best(bundle, names[-1], precision, progress)


def graphs_for(bundle: Bundle, pipelines: list[Pipeline], precision: str | None) -> Bundle:
    """The bundle as the automatic choice may see it, when a user has overridden its settings."""
    if precision or all(pipeline == bundle.manifest.pipeline for pipeline in pipelines):
        return bundle
    if bundle.exact() != bundle:
        _log.info("%s: no drift was measured at these settings; using the exact graph", bundle.path)
    return bundle.exact()


def open_request(bundle: Bundle, name: str, request: EngineRequest, progress: Progress) -> Backend:
    backend = BACKENDS[name].open(bundle, request, progress)
    if request.graph:
        backend.shortcuts = request.graph.shortcuts
    return backend


def winner_record(bundle: Bundle, name: str) -> WinnerRecord:
    choice = BACKENDS[name]
    device = (name, choice.probe(), board_model(), choice.version())
    return WinnerRecord(bundle, choice.target, "|".join(device))


def _open_best(bundle: Bundle, name: str, precision: str | None, progress: Progress) -> Backend:
    """An approximate graph is taken only where it has been timed as the fastest."""
    if precision is None and bundle.approximate_graphs(BACKENDS[name].target):
        record = winner_record(bundle, name)
        if untimed := record.untimed:
            _log.warning(
                "%s: the graphs were timed without %s, which failed then; "
                "'edgecount build' tries again",
                *(bundle.path, " and ".join(untimed)),
            )
        if not record.exists:
            _log.info(
                "%s: has graphs that may be faster; 'edgecount build' times them", bundle.path
            )
        elif winner := record.winner:
            try:
                return open_request(bundle, name, EngineRequest(graph=winner), progress)
            except (BackendError, ParityError) as error:
                _log.warning("%s; falling back to the exact graph", error)
    return open_request(bundle, name, EngineRequest(precision), progress)
