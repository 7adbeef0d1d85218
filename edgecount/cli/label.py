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
    from edgecount.labelling.picture import State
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
            notify(f"Open {page} in a browser. Ctrl+C stops; your work is saved as you go.")
            while True:
                time.sleep(60)
    states = [picture.state for picture in pictures.pictures]
    accepted = states.count(State.ACCEPTED) + states.count(State.CORRECTED)
    wanted = len(states) - states.count(State.LEFT_OUT) - states.count(State.MISSING)
    say(f"{accepted} of {wanted} pictures in {folder} have labels.")
    if left_out := states.count(State.LEFT_OUT):
        say(f"Left out: {left_out}.")
    if drafts := states.count(State.DRAFT) + states.count(State.CORRECTED):
        say(f"Drafts, which train and eval do not use until you accept them: {drafts}.")
