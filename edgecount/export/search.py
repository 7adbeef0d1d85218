"""Searching for cheaper graphs and tilings whose drift stays inside a budget."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_graphsurgeon as gs

from edgecount.calibration.cases import Cases
from edgecount.calibration.drift import Drift, calibration_rows, measure_drifts
from edgecount.calibration.folding import fold_first_convolutions
from edgecount.calibration.half_precision import to_fp16
from edgecount.calibration.interpreter import Interpreter
from edgecount.calibration.layers import gather_statistics
from edgecount.calibration.quantiser import Quantiser
from edgecount.calibration.schemes import SCHEMES
from edgecount.calibration.sensitivity import least_sensitive, rank_layers
from edgecount.calibration.work import graph_work
from edgecount.export.graphs import Network, write_graph
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.backends.onnx_runtime import open_on_cpu
from edgecount.runtime.bundle import Reference
from edgecount.runtime.checks.parity import Differences, judge
from edgecount.runtime.checks.scene_check import SceneCheck
from edgecount.runtime.errors import NonFiniteError, ParityError
from edgecount.runtime.families.base import take_rows
from edgecount.runtime.manifest import Shortcuts
from edgecount.runtime.predictor import Predictor
from edgecount.runtime.progress import Progress

Tiling = dict[str, int | float]

# The shares of the layers' work that stay in float, tried in turn.
_FLOAT_SHARES = (0.02, 0.1, 0.25, 0.45, 0.7)
# A tiling has to save this much on the pictures, or they say nothing about its drift.
_LEAST_SAVING = 0.1
_KEPT_PER_TARGET = 3
_LEAST_RANKED = 4
_FLOAT_PRECISION = {"cpu": "fp32", "gpu": "fp16"}


@dataclass(frozen=True, eq=False)
class Trial:
    target: str
    precision: str
    shortcuts: Shortcuts
    float_share: float | None
    """INT8: of the layers' work, the share that may stay in float."""
    work: float
    """Multiplications as a share of the exact graph's; one in INT8 counts as half."""
    drift: Drift
    is_within_budget: bool
    path: Path
    reference: Reference
    parity: Differences | None
    """None unless the trial passed."""

    @property
    def passed(self) -> bool:
        return self.parity is not None

    @property
    def verdict(self) -> str:
        if self.passed:
            return "within the budget"
        return "fails the check of raw outputs" if self.is_within_budget else "drifts too much"


class Search:
    """Tries graphs on the held-out pictures, writing each into `folder`."""

    def __init__(
        self,
        exact: Network,
        pytorch: Predictor,
        cases: Cases,
        counts: list[float],
        budget: float,
        folder: Path,
        progress: Progress,
    ) -> None:
        self.trials: list[Trial] = []
        self._pytorch, self._pipeline = pytorch, pytorch.pipeline
        self._cases, self._counts = cases, counts
        self._budget, self._folder, self._progress = budget, folder, progress
        self._reference, self._row = exact.reference, take_rows(exact.reference.inputs, [0])
        self._exact_work = graph_work(exact.graph, self._row) * self._tiles({})

    def cheaper_tilings(self) -> list[Tiling]:
        """One for each number of tiles."""
        most, found = (1 - _LEAST_SAVING) * self._tiles({}), []
        for tiling in self._pipeline.tiling_shortcuts:
            if (tiles := self._tiles(tiling)) <= most:
                most = (1 - _LEAST_SAVING) * tiles
                found.append(tiling)
        return found

    def try_float(self, network: Network, tilings: list[Tiling]) -> list[Tiling]:
        """Returns the tilings that keep the budget in FP32."""
        if tilings := self._try(network, network.graph, "cpu", None, tilings):
            self._try(network, to_fp16(network.graph), "gpu", None, tilings)
        return tilings

    def try_int8(self, network: Network, tilings: list[Tiling]) -> None:
        """Leave more and more of the worst layers in float, until each tiling keeps the budget."""
        pipeline, cases = self._pipeline, self._cases.calibration
        with self._progress.bar("Measuring ranges"):
            statistics = gather_statistics(network.graph, calibration_rows(self._pytorch, cases))
        some = cases[:: -(-len(cases) // max(pipeline.default_batch, _LEAST_RANKED))]
        for target, scheme in SCHEMES.items():
            with self._progress.bar("Ranking the layers"):
                quantiser = Quantiser(network.graph, statistics, scheme)
                ranking = rank_layers(quantiser, pipeline, calibration_rows(self._pytorch, some, 1))
            left = tilings
            for share in _FLOAT_SHARES:
                graph = quantiser.quantised(least_sensitive(ranking, share))
                graph = to_fp16(graph) if target == "gpu" else fold_first_convolutions(graph)
                passed = self._try(network, graph, target, share, left)
                if not (left := [tiling for tiling in left if tiling not in passed]):
                    break

    def best(self) -> list[Trial]:
        """Per target the cheapest few, among them one in float: INT8 is not faster everywhere."""
        kept: list[Trial] = []
        for target in SCHEMES:
            passed = [trial for trial in self.trials if trial.passed and trial.target == target]
            passed.sort(key=lambda trial: trial.work)
            in_float = [trial for trial in passed if trial.precision != "int8"][:1]
            kept += (in_float + [t for t in passed if t not in in_float])[:_KEPT_PER_TARGET]
        return kept

    def scene_drifts(self, trials: list[Trial]) -> dict[Trial, float]:
        """On the generated scenes, for a device to compare its own with."""
        scenes, found = (
            SceneCheck(self._pytorch, self._reference, [t.shortcuts for t in trials]),
            {},
        )
        for trial in self._progress.track("Counting generated scenes", trials):
            graph, batch = gs.import_onnx(onnx.load(trial.path)), self._pipeline.default_batch
            with _running(graph, trial.path, trial.target, trial.precision, batch) as backend:
                found[trial] = scenes.drift(backend, trial.shortcuts)
        return found

    def _tiling(self, backend: Backend, tiling: Tiling) -> Predictor:
        return self._pytorch.using(pipeline=self._pipeline.with_tiling(tiling), backend=backend)

    def _try(
        self,
        network: Network,
        graph: gs.Graph,
        target: str,
        float_share: float | None,
        tilings: list[Tiling],
    ) -> list[Tiling]:
        precision = _FLOAT_PRECISION[target] if float_share is None else "int8"
        path = self._folder / f"trial-{len(self.trials)}.onnx"
        write_graph(graph, path)
        with _running(graph, path, target, precision, self._pipeline.default_batch) as backend:
            drifts = measure_drifts(
                [self._tiling(backend, tiling) for tiling in tilings],
                self._cases.held_out,
                self._counts,
                self._budget,
                self._progress,
            )
            passed = [
                t for t, drift in zip(tilings, drifts, strict=True) if drift.keeps(self._budget)
            ]
            parity = self._parity(backend, network) if passed else None
        work = graph_work(graph, self._row) / self._exact_work
        self.trials += [
            Trial(
                target=target,
                precision=precision,
                shortcuts=Shortcuts(tiling, network.shortcut),
                float_share=float_share,
                work=work * self._tiles(tiling),
                drift=drift,
                is_within_budget=tiling in passed,
                path=path,
                reference=network.reference,
                parity=parity if tiling in passed else None,
            )
            for tiling, drift in zip(tilings, drifts, strict=True)
        ]
        if parity is None:
            path.unlink()
        return [] if parity is None else passed

    def _parity(self, backend: Backend, network: Network) -> Differences | None:
        """A graph that would fail the device's check is of no use, whatever its drift."""
        pipeline, reference = self._pipeline, network.reference
        try:
            measured = pipeline.differences(reference.outputs, backend.run(reference.inputs))
            return judge(pipeline, backend.precision, [measured])
        except (ParityError, NonFiniteError):
            return None

    def _tiles(self, tiling: Tiling) -> int:
        pipeline = self._pipeline.with_tiling(tiling)
        return sum(pipeline.tile_count(size) for size in self._cases.held_out_sizes)


@contextmanager
def _running(
    graph: gs.Graph, path: Path, target: str, precision: str, batch: int
) -> Iterator[Backend]:
    if target == "gpu":
        with Interpreter(graph, precision) as emulated:
            yield emulated
    else:
        with open_on_cpu(path, precision, batch) as backend:
            yield backend
