import shlex
from pathlib import Path
from typing import Annotated

import typer

from edgecount.cli.build import build_here, print_parity
from edgecount.cli.options import split_list
from edgecount.cli.terminal import PROGRESS, say
from edgecount.runtime.engines import supply
from edgecount.runtime.errors import UnavailableError


def export(
    model: Annotated[str, typer.Argument(help="A checkpoint, or a starter: crowd or objects.")],
    output: Annotated[Path, typer.Option(metavar="BUNDLE", help="The folder to write.")],
    classes: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="What VLCounter counts: apples,bottles."),
    ] = None,
    precision: Annotated[
        str, typer.Option(metavar="LIST", help="The graphs to write.")
    ] = "fp32,fp16",
    images: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Compare with PyTorch on these pictures too.")
    ] = None,
    protocol: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="An authors' benchmark rule: jhu, nwpu, nwpu-test; fsc147, carpk, pucpr.",
        ),
    ] = None,
    plural: Annotated[bool, typer.Option(help="Put class names into the plural for CLIP.")] = True,
) -> None:
    """Turn a checkpoint into a verified bundle, and build its engine if there is a GPU."""
    from edgecount.export.exporter import ExportOptions, export_bundle

    precisions = tuple(split_list([precision.lower()]))
    options = ExportOptions(split_list(classes), precisions, images, protocol, plural)
    bundle = export_bundle(model, output, options, PROGRESS)
    manifest = bundle.manifest
    say(f"Wrote {output}: {manifest.pipeline.family}, counting {', '.join(bundle.classes)}.")
    for entry in manifest.classes:
        if entry.phrase != entry.name:
            say(f"CLIP reads '{entry.name}' as '{entry.phrase}'; --no-plural keeps names as typed.")
    say("Largest differences from PyTorch, on ONNX Runtime's CPU backend:")
    print_parity(manifest.pipeline, [(graph.precision, graph.parity) for graph in manifest.graphs])
    try:
        supply.probe()
    except UnavailableError as error:
        say(f"No engine was built here: {error}.")
        say(f"On the device, run: edgecount build {shlex.quote(str(output))}")
    else:
        build_here(bundle, supply.EngineRequest())
