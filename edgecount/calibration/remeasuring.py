"""Measuring a bundle's approximate graphs again, since other settings make another drift."""

from dataclasses import dataclass

from msgspec.structs import replace

from edgecount.calibration.drift import Case, Drift, counts_of, measure_drifts
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.parity import LEAST_OBJECTS
from edgecount.runtime.checks.scene_check import SceneCheck
from edgecount.runtime.choice.candidates import BACKENDS, Candidate, open_first
from edgecount.runtime.errors import BackendError, ParityError
from edgecount.runtime.families.base import Pipeline
from edgecount.runtime.manifest import Graph, Manifest
from edgecount.runtime.predictor import Predictor
from edgecount.runtime.progress import Progress


@dataclass(frozen=True)
class Remeasured:
    graph: Graph
    drift: Drift | None = None
    is_within_budget: bool = False
    obstacle: str = ""
    """Why there is no drift."""

    @property
    def verdict(self) -> str:
        if self.drift is None:
            return f"set aside: {self.obstacle}"
        return "kept" if self.is_within_budget else "dropped: drifts too much"


def with_pipeline(manifest: Manifest, pipeline: Pipeline) -> Manifest:
    """No drift is known at other settings, so the approximate graphs are set aside."""
    graphs = [replace(g, drift=None) for g in (*manifest.graphs, *manifest.unmeasured_graphs)]
    return replace(
        manifest,
        pipeline=pipeline,
        graphs=[graph for graph in graphs if not graph.is_approximate],
        unmeasured_graphs=[graph for graph in graphs if graph.is_approximate],
    )


def remeasure(
    bundle: Bundle, exact: Predictor, cases: list[Case], progress: Progress
) -> list[Remeasured]:
    """Each of the unmeasured graphs, against the exact one and on the same backend."""
    name, budget = exact.backend.name, bundle.manifest.max_drift or 0
    runnable = bundle.unmeasured_graphs(BACKENDS[name].target)
    expected = counts_of(exact, cases) if runnable else []
    scenes = SceneCheck(exact, bundle.reference(), [graph.shortcuts for graph in runnable])

    def measured(graph: Graph) -> Remeasured:
        if graph not in runnable:
            return Remeasured(graph, obstacle=f"cannot be measured on {name}")
        if sum(expected) < LEAST_OBJECTS:
            return Remeasured(graph, obstacle=f"fewer than {LEAST_OBJECTS} objects to judge by")
        try:
            with open_first(bundle, [Candidate(name, graph)], progress) as backend:
                (drift,) = measure_drifts(
                    [exact.using(backend=backend)], cases, expected, budget, progress
                )
                on_scenes = scenes.drift(backend, graph.shortcuts)
        except (BackendError, ParityError) as error:
            return Remeasured(graph, obstacle=str(error))
        return Remeasured(replace(graph, scene_drift=on_scenes), drift, drift.keeps(budget))

    return [measured(graph) for graph in bundle.manifest.unmeasured_graphs]


def graph_fields(manifest: Manifest, remeasured: list[Remeasured]) -> dict[str, list[Graph]]:
    """The manifest's two lists of graphs, after `remeasure`."""
    kept = [
        replace(each.graph, drift=each.drift.share)
        for each in remeasured
        if each.drift and each.is_within_budget
    ]
    unmeasured = [each.graph for each in remeasured if each.drift is None]
    return {"graphs": manifest.graphs + kept, "unmeasured_graphs": unmeasured}
