"""What the training loop needs from a family."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, distributed, nn

from edgecount.labels.samples import Sample
from edgecount.models.checkpoint import Checkpoint
from edgecount.models.family import Weights
from edgecount.runtime.progress import Progress
from edgecount.training.augment import Random


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int
    """Per process."""
    learning_rate: float
    validate_every: int
    shape: Literal["constant", "drop", "trapezoid"] = "trapezoid"
    weight_decay: float = 0.01
    decoupled_decay: bool = True
    """AdamW if set, else Adam."""
    second_moment_decay: float = 0.99
    clip: float | None = 1.0
    start_competes: bool = True
    """The initial weights are kept if nothing validates better."""

    def rate(self, step: int) -> float:
        progress = step / self.steps
        if self.shape == "drop":
            return self.learning_rate * (0.1 if progress >= 0.8 else 1)
        if self.shape == "trapezoid":
            warm_up = (step + 1) / min(100, self.steps / 10)
            return self.learning_rate * min(warm_up, 1, (1 - progress) / 0.6)
        return self.learning_rate


@dataclass(frozen=True)
class TrainingData:
    sources: list[list[Sample]]
    """The training samples of each data set."""
    validation: list[Sample]
    backgrounds: list[Path]
    """Pictures that hold nothing to count."""
    is_split_here: bool = False
    """The data has no validation split, so some of its pictures were held out."""

    @property
    def train(self) -> list[Sample]:
        return [sample for source in self.sources for sample in source]

    def pictures(self) -> tuple[set[Path], set[Path]]:
        """Those that are trained on, and those that validate."""
        return {s.path for s in self.train}, {s.path for s in self.validation}

    def digest(self) -> str:
        """Of all in it that decides the course of a run."""
        digest = hashlib.sha256(repr(self.backgrounds).encode())
        for sample in (*self.train, *self.validation):
            digest.update(repr((sample.path.name, sample.name, sample.count)).encode())
            digest.update(b"" if sample.points is None else sample.points.tobytes())
        return digest.hexdigest()


@dataclass(frozen=True)
class Setting:
    """What a task is given besides its recipe."""

    data: TrainingData
    start: Checkpoint | None
    """The checkpoint to go on from."""
    folder: Path
    """For files that this run may keep until it ends."""
    device: torch.device
    progress: Progress


@dataclass(frozen=True)
class ParameterGroup:
    parameters: list[nn.Parameter]
    rate_factor: float
    decays: bool = True
    orthogonalised: bool = False
    """Muon trains them, not Adam."""


@dataclass(frozen=True)
class Validation:
    score: float
    """Lower is better; the best checkpoint is kept."""
    figures: dict[str, float]
    """For people to read."""
    collapsed: bool
    threshold: float | None = None

    def __str__(self) -> str:
        return ", ".join(f"{name} {value:.3g}" for name, value in self.figures.items())


class Task(nn.Module, ABC):
    """A network with its data and its objective."""

    network: Any
    schedule: Schedule
    needs_hub = False
    """Whether `trained_weights` leaves out what the model hub has."""

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @abstractmethod
    def parameter_groups(self) -> list[ParameterGroup]: ...

    @abstractmethod
    def draw(self, random: Random) -> Any:
        """Make one batch on the CPU, from `random` alone."""

    @abstractmethod
    def forward(self, batch: Any, progress: float) -> Tensor:
        """The loss. `progress` runs from 0 to 1 over the schedule."""

    @abstractmethod
    def validate(self) -> Validation: ...

    @abstractmethod
    def trained_weights(self) -> Weights:
        """What goes into the checkpoint, on the CPU."""

    def finish(self, weights: Weights, validation: Validation) -> tuple[Weights, Validation]:
        """A last adjustment of the best weights, with their validation after it."""
        return weights, validation

    def changing_state(self) -> Weights:
        """The part of `state_dict` that a resumed run cannot make again."""
        frozen = {name for name, p in self.named_parameters() if not p.requires_grad}
        return {name: tensor for name, tensor in self.state_dict().items() if name not in frozen}


def mean_over_processes(value: float, device: torch.device) -> float:
    if not distributed.is_initialized():
        return value
    total = torch.tensor(float(value), device=device)
    distributed.all_reduce(total)
    return total.item() / distributed.get_world_size()


def is_collapsed(predicted: Any, true: Any) -> bool:
    """Whether the counts hardly follow the pictures any more, though the true counts differ."""
    return bool(np.std(predicted) < 0.01 * np.std(true))
