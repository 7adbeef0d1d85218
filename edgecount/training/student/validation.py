"""Scoring a student on whole pictures, as a bundle would count them."""

import math

import msgspec
import numpy as np
from scipy.ndimage import uniform_filter1d

from edgecount.evaluation.metrics import count_hits
from edgecount.models.student.family import StudentFamily
from edgecount.models.student.network import Student
from edgecount.models.torch_backend import TorchBackend
from edgecount.runtime.families.sizing import SMALL_SHARE
from edgecount.runtime.families.student import STEP
from edgecount.runtime.families.thresholds import SITE_THRESHOLDS
from edgecount.runtime.images import read_picture
from edgecount.runtime.manifest import fixed_classes
from edgecount.runtime.predictor import Predictor
from edgecount.runtime.results import Result
from edgecount.training.student.examples import Example
from edgecount.training.student.marks import Floats
from edgecount.training.task import Validation, is_collapsed

_HIT_DISTANCE_PX = 8
_GRID = 4
_SIZE_FACTORS, _LEAST_HEIGHT = (0.35, 0.5, 0.7), 192
# A smaller size keeps the counts if it scores within this factor of the best.
_KEEPS = 1.03
# The errors at this many neighbouring thresholds are averaged, or luck would choose among them.
_SMOOTHING = 7
_HIGHEST_THRESHOLD = 0.999


class _Answer:
    """For one class in one picture. Objects are found down to the lowest threshold.

    It keeps no map, since there may be thousands of pictures.
    """

    def __init__(self, result: Result, strictest: Result, example: Example, number: int) -> None:
        """`strictest` has the objects that count at any threshold."""
        self.example = example
        result = example.scored_part(result)
        marks = example.scored_marks
        self.truth = marks[marks.classes == number]
        self.true_count = float(self.truth.weights.sum())
        self._size = (result.width, result.height)
        self._points = result.require_points().astype(np.float64)
        always = set(map(tuple, strictest.require_points().tolist()))
        self._points[[tuple(point) in always for point in self._points.tolist()], 2] = 1
        density = result.density
        assert density is not None
        middles = np.indices(density.shape).reshape(2, -1).T + 0.5
        self._density_in_grid = _in_grid((middles / density.shape)[:, ::-1], density.ravel())

    def points(self, threshold: float | None) -> Floats:
        return self._points[self._points[:, 2] > (threshold or 0), :2]

    def count(self, threshold: float | None) -> float:
        """Without a threshold, the density's sum."""
        if threshold is None:
            return float(self._density_in_grid.sum())
        return len(self.points(threshold))

    def local_error(self, threshold: float | None) -> float:
        """The errors in the parts of a grid, which cannot cancel as a count's can."""
        if not self.example.has_places:
            return 0
        found = self._density_in_grid
        if threshold is not None:
            found = _in_grid(self.points(threshold) / self._size, None)
        true = _in_grid(self.truth.places / self._size, self.truth.weights)
        return float(np.abs(found - true).sum())


def validate(
    network: Student,
    sets: dict[str, list[Example]],
    working_height: int | None,
    threshold: float | None = None,
) -> Validation:
    """A student that finds objects gets the threshold that suits these sets, unless one is given.

    Of several sets, the figures are each one's error and their mean.
    """
    answers = {name: _answers(network, own, working_height) for name, own in sets.items()}
    if threshold is None and network.config.finds_objects:
        threshold = _best_threshold(list(answers.values()))
    each = {name: _judged(own, threshold) for name, own in answers.items()}
    if len(each) == 1:
        return next(iter(each.values()))
    score = sum(_weight(answers[name]) * found.score for name, found in each.items())
    errors = {name: found.figures["MAE"] for name, found in each.items()}
    figures = {"MAE": float(np.mean(list(errors.values())))} | errors
    return Validation(score, figures, all(found.collapsed for found in each.values()), threshold)


def heights_to_try(largest: int) -> list[int]:
    shrunk = (STEP * round(factor * largest / STEP) for factor in _SIZE_FACTORS)
    return sorted({largest, *(min(max(height, _LEAST_HEIGHT), largest) for height in shrunk)})


def heights_that_show_objects(
    network: Student, examples: list[Example], heights: list[int]
) -> list[int]:
    """Without those at which the smaller objects have too few pixels. The largest always stays.

    On a few frames, such a height can count best by luck, and then has less to learn from.
    """
    predictor = predictor_of(network, None, None)
    object_px = getattr(predictor.pipeline, "object_px", None)
    if object_px is None:
        return heights
    shares: list[float] = []
    for example in examples:
        (result,) = results_of(predictor, example)
        assert result.sizes is not None
        shares.extend(result.sizes / result.height)
    least = object_px / np.quantile(shares, SMALL_SHARE) if shares else 0
    return [height for height in heights if height >= min(least, max(heights))]


def best_height(network: Student, examples: list[Example], heights: list[int], most: int) -> int:
    """The fewest rows that keep the counts, judged on at most this many of the examples."""
    if len(heights) == 1:
        return heights[0]
    some = spread_sample(examples, most)
    scores = {height: validate(network, {"": some}, height).score for height in heights}
    return min(h for h, score in scores.items() if score <= _KEEPS * min(scores.values()))


def spread_sample(examples: list[Example], most: int) -> list[Example]:
    return examples[:: math.ceil(len(examples) / most)]


def predictor_of(network: Student, height: int | None, threshold: float | None) -> Predictor:
    family = StudentFamily()
    config = msgspec.structs.replace(network.config, working_height=height)
    pipeline = family.pipeline(config, threshold)
    backend = TorchBackend(family, network.eval(), pipeline, 1)
    return Predictor(pipeline, fixed_classes(pipeline.classes), backend)


def results_of(predictor: Predictor, example: Example) -> list[Result]:
    """One for each class, at the size at which a bundle would count the picture."""
    (one_pass,) = predictor.passes()
    tiles, outputs = predictor.settled_look(one_pass, read_picture(example.path))
    return predictor.decode(one_pass, tiles, outputs)


def _answers(network: Student, examples: list[Example], height: int | None) -> list[_Answer]:
    predictor = predictor_of(network, height, SITE_THRESHOLDS[0])
    strictest = predictor_of(network, height, _HIGHEST_THRESHOLD)
    (one_pass,) = predictor.passes()
    answers = []
    for example in examples:
        tiles, outputs = predictor.settled_look(one_pass, read_picture(example.path))
        # What a further look replaces depends on the threshold, which is still to be chosen.
        decoded = (p.decode_with(one_pass, tiles, outputs, None) for p in (predictor, strictest))
        for number, (result, always) in enumerate(zip(*decoded, strict=True)):
            if number not in example.unlabelled:
                answers.append(_Answer(result, always, example, number))
    return answers


def _best_threshold(sets: list[list[_Answer]]) -> float:
    errors = [
        sum(_weight(answers) * _mean_error(answers, threshold) for answers in sets)
        for threshold in SITE_THRESHOLDS
    ]
    smoothed = uniform_filter1d(np.array(errors), _SMOOTHING, mode="nearest")
    # Where many are as good, the middle one is the safest.
    best = np.flatnonzero(np.isclose(smoothed, smoothed.min()))
    return float(SITE_THRESHOLDS[best[len(best) // 2]])


def _weight(answers: list[_Answer]) -> float:
    """Or a set of crowds would decide alone."""
    return 1 / math.sqrt(1 + np.mean([answer.true_count for answer in answers]))


def _mean_error(answers: list[_Answer], threshold: float | None) -> float:
    return float(np.mean([abs(each.count(threshold) - each.true_count) for each in answers]))


def _judged(answers: list[_Answer], threshold: float | None) -> Validation:
    error = _mean_error(answers, threshold)
    local_error = float(np.mean([answer.local_error(threshold) for answer in answers]))
    figures = {"MAE": error}
    if all(answer.example.is_labelled for answer in answers):
        pairs = [(answer.points(threshold), answer.truth.places) for answer in answers]
        hits = sum(count_hits(found, true, _HIT_DISTANCE_PX) for found, true in pairs)
        if points := sum(len(found) + len(true) for found, true in pairs):
            figures["F1"] = 2 * hits / points
    # Whole counts of a few pictures may be equal by chance.
    sums = [answer.count(None) for answer in answers]
    collapsed = is_collapsed(sums, [answer.true_count for answer in answers])
    return Validation(error + local_error, figures, collapsed, threshold)


def _in_grid(places: Floats, weights: np.ndarray | None) -> np.ndarray:
    """`places` are (x, y), from 0 to 1."""
    column, row = np.clip(places * _GRID, 0, _GRID - 1).astype(int).T
    return np.bincount(row * _GRID + column, weights, _GRID**2)
