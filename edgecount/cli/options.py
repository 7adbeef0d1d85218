"""Arguments and options that several commands share."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

BundlePath = Annotated[Path, typer.Argument(metavar="BUNDLE", help="A folder written by export.")]
BackendName = Annotated[
    str | None,
    typer.Option(
        "--backend",
        metavar="NAME",
        help="tensorrt, onnxruntime-cuda or onnxruntime-cpu. Default: the best available.",
    ),
]
PrecisionName = Annotated[
    str | None,
    typer.Option(
        "--precision", metavar="P", help="fp16 or fp32. Default: fp16 on a GPU, fp32 on a CPU."
    ),
]
SourceModel = Annotated[
    str | None,
    typer.Option("--model", metavar="MODEL", help="The bundle's checkpoint, if it has moved."),
]
Backgrounds = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Pictures that hold nothing to count.")
]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]


class ReportFormat(str, Enum):
    table = "table"
    json = "json"


def split_list(values: list[str] | None) -> list[str]:
    """Options may be repeated, or hold several values between commas."""
    return [item.strip() for value in values or [] for item in value.split(",") if item.strip()]
