"""Scoring a bundle on labelled pictures."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgecount.evaluation.errors import Errors, Tolerance
from edgecount.evaluation.metrics import Localisation, count_hits
from edgecount.labels import fingerprints
from edgecount.labels.layouts import Dataset
from edgecount.labels.samples import (
    PEOPLE,
    Sample,
    check_spelling,
    for_single_class,
    with_boxes,
)
from edgecount.runtime.bundle import Bundle, matching_class
from edgecount.runtime.counter import Counter
from edgecount.runtime.counting import started_ahead
from edgecount.runtime.errors import DataError, UnknownClassError
from edgecount.runtime.families.base import Pipeline
from edgecount.runtime.files import replacing
from edgecount.runtime.images import time_order
from edgecount.runtime.manifest import class_key
from edgecount.runtime.progress import SILENT, Progress

USUAL_TOLERANCE = Tolerance(10, is_percent=True)

_BOX_RULE = "half box diagonal"
# Each rule's distances in pixels; a rule with several reports their mean.
_DISTANCES = {"4 px": [4], "8 px": [8]}
_UCF_QNRF_DISTANCES = {"1 to 100 px": list(range(1, 101))}


class Scored(msgspec.Struct, rename={"class_name": "class"}):
    source: str
    class_name: str
    true: float
    predicted: float
    may_be_low: bool
    seen_in: str | None
    """Either "training" or "calibration", if the bundle has learnt from this picture."""
    doubt: str | None = None

    @property
    def error(self) -> float:
        return self.predicted - self.true


@dataclass(frozen=True)
class Evaluation(Errors):
    """Its own figures are over all pictures and classes."""

    layout: str
    split: str
    backend: str
    precision: str
    shortcuts: str
    protocol: str | None
    tolerance: str
    classes: dict[str, Errors]
    unseen: Errors | None
    """Without the pictures that the bundle has learnt from, if that leaves some but not all."""
    localisation: dict[str, Localisation]
    """By the distance within which a point is a hit; empty for density models or bare counts."""
    pictures: list[Scored]
    """Worst first."""


@dataclass(frozen=True)
class Selection:
    layout: str
    split: str
    samples: list[Sample]
    """In order of time, as far as their names tell."""


def select(
    bundle: Bundle, dataset: Dataset, split: str | None, classes: Sequence[str] = ()
) -> Selection:
    """The samples to score, each under the name that the bundle has for its class.

    With `classes`, the labels of all others are left out.
    """
    split, samples = dataset.split(split) if split else dataset.split("test", "val", "all")
    wanted = [bundle.find_class(name).name for name in classes]
    if bundle.manifest.pipeline.fixed_classes == (PEOPLE,):
        words = {class_key(name) for name in classes} & {sample.name for sample in samples}
        samples = for_single_class(samples, PEOPLE, dataset.root, words)
    else:
        samples = _named(bundle, samples, wanted, dataset.root)
    return Selection(dataset.layout, split, sorted(samples, key=lambda s: time_order(s.path)))


def _named(bundle: Bundle, samples: list[Sample], wanted: list[str], root: Path) -> list[Sample]:
    pipeline = bundle.manifest.pipeline
    if pipeline.protocol == "pucpr":
        samples = [replace(sample, name="vehicles") for sample in samples]
    labelled = {sample.name for sample in samples} - {""}
    own = {n: found.name for n in labelled if (found := matching_class(bundle.manifest.classes, n))}
    if (unknown := sorted(labelled - own.keys())) and not wanted:
        adding = shlex.join(["edgecount", "classes", str(bundle.path), "--add", ",".join(unknown)])
        advice = (
            f": {', '.join(unknown)}; name the others with --class"
            if pipeline.fixed_classes
            else f"; add them with {adding}"
        )
        raise UnknownClassError(f"{root}: has classes that {bundle.path} lacks{advice}")
    for name in own:
        check_spelling(name, labelled - own.keys(), root)
    named: dict[tuple[Path, str], Sample] = {}
    for sample in samples:
        if sample.count and not sample.name and len(bundle.classes) > 1:
            raise DataError(f"{sample.path}: has a count but no class, and the bundle has several")
        if sample.name in own:
            name = own[sample.name]
            if (sample.path, name) in named:
                raise DataError(f"{sample.path}: has labels of '{name}' under two names; keep one")
            named[sample.path, name] = replace(sample, name=name)
    for sample in samples:
        # A picture of nothing is a true zero for every class.
        for name in () if sample.name else wanted or bundle.classes:
            named.setdefault((sample.path, name), replace(sample, name=name))
        # Whoever draws objects for a model with fixed classes draws them all.
        for name in bundle.classes if pipeline.fixed_classes and sample.points is not None else ():
            named.setdefault((sample.path, name), with_boxes(sample.path, name, []))
    if absent := set(wanted) - {name for _, name in named}:
        raise DataError(f"{root}: has no labels of '{min(absent)}'")
    return [sample for sample in named.values() if not wanted or sample.name in wanted]


def seen_pictures(bundle: Bundle, samples: list[Sample]) -> dict[Path, str]:
    """Those that the bundle has learnt from, with where: in "training" or in "calibration"."""
    manifest, paths = bundle.manifest, [sample.path for sample in samples]
    fitted_on = b"".join(before.fitted_on for before in manifest.before_fits)
    seen = dict.fromkeys(fingerprints.known(paths, fitted_on), "calibration")
    return seen | dict.fromkeys(fingerprints.known(paths, manifest.trained_on), "training")


def true_count(pipeline: Pipeline, sample: Sample, size: tuple[int, int]) -> float:
    """The labels' own, or a protocol's. `size` is the picture's (width, height)."""
    by_protocol = None if sample.points is None else pipeline.true_count(sample.points, size)
    return sample.count if by_protocol is None else by_protocol


def evaluate(
    counter: Counter,
    selection: Selection,
    progress: Progress = SILENT,
    tolerance: Tolerance = USUAL_TOLERANCE,
) -> Evaluation:
    pipeline, seen = (
        counter.bundle.manifest.pipeline,
        seen_pictures(counter.bundle, selection.samples),
    )
    by_picture: dict[Path, dict[str, Sample]] = defaultdict(dict)
    for sample in selection.samples:
        by_picture[sample.path][counter.bundle.find_class(sample.name).name] = sample
    scored = []
    located = []
    started = started_ahead(
        lambda path: counter.predictor.start(path, by_picture[path]), by_picture
    )
    for path, counting in zip(progress.track("Counting", list(by_picture)), started, strict=True):
        for result in counting.result().results():
            sample, name = by_picture[path][result.class_name], result.class_name
            true = true_count(pipeline, sample, (result.width, result.height))
            scored.append(
                Scored(
                    str(path),
                    name,
                    true,
                    result.count,
                    result.may_be_low,
                    seen.get(path),
                    result.doubt,
                )
            )
            if result.points is not None and sample.points is not None:
                located.append((sample, result.points))
    numbers = {str(path): number for number, path in enumerate(by_picture)}

    def errors(some: list[Scored]) -> Errors:
        predicted, true, pictures = np.array(
            [(e.predicted, e.true, numbers[e.source]) for e in some]
        ).T
        return Errors.of(predicted, true, pictures, tolerance)

    by_class: dict[str, list[Scored]] = defaultdict(list)
    for entry in scored:
        by_class[entry.class_name].append(entry)
    unseen = [entry for entry in scored if not entry.seen_in]
    return Evaluation(
        **vars(errors(scored)),
        layout=selection.layout,
        split=selection.split,
        backend=counter.backend,
        precision=counter.precision,
        shortcuts=counter.shortcuts,
        protocol=pipeline.protocol,
        tolerance=str(tolerance),
        classes={name: errors(own) for name, own in sorted(by_class.items())},
        unseen=errors(unseen) if seen and unseen else None,
        localisation=_localise(located, selection.layout) if located else {},
        pictures=sorted(scored, key=lambda entry: -abs(entry.error)),
    )


def _localise(located: list[tuple[Sample, NDArray[Any]]], layout: str) -> dict[str, Localisation]:
    predicted = sum(len(points) for _, points in located)
    true = sum(sample.count for sample, _ in located)

    def hits(distance: int | None) -> int:
        total = 0
        for sample, points in located:
            reach: Any = distance or sample.radii
            total += count_hits(points[:, :2], sample.require_points(), reach)
        return total

    rules = _UCF_QNRF_DISTANCES if layout == "UCF-QNRF" else _DISTANCES
    totals = {
        rule: float(np.mean([hits(d) for d in distances])) for rule, distances in rules.items()
    }
    if all(sample.radii is not None or not sample.count for sample, _ in located):
        totals[_BOX_RULE] = hits(None)
    return {rule: Localisation.of(total, predicted, true) for rule, total in totals.items()}


def plot(evaluation: Evaluation, path: Path) -> None:
    """Predicted against true counts, in the format that the file's name asks for."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.subplots()
    true, predicted = np.array([(entry.true, entry.predicted) for entry in evaluation.pictures]).T
    axes.axline((0, 0), slope=1, color="grey", linewidth=1)
    axes.scatter(true, predicted, s=12, alpha=0.7)
    title = f"{evaluation.layout}, {evaluation.split}: MAE {evaluation.mae:.1f}"
    axes.set(xlabel="true count", ylabel="predicted count", title=title)
    axes.set_aspect("equal", adjustable="datalim")
    with replacing(path) as temporary:
        figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=150)
