"""Dividing data sets into what is trained on and what decides between checkpoints."""

from collections import defaultdict
from pathlib import Path

from edgecount.labels.layouts import Dataset, read_dataset
from edgecount.labels.samples import Sample, for_single_class
from edgecount.runtime.errors import DataError
from edgecount.runtime.images import require_pictures, time_order, upright_size
from edgecount.training.task import TrainingData

_HELD_OUT_OF_MANY, _HELD_OUT_OF_FEW, _MANY = 10, 5, 100


def read_training_data(
    roots: list[Path], backgrounds: Path | None, only_class: str | None = None
) -> TrainingData:
    """Validation comes from the first data set alone; test splits are never touched.

    `only_class` is for a model that counts one thing, to which other classes are background.
    """
    datasets = [read_dataset(root) for root in roots]
    sources = [dataset.split("train", "all")[1] for dataset in datasets]
    validation = datasets[0].splits.get("val")
    if only_class:
        sources = [
            for_single_class(s, only_class, root) for s, root in zip(sources, roots, strict=True)
        ]
        validation = validation and for_single_class(validation, only_class, roots[0])
    if is_split_here := validation is None:
        held_out = held_out_pictures(sources[0], datasets[0])
        validation = [sample for sample in sources[0] if sample.path in held_out]
        sources[0] = [sample for sample in sources[0] if sample.path not in held_out]
    pictures = require_pictures(backgrounds) if backgrounds else []
    return TrainingData(sources, validation or [], pictures, is_split_here)


def held_out_pictures(samples: list[Sample], dataset: Dataset) -> set[Path]:
    """Of each camera one stretch of frames, since a training frame's neighbour proves nothing.

    Pictures of one size in one folder are taken for a camera's. Of the others, every nth.
    """
    pictures = list(dict.fromkeys(sample.path for sample in samples))
    are_many = len(pictures) >= _MANY
    every = _HELD_OUT_OF_MANY if are_many else _HELD_OUT_OF_FEW
    if len(pictures) < every:
        raise DataError(f"{dataset.root}: training needs at least {every} labelled pictures")
    cameras = defaultdict(list)
    for path in () if dataset.is_benchmark else sorted(pictures, key=time_order):
        cameras[path.parent, upright_size(path)].append(path)
    held_out, filmed = set(), set()
    for frames in (frames for frames in cameras.values() if len(frames) >= every):
        count = len(frames) // every
        # Of a few frames, the last may be all that show the evening.
        first = len(frames) - count if are_many else (len(frames) - count) // 2
        held_out.update(frames[first : first + count])
        filmed.update(frames)
    return held_out.union([path for path in pictures if path not in filmed][every - 1 :: every])
