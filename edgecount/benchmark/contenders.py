"""What `bench` compares: PyTorch, each of the bundle's graphs on each backend, and the peers."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

from edgecount.runtime.backends.base import Backend
from edgecount.runtime.backends.onnx_runtime import CPU
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.choice.autotune import fastest_here
from edgecount.runtime.choice.candidates import (
    BACKENDS,
    Candidate,
    automatic_backends,
    bf16_candidates,
    open_first,
    plain_candidates,
    survey,
)
from edgecount.runtime.choice.contest import Contest
from edgecount.runtime.engines.loader import DEFAULT_OPTIONS
from edgecount.runtime.errors import BackendError, CheckpointError, ParityError, first_line
from edgecount.runtime.progress import SILENT, Progress

if TYPE_CHECKING:
    from edgecount.models.checkpoint import Checkpoint

BASELINE = "pytorch"

Skip = Callable[[str], None]
"""Takes the reason why there is no row for something."""


@dataclass(frozen=True, eq=False)
class Contender:
    backend: Backend
    candidate: Candidate | None = None
    """None for PyTorch and the peers."""

    def __str__(self) -> str:
        how = self.candidate.label if self.candidate else self.backend.precision
        return f"{self.backend.name} {how}"


def open_candidate(bundle: Bundle, candidate: Candidate, progress: Progress = SILENT) -> Backend:
    """An exact graph is asked for by its precision, which allows a weakly typed engine."""
    if candidate.graph.is_approximate:
        return open_first(bundle, [candidate], progress)
    kinds = plain_candidates(bundle, candidate.backend, candidate.precision)
    return open_first(bundle, kinds, progress)


def runnable_candidates(bundle: Bundle) -> list[Candidate]:
    """Each available backend with each graph for its target, same work first."""
    automatic_backends(found := survey())
    candidates = []
    for name in (name for name, device in found.items() if isinstance(device, str)):
        graphs = [g for g in bundle.manifest.graphs if BACKENDS[name].target in g.targets]
        own = [Candidate(name, graph) for graph in graphs]
        if short := bf16_candidates(bundle, name):
            # A CPU computes the FP16 graph in FP32, as one row of ONNX Runtime's shows.
            own = [short[0] if each.label == "fp16" else each for each in own]
        candidates += sorted(own, key=lambda each: bool(each.graph.shortcuts))
    return candidates


def open_deployed(
    bundle: Bundle, opened: ExitStack, skip: Skip, progress: Progress
) -> list[Contender]:
    contenders = []
    if not isinstance(reason := survey([CPU])[CPU], str):
        skip(f"{CPU}: {reason}")
    for candidate in runnable_candidates(bundle):
        try:
            backend = opened.enter_context(open_candidate(bundle, candidate, progress))
            contenders.append(Contender(backend, candidate))
        except (BackendError, ParityError) as error:
            skip(f"{candidate.backend} {candidate.label}: {error}")
            failure = error
    if not contenders:
        raise failure
    return contenders


def default_candidate(bundle: Bundle, progress: Progress) -> Candidate:
    """The one that counts when nothing is named."""
    contest = Contest(bundle, automatic_backends())
    return fastest_here(contest, DEFAULT_OPTIONS, progress) or contest.default[0]


def load_baseline(bundle: Bundle, model: str | None, skip: Skip) -> "Checkpoint | None":
    try:
        from edgecount.models.checkpoint import load_source

        return load_source(bundle.manifest.source, model)
    except (CheckpointError, ImportError, OSError) as error:
        if model is not None and isinstance(error, CheckpointError):
            raise
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        skip(f"{BASELINE}: " + (f"{missing} is not installed" if missing else first_line(error)))
        return None
