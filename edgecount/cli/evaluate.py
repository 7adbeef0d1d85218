from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgecount.cli.count_table import Row, print_counts
from edgecount.cli.options import (
    BackendName,
    BundlePath,
    LabelledClasses,
    LabelledData,
    PrecisionName,
    ReportFormat,
    check_plot_name,
)
from edgecount.cli.terminal import PROGRESS, notify, print_json, print_table, say, with_interval
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.counter import Counter
from edgecount.runtime.drawing import format_count
from edgecount.text import split_list

if TYPE_CHECKING:
    from edgecount.evaluation.accuracy import Evaluation
    from edgecount.evaluation.errors import Errors

_WORST_SHOWN = 10


def evaluate(
    bundle: BundlePath,
    data: LabelledData,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: test, else val, else all.")
    ] = None,
    classes: LabelledClasses = None,
    tolerance: Annotated[
        str,
        typer.Option(metavar="10%", help="The error that you accept: in percent or in objects."),
    ] = "10%",
    backend: BackendName = None,
    precision: PrecisionName = None,
    output_format: Annotated[ReportFormat, typer.Option("--format")] = ReportFormat.table,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw predicted against true counts.")
    ] = None,
) -> None:
    """Score a bundle on labelled pictures."""
    from edgecount.evaluation import accuracy
    from edgecount.evaluation.errors import Tolerance
    from edgecount.labels.layouts import read_dataset

    check_plot_name(plot)
    accepted, opened = Tolerance.parse(tolerance), Bundle.open(bundle)
    selection = accuracy.select(opened, read_dataset(data), split, split_list(classes))
    with Counter(opened, backend=backend, precision=precision, progress=PROGRESS) as counter:
        evaluation = accuracy.evaluate(counter, selection, PROGRESS, accepted)
    if output_format is ReportFormat.json:
        print_json(evaluation)
        if warning := _seen_warning(evaluation):
            notify(f"warning: {warning}")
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
    rows: list[tuple[str, Errors]] = list(evaluation.classes.items())
    rows += [("all", evaluation)] if rows[1:] else []
    rows += [("unseen pictures", evaluation.unseen)] if evaluation.unseen else []
    print_table(
        (
            "class",
            "MAE",
            "error",
            "bias",
            f"within {evaluation.tolerance}",
            "RMSE",
            "mean true",
            "mean predicted",
        ),
        ((name, *_cells(errors)) for name, errors in rows),
    )
    if evaluation.mae_interval:
        say("In brackets: the 95% interval, for more pictures like these.")
    if warning := _seen_warning(evaluation):
        say(f"Careful: {warning}")
    if low := sum(entry.may_be_low for entry in evaluation.pictures):
        say(f"{low} of the counts may be low: part of the picture is too crowded for the model.")
    if doubtful := sum(bool(entry.doubt) for entry in evaluation.pictures):
        say(f"{doubtful} of the counts are marked as doubtful.")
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
            Row(
                (entry.source, entry.class_name, *map(format_count, (entry.true, entry.predicted))),
                entry.may_be_low,
                entry.doubt,
            )
            for entry in evaluation.pictures[:_WORST_SHOWN]
        ],
    )


def _cells(errors: "Errors") -> tuple[str, ...]:
    return (
        with_interval("{:.2f}", errors.mae, errors.mae_interval),
        with_interval("{:.1f}%", errors.percent, errors.percent_interval),
        with_interval("{:+.2f}", errors.bias, errors.bias_interval),
        f"{errors.within_tolerance:.0%}",
        *(f"{value:.2f}" for value in (errors.rmse, errors.mean_true, errors.mean_predicted)),
    )


def _seen_warning(evaluation: "Evaluation") -> str | None:
    pictures = list({entry.source: entry.seen_in for entry in evaluation.pictures}.values())
    parts = [
        f"{verb} on {pictures.count(step)}"
        for step, verb in (("training", "trained"), ("calibration", "calibrated"))
        if step in pictures
    ]
    if not parts:
        return None
    return (
        f"the model was {' and '.join(parts)} of these {len(pictures)} pictures, so expect a "
        "larger error on new ones. Score it on later frames."
    )
