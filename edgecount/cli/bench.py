from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from edgecount.cli.options import BundlePath, ReportFormat, SourceModel
from edgecount.cli.terminal import PROGRESS, notify, print_json, print_table, say
from edgecount.evaluation.latency import WARM_UP_RUNS, Comparison, compare_latency
from edgecount.evaluation.scenes import generated_scene
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.drawing import format_count
from edgecount.runtime.images import read_picture

_FULL_HD = (1920, 1080)
_VERSIONS_SHOWN = ("torch", "onnxruntime", "onnxruntime-gpu", "tensorrt", "tensorrt-rtx", "numpy")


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
    output_format: Annotated[ReportFormat, typer.Option("--format")] = ReportFormat.table,
) -> None:
    """Time every available backend against eager PyTorch, from a decoded frame to its count."""
    opened = Bundle.open(bundle)
    frame = np.asarray(read_picture(image) if image else generated_scene(_FULL_HD, seed=0))
    comparison = compare_latency(opened, frame, runs, model, class_name, PROGRESS)
    for reason in comparison.skipped:
        notify(f"No row for {reason}")
    if output_format is ReportFormat.json:
        print_json(comparison)
    else:
        _print(comparison)


def _print(comparison: Comparison) -> None:
    say(
        f"{comparison.family}, '{comparison.class_name}', {comparison.width}x{comparison.height} "
        f"in {comparison.tiles} tiles; {comparison.runs} runs each, after {WARM_UP_RUNS} to warm up"
    )
    print_table(
        ("backend", "precision", "p50 ms", "p95 ms", "frames/s", "speed-up", "count"),
        (
            (
                *(row.backend, row.precision, f"{row.p50_ms:.1f}", f"{row.p95_ms:.1f}"),
                f"{row.fps:.2f}",
                f"{row.speedup:.2f}x" if row.speedup else "-",
                format_count(row.count),
            )
            for row in comparison.rows
        ),
    )
    say("")
    print_table(
        ("backend", "precision", "prepare ms", "network ms", "decode ms", "device"),
        (
            (
                row.backend,
                row.precision,
                *(f"{ms:.1f}" for ms in row.stages_ms.values()),
                row.device,
            )
            for row in comparison.rows
        ),
    )
    versions = [f"{name} {v}" for name, v in comparison.versions.items() if name in _VERSIONS_SHOWN]
    say("")
    say(f"{comparison.machine}; {', '.join(versions)}")
