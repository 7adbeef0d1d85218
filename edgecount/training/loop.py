"""The training loop for any family: seeded, resumable, and on several processes under torchrun."""

import copy
import io
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed, nn
from torch.utils.data import DataLoader, Dataset

from edgecount.models.family import Weights
from edgecount.runtime.errors import TrainingError
from edgecount.runtime.files import write_atomically
from edgecount.runtime.progress import Progress
from edgecount.training.muon import Muon
from edgecount.training.task import Schedule, Task, Validation

_SAVE_EVERY_SECONDS = 60
_GPU_LOADER_PROCESSES = 8


@dataclass
class History:
    """All that a run has achieved, apart from the network's and the optimiser's present state."""

    losses: list[float] = field(default_factory=list)
    validations: dict[int, Validation] = field(default_factory=dict)
    best_step: int = 0
    best_weights: Weights = field(default_factory=dict)

    @property
    def step(self) -> int:
        return len(self.losses)

    @property
    def best(self) -> Validation | None:
        return self.validations[self.best_step] if self.best_weights else None

    def followed_by(self, later: "History") -> "History":
        """With the later round's result."""
        validations = {self.step + step: each for step, each in later.validations.items()}
        return History(
            self.losses + later.losses,
            self.validations | validations,
            self.step + later.best_step,
            later.best_weights,
        )

    def summary(self) -> str:
        loss = f"loss {np.mean(self.losses[-50:]):.3g}"
        return (
            f"{loss}; validation {self.validations[max(self.validations)]}"
            if self.validations
            else loss
        )


@dataclass(frozen=True)
class Process:
    rank: int
    device: torch.device


@contextmanager
def joined_processes() -> Iterator[Process]:
    """Join the other processes that torchrun started, if it did."""
    gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if gpu else "cpu")
    if "RANK" not in os.environ:
        yield Process(0, device)
        return
    if gpu:
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if gpu else "gloo")
    try:
        yield Process(distributed.get_rank(), device)
    finally:
        distributed.destroy_process_group()


@dataclass(frozen=True)
class Runner:
    """Where and how the rounds of one run are trained."""

    process: Process
    seed: int
    folder: Path
    """It keeps each round's state, from which the same run resumes."""
    progress: Progress

    def run(self, task: Task, validate_first: bool = False, round_number: int = 0) -> History:
        state = self.folder / ("later.pt" if round_number else "state.pt")
        trainer = Trainer(task, self.process, self.seed + round_number, state)
        return trainer.run(self.progress, validate_first)


class _Batches(Dataset[Any]):
    """Each batch depends on the seed, its step and the process alone, so resuming changes none."""

    def __init__(self, task: Task, seed: int, rank: int) -> None:
        self._task, self._seed, self._rank = task, seed, rank

    def __getitem__(self, step: int) -> Any:
        return self._task.draw(np.random.default_rng([self._seed, self._rank, step]))


class Trainer:
    def __init__(self, task: Task, process: Process, seed: int, resume: Path) -> None:
        """`resume` is the file that keeps the state; the run goes on from it if it exists."""
        self.history = History()
        self._task = task.to(process.device)
        self._schedule: Schedule = task.schedule
        self._process, self._seed, self._resume = process, seed, resume
        self._optimisers = _optimisers(task)
        self._on_gpu = process.device.type == "cuda"
        self._scaler = torch.amp.GradScaler(enabled=self._on_gpu)
        self._restore()

    def run(self, progress: Progress, validate_first: bool = False) -> History:
        """Train to the end of the schedule. The first process validates, saves and reports.

        With `validate_first` the initial weights compete too, so the result is never worse.
        """
        history, steps = self.history, self._schedule.steps
        model: nn.Module = self._task
        if distributed.is_initialized():
            model = nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
        batches = DataLoader(
            _Batches(self._task, self._seed, self._process.rank),
            batch_size=None,
            sampler=range(history.step, steps),
            collate_fn=_unchanged,
            num_workers=min(_GPU_LOADER_PROCESSES, os.cpu_count() or 1) if self._on_gpu else 0,
        )
        saved = time.monotonic()
        with progress.bar("Training", steps) as bar:
            if validate_first and not history.step and not self._process.rank:
                self._validate()
            for batch in batches:
                history.losses.append(self._step(model, batch))
                if self._process.rank:
                    continue
                if history.step % self._schedule.validate_every == 0 or history.step == steps:
                    self._validate()
                if time.monotonic() - saved > _SAVE_EVERY_SECONDS or history.step == steps:
                    self.save()
                    saved = time.monotonic()
                bar.update(history.step, history.summary())
        return history

    def _step(self, model: nn.Module, batch: Any) -> float:
        step, schedule = self.history.step, self._schedule
        torch.manual_seed(hash((self._seed, self._process.rank, step)) % 2**63)
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = schedule.rate(step) * group["rate_factor"]
        self._task.train()
        with torch.autocast("cuda", torch.float16, enabled=self._on_gpu):
            loss = model(batch, step / schedule.steps)
        if not math.isfinite(value := loss.item()):
            raise TrainingError(
                f"the loss became {value} at step {step + 1}; lower --learning-rate"
            )
        self._task.zero_grad()
        self._scaler.scale(loss).backward()
        if schedule.clip:
            for optimiser in self._optimisers:
                self._scaler.unscale_(optimiser)
            nn.utils.clip_grad_norm_(self._task.parameters(), schedule.clip)
        for optimiser in self._optimisers:
            self._scaler.step(optimiser)
        self._scaler.update()
        return float(value)

    def _validate(self) -> None:
        history = self.history
        history.validations[history.step] = validation = self._task.eval().validate()
        if not validation.collapsed and (not history.best or validation.score < history.best.score):
            history.best_step = history.step
            history.best_weights = copy.deepcopy(self._task.trained_weights())
        recent = [v.collapsed for step, v in history.validations.items() if step][-2:]
        if recent == [True, True] or (history.step == self._schedule.steps and not history.best):
            raise TrainingError(
                f"training collapsed: at step {history.step} the model counts the same in every "
                "validation picture; lower --learning-rate, give more --steps, or check the labels"
            )

    def save(self) -> None:
        history = vars(self.history) | {
            "validations": {step: vars(v) for step, v in self.history.validations.items()}
        }
        state = {
            "history": history,
            "task": self._task.changing_state(),
            "optimisers": [optimiser.state_dict() for optimiser in self._optimisers],
            "scaler": self._scaler.state_dict(),
        }
        # torch's own writer reports a full disk as an internal error.
        torch.save(state, contents := io.BytesIO())
        write_atomically(self._resume, contents.getbuffer())

    def _restore(self) -> None:
        state = None
        if self._process.rank == 0 and self._resume.exists():
            state = torch.load(self._resume, map_location="cpu", weights_only=True)
        if distributed.is_initialized():
            # Other machines need not see the first one's files.
            shared = [state]
            distributed.broadcast_object_list(shared)
            state = shared[0]
        if state is None:
            return
        self._task.load_state_dict(state["task"], strict=False)
        for optimiser, saved in zip(self._optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
        if state["scaler"]:  # Empty if the run began on a CPU.
            self._scaler.load_state_dict(state["scaler"])
        validations = state["history"].pop("validations")
        self.history = History(
            **state["history"], validations={k: Validation(**v) for k, v in validations.items()}
        )


def _optimisers(task: Task) -> list[torch.optim.Optimizer]:
    schedule = task.schedule
    plain: list[dict[str, Any]] = []
    orthogonalised: list[dict[str, Any]] = []
    for group in task.parameter_groups():
        settings = {"params": group.parameters, "rate_factor": group.rate_factor}
        if group.orthogonalised:
            orthogonalised.append(settings)
        else:
            plain.append(settings | {"weight_decay": schedule.weight_decay * group.decays})
    adam_type = torch.optim.AdamW if schedule.decoupled_decay else torch.optim.Adam
    adam = adam_type(plain, betas=(0.9, schedule.second_moment_decay), fused=True)
    return [adam, Muon(orthogonalised)] if orthogonalised else [adam]


def _unchanged(batch: Any) -> Any:
    return batch
