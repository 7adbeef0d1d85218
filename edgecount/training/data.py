"""Dividing data sets into what is trained on and what decides between checkpoints."""

from pathlib import Path

from edgecount.evaluation.layouts import read_dataset
from edgecount.evaluation.samples import for_single_class
from edgecount.runtime.errors import DataError
from edgecount.runtime.images import require_pictures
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
    if validation is None:
        pictures = list(dict.fromkeys(sample.path for sample in sources[0]))
        every = _HELD_OUT_OF_MANY if len(pictures) >= _MANY else _HELD_OUT_OF_FEW
        if len(pictures) < every:
            raise DataError(f"{roots[0]}: training needs at least {every} labelled pictures")
        held_out = set(pictures[every - 1 :: every])
        validation = [sample for sample in sources[0] if sample.path in held_out]
        sources[0] = [sample for sample in sources[0] if sample.path not in held_out]
    return TrainingData(sources, validation, require_pictures(backgrounds) if backgrounds else [])
