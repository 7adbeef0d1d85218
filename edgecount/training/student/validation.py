"""Scoring a student on whole pictures, as a bundle would count them."""

import numpy as np

from edgecount.evaluation.metrics import count_hits
from edgecount.models.student.family import StudentFamily
from edgecount.models.student.network import Student
from edgecount.models.torch_backend import TorchBackend
from edgecount.runtime.families.student import STEP, StudentPipeline
from edgecount.runtime.images import read_picture
from edgecount.runtime.manifest import fixed_classes
from edgecount.runtime.predictor import Predictor
from edgecount.runtime.results import Result
from edgecount.training.student.examples import Example, Marks
from edgecount.training.task import Validation, is_collapsed

_HIT_DISTANCE_PX = 8
_GRID = 4
_SIZE_FACTORS, _LEAST_HEIGHT = (0.35, 0.5, 0.7), 192
# A smaller size keeps the counts if it scores within this factor of the best.
_KEEPS = 1.03


def validate(network: Student, examples: list[Example], working_height: int | None) -> Validation:
    """The score adds the errors in the parts of a grid, which cannot cancel as a count's can."""
    pipeline = StudentPipeline(classes=network.config.classes, working_height=working_height)
    backend = TorchBackend(StudentFamily(), network.eval(), pipeline, 1)
    predictor = Predictor(pipeline, fixed_classes(pipeline.classes), backend)
    is_labelled = all(example.is_labelled for example in examples)
    counts, local_errors, hits, points = [], [], 0, 0
    for example in examples:
        for number, result in enumerate(predictor.count(read_picture(example.path))):
            marks = example.marks[example.marks[:, 2] == number]
            counts.append((result.count, marks[:, 3].sum()))
            local_errors.append(_local_error(result, marks) if example.has_places else 0)
            if is_labelled:
                hits += count_hits(result.require_points()[:, :2], marks[:, :2], _HIT_DISTANCE_PX)
                points += len(result.require_points()) + len(marks)
    found, true = np.transpose(counts)
    error = float(np.abs(found - true).mean())
    figures = {"MAE": error} | ({"F1": 2 * hits / points} if points else {})
    return Validation(error + float(np.mean(local_errors)), figures, is_collapsed(found, true))


def heights_to_try(largest: int) -> list[int]:
    shrunk = (STEP * round(factor * largest / STEP) for factor in _SIZE_FACTORS)
    return sorted({largest, *(min(max(height, _LEAST_HEIGHT), largest) for height in shrunk)})


def best_height(network: Student, examples: list[Example], heights: list[int], most: int) -> int:
    """The fewest rows that keep the counts, judged on at most this many of the examples."""
    if len(heights) == 1:
        return heights[0]
    some = examples[:: -(-len(examples) // most)]
    scores = {height: validate(network, some, height).score for height in heights}
    return min(h for h, score in scores.items() if score <= _KEEPS * min(scores.values()))


def _local_error(result: Result, marks: Marks) -> float:
    density = result.density
    assert density is not None
    rows, columns = (np.indices(density.shape).reshape(2, -1).T + 0.5).T
    found = _in_grid(columns / density.shape[1], rows / density.shape[0], density.ravel())
    true = _in_grid(marks[:, 0] / result.width, marks[:, 1] / result.height, marks[:, 3])
    return float(np.abs(found - true).sum())


def _in_grid(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`x` and `y` run from 0 to 1."""
    column, row = (np.clip(place * _GRID, 0, _GRID - 1).astype(int) for place in (x, y))
    return np.bincount(row * _GRID + column, weights, _GRID**2)
