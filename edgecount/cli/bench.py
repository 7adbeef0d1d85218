from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

from edgecount.cli.options import BundlePath, ReportFormat, SourceModel, check_plot_name
from edgecount.cli.terminal import PROGRESS, notify, print_json, print_table, say
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.drawing import format_count
from edgecount.runtime.errors import EdgecountError
from edgecount.runtime.extras import install_advice, unsupported, versions_of
from edgecount.runtime.images import read_picture, require_pictures

if TYPE_CHECKING:
    from edgecount.benchmark.latency import Comparison, Row

FULL_HD = (1920, 1080)
_VERSIONS_SHOWN = (
    "torch",
    "onnxruntime",
    "onnxruntime-gpu",
    "tensorrt",
    "tensorrt-rtx",
    "openvino",
    "numpy",
)


def bench(
    bundle: BundlePath,
    model: SourceModel = None,
    image: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: a generated 1920x1080 scene.")
    ] = None,
    class_name: Annotated[
        str | None, typer.Option("--class", metavar="NAME", help="Default: the bundle's first.")
    ] = None,
    runs: Annotated[int, typer.Option(min=1, help="Timed frames per row.")] = 20,
    peers: Annotated[
        bool, typer.Option("--peers", help="Add torch.compile, a plain ONNX export and OpenVINO.")
    ] = False,
    compiles: Annotated[
        bool,
        typer.Option("--compile/--no-compile", help="Whether the peers include torch.compile."),
    ] = True,
    images: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Measure each row's drift on these too.")
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="TEACHER", help="Time this bundle too, on the same frame."),
    ] = None,
    footprint: Annotated[
        bool, typer.Option(help="Measure start-up time and peak memory, in new processes.")
    ] = True,
    output_format: Annotated[ReportFormat, typer.Option("--format")] = ReportFormat.table,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw a bar chart.")] = None,
) -> None:
    """Time every available backend against eager PyTorch, from a decoded frame to its count."""
    from edgecount.benchmark.latency import BenchOptions, compare_latency

    check_plot_name(plot)
    if plot:
        # Before the timing, so that a missing or old matplotlib does not waste it.
        if unfit := unsupported(versions_of(["matplotlib"])):
            raise EdgecountError(f"--plot does not work with {unfit[0]}; {install_advice('eval')}")
        from edgecount.benchmark.plot import plot_comparison
    opened = Bundle.open(bundle)
    frame = np.asarray(read_picture(image) if image else generated_scene(FULL_HD, seed=0))
    teacher = Bundle.open(against) if against else None
    pictures = tuple(require_pictures(images)) if images else ()
    options = BenchOptions(
        runs,
        model,
        class_name,
        peers,
        footprint,
        against=teacher,
        compiles=compiles,
        pictures=pictures,
    )
    comparison = compare_latency(opened, frame, options, PROGRESS)
    for reason in comparison.skipped:
        notify(f"No row for {reason}")
    if output_format is ReportFormat.json:
        print_json(comparison)
    else:
        print_comparison(comparison)
    if plot:
        plot_comparison(comparison, plot)


def print_comparison(comparison: "Comparison") -> None:
    say(
        f"{comparison.family}, '{comparison.class_name}', {comparison.width}x{comparison.height} "
        f"in {comparison.tiles} tiles; {comparison.runs} runs each, after warming up"
    )
    columns = ("p50 ms", "p95 ms", "frames/s", "speed-up", "count", "drift here", "at export")
    same = [row for row in comparison.rows if not row.shortcuts]
    print_table(
        ("backend", "precision", *columns),
        ((row.backend, row.precision, *_speed(row)) for row in same),
    )
    if less := [row for row in comparison.rows if row.shortcuts]:
        say("")
        print_table(
            ("backend", "precision", "with less work", *columns),
            ((row.backend, row.precision, row.shortcuts, *_speed(row)) for row in less),
        )
    say("")
    print_table(
        (
            *("backend", "graph", "tiles", "prepare ms", "network ms", "decode ms"),
            *("start-up s", "peak MB", "device"),
        ),
        (
            (
                *(row.backend, f"{row.precision} {row.shortcuts}".strip(), str(row.tiles)),
                *(f"{ms:.1f}" for ms in row.stages_ms.values()),
                *(_shown(row.startup_s, "{:.1f}"), _shown(row.peak_mb, "{:.0f}"), row.device),
            )
            for row in (*same, *less)
        ),
    )
    if comparison.teacher_rows:
        _print_against(comparison)
    versions = [f"{name} {v}" for name, v in comparison.versions.items() if name in _VERSIONS_SHOWN]
    say("")
    _print_default(comparison.rows)
    say(f"A bare resize of the frame to 384 rows takes {comparison.bare_resize_ms:.1f} ms.")
    say(f"{comparison.machine}; {', '.join(versions)}")


def _print_default(rows: list["Row"]) -> None:
    peer = min((row for row in rows if row.is_peer), key=lambda row: row.p50_ms, default=None)
    for row in (row for row in rows if row.is_default):
        say(f"Counting here uses {row.backend} in {f'{row.precision} {row.shortcuts}'.strip()}.")
        if peer:
            say(
                f"That is {peer.p50_ms / row.p50_ms:.2f} times as fast as the fastest peer, "
                f"{peer.backend} in {peer.precision}."
            )


def _print_against(comparison: "Comparison") -> None:
    sides = [("teacher", row) for row in comparison.teacher_rows]
    sides += [("student", row) for row in comparison.rows if row.is_deployed]
    say("")
    say("Against the teacher, which is another network and gives other counts:")
    print_table(
        ("model", "backend", "graph", "p50 ms", "speed-up", "count"),
        (
            (
                *(side, row.backend, f"{row.precision} {row.shortcuts}".strip()),
                *(f"{row.p50_ms:.1f}", f"{sides[0][1].p50_ms / row.p50_ms:.1f}x"),
                format_count(row.count),
            )
            for side, row in sides
        ),
    )


def _speed(row: "Row") -> tuple[str, ...]:
    return (
        *(f"{row.p50_ms:.1f}", f"{row.p95_ms:.1f}", f"{row.fps:.2f}"),
        *(_shown(row.speedup, "{:.2f}x"), format_count(row.count)),
        *(_shown(drift, "{:.1%}") for drift in (row.drift_here, row.drift)),
    )


def _shown(value: float | None, pattern: str) -> str:
    return "-" if value is None else pattern.format(value)
