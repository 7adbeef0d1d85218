"""What `bench` compares: PyTorch, each of the bundle's graphs on each backend, and the peers."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

from edgecount.runtime.backends.base import Backend
from edgecount.runtime.backends.onnx_runtime import CPU
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.choice.candidates import (
    BACKENDS,
    Candidate,
    automatic_backends,
    open_first,
    plain_candidates,
    survey,
)
from edgecount.runtime.errors import BackendError, CheckpointError, ParityError, first_line
from edgecount.runtime.manifest import Graph
from edgecount.runtime.progress import SILENT, Progress

if TYPE_CHECKING:
    from edgecount.models.checkpoint import Checkpoint

BASELINE = "pytorch"

Skip = Callable[[str], None]
"""Takes the reason why there is no row for something."""


@dataclass(frozen=True, eq=False)
class Contender:
    backend: Backend
    graph: Graph | None = None
    """None for PyTorch and the peers."""

    def __str__(self) -> str:
        return f"{self.backend.name} {self.graph or self.backend.precision}"


def open_graph(bundle: Bundle, name: str, graph: Graph, progress: Progress = SILENT) -> Backend:
    """An exact graph is asked for by its precision, which allows a weakly typed engine."""
    if graph.is_approximate:
        return open_first(bundle, [Candidate(name, graph)], progress)
    return open_first(bundle, plain_candidates(bundle, name, graph.precision), progress)


def runnable_graphs(bundle: Bundle) -> list[tuple[str, Graph]]:
    """Each available backend's name with each graph for its target, same work first."""
    automatic_backends(found := survey())
    return [
        (name, graph)
        for name, device in found.items()
        for graph in sorted(bundle.manifest.graphs, key=lambda graph: bool(graph.shortcuts))
        if isinstance(device, str) and BACKENDS[name].target in graph.targets
    ]


def open_deployed(
    bundle: Bundle, opened: ExitStack, skip: Skip, progress: Progress
) -> list[Contender]:
    contenders = []
    if not isinstance(reason := survey([CPU])[CPU], str):
        skip(f"{CPU}: {reason}")
    for name, graph in runnable_graphs(bundle):
        try:
            backend = opened.enter_context(open_graph(bundle, name, graph, progress))
            contenders.append(Contender(backend, graph))
        except (BackendError, ParityError) as error:
            skip(f"{name} {graph}: {error}")
            failure = error
    if not contenders:
        raise failure
    return contenders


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
