"""Arguments and options that several commands share."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from edgecount.runtime.errors import UsageError

BundlePath = Annotated[
    str, typer.Argument(metavar="BUNDLE", help="A folder written by export, or people or vehicles.")
]
BundlePaths = Annotated[
    list[str],
    typer.Argument(metavar="BUNDLE...", help="Folders written by export, or people or vehicles."),
]
LabelledData = Annotated[Path, typer.Argument(help="Labelled pictures; the layout is recognised.")]
BackendName = Annotated[
    str | None,
    typer.Option(
        "--backend",
        metavar="NAME",
        help="tensorrt, onnxruntime-cuda, onnxruntime-cpu or openvino. Default: the best here.",
    ),
]
PrecisionName = Annotated[
    str | None,
    typer.Option(
        "--precision",
        metavar="P",
        help="fp32, fp16, bf16 or int8. Default: the fastest here that keeps the counts.",
    ),
]
ClassNames = Annotated[
    list[str] | None,
    typer.Option("--class", metavar="NAME", help="Default: all of the bundle's classes."),
]
LabelledClasses = Annotated[
    list[str] | None,
    typer.Option("--class", metavar="NAME", help="Default: every class of the labels."),
]
Threshold = Annotated[float | None, typer.Option(help="CLTR or a student: the least score.")]
Scale = Annotated[
    float | None,
    typer.Option(help="Resize pictures by this: above 1 for small objects, below for large heads."),
]
SourceModel = Annotated[
    str | None,
    typer.Option("--model", metavar="MODEL", help="The bundle's checkpoint, if it has moved."),
]
Backgrounds = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Pictures that hold nothing to count.")
]
Port = Annotated[int, typer.Option(min=1, max=65_535, help="The port to listen on.")]
Address = Annotated[
    str, typer.Option(metavar="IP", help="Any other than loopback needs EDGECOUNT_TOKEN to be set.")
]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]


class LineFormat(str, Enum):
    table = "table"
    jsonl = "jsonl"
    csv = "csv"


class ReportFormat(str, Enum):
    table = "table"
    json = "json"


PLOT_SUFFIXES = (".png", ".jpg", ".svg", ".pdf")


def check_plot_name(plot: Path | None) -> None:
    if plot and plot.suffix.lower() not in PLOT_SUFFIXES:
        raise UsageError(f"{plot}: a plot's name must end in one of {', '.join(PLOT_SUFFIXES)}")
