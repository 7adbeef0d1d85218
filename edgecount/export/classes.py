"""Turning class names into a bundle's entries."""

from edgecount.export.synonyms import grouped
from edgecount.labels.samples import PEOPLE, WORDS_FOR_PEOPLE
from edgecount.models.checkpoint import load_checkpoint, load_source
from edgecount.models.text import FROM_CHECKPOINT, TextEncoder, plural, singular
from edgecount.runtime.bundle import Bundle, check_class_count, merged_classes
from edgecount.runtime.errors import CheckpointError, UsageError
from edgecount.runtime.manifest import CountedClass, class_key


def embed_classes(encoder: TextEncoder, names: list[str], pluralise: bool) -> list[CountedClass]:
    check_class_count(len(names))
    entries = []
    for name in map(class_key, names):
        if not any(character.isalnum() for character in name):
            raise UsageError(f"'{name}' is no class name")
        phrase = plural(name) if pluralise else name
        embedding = encoder.embed(phrase).astype("<f4").tobytes()
        entries.append(CountedClass(name, phrase, _other_numbers(name), embedding))
    return merged_classes([], entries)


def fixed_class(name: str) -> CountedClass:
    """It also answers to the names that its labels or its teacher may have had."""
    aliases = list(WORDS_FOR_PEOPLE) if name == PEOPLE else _other_numbers(name)
    return CountedClass(name, name, aliases)


def _other_numbers(name: str) -> list[str]:
    return sorted({plural(name), singular(name)} - {name})


def embed_for_bundle(bundle: Bundle, names: list[str], model: str | None) -> list[CountedClass]:
    """Embed with the very text tower that the bundle's other classes came from."""
    recorded = bundle.manifest.text_tower
    assert recorded is not None
    weights = {}
    if model is not None:
        weights = load_checkpoint(model).text_weights
    elif recorded.origin == FROM_CHECKPOINT:
        weights = load_source(bundle.manifest.source, None).text_weights
    encoder = TextEncoder(weights)
    if encoder.identity().sha256 != recorded.sha256:
        raise CheckpointError(
            f"{model or recorded.origin}: its text tower is not the one that {bundle.path} "
            "was exported with"
        )
    added = embed_classes(encoder, names, bundle.manifest.pluralise)
    if bundle.manifest.pipeline.classes_compete:
        return grouped(added, bundle.manifest.classes)
    return added
