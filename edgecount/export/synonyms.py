"""Finding the classes whose names mean the same, which would take counts from each other."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from edgecount.runtime.manifest import CountedClass

# Cosines of CLIP's embeddings, chosen with scripts/score_synonyms.py. Between the two, synonyms
# and neighbours such as "men" and "women" are mixed, so only the user can tell.
SAME = 0.961
MAYBE_SAME = 0.92
_PAIRS_SHOWN = 5


def likeness(entry: CountedClass, others: list[CountedClass]) -> NDArray[np.float32]:
    """(others,): 0 where the names tell kinds apart, as "large boxes" and "small boxes" do."""
    cosines = np.array([entry.vector @ other.vector for other in others], np.float32)
    *words, noun = entry.phrase.split()
    for number in np.flatnonzero(cosines >= MAYBE_SAME):
        *other_words, other_noun = others[number].phrase.split()
        if words and other_words and noun == other_noun:
            cosines[number] = 0
    return cosines


def grouped(new: list[CountedClass], present: list[CountedClass]) -> list[CountedClass]:
    """The `new` ones, each in the group that means the same, if any. The `present` ones stay."""
    classes = list(present)
    for entry in new:
        # It must match all of a group, or "people" would tie "adults" to "children".
        least: dict[str, float] = {}
        for other, cosine in zip(classes, likeness(entry, classes).tolist(), strict=True):
            least[other.group] = min(cosine, least.get(other.group, 1))
        best = max(least, key=least.__getitem__, default=None)
        is_same = best is not None and least[best] >= SAME
        classes.append(replace(entry, same_as=best) if is_same else entry)
    return classes[len(present) :]


def account(classes: list[CountedClass], new: set[str]) -> Iterator[str]:
    """Sentences on the groups, and on the doubtful pairs, that hold one of the `new` names."""
    groups = defaultdict(list)
    for entry in classes:
        groups[entry.group].append(entry.name)
    for names in groups.values():
        if len(names) > 1 and new.intersection(names):
            listed = " and ".join(f"'{name}'" for name in names)
            yield f"{listed} mean the same to CLIP, so they do not compete: each counts them all."
    doubtful = []
    for number, entry in enumerate(classes):
        for other, cosine in zip(classes, likeness(entry, classes[:number]), strict=False):
            if cosine >= MAYBE_SAME and other.group != entry.group:
                doubtful.append((cosine, other.name, entry.name))
    pairs = [f"'{a}' and '{b}'" for _, a, b in sorted(doubtful, reverse=True) if new & {a, b}]
    if pairs:
        shown = "; ".join(pairs[:_PAIRS_SHOWN])
        if len(pairs) > _PAIRS_SHOWN:
            shown += f"; {len(pairs) - _PAIRS_SHOWN} more pairs"
        yield (
            f"These are alike to CLIP, but compete: {shown}. If two mean the same, "
            "both count low: keep one, or export with --no-compete."
        )
