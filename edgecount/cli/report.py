import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from edgecount.cli.bench import FULL_HD, print_comparison
from edgecount.cli.doctor import print_diagnosis
from edgecount.cli.options import BundlePath, SourceModel
from edgecount.cli.terminal import PROGRESS, print_table, say
from edgecount.diagnosis import diagnose
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.errors import BackendError, EdgecountError, ParityError
from edgecount.runtime.images import require_pictures

_SCENES, _SCENE_SIZE = 4, (512, 384)


def report(
    bundle: BundlePath,
    images: Annotated[
        Path | None, typer.Option(metavar="DIR", help="To measure drift on. Default: generated.")
    ] = None,
    model: SourceModel = None,
    runs: Annotated[int, typer.Option(min=0, help="Timed frames per row; 0 for no timing.")] = 5,
) -> None:
    """All that a bug report needs: versions, self-checks, drift and latency."""
    from edgecount.benchmark.latency import BenchOptions, compare_latency

    opened = Bundle.open(bundle)
    pictures = require_pictures(images) if images else []
    say("== Machine")
    print_diagnosis(diagnosis := diagnose())
    manifest = opened.manifest
    say("")
    say("== Bundle")
    say(f"Format {manifest.format} by edgecount {manifest.edgecount}: {manifest.pipeline}")
    say(f"Checkpoint {Path(manifest.source.model).name}, SHA-256 {manifest.source.sha256[:16]}")
    failed = bool(diagnosis.problems)
    try:
        say("")
        say("== Self-checks and drift")
        failed |= not _print_checks(opened, pictures, model)
        if runs:
            say("")
            say("== Latency")
            frame = np.asarray(generated_scene(FULL_HD, seed=0))
            comparison = compare_latency(opened, frame, BenchOptions(runs, model), PROGRESS)
            print_comparison(comparison)
            for reason in comparison.skipped:
                say(f"No row for {reason}")
    except EdgecountError as error:
        # It belongs in the report, which standard error is not part of.
        say(f"FAILED: {error}")
        raise
    raise typer.Exit(int(failed))


def _print_checks(bundle: Bundle, pictures: list[Path], model: str | None) -> bool:
    """Returns whether all passed. No picture is named."""
    from edgecount.benchmark.report import check_graphs, count_exactly

    with tempfile.TemporaryDirectory() as scratch:
        generated = [] if pictures else [Path(scratch, f"{seed}.png") for seed in range(_SCENES)]
        for seed, path in enumerate(generated):
            generated_scene(_SCENE_SIZE, 300 + seed).save(path)
        try:
            exact = count_exactly(bundle, pictures or generated, model, PROGRESS)
            kind = "given" if pictures else "generated"
            say(
                f"Against {exact.name}, on {len(pictures or generated)} {kind} "
                f"pictures with a mean count of {np.mean(exact.counts):.1f}:"
            )
        except (BackendError, ParityError) as error:
            exact = None
            say(f"FAILED: there are no counts to measure drift against: {error}")
        checks = list(check_graphs(bundle, exact, PROGRESS))
    print_table(
        ("backend", "graph", "drift", "self-check"),
        (
            (
                *(check.candidate.backend, check.candidate.label, str(check.drift or "-")),
                f"FAILED: {check.failure}"
                if check.parity is None
                else "passed: " + ", ".join(f"{k} {v:.2g}" for k, v in check.parity.items()),
            )
            for check in checks
        ),
    )
    return exact is not None and not any(check.failure for check in checks)
