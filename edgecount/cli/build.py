import re
from typing import Annotated

import typer

from edgecount.cli.options import BundlePath, PrecisionName
from edgecount.cli.terminal import PROGRESS, print_table, say
from edgecount.runtime.backends import tensorrt
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.parity import Differences
from edgecount.runtime.choice.autotune import autotune, contest_here
from edgecount.runtime.choice.candidates import open_first, plain_candidates, survey
from edgecount.runtime.choice.contest import Contest
from edgecount.runtime.choice.selection import check_precision
from edgecount.runtime.engines.loader import BuildOptions, CheckedEngine, cross_compile
from edgecount.runtime.errors import UsageError
from edgecount.runtime.families.base import Pipeline
from edgecount.runtime.manifest import BF16, MAX_BATCH


def build(
    bundle: BundlePath,
    precision: PrecisionName = None,
    max_batch: Annotated[
        int | None, typer.Option(min=1, max=MAX_BATCH, help="Tiles per run. Default: the bundle's.")
    ] = None,
    workspace: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Scratch memory limit, as 512M. Default: 1G.")
    ] = None,
    compute_capability: Annotated[
        str | None,
        typer.Option(
            metavar="8.6", help="Compile for this RTX card with TensorRT-RTX; needs no GPU."
        ),
    ] = None,
) -> None:
    """Compile a TensorRT engine for this GPU and check it against PyTorch's outputs.

    Whatever may be faster is timed here, and the fastest is remembered.
    """
    check_precision(precision)
    if precision == BF16:
        raise UsageError(f"{BF16} is for a CPU, and needs no engine")
    size = None if workspace is None else _parse_size(workspace)
    options = BuildOptions(max_batch, size, retry_rejected=True, must_store=True)
    if compute_capability is None:
        build_here(Bundle.open(bundle), precision, options)
        return
    if not (parts := re.fullmatch(r"(\d+)\.(\d)", compute_capability)):
        raise UsageError(f"a compute capability looks like 8.6, not '{compute_capability}'")
    capability = (int(parts[1]), int(parts[2]))
    for path in cross_compile(Bundle.open(bundle), capability, precision, options, PROGRESS):
        say(f"Compiled {path}. It has not been run: it is checked where it is first used.")


def build_here(bundle: Bundle, precision: str | None, options: BuildOptions) -> None:
    """Build the engine, and time what may be faster. Without TensorRT, only the latter."""
    contest = contest_here(bundle) if precision is None else None
    if contest is None or contest.backend == tensorrt.NAME:
        _build_engine(bundle, precision, options)
    else:
        say(f"No engine was built here: {survey([tensorrt.NAME])[tensorrt.NAME]}.")
    if contest:
        _time_graphs(contest, options)


def _time_graphs(contest: Contest, options: BuildOptions) -> None:
    outcome = autotune(contest, options, PROGRESS)
    contest.store(outcome.verdict)
    manifest = contest.bundle.manifest
    size = ", at the size of a first look" if manifest.pipeline.ladder(manifest.frame) else ""
    say("The network's time for a {}x{} frame{}:".format(*manifest.frame, size))
    print_table(
        ("backend", "graph", "ms", "speed-up", "drift"),
        (
            (
                each.candidate.backend,
                each.candidate.label,
                f"{1000 * each.seconds:.1f}",
                f"{outcome.timings[0].seconds / each.seconds:.2f}x",
                "-" if each.candidate.drift is None else f"{each.candidate.drift:.1%}",
            )
            for each in outcome.timings
        ),
    )
    best = outcome.best.candidate
    say(f"Counting on this device runs on {best.backend}, and will use {best.label}.")


def _build_engine(bundle: Bundle, precision: str | None, options: BuildOptions) -> None:
    candidates = plain_candidates(bundle, tensorrt.NAME, precision)
    with open_first(bundle, candidates, PROGRESS, options) as engine:
        assert isinstance(engine, CheckedEngine)
    say(f"T{engine.label[1:]} is ready: {engine.path}")
    say(f"Largest differences from PyTorch, on {engine.device}:")
    print_parity(bundle.manifest.pipeline, [(engine.precision, engine.parity)])


def print_parity(pipeline: Pipeline, measured: list[tuple[str, Differences]]) -> None:
    print_table(
        ("precision", "quantity", "difference", "allowed"),
        (
            (precision, name, f"{value:.2g}", f"{pipeline.tolerances[precision][name]:.3g}")
            for precision, differences in measured
            for name, value in differences.items()
        ),
    )


def _parse_size(text: str) -> int:
    """In bytes. A unit is required, since tools disagree on what a bare number means."""
    parts = re.fullmatch(r"(\d+(?:\.\d+)?) ?([MG])(?:I?B)?", text.upper())
    size = int(float(parts[1]) * (1 << (20 if parts[2] == "M" else 30))) if parts else 0
    if not 1 << 20 <= size <= 1 << 40:
        raise UsageError(f"a workspace size looks like 512M or 2G, not '{text}'")
    return size
