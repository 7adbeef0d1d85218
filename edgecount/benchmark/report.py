"""The checks behind `edgecount report`: each graph's self-check and drift on this device."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from edgecount.benchmark.contenders import load_baseline, open_candidate, runnable_candidates
from edgecount.calibration.cases import make_cases
from edgecount.calibration.drift import Case, Drift, counts_of, measure_drifts
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.backends.onnx_runtime import CPU
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.parity import Differences, self_check
from edgecount.runtime.choice.candidates import Candidate, survey
from edgecount.runtime.choice.selection import open_backend
from edgecount.runtime.errors import BackendError, ParityError
from edgecount.runtime.predictor import Predictor
from edgecount.runtime.progress import SILENT, Progress


@dataclass(frozen=True)
class ExactCounts:
    name: str
    cases: list[Case]
    counts: list[float]


@dataclass(frozen=True)
class Check:
    candidate: Candidate
    parity: Differences | None = None
    drift: Drift | None = None
    failure: str | None = None


def count_exactly(
    bundle: Bundle, pictures: list[Path], model: str | None, progress: Progress = SILENT
) -> ExactCounts:
    """PyTorch's counts in FP32 on the CPU; without torch, those of the exact graph."""
    with _open_most_exact(bundle, model, progress) as backend:
        predictor = Predictor(bundle.manifest.pipeline, bundle.manifest.classes, backend)
        cases = make_cases(pictures, predictor, progress)
        counts = counts_of(predictor, progress.track(f"Counting with {backend.name}", cases))
    return ExactCounts(f"{backend.name} {backend.precision}", cases, counts)


def check_graphs(
    bundle: Bundle, exact: ExactCounts | None, progress: Progress = SILENT
) -> Iterator[Check]:
    """One at a time. A failure is a result, and the next graph is still tried."""
    for candidate in runnable_candidates(bundle):
        try:
            with open_candidate(bundle, candidate, progress) as backend:
                parity = self_check(backend, bundle, candidate.graph)
                drift = None
                if exact:
                    predictor = Predictor(
                        bundle.manifest.pipeline, bundle.manifest.classes, backend
                    )
                    (drift,) = measure_drifts(
                        [predictor], exact.cases, exact.counts, progress=progress
                    )
            yield Check(candidate, parity, drift)
        except (BackendError, ParityError) as error:
            yield Check(candidate, failure=str(error))


def _open_most_exact(bundle: Bundle, model: str | None, progress: Progress) -> Backend:
    if checkpoint := load_baseline(bundle, model, skip=lambda _: None):
        from edgecount.models.torch_backend import TorchBackend

        pipeline = bundle.manifest.pipeline
        return TorchBackend(checkpoint.family, checkpoint.network, pipeline, max_batch=1)
    # On a Jetson, ONNX Runtime may be unusable in the present power mode.
    name = CPU if isinstance(survey([CPU])[CPU], str) else None
    return open_backend(bundle, name, bundle.precisions[0], progress)
