"""Choosing a backend and a graph for a user's settings."""

import logging
from contextlib import suppress

from edgecount.runtime.backends import openvino, tensorrt
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.choice.autotune import fastest_here
from edgecount.runtime.choice.candidates import (
    BACKENDS,
    automatic_backends,
    open_first,
    plain_candidates,
    survey,
)
from edgecount.runtime.choice.contest import Contest
from edgecount.runtime.engines.loader import DEFAULT_OPTIONS, BuildOptions
from edgecount.runtime.errors import BundleError, UnavailableError, UsageError
from edgecount.runtime.families.base import Pipeline
from edgecount.runtime.hardware import has_nvidia_driver
from edgecount.runtime.manifest import BF16, PRECISIONS, Manifest
from edgecount.runtime.progress import SILENT, Progress

_PRECISIONS = (*PRECISIONS, BF16)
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
    best, *others = names = _backends(name, precision)
    candidates = plain_candidates(bundle, best, precision)
    for other in others:
        # The graph of a named precision may be for the other kind of device only.
        with suppress(BundleError):
            candidates += plain_candidates(bundle, other, precision)
    if fastest := fastest_here(Contest(bundle, names, precision), options, progress):
        candidates = [fastest, *(each for each in candidates if each != fastest)]
    return open_first(bundle, candidates, progress, options)


def check_precision(precision: str | None) -> None:
    if precision not in (None, *_PRECISIONS):
        raise UsageError(f"unknown precision '{precision}'; choose from {', '.join(_PRECISIONS)}")


def graphs_for(bundle: Bundle, pipelines: list[Pipeline], precision: str | None) -> Bundle:
    """The bundle as the automatic choice may see it, when a user has overridden its settings."""
    if precision or all(_drift_holds(bundle.manifest, pipeline) for pipeline in pipelines):
        return bundle
    usable = bundle.without_approximate_graphs()
    if usable != bundle:
        _log.info("%s: no drift was measured at these settings; using the exact graph", bundle.path)
    return usable


def _drift_holds(manifest: Manifest, pipeline: Pipeline) -> bool:
    """Where a bundle chooses its own sizes, its drift was measured across them."""
    if manifest.pipeline.ladder(manifest.frame):
        return pipeline.fitted | {"scale": 1} == manifest.pipeline.fitted
    return pipeline == manifest.pipeline


def _backends(name: str | None, precision: str | None) -> list[str]:
    if precision == BF16:
        if name not in (None, openvino.NAME):
            raise UsageError(f"only the backend {openvino.NAME} computes in {BF16}")
        name = openvino.NAME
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
