"""Fitting a bundle to one site from true counts, and taking a fit back. Needs no torch."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from edgecount.calibration.drift import Case
from edgecount.calibration.fitting import Correction, Counted, Fit, best_fits, corrections_to_store
from edgecount.calibration.remeasuring import Remeasured, graph_fields, remeasure, with_pipeline
from edgecount.labels import fingerprints
from edgecount.labels.samples import Sample
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.choice.selection import open_backend
from edgecount.runtime.errors import BundleError, DataError, UsageError
from edgecount.runtime.families.base import Settings
from edgecount.runtime.images import Pixels, read_picture, upright_size
from edgecount.runtime.manifest import BeforeFit, Manifest
from edgecount.runtime.predictor import Predictor
from edgecount.runtime.progress import SILENT, Progress

LEAST_PICTURES = 10

_Truth = dict[Path, dict[str, float]]
"""By picture, in order of time, and by class."""


@dataclass(frozen=True)
class Calibration:
    fits: list[Fit]
    stored: list[Correction]
    unlabelled: list[str]
    """The classes for whose sake the settings that all classes share were not fitted."""
    work: float
    """The pixels that the network now takes for these pictures, as a factor on those before."""
    low_counts: int
    """How many of the counts at the earlier settings may be low."""
    graphs: list[Remeasured]
    """The approximate graphs whose drift was not known at the settings that now hold."""


def calibrate(bundle: Bundle, samples: list[Sample], progress: Progress = SILENT) -> Calibration:
    """`samples` are in order of time. Only what they bear out of a fit is stored."""
    manifest, pipeline = bundle.manifest, bundle.manifest.pipeline
    if pipeline.protocol:
        raise UsageError(f"{bundle.path}: follows the protocol {pipeline.protocol}, which is fixed")
    bundle.check_changeable()
    truth = _usable(bundle, samples)
    groups = pipeline.site_settings(max(max(upright_size(path)) for path in truth))
    unlabelled = sorted(set(bundle.classes).difference(*truth.values())) if groups[1:] else []
    with open_backend(bundle.exact(), None, None, progress) as backend:
        predictor = Predictor(pipeline, manifest.classes, backend)
        groups = [[pipeline.fitted]] if unlabelled else groups
        settings, classes, low_counts = tabulate(predictor, groups, truth, progress)
        fits = best_fits(classes, settings)
        stored = corrections_to_store(fits)
        if stored and stored[0].settings:
            # Another tiling or threshold changes the drift, which a factor does not.
            manifest = with_pipeline(manifest, replace(pipeline, **stored[0].settings))
        cases = [Case(path, name) for path, counts in truth.items() for name in counts]
        fitted = predictor.using(pipeline=manifest.pipeline)
        graphs = remeasure(Bundle(bundle.path, manifest), fitted, cases, progress)
        sample = read_picture(next(iter(truth)))
        work = _pixels(fitted, sample) / _pixels(predictor, sample)
    if stored or any(graph.drift for graph in graphs):
        fields = {"pipeline": manifest.pipeline, **graph_fields(manifest, graphs)}
        _store(bundle, stored, fields, fingerprints.packed(truth))
    return Calibration(fits, stored, unlabelled, work, low_counts, graphs)


def undo(bundle: Bundle) -> Bundle:
    """Take back the last stored fit."""

    def change(now: Manifest) -> dict[str, Any]:
        if not now.before_fits:
            raise UsageError(
                f"{bundle.path}: holds no fit to undo; an export into a new folder has the "
                "model's own settings"
            )
        *earlier, before = now.before_fits
        if before.settings != now.pipeline.fitted:
            now = with_pipeline(now, replace(now.pipeline, **before.settings))
            # Their drift holds for the classes of that time.
            if before.graphs and before.count_scales.keys() == {c.name for c in now.classes}:
                now = replace(now, graphs=before.graphs, unmeasured_graphs=before.unmeasured_graphs)
        classes = [
            replace(c, count_scale=before.count_scales.get(c.name, 1.0)) for c in now.classes
        ]
        fields = {name: getattr(now, name) for name in ("pipeline", "graphs", "unmeasured_graphs")}
        return fields | {"classes": classes, "before_fits": earlier}

    return bundle.changed(change)


def _usable(bundle: Bundle, samples: list[Sample]) -> _Truth:
    """The true counts of the classes that occur at all."""
    names = [bundle.find_class(sample.name).name for sample in samples]
    occurring = {name for name, sample in zip(names, samples, strict=True) if sample.count}
    if not occurring:
        raise DataError("every true count is 0, so there is nothing to fit")
    for name in sorted(occurring):
        if (pictures := names.count(name)) < LEAST_PICTURES:
            raise DataError(f"'{name}' has {pictures} pictures; calibrate needs {LEAST_PICTURES}")
    truth: _Truth = defaultdict(dict)
    for name, sample in zip(names, samples, strict=True):
        if name in occurring:
            truth[sample.path][name] = sample.count
    return truth


def tabulate(
    present: Predictor, groups: list[list[Settings]], truth: _Truth, progress: Progress = SILENT
) -> tuple[list[Settings], list[Counted], int]:
    """The usable settings, the present ones first; the counts; how many of those may be low."""
    tried = [
        [present.using(pipeline=replace(present.pipeline, **s)) for s in group] for group in groups
    ]
    found: dict[str, dict[Predictor, list[float]]] = defaultdict(lambda: defaultdict(list))
    low_counts = 0
    for path, counts in progress.track("Counting", list(truth.items())):
        image = read_picture(path)
        for group in tried:
            first_look = group[0].first_look(image)
            for one_pass in present.passes(counts):
                outputs = present.infer(one_pass, first_look.inputs)
                tiles, outputs = group[0].settled(one_pass, first_look, outputs)
                looks = present.further_looks(one_pass)
                for predictor in group:
                    # Another setting that fills a tile is no good one, and costly to try.
                    is_present = predictor is tried[0][0]
                    run = looks if is_present or not present.pipeline.tiles_can_fill else None
                    for r in predictor.decode_with(one_pass, tiles, outputs, run):
                        low_counts += is_present and r.may_be_low
                        is_usable = is_present or not r.may_be_low
                        found[r.class_name][predictor].append(r.count if is_usable else np.nan)
    tables = {name: np.array(list(rows.values()), float) for name, rows in found.items()}
    usable = np.flatnonzero(np.isfinite(np.hstack(list(tables.values()))).all(axis=1))
    classes = [
        Counted(
            entry.name,
            np.flatnonzero([entry.name in counts for counts in truth.values()]),
            np.array([counts[entry.name] for counts in truth.values() if entry.name in counts]),
            tables[entry.name][usable],
            entry.count_scale if present.pipeline.sums_density else None,
        )
        for entry in present.classes
        if entry.name in tables
    ]
    settings = [s for group in groups for s in group]
    return [settings[row] for row in usable], classes, low_counts


def _store(
    bundle: Bundle, fits: list[Correction], fields: dict[str, Any], fitted_on: bytes
) -> None:
    scales = {name: scale for fit in fits for name, scale in fit.count_scales.items()}

    def change(now: Manifest) -> dict[str, Any]:
        if any(getattr(now, name) != getattr(bundle.manifest, name) for name in fields):
            raise BundleError(f"{bundle.path}: was changed meanwhile; repeat the command")
        before = BeforeFit(
            settings=now.pipeline.fitted,
            count_scales={entry.name: entry.count_scale for entry in now.classes},
            graphs=now.graphs,
            unmeasured_graphs=now.unmeasured_graphs,
            fitted_on=fitted_on,
        )
        classes = [replace(c, count_scale=scales.get(c.name, c.count_scale)) for c in now.classes]
        return fields | {"classes": classes, "before_fits": now.before_fits + [before] * bool(fits)}

    bundle.changed(change)


def _pixels(predictor: Predictor, picture: Pixels) -> int:
    tiles = predictor.first_look(picture)
    if predictor.pipeline.ladder(tiles.original_size):
        (one_pass,) = predictor.passes()
        tiles, _ = predictor.settled(one_pass, tiles, predictor.infer(one_pass, tiles.inputs))
    return tiles.inputs["tiles"].size
