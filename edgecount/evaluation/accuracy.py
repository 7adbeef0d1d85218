"""Scoring a bundle on labelled pictures."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edgecount.evaluation.layouts import Dataset
from edgecount.evaluation.metrics import (
    Localisation,
    count_hits,
    mean_absolute_error,
    root_mean_squared_error,
)
from edgecount.evaluation.samples import PEOPLE, Sample, for_single_class
from edgecount.runtime.bundle import Bundle, matching_class
from edgecount.runtime.counter import Counter
from edgecount.runtime.errors import DataError, UnknownClassError
from edgecount.runtime.families.base import Pipeline
from edgecount.runtime.files import replacing
from edgecount.runtime.progress import SILENT, Progress
from edgecount.runtime.results import Result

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

    @property
    def error(self) -> float:
        return self.predicted - self.true


class Evaluation(msgspec.Struct):
    layout: str
    split: str
    backend: str
    precision: str
    shortcuts: str
    protocol: str | None
    mae: float
    rmse: float
    mean_true: float
    mean_predicted: float
    localisation: dict[str, Localisation]
    """By the distance within which a point is a hit; empty for density models or bare counts."""
    pictures: list[Scored]
    """Worst first."""


@dataclass(frozen=True)
class Selection:
    layout: str
    split: str
    samples: list[Sample]


def select(bundle: Bundle, dataset: Dataset, split: str | None) -> Selection:
    """The samples to score, each under the name that the bundle has for its class."""
    split, samples = dataset.split(split) if split else dataset.split("test", "val", "all")
    if (fixed := bundle.manifest.pipeline.fixed_classes) == (PEOPLE,):
        return Selection(dataset.layout, split, for_single_class(samples, PEOPLE, dataset.root))
    if bundle.manifest.pipeline.protocol == "pucpr":
        samples = [replace(sample, name="vehicles") for sample in samples]
    names = {sample.name for sample in samples} - {""}
    if unknown := sorted(n for n in names if not matching_class(bundle.manifest.classes, n)):
        adding = shlex.join(["edgecount", "classes", str(bundle.path), "--add", ",".join(unknown)])
        advice = f": {', '.join(unknown)}" if fixed else f"; add them with {adding}"
        raise UnknownClassError(f"{dataset.root}: has classes that {bundle.path} lacks{advice}")
    named = []
    for sample in samples:
        if sample.name:
            named.append(sample)
        elif sample.count and len(bundle.classes) > 1:
            raise DataError(f"{sample.path}: has a count but no class, and the bundle has several")
        else:
            # A picture of nothing is a true zero for every class.
            named += [replace(sample, name=name) for name in bundle.classes]
    return Selection(dataset.layout, split, named)


def true_count(pipeline: Pipeline, sample: Sample, size: tuple[int, int]) -> float:
    """The labels' own, or a protocol's. `size` is the picture's (width, height)."""
    by_protocol = None if sample.points is None else pipeline.true_count(sample.points, size)
    return sample.count if by_protocol is None else by_protocol


def evaluate(counter: Counter, selection: Selection, progress: Progress = SILENT) -> Evaluation:
    pipeline = counter.bundle.manifest.pipeline
    scored, located = [], []
    for sample in progress.track("Counting", selection.samples):
        result = counter.count(sample.path, sample.name)
        true = true_count(pipeline, sample, (result.width, result.height))
        scored.append(
            Scored(str(sample.path), result.class_name, true, result.count, result.may_be_low)
        )
        if result.points is not None and sample.points is not None:
            located.append((sample, result))
    predicted, true_counts = np.array([(entry.predicted, entry.true) for entry in scored]).T
    return Evaluation(
        layout=selection.layout,
        split=selection.split,
        backend=counter.backend,
        precision=counter.precision,
        shortcuts=counter.shortcuts,
        protocol=pipeline.protocol,
        mae=mean_absolute_error(predicted, true_counts),
        rmse=root_mean_squared_error(predicted, true_counts),
        mean_true=float(true_counts.mean()),
        mean_predicted=float(predicted.mean()),
        localisation=_localise(located, selection.layout) if located else {},
        pictures=sorted(scored, key=lambda entry: -abs(entry.error)),
    )


def _localise(located: list[tuple[Sample, Result]], layout: str) -> dict[str, Localisation]:
    predicted = sum(len(result.require_points()) for _, result in located)
    true = sum(sample.count for sample, _ in located)

    def hits(distance: int | None) -> int:
        total = 0
        for sample, result in located:
            reach: Any = distance or sample.radii
            total += count_hits(result.require_points()[:, :2], sample.require_points(), reach)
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
