"""What the weights that a run writes are worth, on pictures that they have not learnt from."""

from dataclasses import dataclass

import numpy as np

from edgecount.evaluation.errors import Errors, Tolerance, margin
from edgecount.models.student.network import Student
from edgecount.training.student.examples import Example
from edgecount.training.student.marks import Floats
from edgecount.training.student.material import Material
from edgecount.training.student.validation import predictor_of, results_of, spread_sample

ENOUGH_PICTURES = 10
"""With fewer, an error's interval is about as wide as the error."""

_LEAST_COMPARED = 3
# Whole counts of a few pictures can all be worse by one, which leaves the interval no width.
_LEAST_MARGIN = 0.5
_TAUGHT_PICTURES = 16
_TOLERANCE = Tolerance(10, is_percent=True)

Model = tuple[Student, float | None]
"""A network with its threshold."""


@dataclass(frozen=True)
class Worth:
    """Of one class in one data set."""

    data_set: str
    class_name: str
    errors: Errors
    start_error: float | None
    """The mean absolute error of the start, if that counts the class."""
    change: str | None
    """Beside the start: "better" or "worse" with 95% confidence, or else None."""


def held_out_worth(trained: Model, start: Model | None, material: Material) -> list[Worth]:
    return [
        worth
        for data_set, examples in material.validation.items()
        for worth in _worth(trained, start, data_set, examples)
    ]


def clearly_worse(
    trained: Model, start: Model | None, material: Material, held_out: list[Worth]
) -> list[Worth]:
    """For each class that is worse than the start in one data set and better in none, its proof.

    Where too few pictures are held out to tell, a failed run still shows on those it was taught.
    """
    findings = list(held_out)
    is_unsure = any(worth.errors.counts < ENOUGH_PICTURES for worth in held_out)
    if is_unsure and any(worth.start_error is not None for worth in held_out):
        taught = spread_sample(material.examples, _TAUGHT_PICTURES)
        findings += _worth(trained, start, "the training pictures", taught)
    improved = {worth.class_name for worth in held_out if worth.change == "better"}
    return [each for each in findings if each.change == "worse" and each.class_name not in improved]


def _worth(
    trained: Model, start: Model | None, data_set: str, examples: list[Example]
) -> list[Worth]:
    classes = trained[0].config.classes
    is_comparable = start is not None and bool(set(start[0].config.classes) & set(classes))
    before = _counts(start, examples) if start and is_comparable else {}
    after = _counts(trained, examples)
    truths = np.array([example.scored_marks.counts(len(classes)) for example in examples])
    worths = []
    for number, name in enumerate(classes):
        rows = np.flatnonzero([number not in example.unlabelled for example in examples])
        if not len(rows):
            continue
        true = truths[rows, number]
        errors = Errors.of(after[name][rows], true, rows, _TOLERANCE)
        if name not in before:
            worths.append(Worth(data_set, name, errors, None, None))
            continue
        start_errors = np.abs(before[name][rows] - true)
        change = _change(np.abs(after[name][rows] - true) - start_errors)
        worths.append(Worth(data_set, name, errors, float(start_errors.mean()), change))
    return worths


def _change(rises: Floats) -> str | None:
    """`rises` are those of each picture's absolute error, in order of time."""
    if len(rises) < _LEAST_COMPARED:
        return None
    least = _LEAST_MARGIN / np.sqrt(len(rises))
    if abs(rises.mean()) <= max(margin(rises), least):
        return None
    return "worse" if rises.mean() > 0 else "better"


def _counts(model: Model, examples: list[Example]) -> dict[str, Floats]:
    """By class, the count of each picture, as a bundle of the model would give it."""
    network, threshold = model
    predictor = predictor_of(network, network.config.working_height, threshold)
    counts = []
    for example in examples:
        results = results_of(predictor, example)
        counts.append([example.scored_part(result).count for result in results])
    return dict(zip(network.config.classes, np.array(counts, np.float64).T, strict=True))
