"""Training VLCounter: the recipes, the batches, and validation with present and absent names."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from edgecount.evaluation.metrics import mean_absolute_error
from edgecount.evaluation.samples import Sample
from edgecount.models.family import Weights
from edgecount.models.layers import normalise
from edgecount.models.text import TextEncoder
from edgecount.models.vlcounter.family import VLCounterFamily
from edgecount.models.vlcounter.head import HeadOutput
from edgecount.models.vlcounter.network import VLCounter, VLCounterConfig
from edgecount.runtime.errors import DataError
from edgecount.runtime.families.base import Tensors
from edgecount.runtime.families.vlcounter import VLCounterPipeline
from edgecount.runtime.images import read_picture
from edgecount.training.augment import Random
from edgecount.training.task import (
    ParameterGroup,
    Schedule,
    Setting,
    Task,
    Validation,
    is_collapsed,
)
from edgecount.training.vlcounter.aligned_start import (
    Appearance,
    align_projections,
    prepare_decoder,
    widen_gate,
)
from edgecount.training.vlcounter.examples import (
    Appearances,
    Example,
    Scene,
    make_example,
)
from edgecount.training.vlcounter.feature_cache import FeatureCache, load_features, unpack
from edgecount.training.vlcounter.loss import count_loss, paper_loss
from edgecount.training.vlcounter.names import Vocabulary
from edgecount.training.vlcounter.paper_augmentation import paper_view
from edgecount.training.vlcounter.views import ViewSource, by_picture
from edgecount.training.vlcounter.whitening import WhitenedConvolution

_TRAINED = ("head.", "tower.prompts.")
_PROJECTIONS = ("head.v_proj.", "head.t_proj.", "head.lat.")
# How much a count for an absent class weighs in choosing the checkpoint, beside the MAE.
_ABSENT_WEIGHT = 0.3
# The most that a finished head may count for absent names, as a share of the true counts.
_ABSENT_SHARE = 0.27
_WIDENING, _MOST_WIDENINGS = 0.15, 6
_FACTORS = tuple(percent / 100 for percent in range(80, 131, 5))

Counts = NDArray[np.float64]


@dataclass(frozen=True)
class VLCounterRecipe:
    config: VLCounterConfig
    schedule: Schedule
    objective: Literal["paper", "counts"] = "counts"
    """The first also takes the authors' augmentation."""
    views: int = 0
    """Without prompts the tower is frozen: this many views pass through it, once each."""
    absent_share: float = 0.0
    other_names: int = 0
    aligned: bool = False
    """Fix the counting map to CLIP's own likeness, so that it holds for unseen classes."""


PRESETS = {
    "starter": VLCounterRecipe(
        VLCounterConfig(spt=False, stages=2, cosine=True, rectified=True),
        Schedule(steps=3000, batch=8, learning_rate=3e-3, validate_every=1000, weight_decay=0.25),
        views=1700,
        absent_share=0.25,
        other_names=680,
        aligned=True,
    ),
    "finetune": VLCounterRecipe(
        VLCounterConfig(),
        Schedule(steps=400, batch=8, learning_rate=2e-4, validate_every=100),
        views=200,
        absent_share=0.2,
        other_names=100,
    ),
    # 200 epochs of FSC-147.
    "paper": VLCounterRecipe(
        VLCounterConfig(),
        Schedule(
            steps=45_800,
            batch=16,
            learning_rate=1e-4,
            validate_every=229,
            shape="constant",
            second_moment_decay=0.999,
            clip=None,
        ),
        objective="paper",
    ),
}


class VLCounterTask(Task):
    network: VLCounter

    def __init__(self, recipe: VLCounterRecipe, setting: Setting) -> None:
        super().__init__()
        data, start = setting.data, setting.start
        if nameless := next(
            (s for s in data.train + data.validation if s.count and not s.name), None
        ):
            raise DataError(f"{nameless.path}: has a count but no class, which VLCounter needs")
        self.schedule = recipe.schedule
        self.needs_hub = start.description.needs_hub if start else True
        self._recipe = recipe
        self.network = start.network if start else _new_network(recipe.config)  # type: ignore[assignment]
        self.network.to(setting.device)
        for name, parameter in self.network.named_parameters():
            fixed = recipe.aligned and name.startswith(_PROJECTIONS)
            parameter.requires_grad_(name.startswith(_TRAINED) and not fixed)

        labelled = {sample.name for sample in data.train + data.validation} - {""}
        encoder = TextEncoder(start.text_weights if start else {})
        self._vocabulary = Vocabulary(labelled, recipe.other_names, encoder, setting.progress)
        self._views = ViewSource(data)
        self._validation = data.validation
        self._cache = None
        self._scenes: list[Scene] = []
        if recipe.views and not self.network.config.spt:
            self._cache = FeatureCache(self.network.tower, setting.folder / "features")
            indices = range(max(recipe.views, len(self._views.pictures)))
            for view in map(self._views.view, setting.progress.track("Caching features", indices)):
                stored = self._cache.store(np.asarray(view.image))
                self._scenes.append(Scene(stored, view.points, view.counts))
        self._appearances: list[Appearances] = [{} for _ in self._scenes]
        if recipe.aligned and self._scenes and self.network.config.cosine:
            self._align(is_new=start is None)

    @torch.no_grad()
    def _align(self, is_new: bool) -> None:
        head = self.network.head
        features = [scene.object_features() for scene in self._scenes]
        objects = [found.to(self.device) for classes in features for found in classes.values()]
        if is_new:
            if len(objects) < 2:
                raise DataError("the starter recipe needs labelled points; use --init objects")
            texts = self._vocabulary.embeddings.to(self.device)
            align_projections(head, texts, objects)
            some = self._scenes[:: max(len(self._scenes) // 200, 1)]
            sample = torch.stack([scene.features()[::5] for scene in some])
            prepare_decoder(head, unpack(sample).skips.to(self.device))
        self._appearances = [
            {name: Appearance.of(head, found.to(self.device)) for name, found in classes.items()}
            for classes in features
        ]

    def parameter_groups(self) -> list[ParameterGroup]:
        trained = {name: p for name, p in self.network.named_parameters() if p.requires_grad}
        if self._recipe.objective == "paper":
            return [ParameterGroup(list(trained.values()), 1.0)]
        # A step of 1e-3 in the last layer's bias alone moves a window's count by 2.5.
        last = [trained.pop(f"head.output.{kind}") for kind in ("weight", "bias")]
        # Offsets and the first stage's detectors are large on purpose, and must not decay.
        large = [name for name, p in trained.items() if p.dim() == 1 or "stages.0." in name]
        lasting = [trained.pop(name) for name in large]
        return [
            ParameterGroup(list(trained.values()), 1.0),
            ParameterGroup(lasting, 1.0, decays=False),
            ParameterGroup(last, 0.1, decays=False),
        ]

    def draw(self, random: Random) -> list[Example]:
        return [self._example(random) for _ in range(self.schedule.batch)]

    def _example(self, random: Random) -> Example:
        share, pictures = self._recipe.absent_share, self._views.pictures
        if self._scenes:
            index = random.integers(len(self._scenes))
            return make_example(
                random, self._scenes[index], self._vocabulary, share, self._appearances[index]
            )
        if self._recipe.objective == "paper":
            view = paper_view(random, pictures[random.integers(len(pictures))])
        elif random.random() < 0.5:
            view = self._views.view(int(random.integers(len(pictures))))
        else:
            view = self._views.variation(random)
        scene = Scene(np.asarray(view.image), view.points, view.counts)
        return make_example(random, scene, self._vocabulary, share, {})

    def forward(self, batch: list[Example], progress: float) -> Tensor:
        def stacked(field: str) -> Tensor:
            return torch.stack([torch.as_tensor(getattr(e, field)) for e in batch]).to(self.device)

        density, counting_map = self._predict(stacked("window"), stacked("text"))
        if self._recipe.objective == "paper":
            return paper_loss(density, counting_map, stacked("target"))
        return count_loss(density, stacked("target"), stacked("placed"), stacked("objects").float())

    def _predict(self, windows: Tensor, text: Tensor) -> HeadOutput:
        if self._cache:
            return self.network.head(unpack(windows), text)
        pipeline = VLCounterPipeline()
        return self.network(normalise(windows, pipeline.mean, pipeline.std), text)

    @torch.no_grad()
    def validate(self) -> Validation:
        predicted, true, absent = self._count_validation()
        figures = {"MAE": mean_absolute_error(predicted, true)}
        if len(absent):
            figures["absent"] = mean_absolute_error(absent, 0)
        score = figures["MAE"] + _ABSENT_WEIGHT * figures.get("absent", 0)
        return Validation(score, figures, is_collapsed(predicted, true))

    @torch.no_grad()
    def finish(self, weights: Weights, validation: Validation) -> tuple[Weights, Validation]:
        """Choose how readily a name applies, and a factor on the count, on the validation set.

        Unseen classes are recognised less surely than training's, and come out too low. The gate
        is opened as far as absent names allow, and the factor is the one with the least MAE.
        """
        if not any(self._appearances):
            return weights, validation
        # A plain network: the whitened convolutions are already folded into these weights.
        plain = VLCounter(self.network.config).to(self.device).eval()
        plain.load_state_dict(plain.state_dict() | weights)
        self.network.head = plain.head
        head, factor = self.network.head, 1.0
        for widened in range(_MOST_WIDENINGS + 1):
            widen_gate(head, _WIDENING if widened else 0)
            predicted, true, absent = self._count_validation()
            best = min(_FACTORS, key=lambda f: mean_absolute_error(f * predicted, true))
            if widened and best * absent.sum() > _ABSENT_SHARE * true.mean() * len(absent):
                widen_gate(head, -_WIDENING)
                break
            factor = best
        for parameter in head.output.parameters():
            parameter.mul_(factor)
        return self.trained_weights(), self.validate()

    def _count_validation(self) -> tuple[Counts, Counts, Counts]:
        """Whole pictures as a bundle counts them: predicted, true, and for a name not in them."""
        vocabulary = self._vocabulary
        order = [*sorted({sample.name for sample in self._validation} - {""}), *vocabulary.names]
        predicted, true, absent = [], [], []
        for number, picture in enumerate(by_picture(self._validation)):
            for sample in filter(lambda sample: sample.name, picture):
                predicted.append(self._count(sample, sample.name))
                true.append(sample.count)
            unrelated = vocabulary.unrelated([sample.name for sample in picture if sample.count])
            others = [name for name in order if unrelated[vocabulary.index[name]]][:4]
            if others and self._recipe.absent_share:
                absent.append(self._count(picture[0], others[number % len(others)]))
        return np.array(predicted), np.array(true), np.array(absent)

    def _count(self, sample: Sample, name: str) -> float:
        text = self._vocabulary.embeddings[self._vocabulary.index[name]][None].to(self.device)

        def density(tile: NDArray[np.uint8]) -> NDArray[np.float32]:
            window = load_features(self._cache.store(tile)) if self._cache else torch.tensor(tile)
            return self._predict(window[None].to(self.device), text).density[0].cpu().numpy()

        def run(inputs: Tensors) -> Tensors:
            return {"density": np.stack([density(tile) for tile in inputs["tiles"]])}

        return VLCounterPipeline().count(read_picture(sample.path), run).count

    def trained_weights(self) -> Weights:
        weights = self.network.state_dict()
        for prefix, module in self.network.named_modules():
            if isinstance(module, WhitenedConvolution):
                weights = {k: v for k, v in weights.items() if not k.startswith(f"{prefix}.")}
                weights |= {f"{prefix}.{name}": v.detach() for name, v in module.folded().items()}
        return {
            k: v.cpu() for k, v in weights.items() if k.startswith(_TRAINED) or not self.needs_hub
        }


def _new_network(config: VLCounterConfig) -> VLCounter:
    network = VLCounter(config)
    network.load_state_dict(network.state_dict() | VLCounterFamily().hub_weights(config))
    return network
