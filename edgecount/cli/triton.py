from pathlib import Path
from typing import Annotated

import typer

from edgecount.cli.options import BundlePaths
from edgecount.cli.terminal import notify, say
from edgecount.service.admission import named_bundles
from edgecount.service.triton_repository import write_repository


def triton(
    bundles: BundlePaths,
    output: Annotated[Path, typer.Option(metavar="REPOSITORY", help="New, or one to add to.")],
    instances: Annotated[
        int | None, typer.Option(min=1, max=64, help="Processes for each model. Default: 1.")
    ] = None,
    max_batch: Annotated[
        int | None, typer.Option(min=1, max=64, help="Pictures in one batch. Default: 8.")
    ] = None,
) -> None:
    """Write a model repository for NVIDIA's Triton Inference Server."""
    for model in write_repository(named_bundles(bundles), output, instances, max_batch):
        said = "wrote" if model.is_new else "is unchanged at"
        say(f"{output / model.name}: {said} version {model.version}")
    notify(
        "Triton has no token, and listens on every address. To keep it to this machine, start it "
        "with --http-address 127.0.0.1 --grpc-address 127.0.0.1 --metrics-address 127.0.0.1"
    )
