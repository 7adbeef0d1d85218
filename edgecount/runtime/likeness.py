"""How alike two class names are to CLIP."""

import numpy as np
from numpy.typing import NDArray

from edgecount.runtime.manifest import CountedClass

# Cosines of CLIP's embeddings, chosen with scripts/score_synonyms.py. Between the two, synonyms
# and neighbours such as "men" and "women" are mixed.
SAME = 0.961
ALIKE = 0.935

ALIKE_NAMES = (
    "a class with a like name took part of the count: keep only one of the two, "
    "or export with --no-compete"
)


def likeness(entry: CountedClass, others: list[CountedClass]) -> NDArray[np.float32]:
    """(others,): 0 where the names tell kinds apart, as "large boxes" and "small boxes" do."""
    cosines = np.array([entry.vector @ other.vector for other in others], np.float32)
    *words, noun = entry.phrase.split()
    for number in np.flatnonzero(cosines >= ALIKE):
        *other_words, other_noun = others[number].phrase.split()
        if words and other_words and noun == other_noun:
            cosines[number] = 0
    return cosines


def has_alike_rival(entry: CountedClass, classes: list[CountedClass]) -> bool:
    """Whether it competes with a name that may well mean the same."""
    rivals = [other for other in classes if other.group != entry.group]
    return bool((likeness(entry, rivals) >= ALIKE).any())
