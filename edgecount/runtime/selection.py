"""Choosing a backend and a precision. Every step down from the best that is here is announced."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from edgecount.runtime.backends import onnx_runtime, tensorrt
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.engines import supply
from edgecount.runtime.errors import BackendError, ParityError, UnavailableError, UsageError
from edgecount.runtime.hardware import has_nvidia_driver, is_jetson
from edgecount.runtime.manifest import PRECISIONS
from edgecount.runtime.parity import self_check
from edgecount.runtime.progress import SILENT, Progress

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choice:
    probe: Callable[[], str]
    """Names the device, or raises `UnavailableError`."""
    open: Callable[[Bundle, str | None, Progress], Backend]


def _open_tensorrt(bundle: Bundle, precision: str | None, progress: Progress) -> Backend:
    return supply.EngineSupply(bundle, supply.EngineRequest(precision), progress).open().backend


def _open_cuda(bundle: Bundle, precision: str | None, progress: Progress) -> Backend:
    chosen = precision or ("fp16" if "fp16" in bundle.precisions else "fp32")
    graph = bundle.checked(bundle.graph(chosen, "gpu").file)
    backend = OnnxRuntimeBackend(graph, chosen, bundle.manifest.max_batch, cuda=True)
    try:
        self_check(backend, bundle.manifest.pipeline, bundle.reference())
    except ParityError as error:
        backend.close()
        reason = f"{graph}: on {backend.name} it {error}"
        if precision or chosen == "fp32" or "fp32" not in bundle.precisions:
            raise ParityError(reason) from error
        _log.warning("%s; falling back to FP32", reason)
        return _open_cuda(bundle, "fp32", progress)
    return backend


def _open_cpu(bundle: Bundle, precision: str | None, progress: Progress) -> Backend:
    chosen = precision or ("fp32" if "fp32" in bundle.precisions else "fp16")
    graph = bundle.checked(bundle.graph(chosen, "cpu").file)
    return OnnxRuntimeBackend(graph, chosen, bundle.manifest.max_batch)


BACKENDS = {
    tensorrt.NAME: Choice(supply.probe, _open_tensorrt),
    onnx_runtime.CUDA: Choice(onnx_runtime.probe_cuda, _open_cuda),
    onnx_runtime.CPU: Choice(onnx_runtime.probe_cpu, _open_cpu),
}
"""Best first."""


def survey() -> dict[str, str | UnavailableError]:
    """For each backend its device's name, or why it cannot run."""
    found: dict[str, str | UnavailableError] = {}
    for name, choice in BACKENDS.items():
        try:
            found[name] = choice.probe()
        except UnavailableError as error:
            found[name] = error
    return found


def automatic_backends(found: dict[str, str | UnavailableError]) -> list[str]:
    """The backends that the automatic choice tries, in order."""
    # A Jetson that crawls on its CPU would look as if it worked.
    allowed = [tensorrt.NAME] if is_jetson() else list(found)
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
        return BACKENDS[name].open(bundle, precision, progress)
    found = survey()
    names = automatic_backends(found)
    if tensorrt.NAME not in names and has_nvidia_driver():
        _log.warning("this machine has an NVIDIA GPU, but: %s", found[tensorrt.NAME])
    for candidate, following in pairwise(names):
        try:
            return BACKENDS[candidate].open(bundle, precision, progress)
        except (BackendError, ParityError) as error:
            _log.warning("%s; falling back to %s", error, following)
    return BACKENDS[names[-1]].open(bundle, precision, progress)
