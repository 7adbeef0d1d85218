from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgecount.cli.count_table import print_counts
from edgecount.cli.options import (
    BackendName,
    BundlePath,
    LabelledData,
    PrecisionName,
    ReportFormat,
    check_plot_name,
)
from edgecount.cli.terminal import PROGRESS, print_json, print_table, say
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.counter import Counter
from edgecount.runtime.drawing import format_count

if TYPE_CHECKING:
    from edgecount.evaluation.accuracy import Evaluation

_WORST_SHOWN = 10


def evaluate(
    bundle: BundlePath,
    data: LabelledData,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: test, else val, else all.")
    ] = None,
    backend: BackendName = None,
    precision: PrecisionName = None,
    output_format: Annotated[ReportFormat, typer.Option("--format")] = ReportFormat.table,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw predicted against true counts.")
    ] = None,
) -> None:
    """Score a bundle on labelled pictures."""
    from edgecount.evaluation import accuracy
    from edgecount.evaluation.layouts import read_dataset

    check_plot_name(plot)
    opened = Bundle.open(bundle)
    selection = accuracy.select(opened, read_dataset(data), split)
    with Counter(opened, backend=backend, precision=precision, progress=PROGRESS) as counter:
        evaluation = accuracy.evaluate(counter, selection, PROGRESS)
    if output_format is ReportFormat.json:
        print_json(evaluation)
    else:
        _print(evaluation)
    if plot:
        accuracy.plot(evaluation, plot)


def _print(evaluation: "Evaluation") -> None:
    protocol = f", protocol {evaluation.protocol}" if evaluation.protocol else ""
    how = ", ".join(filter(None, (evaluation.precision, evaluation.shortcuts)))
    say(
        f"{evaluation.layout}, split {evaluation.split}: {len(evaluation.pictures)} counts on "
        f"{evaluation.backend} ({how}){protocol}"
    )
    figures = (evaluation.mae, evaluation.rmse, evaluation.mean_true, evaluation.mean_predicted)
    print_table(("MAE", "RMSE", "mean true", "mean predicted"), [[f"{f:.2f}" for f in figures]])
    if low := sum(entry.may_be_low for entry in evaluation.pictures):
        say(f"{low} of the counts may be low: part of the picture is too crowded for the model.")
    if evaluation.localisation:
        say("")
        print_table(
            ("hit within", "precision", "recall", "F1"),
            (
                (rule, f"{found.precision:.3f}", f"{found.recall:.3f}", f"{found.f1:.3f}")
                for rule, found in evaluation.localisation.items()
            ),
        )
    say("")
    print_counts(
        ("worst pictures", "class", "true", "predicted"),
        [
            (
                (entry.source, entry.class_name, *map(format_count, (entry.true, entry.predicted))),
                entry.may_be_low,
            )
            for entry in evaluation.pictures[:_WORST_SHOWN]
        ],
    )
