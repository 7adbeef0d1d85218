"""A mix: a TOML file that names several data sets, and says how a student learns from each."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from edgecount.labels.layouts import read_dataset
from edgecount.labels.samples import Sample, with_boxes
from edgecount.runtime.errors import DataError, first_line
from edgecount.runtime.images import require_pictures
from edgecount.runtime.manifest import class_key
from edgecount.training.data import held_out_pictures
from edgecount.training.student.boxes import BoxKind
from edgecount.training.student.examples import (
    Example,
    Source,
    class_of,
    labelled_classes,
    labelled_examples,
)
from edgecount.training.student.marks import Floats
from edgecount.training.student.material import Material

_Positive = Annotated[float, msgspec.Meta(gt=0, le=1000)]
_Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
_INCOMPLETE_WEIGHT = 0.25


class MixedSet(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """docs/training.md explains the keys."""

    path: str
    share: _Positive = 1.0
    validate: bool = False
    classes: dict[str, list[str]] | None = None
    ignore: list[str] = []
    boxes: BoxKind | None = None
    background_weight: _Share = 1.0
    complete_up_to: int | None = None
    scales: tuple[_Positive, _Positive] | None = None
    stretch: tuple[_Positive, _Positive] = Source.stretch
    turned: _Share = 0.0

    def ignores(self, sample: Sample) -> bool:
        return sample.name in map(class_key, self.ignore)


class Mix(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    sets: Annotated[list[MixedSet], msgspec.Meta(min_length=1)]
    backgrounds: list[str] = []


def read_mix(file: Path) -> Material:
    """Paths are relative to the file. A set says nothing about a class that it never marks."""
    try:
        mix = msgspec.toml.decode(file.read_bytes(), type=Mix)
    except (OSError, ValueError, msgspec.MsgspecError) as error:
        raise DataError(f"{file}: {first_line(error)}") from error
    if not any(each.validate for each in mix.sets):
        raise DataError(f"{file}: give at least one set `validate = true`")
    splits = [_read_set(file.parent / each.path, each) for each in mix.sets]
    counted = [_counted(samples, each) for each, (samples, _) in zip(mix.sets, splits, strict=True)]
    classes = labelled_classes([sample for samples in counted for sample in samples])
    sources = []
    validation = {}
    for each, own, (samples, held_out) in zip(mix.sets, counted, splits, strict=True):
        marked = {class_of(sample) for sample in own if sample.count}
        unlabelled = [name for name in classes if name not in marked]
        examples = labelled_examples(own, classes, each.boxes, unlabelled)
        examples = _with_doubts(examples, samples, each)
        training = [example for example in examples if example.path not in held_out]
        sources.append(Source(training, each.share, each.scales, each.stretch, each.turned))
        if each.validate:
            validation[each.path] = [
                example
                for example in examples
                if example.path in held_out and _is_complete(example, each)
            ]
            if not validation[each.path]:
                raise DataError(f"{file}: `complete_up_to` leaves {each.path} nothing to validate")
    backgrounds = [require_pictures(file.parent / folder) for folder in mix.backgrounds]
    return Material(classes, sources, validation, [path for each in backgrounds for path in each])


def _read_set(root: Path, settings: MixedSet) -> tuple[list[Sample], set[Path]]:
    """Its samples, and the pictures among them that are not trained on."""
    dataset = read_dataset(root)
    samples = dataset.split("train", "all")[1]
    named = {*settings.ignore, *(n for names in (settings.classes or {}).values() for n in names)}
    if unknown := set(map(class_key, named)) - {sample.name for sample in samples}:
        raise DataError(f"{root}: has no label '{min(unknown)}'")
    for sample in samples:
        if settings.ignores(sample) and sample.count and sample.boxes is None:
            raise DataError(f"{sample.path}: `ignore` takes boxes, and '{sample.name}' has none")
    if not settings.validate:
        return samples, set()
    if validation := dataset.splits.get("val"):
        return samples + validation, {sample.path for sample in validation}
    return samples, held_out_pictures(samples, dataset)


def _counted(samples: list[Sample], settings: MixedSet) -> list[Sample]:
    """Under the student's names. Any other label becomes a sample of nothing."""
    if settings.classes is None:
        names = {sample.name: sample.name for sample in samples if not settings.ignores(sample)}
    else:
        names = {
            class_key(label): class_key(name)
            for name, labels in settings.classes.items()
            for label in labels
        }
    return [
        replace(sample, name=names[sample.name])
        if sample.name in names
        else with_boxes(sample.path, "", [])
        for sample in samples
    ]


def _with_doubts(
    examples: list[Example], samples: list[Sample], settings: MixedSet
) -> list[Example]:
    """With the parts of each picture that teach less, or nothing."""
    ignored: dict[Path, list[Floats]] = defaultdict(list)
    for sample in samples:
        if settings.ignores(sample) and sample.boxes is not None:
            ignored[sample.path].extend(sample.boxes)
    return [
        replace(
            example,
            ignored=np.reshape(ignored[example.path], (-1, 4)),
            background_weight=settings.background_weight
            * (1 if _is_complete(example, settings) else _INCOMPLETE_WEIGHT),
        )
        for example in examples
    ]


def _is_complete(example: Example, settings: MixedSet) -> bool:
    return settings.complete_up_to is None or len(example.marks) <= settings.complete_up_to
