"""Timing a bundle's approximate graphs against its exact one, on the device that will run them."""

import logging
import statistics
import time
from contextlib import suppress
from dataclasses import dataclass

import msgspec
import numpy as np

from edgecount.runtime.backends.base import Backend
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.scene_check import SceneCheck
from edgecount.runtime.choice.candidates import (
    BACKENDS,
    Candidate,
    automatic_backends,
    device_key,
    open_first,
    plain_candidates,
)
from edgecount.runtime.engines.loader import BuildOptions
from edgecount.runtime.errors import BackendError, NonFiniteError, ParityError, UnavailableError
from edgecount.runtime.files import write_atomically
from edgecount.runtime.manifest import Graph
from edgecount.runtime.predictor import Predictor
from edgecount.runtime.progress import SILENT, Progress

# Drift is not worth a gain that could be the timing's noise.
_LEAST_GAIN = 1.1
_LEAST_RUNS, _LEAST_SECONDS = 3, 1.0
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Timing:
    graph: Graph | None
    """None for the exact graph."""
    label: str
    seconds: float
    """For one frame of the manifest's size."""


class TuningRecord:
    """Which graph was the fastest on a backend here. Other graphs or hardware void it."""

    def __init__(self, bundle: Bundle, name: str) -> None:
        self._bundle, self._target = bundle, BACKENDS[name].target
        self._graphs = {str(graph): graph for graph in bundle.approximate_graphs(self._target)}
        self._key = f"{device_key(name)}|{msgspec.json.encode(self._graphs).decode()}"
        self._lines: list[str] = []
        with suppress(OSError):
            text = bundle.device_file(self._key, ".winner").read_text("utf-8", "replace")
            self._lines = text.split("\n")
        self.fastest = self._graphs.get(self._lines[0]) if self._lines else None
        """None if that was the exact graph, or nothing has been timed."""

    def write(self, fastest: Graph | None, untimed: list[str]) -> None:
        """`untimed` might have been faster, but failed for a reason that may pass."""
        path = self._bundle.device_file(self._key, ".winner", to_write=True)
        write_atomically(path, "\n".join([str(fastest or "exact"), *untimed]).encode())

    def log_advice(self) -> None:
        path = self._bundle.path
        if untimed := " and ".join(self._lines[1:]):
            advice = "which failed then; 'edgecount build' tries again"
            _log.warning("%s: the graphs were timed without %s, %s", path, untimed, advice)
        elif self._graphs and not self._lines:
            _log.info("%s: has graphs that may be faster; 'edgecount build' times them", path)
        elif self._bundle.unmeasured_graphs(self._target):
            _log.info("%s: has graphs set aside; 'edgecount calibrate' here measures them", path)


def backend_to_tune(bundle: Bundle) -> str | None:
    """The backend that counting would use here, if the bundle has approximate graphs for it."""
    try:
        name = automatic_backends()[0]
    except UnavailableError:
        return None
    return name if bundle.approximate_graphs(BACKENDS[name].target) else None


def autotune(
    bundle: Bundle, name: str, options: BuildOptions, progress: Progress = SILENT
) -> tuple[Timing, list[Timing]]:
    """Returns the one to use, which is remembered, and all timings with the exact graph's first."""
    failed: list[tuple[Candidate, Exception]] = []
    graphs = bundle.approximate_graphs(BACKENDS[name].target)
    # One at a time: a Jetson has no memory for them all.
    with open_first(bundle, plain_candidates(bundle, name), progress, options, failed) as backend:
        predictor = _predictor(bundle, backend)
        scenes = SceneCheck(predictor, bundle.reference(), [g.shortcuts for g in graphs])
        timings = [Timing(None, backend.precision, seconds_per_frame(bundle, predictor))]
    for graph in progress.track("Timing the graphs", graphs):
        candidate = Candidate(name, graph)
        try:
            with open_first(bundle, [candidate], progress, options) as backend:
                scenes.require_as_at_export(backend, graph)
                predictor = _predictor(bundle, backend)
                timings.append(Timing(graph, str(graph), seconds_per_frame(bundle, predictor)))
        except (BackendError, ParityError) as error:
            _log.warning("%s is left out: %s", graph, error)
            failed.append((candidate, error))
    best = min(timings, key=lambda timing: timing.seconds * (_LEAST_GAIN if timing.graph else 1))
    untimed = [str(c) for c, error in failed if not isinstance(error, ParityError | NonFiniteError)]
    TuningRecord(bundle, name).write(best.graph, untimed)
    return best, timings


def _predictor(bundle: Bundle, backend: Backend) -> Predictor:
    return Predictor(bundle.manifest.pipeline, bundle.manifest.classes, backend)


def seconds_per_frame(bundle: Bundle, predictor: Predictor) -> float:
    width, height = bundle.manifest.frame
    frame, first_pass = np.full((height, width, 3), 128, np.uint8), predictor.passes()[0]
    taken: list[float] = []
    # The first run, which sets things up, is outvoted.
    while len(taken) < _LEAST_RUNS or sum(taken) < _LEAST_SECONDS:
        start = time.perf_counter()
        predictor.results(first_pass, predictor.prepare(frame))
        taken.append(time.perf_counter() - start)
    return statistics.median(taken)
