"""Choosing a backend and a graph for a user's settings."""

import logging
from contextlib import suppress

from edgecount.runtime.backends import tensorrt
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.choice.autotune import TuningRecord
from edgecount.runtime.choice.candidates import (
    BACKENDS,
    Candidate,
    automatic_backends,
    open_first,
    plain_candidates,
    survey,
)
from edgecount.runtime.engines.loader import DEFAULT_OPTIONS, BuildOptions
from edgecount.runtime.errors import BundleError, UnavailableError, UsageError
from edgecount.runtime.families.base import Pipeline
from edgecount.runtime.hardware import has_nvidia_driver
from edgecount.runtime.manifest import PRECISIONS
from edgecount.runtime.progress import SILENT, Progress

_log = logging.getLogger(__name__)


def open_backend(
    bundle: Bundle,
    name: str | None,
    precision: str | None,
    progress: Progress = SILENT,
    options: BuildOptions = DEFAULT_OPTIONS,
) -> Backend:
    """Open the named backend or fail; without a name, the best one that works."""
    check_precision(precision)
    best, *others = _backends(name)
    candidates = _candidates(bundle, best, precision, says_why=True)
    for other in others:
        # The graph of a named precision may be for the other kind of device only.
        with suppress(BundleError):
            candidates += _candidates(bundle, other, precision, says_why=False)
    return open_first(bundle, candidates, progress, options)


def check_precision(precision: str | None) -> None:
    if precision not in (None, *PRECISIONS):
        raise UsageError(f"unknown precision '{precision}'; choose from {', '.join(PRECISIONS)}")


def graphs_for(bundle: Bundle, pipelines: list[Pipeline], precision: str | None) -> Bundle:
    """The bundle as the automatic choice may see it, when a user has overridden its settings."""
    if precision or all(pipeline == bundle.manifest.pipeline for pipeline in pipelines):
        return bundle
    if bundle.exact() != bundle:
        _log.info("%s: no drift was measured at these settings; using the exact graph", bundle.path)
    return bundle.exact()


def _backends(name: str | None) -> list[str]:
    if name is None:
        names = automatic_backends()
        if tensorrt.NAME not in names and has_nvidia_driver():
            _log.warning(
                "this machine has an NVIDIA GPU, but: %s", *survey([tensorrt.NAME]).values()
            )
        return names
    if name not in BACKENDS:
        raise UsageError(f"unknown backend '{name}'; choose from {', '.join(BACKENDS)}")
    if isinstance(reason := survey([name])[name], UnavailableError):
        raise UnavailableError(f"the backend {name} cannot run: {reason}")
    return [name]


def _candidates(
    bundle: Bundle, name: str, precision: str | None, says_why: bool
) -> list[Candidate]:
    """An approximate graph comes first only where it has been timed as the fastest."""
    plain = plain_candidates(bundle, name, precision)
    if precision:
        return plain
    record = TuningRecord(bundle, name)
    if says_why:
        record.log_advice()
    return [Candidate(name, record.fastest), *plain] if record.fastest else plain
