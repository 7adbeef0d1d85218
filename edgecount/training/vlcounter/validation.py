"""Judging VLCounter on whole validation pictures, with present and absent names."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from edgecount.evaluation.metrics import mean_absolute_error
from edgecount.labels.samples import Sample
from edgecount.models.vlcounter.head import Head
from edgecount.runtime.families.vlcounter import VLCounterPipeline
from edgecount.runtime.images import read_picture
from edgecount.training.task import Validation, is_collapsed
from edgecount.training.vlcounter.aligned_start import widen_gate
from edgecount.training.vlcounter.feature_cache import FeatureCache, load_features
from edgecount.training.vlcounter.names import Vocabulary
from edgecount.training.vlcounter.views import by_picture

# How much a count for an absent class weighs in choosing the checkpoint, beside the MAE.
_ABSENT_WEIGHT = 0.3
# The most that a finished head may count for absent names, as a share of the true counts.
_ABSENT_SHARE = 0.24
_NARROWEST, _WIDENING, _MOST_WIDENINGS = -0.9, 0.15, 12
_FACTORS = tuple(percent / 100 for percent in range(80, 131, 5))

Predict = Callable[[Tensor, Tensor], Tensor]
"""From a batch of windows or their cached features, and texts, to density maps."""


@dataclass(frozen=True)
class Counts:
    predicted: NDArray[np.float64]
    true: NDArray[np.float64]
    absent: NDArray[np.float64]
    """For names that are not in the picture."""

    def judged(self) -> Validation:
        figures = {"MAE": mean_absolute_error(self.predicted, self.true)}
        if len(self.absent):
            figures["absent"] = mean_absolute_error(self.absent, 0)
        score = figures["MAE"] + _ABSENT_WEIGHT * figures.get("absent", 0)
        return Validation(score, figures, is_collapsed(self.predicted, self.true))

    def scaled(self, factor: float) -> "Counts":
        return replace(self, predicted=factor * self.predicted, absent=factor * self.absent)


class Validator:
    def __init__(
        self,
        samples: list[Sample],
        vocabulary: Vocabulary,
        cache: FeatureCache | None,
        asks_for_absent: bool,
    ) -> None:
        self._samples, self._vocabulary, self._cache = samples, vocabulary, cache
        self._asks_for_absent = asks_for_absent

    @torch.no_grad()
    def count(self, predict: Predict) -> Counts:
        """Whole pictures, as a bundle counts them."""
        vocabulary = self._vocabulary
        order = [*sorted({sample.name for sample in self._samples} - {""}), *vocabulary.names]
        predicted, true, absent = [], [], []
        for number, picture in enumerate(by_picture(self._samples)):
            count = self._counting(picture[0].path, predict)
            for sample in filter(lambda sample: sample.name, picture):
                predicted.append(count(sample.name))
                true.append(sample.count)
            unrelated = vocabulary.unrelated([sample.name for sample in picture if sample.count])
            others = [name for name in order if unrelated[vocabulary.index[name]]][:4]
            if others and self._asks_for_absent:
                absent.append(count(others[number % len(others)]))
        return Counts(np.array(predicted), np.array(true), np.array(absent))

    @torch.no_grad()
    def tune(self, head: Head, predict: Predict) -> Counts:
        """Choose how readily a name applies, and a factor on the count; changes the head.

        Unseen classes are recognised less surely than training's, and come out too low. The gate
        is opened as far as absent names allow, and the factor is the one with the least MAE.
        """
        for widened in range(_MOST_WIDENINGS + 1):
            widen_gate(head, _WIDENING if widened else _NARROWEST)
            counts = self.count(predict)
            errors = [mean_absolute_error(f * counts.predicted, counts.true) for f in _FACTORS]
            best = _FACTORS[int(np.argmin(errors))]
            allowed = _ABSENT_SHARE * counts.true.mean() * len(counts.absent)
            if widened and best * counts.absent.sum() > allowed:
                widen_gate(head, -_WIDENING)
                break
            factor, chosen = best, counts
        for parameter in head.output.parameters():
            parameter.mul_(factor)
        return chosen.scaled(factor)

    def _counting(self, path: Path, predict: Predict) -> Callable[[str], float]:
        pipeline, vocabulary, cache = VLCounterPipeline(), self._vocabulary, self._cache
        tiles = pipeline.cut(read_picture(path))
        windows = [
            load_features(cache.store(tile)) if cache else torch.tensor(tile)
            for tile in tiles.inputs["tiles"]
        ]

        def count(name: str) -> float:
            text = vocabulary.embeddings[vocabulary.index[name]][None]
            maps = [predict(window[None], text)[0].cpu().numpy() for window in windows]
            return pipeline.decode(tiles, {"density": np.stack(maps)}).count

        return count
