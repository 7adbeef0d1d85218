"""Fitting a bundle to one site from true counts, judged by cross-validation. Needs no torch."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgecount.calibration.drift import Case, measure_drifts
from edgecount.evaluation.samples import Sample
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.engines.supply import EngineRequest
from edgecount.runtime.errors import BundleError, DataError, UsageError
from edgecount.runtime.families.base import Overrides
from edgecount.runtime.families.cltr import CltrPipeline
from edgecount.runtime.images import read_picture, upright_size
from edgecount.runtime.manifest import Graph, Manifest
from edgecount.runtime.progress import SILENT, Progress
from edgecount.runtime.selection import BACKENDS, open_backend, open_request

LEAST_PICTURES = 10
_SCALES = (0.25, 0.35, 0.5, 0.7, 1.0, 1.4, 2.0)
# Past this many pixels, enlarging would make counting too slow to be the answer.
_LONGEST_ENLARGED = 2800
_THRESHOLDS = np.arange(0.15, 0.65, 0.01).round(2).tolist()
_COUNT_SCALES = np.geomspace(0.2, 5, 401).round(4).tolist()

Settings = dict[str, float]
Table = tuple[list[Settings], NDArray[np.float64]]
"""Settings to choose from, the present ones first, and their counts as (settings, pictures)."""


@dataclass(frozen=True)
class Fit:
    class_name: str
    pictures: int
    settings: Settings
    before: float
    after: float
    """Mean absolute errors; after, each picture is counted with what the others chose."""

    @property
    def is_better(self) -> bool:
        return self.after < self.before


@dataclass(frozen=True)
class Calibration:
    fits: list[Fit]
    dropped: list[Graph]
    """Approximate graphs that are not known to keep their budget under the new settings."""


def calibrate(bundle: Bundle, samples: list[Sample], progress: Progress = SILENT) -> Calibration:
    """Fit each class, and store the fits that are better than what the bundle has."""
    pipeline = bundle.manifest.pipeline
    if pipeline.protocol:
        raise UsageError(f"{bundle.path}: follows the protocol {pipeline.protocol}, which is fixed")
    by_class: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        by_class[bundle.find_class(sample.name)[0]].append(sample)
    by_class = {name: own for name, own in by_class.items() if any(s.count for s in own)}
    if not by_class:
        raise DataError("every true count is 0, so there is nothing to fit")
    for name, own in by_class.items():
        if len(own) < LEAST_PICTURES:
            raise DataError(f"'{name}' has {len(own)} pictures; calibrate needs {LEAST_PICTURES}")
    tabulate = _tabulate_points if isinstance(pipeline, CltrPipeline) else _tabulate_density
    with open_backend(bundle.exact(), None, None, progress) as backend:
        fits = [
            _fit(name, *tabulate(bundle, backend, name, own, progress), [s.count for s in own])
            for name, own in by_class.items()
        ]
        if not (better := [fit for fit in fits if fit.is_better]):
            return Calibration(fits, [])
        graphs = bundle.manifest.graphs
        if pipeline.fixed_class:
            graphs = _still_within_budget(bundle, backend, better[0].settings, samples, progress)
    bundle.changed(_storing(bundle, better, graphs))
    kept = [(str(graph), graph.targets) for graph in graphs]
    return Calibration(fits, [g for g in bundle.manifest.graphs if (str(g), g.targets) not in kept])


def _fit(name: str, settings: list[Settings], counts: NDArray[Any], true: list[float]) -> Fit:
    errors = np.abs(counts - true)
    totals = errors.sum(axis=1)
    chosen_without = (totals[:, None] - errors).argmin(axis=0)
    after = errors[chosen_without, np.arange(len(true))].mean()
    return Fit(name, len(true), settings[totals.argmin()], float(errors[0].mean()), float(after))


def _tabulate_points(
    bundle: Bundle, backend: Backend, name: str, samples: list[Sample], progress: Progress
) -> Table:
    present = bundle.manifest.pipeline
    assert isinstance(present, CltrPipeline)
    longest = max(max(upright_size(sample.path)) for sample in samples)
    longest = min(longest, present.max_side or longest)
    affordable = [scale for scale in _SCALES if scale <= 1 or scale * longest <= _LONGEST_ENLARGED]
    scales = list(dict.fromkeys((present.scale, *affordable)))
    thresholds = list(dict.fromkeys((present.threshold, *_THRESHOLDS)))
    counts = np.empty((len(scales), len(thresholds), len(samples)))
    for index, sample in enumerate(progress.track("Counting at every scale", samples)):
        image = read_picture(sample.path)
        for row, scale in zip(counts, scales, strict=True):
            tiles = present.adjusted(Overrides(scale=scale)).cut(image)
            outputs = backend.run(tiles.inputs)
            for column, threshold in enumerate(thresholds):
                pipeline = present.adjusted(Overrides(threshold, scale=scale))
                if (scale, threshold) == (present.scale, present.threshold):
                    row[column, index] = pipeline.complete(image, tiles, outputs, backend.run).count
                elif pipeline.full_tiles(outputs).any():
                    # A setting that fills a tile is no good one, and costly to try.
                    row[column, index] = np.nan
                else:
                    row[column, index] = pipeline.decode(tiles, outputs).count
    settings = [{"scale": s, "threshold": t} for s in scales for t in thresholds]
    table = counts.reshape(len(settings), -1)
    usable = np.flatnonzero(np.isfinite(table).all(axis=1))
    return [settings[row] for row in usable], table[usable]


def _tabulate_density(
    bundle: Bundle, backend: Backend, name: str, samples: list[Sample], progress: Progress
) -> Table:
    pipeline, run = bundle.manifest.pipeline, backend.for_class(bundle.find_class(name)[1])
    raw = [
        pipeline.count(read_picture(sample.path), run).count
        for sample in progress.track(f"Counting {name}", samples)
    ]
    factors = [bundle.count_scale(name), *_COUNT_SCALES]
    return [{"count_scale": factor} for factor in factors], np.outer(factors, raw)


def _still_within_budget(
    bundle: Bundle, exact: Backend, settings: Settings, samples: list[Sample], progress: Progress
) -> list[Graph]:
    """Another scale and threshold make another drift. It is measured against the exact graph."""
    if (budget := bundle.manifest.max_drift) is None:
        return bundle.manifest.graphs
    pipeline = msgspec.structs.replace(bundle.manifest.pipeline, **settings)
    cases = [Case(sample.path) for sample in samples]
    expected = [pipeline.count(read_picture(case.path), exact.run).count for case in cases]
    kept = list(bundle.exact().manifest.graphs)
    # A graph for another kind of device would be measured wrongly here, and so is not kept.
    for graph in bundle.approximate_graphs(BACKENDS[exact.name].target):
        tiling = pipeline.with_tiling(graph.shortcuts.tiling)
        with open_request(bundle, exact.name, EngineRequest(graph=graph), progress) as backend:
            (drift,) = measure_drifts(backend, [tiling], cases, expected, budget, progress)
        if drift.keeps(budget):
            kept.append(msgspec.structs.replace(graph, drift=drift.share))
    return kept


def _storing(
    bundle: Bundle, fits: list[Fit], graphs: list[Graph]
) -> Callable[[Manifest], dict[str, Any]]:
    settings = {fit.class_name: fit.settings for fit in fits}

    def change(now: Manifest) -> dict[str, Any]:
        if (now.pipeline, now.graphs) != (bundle.manifest.pipeline, bundle.manifest.graphs):
            raise BundleError(f"{bundle.path}: was changed meanwhile; repeat the command")
        replace = msgspec.structs.replace
        return {
            "pipeline": replace(now.pipeline, **settings.get(now.pipeline.fixed_class or "", {})),
            "classes": [replace(entry, **settings.get(entry.name, {})) for entry in now.classes],
            "graphs": graphs,
        }

    return change
