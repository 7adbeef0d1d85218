"""All the pictures of one student's training."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edgecount.training.student.examples import Example, Source


@dataclass(frozen=True)
class Material:
    classes: tuple[str, ...]
    sources: list[Source]
    validation: dict[str, list[Example]] = field(default_factory=dict)
    """By the name of their data set."""
    backgrounds: list[Path] = field(default_factory=list)
    """Pictures that hold nothing to count."""

    @property
    def examples(self) -> list[Example]:
        return [example for source in self.sources for example in source.examples]

    @property
    def validation_examples(self) -> list[Example]:
        return [example for examples in self.validation.values() for example in examples]

    @property
    def has_whole_objects(self) -> bool:
        """Bare counts and a teacher's density do not say where each object is."""
        return all(example.is_labelled for example in self.examples)

    def sized_classes(self) -> set[str]:
        """Those of which some object's size is known."""
        each = (example.marks for example in self.examples)
        return {self.classes[n] for marks in each for n in marks.classes[np.isfinite(marks.sizes)]}

    def count_ranges(self) -> tuple[tuple[float, float], ...]:
        """For each class, the fewest and the most objects in a picture that is trained on."""
        ranges = []
        for number in range(len(self.classes)):
            counts = [
                round(float(example.marks.counts(len(self.classes))[number]), 1)
                for example in self.examples
                if number not in example.unlabelled
            ]
            ranges.append((min(counts, default=0), max(counts, default=0)))
        return tuple(ranges)

    def pictures(self) -> tuple[set[Path], set[Path]]:
        """Those that are trained on, and those that validate."""
        return {e.path for e in self.examples}, {e.path for e in self.validation_examples}

    def digest(self) -> str:
        """Of all in it that decides the course of a run."""
        digest = hashlib.sha256(repr((self.classes, self.backgrounds)).encode())
        for source in self.sources:
            drawing = (source.share, source.scales, source.stretch, source.turned)
            digest.update(repr((len(source.examples), drawing)).encode())
        for example in self.examples + self.validation_examples:
            doubts = (example.background_weight, example.unlabelled, example.ignored)
            digest.update(repr(doubts).encode())
            digest.update(example.marks.to_bytes())
        return digest.hexdigest()
