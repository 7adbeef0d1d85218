from pathlib import Path
from typing import Annotated

import typer

from edgecount.cli.options import Backgrounds, Seed
from edgecount.cli.terminal import PROGRESS, say
from edgecount.runtime.images import require_pictures
from edgecount.training.collage import read_cutouts
from edgecount.training.collage_folder import write_collages


def collage(
    cutouts: Annotated[
        Path, typer.Argument(help="One folder per class, of objects on transparent backgrounds.")
    ],
    output: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")],
    backgrounds: Backgrounds = None,
    pictures: Annotated[int, typer.Option(min=1, max=100_000, help="How many to make.")] = 200,
    seed: Seed = 0,
) -> None:
    """Make labelled training pictures from cut-outs of objects."""
    grounds = require_pictures(backgrounds) if backgrounds else []
    objects = write_collages(output, read_cutouts(cutouts), grounds, pictures, seed, PROGRESS)
    say(f"Wrote {pictures} pictures with {objects} objects to {output}")
