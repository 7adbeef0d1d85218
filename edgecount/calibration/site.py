"""Fitting a bundle to one site from true counts, judged by cross-validation. Needs no torch."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from edgecount.calibration.drift import Case
from edgecount.calibration.remeasuring import Remeasured, graph_fields, remeasure, with_pipeline
from edgecount.evaluation.samples import Sample
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.errors import BundleError, DataError, UsageError
from edgecount.runtime.families.base import Settings
from edgecount.runtime.images import read_picture, upright_size
from edgecount.runtime.manifest import Manifest
from edgecount.runtime.predictor import Predictor
from edgecount.runtime.progress import SILENT, Progress
from edgecount.runtime.selection import open_backend

LEAST_PICTURES = 10
_COUNT_SCALES = np.geomspace(0.2, 5, 401).round(4).tolist()


@dataclass(frozen=True)
class Fit:
    class_name: str
    """Or several, for settings that they share."""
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
    low_counts: int
    """How many of the counts at the earlier settings may be low."""
    graphs: list[Remeasured]
    """The approximate graphs whose drift was not known at the settings that now hold."""


def calibrate(bundle: Bundle, samples: list[Sample], progress: Progress = SILENT) -> Calibration:
    """Fit the family's settings, then a density's scale for each class. Better fits are stored."""
    manifest, pipeline = bundle.manifest, bundle.manifest.pipeline
    if pipeline.protocol:
        raise UsageError(f"{bundle.path}: follows the protocol {pipeline.protocol}, which is fixed")
    bundle.check_changeable()
    cases, true = _usable(bundle, samples)
    names = np.array([case.class_name for case in cases])
    with open_backend(bundle.exact(), None, None, progress) as backend:
        predictor = Predictor(pipeline, manifest.classes, backend)
        settings, counts, low_counts = _tabulate(predictor, cases, progress)
        fits, chosen, scales = [], 0, dict[str, Settings]()
        if settings[0]:
            label = ", ".join(dict.fromkeys(names))
            fits.append(fit := _fit(label, settings, counts, true, cases))
            if fit.is_better:
                chosen = settings.index(fit.settings)
                # Another tiling or threshold changes the drift, which a factor does not.
                manifest = with_pipeline(manifest, replace(pipeline, **fit.settings))
        for name in dict.fromkeys(map(str, names)) if "density" in pipeline.gives else ():
            own, present = names == name, bundle.find_class(name).count_scale
            factors = [{"count_scale": factor} for factor in (present, *_COUNT_SCALES)]
            table = np.outer((present, *_COUNT_SCALES), counts[chosen, own] / present)
            own_cases = [case for case in cases if case.class_name == name]
            fits.append(fit := _fit(name, factors, table, true[own], own_cases))
            scales |= {name: fit.settings} if fit.is_better else {}
        changed = Bundle(bundle.path, manifest)
        graphs = remeasure(changed, predictor.using(pipeline=manifest.pipeline), cases, progress)
    if any(fit.is_better for fit in fits) or any(graph.drift for graph in graphs):
        fields = {"pipeline": manifest.pipeline, **graph_fields(manifest, graphs)}
        bundle.changed(_storing(bundle, scales, fields))
    return Calibration(fits, low_counts, graphs)


def _usable(bundle: Bundle, samples: list[Sample]) -> tuple[list[Case], NDArray[np.float64]]:
    """The pictures of the classes that occur at all, and their true counts."""
    by_class: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        by_class[bundle.find_class(sample.name).name].append(sample)
    by_class = {name: own for name, own in by_class.items() if any(s.count for s in own)}
    if not by_class:
        raise DataError("every true count is 0, so there is nothing to fit")
    for name, own in by_class.items():
        if len(own) < LEAST_PICTURES:
            raise DataError(f"'{name}' has {len(own)} pictures; calibrate needs {LEAST_PICTURES}")
    cases = [Case(sample.path, name) for name, own in by_class.items() for sample in own]
    return cases, np.array([sample.count for own in by_class.values() for sample in own], float)


def _tabulate(
    present: Predictor, cases: list[Case], progress: Progress
) -> tuple[list[Settings], NDArray[np.float64], int]:
    """Usable settings, the present ones first; counts (settings, cases); how many may be low."""
    columns: dict[Path, list[int]] = defaultdict(list)
    for column, case in enumerate(cases):
        columns[case.path].append(column)
    groups = present.pipeline.site_settings(max(max(upright_size(path)) for path in columns))
    tried = [
        [present.using(pipeline=replace(present.pipeline, **s)) for s in group] for group in groups
    ]
    found: dict[Predictor, list[float]] = {p: [np.nan] * len(cases) for row in tried for p in row}
    low_counts = 0
    for path, own in progress.track("Counting", list(columns.items())):
        image, names = read_picture(path), {cases[column].class_name for column in own}
        for group in tried:
            tiles = group[0].prepare(image)
            for one_pass in present.passes(sorted(names)):
                outputs = present.infer(one_pass, tiles.inputs)
                for predictor in group:
                    # Another setting that fills a tile is no good one, and costly to try.
                    is_present = predictor is tried[0][0]
                    for r in predictor.decode(one_pass, tiles, outputs, may_look_again=is_present):
                        low_counts += is_present and r.may_be_low
                        for column in (c for c in own if cases[c].class_name == r.class_name):
                            is_usable = is_present or not r.may_be_low
                            found[predictor][column] = r.count if is_usable else np.nan
    settings, table = [s for group in groups for s in group], np.array(list(found.values()))
    usable = np.flatnonzero(np.isfinite(table).all(axis=1))
    return [settings[row] for row in usable], table[usable], low_counts


def _fit(
    name: str,
    settings: list[Settings],
    counts: NDArray[np.float64],
    true: NDArray[np.float64],
    cases: list[Case],
) -> Fit:
    """By leave-one-out cross-validation. `counts` is (settings, cases)."""
    _, pictures = np.unique([str(case.path) for case in cases], return_inverse=True)
    errors = np.stack([np.bincount(pictures, row) for row in np.abs(counts - true)])
    totals = errors.sum(axis=1)
    chosen_without = (totals[:, None] - errors).argmin(axis=0)
    after = errors[chosen_without, np.arange(errors.shape[1])].sum() / len(cases)
    best = settings[totals.argmin()]
    return Fit(name, errors.shape[1], best, float(totals[0] / len(cases)), float(after))


def _storing(
    bundle: Bundle, by_class: dict[str, Settings], fields: dict[str, Any]
) -> Callable[[Manifest], dict[str, Any]]:
    """The change that stores `fields` and the fits of single classes."""

    def change(now: Manifest) -> dict[str, Any]:
        if any(getattr(now, name) != getattr(bundle.manifest, name) for name in fields):
            raise BundleError(f"{bundle.path}: was changed meanwhile; repeat the command")
        classes = [replace(entry, **by_class.get(entry.name, {})) for entry in now.classes]
        return fields | {"classes": classes}

    return change
