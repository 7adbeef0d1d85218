"""The texts of a new bundle: its classes, and those of its reference cases."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from edgecount.export.classes import embed_classes, fixed_class
from edgecount.export.options import ExportOptions
from edgecount.export.synonyms import grouped
from edgecount.models.checkpoint import Checkpoint
from edgecount.models.text import TextEncoder
from edgecount.runtime.bundle import merged_classes
from edgecount.runtime.errors import UsageError
from edgecount.runtime.families.base import Pipeline
from edgecount.runtime.manifest import CountedClass, Manifest, TextTower, class_key

# Texts for the reference cases, which must differ from row to row however few the classes are.
_REFERENCE_PHRASES = ("balls", "people", "toys", "leaves")


@dataclass(frozen=True)
class Texts:
    classes: list[CountedClass]
    for_reference: NDArray[np.float32]
    """(texts, width)."""
    tower: TextTower | None = None
    pluralise: bool = True


def embed_texts(
    checkpoint: Checkpoint, pipeline: Pipeline, options: ExportOptions, earlier: Manifest | None
) -> Texts:
    """`earlier` is the manifest of the bundle that the new one replaces."""
    if fixed := pipeline.fixed_classes:
        if {class_key(name) for name in options.classes} - set(fixed):
            raise UsageError(f"{pipeline.family} counts only {', '.join(fixed)}; drop --classes")
        return Texts(list(map(fixed_class, fixed)), np.empty((len(fixed), 0), np.float32))
    inherited = [entry for entry in earlier.classes if entry.embedding] if earlier else []
    if not options.classes and not inherited:
        raise UsageError("this model counts by name: say what with --classes, as in apples,bottles")
    encoder = TextEncoder(checkpoint.text_weights)
    pluralise = options.pluralise
    if pluralise is None:
        pluralise = earlier.pluralise if earlier and not options.classes else True
    named = embed_classes(encoder, options.classes, pluralise)
    names = {entry.name for entry in named}
    classes = merged_classes(
        [replace(entry, named_at_export=True) for entry in named],
        [
            _embedded_again(encoder, entry, options.pluralise)
            for entry in inherited
            if entry.name not in names and not (named and entry.named_at_export)
        ],
    )
    if pipeline.classes_compete:
        classes = grouped(classes, [])
    # Half of the rows are the user's own classes, where there are that many.
    own = {entry.phrase: entry.vector for entry in classes[: pipeline.default_batch // 2]}
    others = [encoder.embed(phrase) for phrase in _REFERENCE_PHRASES if phrase not in own]
    return Texts(classes, np.stack([*own.values(), *others]), encoder.identity(), pluralise)


def _embedded_again(
    encoder: TextEncoder, entry: CountedClass, pluralise: bool | None
) -> CountedClass:
    """The text tower may be another one now. Without `pluralise`, the phrase stays as it is."""
    pluralise = entry.phrase != entry.name if pluralise is None else pluralise
    (embedded,) = embed_classes(encoder, [entry.name], pluralise)
    return replace(embedded, named_at_export=entry.named_at_export)
