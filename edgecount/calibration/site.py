"""Fitting a bundle to one site from true counts, judged by cross-validation. Needs no torch."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from edgecount.calibration.remeasuring import Remeasured, graph_fields, remeasure, with_pipeline
from edgecount.evaluation.samples import Sample
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.errors import BundleError, DataError, UsageError
from edgecount.runtime.families.base import Overrides
from edgecount.runtime.families.cltr import CltrPipeline
from edgecount.runtime.images import read_picture, upright_size
from edgecount.runtime.manifest import Manifest
from edgecount.runtime.progress import SILENT, Progress
from edgecount.runtime.selection import open_backend

LEAST_PICTURES = 10
_SCALES = (0.25, 0.35, 0.5, 0.7, 1.0, 1.4, 2.0)
# Past this many pixels, enlarging would make counting too slow to be the answer.
_LONGEST_ENLARGED = 2800
_THRESHOLDS = np.arange(0.15, 0.65, 0.01).round(2).tolist()
_COUNT_SCALES = np.geomspace(0.2, 5, 401).round(4).tolist()

Settings = dict[str, float]


@dataclass(frozen=True)
class Table:
    settings: list[Settings]
    """Those to choose from, the present ones first."""
    counts: NDArray[np.float64]
    """(settings, pictures)"""
    low_counts: int = 0
    """How many of the counts at the present settings may be low."""


@dataclass(frozen=True)
class Fit:
    class_name: str
    pictures: int
    settings: Settings
    before: float
    after: float
    """Mean absolute errors; after, each picture is counted with what the others chose."""
    low_counts: int
    """How many of the counts behind `before` may be low."""

    @property
    def is_better(self) -> bool:
        return self.after < self.before


@dataclass(frozen=True)
class Calibration:
    fits: list[Fit]
    graphs: list[Remeasured]
    """The approximate graphs whose drift was not known at the settings that now hold."""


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
            _fit(name, tabulate(bundle, backend, name, own, progress), [s.count for s in own])
            for name, own in by_class.items()
        ]
        better, manifest = [fit for fit in fits if fit.is_better], bundle.manifest
        # A factor on a class's count changes no drift, but another scale or threshold does.
        if better and pipeline.fixed_class:
            manifest = with_pipeline(manifest, replace(pipeline, **better[0].settings))
        pictures = [sample.path for sample in samples]
        graphs = remeasure(Bundle(bundle.path, manifest), backend, pictures, progress)
    if better or any(graph.drift for graph in graphs):
        fields = {"pipeline": manifest.pipeline, **graph_fields(manifest, graphs)}
        bundle.changed(_storing(bundle, better, fields))
    return Calibration(fits, graphs)


def _fit(name: str, table: Table, true: list[float]) -> Fit:
    errors = np.abs(table.counts - true)
    totals = errors.sum(axis=1)
    chosen_without = (totals[:, None] - errors).argmin(axis=0)
    after = errors[chosen_without, np.arange(len(true))].mean()
    best, before = table.settings[totals.argmin()], errors[0].mean()
    return Fit(name, len(true), best, float(before), float(after), table.low_counts)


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
    low_counts = 0
    for index, sample in enumerate(progress.track("Counting at every scale", samples)):
        image = read_picture(sample.path)
        for row, scale in zip(counts, scales, strict=True):
            tiles = present.adjusted(Overrides(scale=scale)).cut(image)
            outputs = backend.run(tiles.inputs)
            for column, threshold in enumerate(thresholds):
                pipeline = present.adjusted(Overrides(threshold, scale=scale))
                if (scale, threshold) == (present.scale, present.threshold):
                    found = pipeline.complete(image, tiles, outputs, backend.run)
                    row[column, index] = found.count
                    low_counts += found.may_be_low
                elif pipeline.full_tiles(outputs).any():
                    # A setting that fills a tile is no good one, and costly to try.
                    row[column, index] = np.nan
                else:
                    row[column, index] = pipeline.decode(tiles, outputs).count
    settings = [{"scale": s, "threshold": t} for s in scales for t in thresholds]
    table = counts.reshape(len(settings), -1)
    usable = np.flatnonzero(np.isfinite(table).all(axis=1))
    return Table([settings[row] for row in usable], table[usable], low_counts)


def _tabulate_density(
    bundle: Bundle, backend: Backend, name: str, samples: list[Sample], progress: Progress
) -> Table:
    pipeline, run = bundle.manifest.pipeline, backend.for_class(bundle.find_class(name)[1])
    raw = [
        pipeline.count(read_picture(sample.path), run).count
        for sample in progress.track(f"Counting {name}", samples)
    ]
    factors = [bundle.count_scale(name), *_COUNT_SCALES]
    return Table([{"count_scale": factor} for factor in factors], np.outer(factors, raw))


def _storing(
    bundle: Bundle, fits: list[Fit], fields: dict[str, Any]
) -> Callable[[Manifest], dict[str, Any]]:
    """The change that stores `fields` and the fits of single classes."""
    settings = {fit.class_name: fit.settings for fit in fits}

    def change(now: Manifest) -> dict[str, Any]:
        if any(getattr(now, name) != getattr(bundle.manifest, name) for name in fields):
            raise BundleError(f"{bundle.path}: was changed meanwhile; repeat the command")
        classes = [replace(entry, **settings.get(entry.name, {})) for entry in now.classes]
        return fields | {"classes": classes}

    return change
