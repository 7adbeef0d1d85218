"""Timing a bundle's approximate graphs against its exact one, on the device that will run them."""

import logging
import statistics
import time
from dataclasses import dataclass, replace

import numpy as np

from edgecount.runtime.backends.base import Backend
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.engines.supply import EngineRequest
from edgecount.runtime.errors import BackendError, NonFiniteError, ParityError, UnavailableError
from edgecount.runtime.manifest import Graph
from edgecount.runtime.parity import self_check
from edgecount.runtime.progress import SILENT, Progress
from edgecount.runtime.selection import (
    BACKENDS,
    automatic_backends,
    automatic_candidates,
    open_request,
    survey,
    winner_record,
)

# Drift is not worth a gain that could be the timing's noise.
_LEAST_GAIN = 1.1
_LEAST_RUNS, _LEAST_SECONDS = 3, 1.0
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    graph: Graph | None
    """None for the exact graph."""
    label: str
    seconds: float
    """For one frame of the manifest's size."""


def contest_backend(bundle: Bundle) -> str | None:
    """The backend that counting would use here, if the bundle has approximate graphs for it."""
    try:
        name = automatic_backends(survey(automatic_candidates()))[0]
    except UnavailableError:
        return None
    return name if bundle.approximate_graphs(BACKENDS[name].target) else None


def hold_contest(
    bundle: Bundle, name: str, request: EngineRequest, progress: Progress = SILENT
) -> tuple[Entry, list[Entry]]:
    """Returns the winner, which is remembered, and all entries with the exact one first."""
    # One at a time: a Jetson has no memory for them all.
    with open_request(bundle, name, request, progress) as backend:
        entries = [Entry(None, backend.precision, _seconds_per_frame(bundle, backend))]
        untimed = list(backend.stands_in_for)
    graphs = bundle.approximate_graphs(BACKENDS[name].target)
    for graph in progress.track("Timing the graphs", graphs):
        try:
            with open_request(bundle, name, replace(request, graph=graph), progress) as backend:
                self_check(backend, bundle.manifest.pipeline, bundle.reference(graph))
                entries.append(Entry(graph, str(graph), _seconds_per_frame(bundle, backend)))
        except (BackendError, ParityError) as error:
            _log.warning("%s is left out: %s", graph, error)
            if not isinstance(error, ParityError | NonFiniteError):
                untimed.append(str(graph))
    winner = min(entries, key=lambda entry: entry.seconds * (_LEAST_GAIN if entry.graph else 1))
    winner_record(bundle, name).write(winner.graph, untimed)
    return winner, entries


def _seconds_per_frame(bundle: Bundle, backend: Backend) -> float:
    width, height = bundle.manifest.frame
    frame = np.full((height, width, 3), 128, np.uint8)
    pipeline = bundle.manifest.pipeline.with_tiling(backend.shortcuts.tiling)
    run = backend.for_class(bundle.find_class(bundle.classes[0])[1])
    taken: list[float] = []
    # The first run, which sets things up, is outvoted.
    while len(taken) < _LEAST_RUNS or sum(taken) < _LEAST_SECONDS:
        start = time.perf_counter()
        tiles = pipeline.cut(frame)
        pipeline.decode(tiles, run(tiles.inputs))
        taken.append(time.perf_counter() - start)
    return statistics.median(taken)
