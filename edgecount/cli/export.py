import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgecount.cli.build import build_here, print_parity
from edgecount.cli.terminal import PROGRESS, print_table, say
from edgecount.runtime.choice.autotune import contest_here
from edgecount.runtime.engines import loader
from edgecount.runtime.errors import UnavailableError, UsageError
from edgecount.text import split_list

if TYPE_CHECKING:
    from edgecount.export.exporter import Report

_LARGEST_BUDGET_PERCENT = 25


def export(
    model: Annotated[str, typer.Argument(help="A checkpoint, or the name of a starter.")],
    output: Annotated[Path, typer.Option(metavar="BUNDLE", help="The folder to write.")],
    classes: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAMES",
            help="What VLCounter counts: apples,bottles. Default: what BUNDLE counts.",
        ),
    ] = None,
    precision: Annotated[
        str, typer.Option(metavar="LIST", help="The graphs to write: fp32, fp16, int8.")
    ] = "fp32,fp16",
    images: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Pictures like those to be counted, to calibrate and compare on."
        ),
    ] = None,
    max_drift: Annotated[
        str | None,
        typer.Option(metavar="3%", help="Search for cheaper settings that keep this drift."),
    ] = None,
    protocol: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="An authors' benchmark rule: jhu, nwpu, nwpu-test; fsc147, carpk, pucpr.",
        ),
    ] = None,
    plural: Annotated[
        bool | None,
        typer.Option(help="Put class names into the plural for CLIP. Default: yes, for new names."),
    ] = None,
    compete: Annotated[
        bool | None,
        typer.Option(
            help="Give each place to the class that fits it best. Default: yes, for objects. "
            "Turn it off for names that overlap, as fruit and apples do."
        ),
    ] = None,
) -> None:
    """Turn a checkpoint into a verified bundle, and build its engine if there is a GPU."""
    from edgecount.export import synonyms
    from edgecount.export.exporter import export_bundle
    from edgecount.export.options import ExportOptions

    precisions = tuple(split_list([precision.lower()]))
    budget = None if max_drift is None else _parse_budget(max_drift)
    options = ExportOptions(
        split_list(classes), precisions, images, protocol, plural, budget, compete
    )
    bundle, report = export_bundle(model, output, options, PROGRESS)
    manifest = bundle.manifest
    say(f"Wrote {output}: {manifest.pipeline.family}, counting {', '.join(bundle.classes)}.")
    for sentence in report.inheritance:
        say(sentence)
    for entry in manifest.classes:
        if entry.phrase != entry.name:
            say(f"CLIP reads '{entry.name}' as '{entry.phrase}'; --no-plural keeps names as typed.")
    if manifest.pipeline.classes_compete and len(manifest.classes) > 1:
        say("The classes compete for each place; for names that overlap, add --no-compete.")
        for sentence in synonyms.account(manifest.classes, set(bundle.classes)):
            say(sentence)
    say("Largest differences from PyTorch; FP16 is rounded as on a GPU:")
    exact = [graph for graph in manifest.graphs if not graph.is_approximate]
    print_parity(manifest.pipeline, [(graph.precision, graph.parity) for graph in exact])
    _print_report(report)
    try:
        if not contest_here(bundle):
            loader.probe()
    except UnavailableError as error:
        say(f"No engine was built here: {error}.")
    else:
        build_here(bundle, None, loader.DEFAULT_OPTIONS)
    say(f"On the device, run: edgecount build {shlex.quote(str(output))}")


def _print_report(report: "Report") -> None:
    if report.without_headroom:
        say(f"{report.without_headroom} operations lack the range for FP16 and stay in FP32.")
    for name, verdict in report.verdicts.items():
        if tiles := verdict.unsteady_tiles:
            largest = ", ".join(f"{k} {value:.2g}" for k, value in verdict.excused.items())
            say(f"{name}: PyTorch is unsteady on {tiles} of the tiles. Excused there: {largest}.")
    if report.held_out:
        drifts = ", ".join(f"{name} {verdict.drift}" for name, verdict in report.verdicts.items())
        say(f"Drift on {report.held_out} held-out pictures: {drifts}")
    for needed in {verdict.objects_to_judge for verdict in report.verdicts.values()} - {None}:
        have = "the held-out pictures have fewer" if report.held_out else "give them with --images"
        say(f"The drift is not held to its limit: that takes pictures of {needed} objects; {have}.")
    if report.trials:
        print_table(
            ("for", "precision", "left in float", "shortcuts", "work", "drift", "verdict"),
            (
                (
                    *(trial.target, trial.precision),
                    f"{trial.float_share:.0%}" if trial.float_share else "-",
                    *(str(trial.shortcuts), f"{trial.work:.0%}", str(trial.drift)),
                    "kept" if trial in report.kept else trial.verdict,
                )
                for trial in sorted(report.trials, key=lambda trial: (trial.target, trial.work))
            ),
        )


def _parse_budget(text: str) -> float:
    """The sign is required, since 0.5 could mean a half or half a percent."""
    parts = re.fullmatch(r"(\d*[.,]?\d+)\s?%", text.strip())
    percent = float(parts[1].replace(",", ".")) if parts else 0
    if not 0 < percent <= _LARGEST_BUDGET_PERCENT:
        raise UsageError(
            f"--max-drift looks like 3%, and is at most {_LARGEST_BUDGET_PERCENT}%; not '{text}'"
        )
    return percent / 100
