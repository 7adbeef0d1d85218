"""The `edgecount` command. Commands import torch and SciPy only when they run."""

import io
import re
import sys
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

import typer

from edgecount import __version__
from edgecount.cameras.secrets import is_address, shown_source
from edgecount.cli import (
    audit,
    bench,
    build,
    calibrate,
    capture,
    classes,
    collage,
    count,
    distill,
    doctor,
    evaluate,
    export,
    label,
    report,
    serve,
    train,
    triton,
    watch,
)
from edgecount.cli.terminal import report_error, say, show_notices
from edgecount.runtime.backends.onnx_runtime import disable_telemetry
from edgecount.runtime.errors import EdgecountError, UsageError, first_line
from edgecount.runtime.extras import EXTRA_OF_MODULE, install_advice
from edgecount.runtime.images import ignore_pillows_warnings

app = typer.Typer(
    help="Take a counting model from PyTorch to an edge GPU, and check that it counts the same.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        say(f"edgecount {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


app.command()(export.export)
app.command()(build.build)
app.command()(count.count)
app.command()(watch.watch)
app.command()(audit.audit)
app.command()(serve.serve)
app.command()(triton.triton)
app.command()(classes.classes)
app.command()(bench.bench)
app.command()(calibrate.calibrate)
app.command("eval")(evaluate.evaluate)
app.command(context_settings={"allow_extra_args": True})(capture.capture)
app.command()(label.label)
app.command()(train.train)
app.command()(distill.distill)
app.command()(collage.collage)
app.command()(doctor.doctor)
app.command()(report.report)


def _refuse_misplaced_addresses(arguments: Sequence[str]) -> None:
    """Anywhere but as a camera's source, an error would repeat one with its password."""
    for before, argument in pairwise(["", *arguments]):
        is_option = argument.startswith("-")
        value = argument.partition("=")[2] if is_option else argument
        is_positional = not is_option and not re.fullmatch(r"--[^=]+", before)
        # A tally such as "line 1=10/13" looks like a pipeline's part, and no error repeats one.
        if before == "--truth" or argument.startswith("--truth="):
            continue
        if is_address(value) and not (arguments[0] in ("watch", "capture") and is_positional):
            raise UsageError(
                f"{shown_source(value)}: a URL or a pipeline can only be a source of 'watch' "
                "or 'capture'"
            )


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit with 0 when done, 1 on failure and 2 on wrong usage."""
    show_notices()
    ignore_pillows_warnings()
    # Other libraries import ONNX Runtime too, as in an export.
    disable_telemetry()
    # A name that the terminal's encoding lacks must not cost the result.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _refuse_misplaced_addresses(sys.argv[1:] if arguments is None else arguments)
        app(arguments, prog_name="edgecount")
    except EdgecountError as error:
        report_error(str(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except MemoryError:
        report_error("there is not enough memory")
        sys.exit(1)
    except OSError as error:
        report_error(
            f"{error.filename}: {first_line(error)}" if error.filename else first_line(error)
        )
        sys.exit(1)
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        if module not in EXTRA_OF_MODULE:
            raise
        report_error(f"this needs {module}; {install_advice(EXTRA_OF_MODULE[module])}")
        sys.exit(1)
