import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from edgecount.cli.options import (
    Address,
    BackendName,
    BundlePath,
    Port,
    PrecisionName,
    Scale,
)
from edgecount.cli.terminal import PROGRESS, notify, say
from edgecount.runtime.counter import Counter
from edgecount.text import split_list


def label(
    bundle: BundlePath,
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="Labels are saved beside its pictures.")
    ],
    classes: Annotated[
        list[str] | None,
        typer.Option(
            "--class", metavar="NAME", help="The bundle need not know it. Default: the bundle's."
        ),
    ] = None,
    port: Port = 8090,
    address: Address = "127.0.0.1",
    scale: Scale = None,
    backend: BackendName = None,
    precision: PrecisionName = None,
) -> None:
    """Correct a bundle's points in a browser, to make labels."""
    from edgecount.labelling.folder import LabelFolder
    from edgecount.labelling.server import CAPACITY, make_app
    from edgecount.labelling.suggester import Suggester
    from edgecount.web.access import serving
    from edgecount.web.settings import plain_web

    web, pictures = plain_web(address, port), LabelFolder(folder)
    with Counter(
        bundle, backend=backend, precision=precision, scale=scale, progress=PROGRESS
    ) as counter:
        app = make_app(web, pictures, Suggester(counter, split_list(classes), pictures.classes))
        with serving(app, web, CAPACITY) as page, suppress(KeyboardInterrupt):
            notify(f"Open {page} in a browser. Ctrl+C stops; what you accept is saved at once.")
            while True:
                time.sleep(60)
    accepted = sum(map(pictures.is_accepted, pictures.pictures))
    say(f"{accepted} of {len(pictures.pictures)} pictures in {folder} have labels.")
