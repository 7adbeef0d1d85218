"""A bundle's points, under the names that a folder's labels use."""

from functools import lru_cache
from pathlib import Path

from edgecount.labelling.marks import Mark
from edgecount.labels.layouts.collecting import class_name
from edgecount.labels.samples import PEOPLE, WORDS_FOR_PEOPLE
from edgecount.runtime.bundle import matching_class
from edgecount.runtime.counter import Counter
from edgecount.runtime.errors import UsageError
from edgecount.runtime.manifest import class_key

MOST_CLASSES = 32
_PICTURES_KEPT = 16


class Suggester:
    def __init__(self, counter: Counter, named: list[str], labelled: list[str]) -> None:
        """The classes are those `named`, or else the bundle's, and those `labelled` so far."""
        self._counter = counter
        # Two names for one thing would make two classes of it.
        usual = {self._counted_as(name) or name: name for name in reversed(labelled)}
        wanted = [class_key(name) for name in named] or counter.classes
        chosen = {own: usual.get(own, n) for n in wanted for own in [self._counted_as(n) or n]}
        if len(chosen) > MOST_CLASSES:
            raise UsageError(f"label takes up to {MOST_CLASSES} classes; name them with --class")
        self.classes = list(dict.fromkeys((*chosen.values(), *labelled)))
        self._names = {own: name for own, name in chosen.items() if own in counter.classes}
        # The page asks ahead for the next picture.
        self.marks = lru_cache(_PICTURES_KEPT)(self._marks)

    def usual_name(self, typed: str, classes: list[str]) -> str:
        """The class that is there already, if this is another word for it."""
        name = class_name(typed)
        if name in classes or not (counted := self._counted_as(name)):
            return name
        return next((other for other in classes if self._counted_as(other) == counted), name)

    def counted_under(self, name: str) -> list[str]:
        """The bundle's classes whose points are suggested under this name."""
        return [own for own, usual in self._names.items() if usual == name]

    def _marks(self, picture: Path) -> list[Mark]:
        if not self._names:
            return []
        return [
            Mark(min(max(x, 0), r.width), min(max(y, 0), r.height), self._names[r.class_name])
            for r in self._counter.predictor.start(picture, self._names).results()
            for x, y, _ in r.locate().tolist()
        ]

    def _counted_as(self, name: str) -> str | None:
        classes = self._counter.bundle.manifest.classes
        entry = matching_class(classes, name)
        entry = entry or (matching_class(classes, PEOPLE) if name in WORDS_FOR_PEOPLE else None)
        return entry.name if entry else None
