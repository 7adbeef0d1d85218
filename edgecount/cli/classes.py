import logging
from typing import Annotated

import typer

from edgecount.cli.options import BundlePath, SourceModel
from edgecount.cli.terminal import say
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.manifest import CountedClass
from edgecount.text import split_list

_log = logging.getLogger(__name__)


def classes(
    bundle: BundlePath,
    add: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A class to add.")] = None,
    remove: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A class to remove.")
    ] = None,
    model: SourceModel = None,
) -> None:
    """List a bundle's classes, or change them without exporting or building again."""
    opened = Bundle.open(bundle)

    def embed(names: list[str]) -> list[CountedClass]:
        from edgecount.export.classes import embed_for_bundle

        return embed_for_bundle(opened, names, model)

    before = set(opened.classes)
    if add or remove:
        opened = opened.with_classes(split_list(add) or add or [], split_list(remove), embed)
    if add and opened.manifest.pipeline.classes_compete:
        from edgecount.export.synonyms import account

        for sentence in account(opened.manifest.classes, set(opened.classes) - before):
            _log.warning("%s", sentence)
    for name in opened.classes:
        say(name)
