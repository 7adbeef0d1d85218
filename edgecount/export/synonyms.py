"""Finding the classes whose names mean the same, which would take counts from each other."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from msgspec.structs import replace
from timm.data.imagenet_info import ImageNetInfo

from edgecount.runtime.likeness import ALIKE, SAME, likeness
from edgecount.runtime.manifest import CountedClass

# WordNet also lists rare meanings of a word, which CLIP does not think of.
_LEAST_COSINE_IN_WORDNET = 0.85
_PAIRS_SHOWN = 5


def sameness(entry: CountedClass, others: list[CountedClass]) -> list[float]:
    """`likeness`, raised to `SAME` for the synonyms that WordNet lists, such as regional words."""
    cosines: list[float] = likeness(entry, others).tolist()
    own = _meanings(entry)
    for number, other in enumerate(others):
        if cosines[number] >= _LEAST_COSINE_IN_WORDNET and own & _meanings(other):
            cosines[number] = max(cosines[number], SAME)
    return cosines


def _meanings(entry: CountedClass) -> set[str]:
    by_word = _meanings_by_word()
    return {meaning for word in (entry.name, *entry.aliases) for meaning in by_word.get(word, ())}


@cache
def _meanings_by_word() -> dict[str, list[str]]:
    """The ids of the 21,841 things in WordNet of which ImageNet has pictures."""
    by_word = defaultdict(list)
    wordnet = ImageNetInfo("imagenet-22k")
    for meaning in wordnet.label_names():
        for word in wordnet.label_name_to_description(meaning).lower().split(", "):
            by_word[word].append(meaning)
    return by_word


def grouped(new: list[CountedClass], present: list[CountedClass]) -> list[CountedClass]:
    """The `new` ones, each in the group that means the same, if any. The `present` ones stay."""
    classes = list(present)
    for entry in new:
        # It must match all of a group, or "people" would tie "adults" to "children".
        least: dict[str, float] = {}
        for other, cosine in zip(classes, sameness(entry, classes), strict=True):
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
            if cosine >= ALIKE and other.group != entry.group:
                doubtful.append((cosine, other.name, entry.name))
    pairs = [f"'{a}' and '{b}'" for _, a, b in sorted(doubtful, reverse=True) if new & {a, b}]
    if pairs:
        shown = "; ".join(pairs[:_PAIRS_SHOWN])
        if len(pairs) > _PAIRS_SHOWN:
            shown += f"; {len(pairs) - _PAIRS_SHOWN} more pairs"
        yield (
            f"These are alike to CLIP, but compete: {shown}. If two mean the same, "
            "both count low and are marked as doubtful: keep one, or export with --no-compete."
        )
