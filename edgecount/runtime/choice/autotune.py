"""Timing the ways of running a bundle, on the device that will run it."""

import logging
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import numpy as np

from edgecount.runtime.backends.base import Backend
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.parity import require_int8_as_at_export
from edgecount.runtime.checks.scene_check import SceneCheck
from edgecount.runtime.choice.candidates import Candidate, automatic_backends, open_first
from edgecount.runtime.choice.contest import Contest, Verdict
from edgecount.runtime.engines.loader import BuildOptions
from edgecount.runtime.errors import (
    BackendError,
    NonFiniteError,
    ParityError,
    UnavailableError,
    first_line,
)
from edgecount.runtime.files import writing_alone
from edgecount.runtime.predictor import Predictor
from edgecount.runtime.progress import SILENT, Progress

# Drift is not worth a gain that could be the timing's noise.
_LEAST_GAIN = 1.1
_LEAST_RUNS = 3
_LEAST_SECONDS = 0.25
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Timing:
    candidate: Candidate
    seconds: float
    """The network's, for one frame of the manifest's size."""


@dataclass(frozen=True)
class Outcome:
    timings: list[Timing]
    """The default's comes first."""
    best: Timing
    verdict: Verdict


def contest_here(bundle: Bundle) -> Contest | None:
    """That of counting with nothing named, if anything may be faster than the default."""
    try:
        contest = Contest(bundle, automatic_backends())
    except UnavailableError:
        return None
    return contest if contest.challengers else None


def fastest_here(contest: Contest, options: BuildOptions, progress: Progress) -> Candidate | None:
    """None for the default. A bundle that tunes itself is timed first, if it has not been."""
    path = contest.bundle.path
    verdict = contest.verdict() if contest.challengers else Verdict(None, [])
    if verdict is None and (contest.is_automatic or contest.was_held_before):
        # The default has failed, and opening it for counting will say why.
        with suppress(BackendError, ParityError):
            verdict = _first_verdict(contest, options, progress)
    if verdict is None:
        _log.info("%s: has graphs that may be faster; 'edgecount build' times them", path)
        return None
    if untimed := " and ".join(verdict.untimed):
        advice = "which failed then; 'edgecount build' tries again"
        _log.warning("%s: the graphs were timed without %s, %s", path, untimed, advice)
    elif not contest.precision and contest.bundle.unmeasured_graphs(contest.target):
        _log.info("%s: has graphs set aside; 'edgecount calibrate' here measures them", path)
    return contest.winner(verdict)


def _first_verdict(contest: Contest, options: BuildOptions, progress: Progress) -> Verdict | None:
    """Processes that start together wait for the first, whose timings they would disturb."""
    is_gpu = contest.target == "gpu"
    if is_gpu and options.is_gpu_busy:
        return None
    with ExitStack() as lock:
        try:
            lock.enter_context(writing_alone(contest.bundle.cache_folder / "tuning.lock"))
        except OSError:
            if is_gpu:
                # Each engine would be built again at every start.
                return None
        if verdict := contest.verdict():
            return verdict
        _log.info("%s: finding the fastest way to run it on this device", contest.bundle.path)
        verdict = autotune(contest, options, progress).verdict
        try:
            contest.store(verdict)
        except OSError as error:
            _log.warning(
                "%s: %s, so the graphs are timed at every start; %s",
                contest.bundle.cache_folder,
                first_line(error),
                contest.bundle.storage_advice,
            )
        return verdict


def autotune(contest: Contest, options: BuildOptions, progress: Progress = SILENT) -> Outcome:
    bundle = contest.bundle
    failed: list[tuple[Candidate, Exception]] = []
    rounding = [each for each in contest.challengers if each.may_drift]
    # One at a time: a Jetson has no memory for them all.
    with open_first(bundle, contest.default, progress, options, failed) as backend:
        predictor = _predictor(bundle, backend)
        scenes = SceneCheck(predictor, bundle.reference(), [c.graph.shortcuts for c in rounding])
        best = Timing(contest.default[len(failed)], seconds_per_frame(bundle, predictor))
    timings = [best]
    # Export has not measured bfloat16 on real pictures, so the scenes must vouch for it.
    entrants = [each for each in contest.challengers if scenes.finds_enough or not each.in_bf16]
    for candidate in progress.track("Timing the graphs", entrants):
        try:
            with open_first(bundle, [candidate], progress, options) as backend:
                timing = Timing(candidate, seconds_per_frame(bundle, _predictor(bundle, backend)))
                if timing.seconds * _LEAST_GAIN < best.seconds:
                    if candidate in rounding:
                        scenes.require_as_at_export(backend, candidate.graph)
                    if contest.is_automatic and candidate.precision == "int8":
                        require_int8_as_at_export(backend, bundle, candidate.graph)
                    best = timing
            timings.append(timing)
        except (BackendError, ParityError) as error:
            _log.warning("%s: %s is left out: %s", candidate.backend, candidate.label, error)
            failed.append((candidate, error))
    untimed = [str(c) for c, error in failed if not isinstance(error, ParityError | NonFiniteError)]
    winner = None if best is timings[0] else str(best.candidate)
    return Outcome(timings, best, Verdict(winner, untimed))


def _predictor(bundle: Bundle, backend: Backend) -> Predictor:
    return Predictor(bundle.manifest.pipeline, bundle.manifest.classes, backend)


def seconds_per_frame(bundle: Bundle, predictor: Predictor) -> float:
    """The network's, from the time for the frame's first batch of tiles."""
    width, height = bundle.manifest.frame
    tiles = predictor.first_look(np.full((height, width, 3), 128, np.uint8))
    first_pass = predictor.passes()[0]
    batch = predictor.backend.split(tiles.inputs)[0]
    taken: list[float] = []
    while len(taken) < _LEAST_RUNS or sum(taken) < _LEAST_SECONDS:
        start = time.perf_counter()
        predictor.infer(first_pass, batch)
        taken.append(time.perf_counter() - start)
    # Other programs, and setting things up, can only add to a run's time.
    return min(taken) * len(tiles.origins) / len(batch["tiles"])
