"""One training run, from data folders to a checkpoint that `export` takes."""

import hashlib
import logging
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import msgspec
import torch
from filelock import FileLock, Timeout
from matplotlib.figure import Figure

from edgecount.labels import fingerprints
from edgecount.labels.samples import PEOPLE
from edgecount.models.checkpoint import Checkpoint, Description, load_checkpoint, save_checkpoint
from edgecount.models.student.network import Student
from edgecount.runtime.errors import TrainingError, UsageError
from edgecount.runtime.files import replacing
from edgecount.runtime.progress import SILENT, Progress
from edgecount.training.cltr import task as cltr
from edgecount.training.data import read_training_data
from edgecount.training.loop import History, Runner, joined_processes
from edgecount.training.student import recipes as student
from edgecount.training.student.labelled import labelled_material, train_on_labels
from edgecount.training.student.material import Material
from edgecount.training.student.mix import read_mix
from edgecount.training.student.worth import Model, Worth, clearly_worse, held_out_worth
from edgecount.training.task import Setting, Task, TrainingData
from edgecount.training.vlcounter import task as vlcounter

PRESETS: dict[str, Mapping[str, Any]] = {
    "cltr": cltr.PRESETS,
    "vlcounter": vlcounter.PRESETS,
    "student": student.PRESETS,
}
"""Per family, its recipes by name."""

_TASKS: dict[str, Callable[[Any, Setting], Task]] = {
    "cltr": cltr.CltrTask,
    "vlcounter": vlcounter.VLCounterTask,
}
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingOptions:
    preset: str | None = None
    """By default "finetune" with `init`, and "starter" without."""
    init: str | None = None
    backgrounds: Path | None = None
    steps: int | None = None
    batch: int | None = None
    learning_rate: float | None = None
    seed: int = 0


@dataclass(frozen=True)
class Trained:
    history: History
    worth: list[Worth]
    """A student's."""


def train(
    family: str,
    roots: list[Path],
    output: Path,
    options: TrainingOptions,
    progress: Progress = SILENT,
) -> Trained | None:
    """Write the best checkpoint and a loss plot. Only the first process returns anything."""
    preset = options.preset or ("finetune" if options.init else "starter")
    recipe = _recipe(family, preset, options)
    check_output(output)
    start = load_checkpoint(options.init) if options.init else None
    if start and start.family.name != family:
        raise UsageError(f"{options.init}: is a {start.family.name} model, not {family}")
    data = _read(family, roots, options.backgrounds)
    name = run_id(recipe, data, options.seed, start.source.sha256 if start else "")
    work = output.with_suffix(".resume") / name
    if not work.exists() and any(work.parent.glob("*/state.pt")):
        _log.warning("%s: holds a run with other data or settings; starting anew", work.parent)
    work.mkdir(parents=True, exist_ok=True)

    with joined_processes() as process, only_run(output, work.parent, process.rank):
        runner = Runner(process, options.seed, work, SILENT if process.rank else progress)
        learnt, validated = data.pictures()
        if not process.rank:
            _log.info("training on %d pictures, validating on %d", len(learnt), len(validated))
        torch.manual_seed(options.seed)
        if isinstance(data, Material):
            origin = cast(Student, start.network) if start else None
            network, history = train_on_labels(recipe, data, origin, runner)
            needs_hub = False
        else:
            setting = Setting(data, start, work, process.device, runner.progress)
            task = _TASKS[family](recipe, setting)
            history = _train_task(task, runner, bool(start))
            network, needs_hub = task.network, task.needs_hub
    if process.rank:
        return None

    best = history.best
    assert best is not None
    worth = []
    if isinstance(data, Material):
        network.load_state_dict(history.best_weights)
        with progress.bar("Scoring"):
            worth = _checked_worth((network, best.threshold), start, data, output)
    description = Description(
        family=family,
        config=msgspec.to_builtins(network.config),
        threshold=best.threshold,
        needs_hub=needs_hub,
        training={"preset": preset, "step": history.best_step, "validation": best.figures},
        trained_on=fingerprints.packed(learnt, start.description.trained_on if start else b""),
    )
    save_checkpoint(output, description, history.best_weights, start.text_weights if start else {})
    _plot(history, plot_path(output))
    shutil.rmtree(work)
    if not any(path.is_dir() for path in work.parent.iterdir()):
        (work.parent / "lock").unlink(missing_ok=True)
        with suppress(OSError):
            work.parent.rmdir()
    return Trained(history, worth)


def _checked_worth(
    trained: Model, start: Checkpoint | None, material: Material, output: Path
) -> list[Worth]:
    before = (cast(Student, start.network), start.description.threshold) if start else None
    worth = held_out_worth(trained, before, material)
    for worse in clearly_worse(trained, before, material, worth):
        raise TrainingError(
            f"{output}: was not written, since training made it worse: its error for "
            f"'{worse.class_name}' rose from {worse.start_error:.2f} to {worse.errors.mae:.2f} on "
            f"{worse.data_set}. Check the labels, lower --learning-rate, or keep the start"
        )
    return worth


def _read(family: str, roots: list[Path], backgrounds: Path | None) -> TrainingData | Material:
    if any(root.suffix == ".toml" for root in roots):
        if family != "student" or len(roots) > 1 or backgrounds:
            raise UsageError("a mix is for a student, and names all data and backgrounds itself")
        return read_mix(roots[0])
    # The others learn whichever classes the labels name.
    data = read_training_data(roots, backgrounds, PEOPLE if family == "cltr" else None)
    return labelled_material(data) if family == "student" else data


def _train_task(task: Task, runner: Runner, has_start: bool) -> History:
    history = runner.run(task, validate_first=has_start and task.schedule.start_competes)
    if history.best:
        history.best_weights, best = task.finish(history.best_weights, history.best)
        history.validations[history.best_step] = best
    return history


def check_output(output: Path) -> None:
    if output.suffix != ".safetensors" or output.is_dir():
        raise UsageError(f"{output}: the output must be a .safetensors file")


@contextmanager
def only_run(output: Path, folder: Path, rank: int = 0) -> Iterator[None]:
    """Two runs with one output would overwrite each other's saved state and result."""
    try:
        with nullcontext() if rank else FileLock(folder / "lock", timeout=0):
            yield
    except Timeout:
        raise TrainingError(f"{output}: another run is training it") from None


def plot_path(output: Path) -> Path:
    return output.with_suffix(".loss.png")


def _recipe(family: str, preset: str, options: TrainingOptions) -> Any:
    if family not in PRESETS:
        raise UsageError(f"unknown family '{family}'; choose from {', '.join(PRESETS)}")
    presets = PRESETS[family]
    if preset not in presets:
        raise UsageError(f"unknown preset '{preset}'; {family} has {', '.join(presets)}")
    schedule = presets[preset].schedule
    steps = options.steps or schedule.steps
    schedule = replace(
        schedule,
        steps=steps,
        validate_every=max(1, round(schedule.validate_every * steps / schedule.steps)),
        batch=options.batch or schedule.batch,
        learning_rate=options.learning_rate or schedule.learning_rate,
    )
    return replace(presets[preset], schedule=schedule)


def run_id(recipe: Any, data: TrainingData | Material, seed: int, start: str) -> str:
    """Names a run by all that decides its course, so that only the same run resumes it."""
    return hashlib.sha256(repr((recipe, seed, start, data.digest())).encode()).hexdigest()[:16]


def _plot(history: History, path: Path) -> None:
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    loss, error = figure.subplots(1, 2, sharex=True)
    span = max(1, history.step // 100)
    ends = range(span, history.step + 1, span)
    loss.plot(ends, [sum(history.losses[end - span : end]) / span for end in ends])
    loss.set(xlabel="step", title="training loss", yscale="log")
    maes = [validation.figures["MAE"] for validation in history.validations.values()]
    error.plot(list(history.validations), maes, marker="o")
    error.axvline(history.best_step, color="grey", linestyle=":", label="kept")
    error.set(xlabel="step", title="validation MAE")
    error.legend()
    with replacing(path) as temporary:
        figure.savefig(temporary, format="png")
