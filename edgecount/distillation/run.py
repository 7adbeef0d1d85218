"""From a teacher and a site's frames to a student that has been checked on later frames."""

import logging
import shutil
import statistics
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edgecount.benchmark.latency import BenchOptions, compare_latency
from edgecount.distillation.agreement import Agreement
from edgecount.distillation.frames import Frames, choose_frames
from edgecount.distillation.student import STATES, train_student
from edgecount.distillation.teacher import VIEWS, Answers, Teacher
from edgecount.export.exporter import export_bundle
from edgecount.export.options import ExportOptions
from edgecount.labels import fingerprints
from edgecount.models.checkpoint import Description, load_checkpoint, save_checkpoint
from edgecount.models.student.network import Student
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.parity import LEAST_OBJECTS
from edgecount.runtime.counter import Counter
from edgecount.runtime.errors import DataError, UsageError
from edgecount.runtime.families.student import StudentPipeline
from edgecount.runtime.images import read_picture, upright_size
from edgecount.runtime.progress import SILENT, Progress
from edgecount.training.run import check_output, only_run
from edgecount.training.student.examples import MOST_CLASSES, Source
from edgecount.training.student.material import Material

# Over many frames the teacher's noise averages out. Only its spread needs all the views.
_TRAINING_VIEWS = 2
_TIMED_RUNS = 3
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DistilOptions:
    classes: list[str] = field(default_factory=list)
    """By default all of the teacher's."""
    init: str = "people"
    frames: int = 200
    steps: int = 1200
    seed: int = 0


@dataclass(frozen=True)
class Distilled:
    held_out: int
    agreements: list[Agreement]
    count_ranges: dict[str, tuple[float, float]]
    """By class, the least and the most that the teacher found in a frame that was trained on."""
    working_height: int
    teacher_ms: float
    student_ms: float
    backend: str

    @property
    def too_far(self) -> list[str]:
        """The classes for whose sake nothing was written."""
        return [each.class_name for each in self.agreements if each.is_too_far]


def work_folder(output: Path) -> Path:
    """It keeps the teacher's answers, and the state of a run until that has ended."""
    return output.with_suffix(".teacher")


def distil(
    teacher: Bundle,
    inputs: list[Path],
    output: Path,
    options: DistilOptions,
    progress: Progress = SILENT,
) -> Distilled:
    """Write the student's checkpoint, unless it is too far from the teacher."""
    check_output(output)
    names = options.classes or teacher.classes
    classes = tuple(dict.fromkeys(teacher.find_class(name).name for name in names))
    if len(classes) > MOST_CLASSES:
        raise UsageError(f"a student takes up to {MOST_CLASSES} classes; name them with --class")
    if (start := load_checkpoint(options.init)).family.name != "student":
        raise UsageError(f"{options.init}: is a {start.family.name} model, not a student")
    with tempfile.TemporaryDirectory() as scratch:
        frames = choose_frames(inputs, options.frames, Path(scratch), progress)
        (work := work_folder(output)).mkdir(parents=True, exist_ok=True)
        with only_run(output, work):
            with Counter(teacher, progress=progress) as counter:
                answers = _ask(Teacher(counter, classes, work), frames, progress)
                height = _largest_height(counter, frames.training)
            _require_objects(classes, [answers[p] for p in frames.training])
            examples = [example for path in frames.training for example in answers[path].examples]
            material = Material(classes, [Source(examples)])
            student, threshold = train_student(
                start, material, height, options.steps, options.seed, work, progress
            )

            draft = Path(scratch) / "student.safetensors"
            _save(student, draft, threshold=threshold)
            bundle, _ = export_bundle(draft, Path(scratch) / "bundle", ExportOptions(), progress)
            agreements = _compare(bundle, [answers[p] for p in frames.held_out], progress)
            frame = np.asarray(read_picture(frames.held_out[-1]))
            timing = BenchOptions(_TIMED_RUNS, footprints=False, baselines=False, against=teacher)
            timed = compare_latency(bundle, frame, timing, progress)
            (slow,) = timed.teacher_rows
            distilled = Distilled(
                len(frames.held_out),
                agreements,
                dict(zip(classes, student.config.taught, strict=True)),
                student.config.working_height or height,
                slow.p50_ms,
                min(row.p50_ms for row in timed.rows if row.backend == slow.backend),
                slow.backend,
            )
            if not distilled.too_far:
                record = {"agreements": list(map(asdict, agreements))}
                seen = fingerprints.packed(frames.training, start.description.trained_on)
                _save(student, output, threshold=threshold, training=record, trained_on=seen)
            shutil.rmtree(work / STATES, ignore_errors=True)
    return distilled


def _ask(teacher: Teacher, frames: Frames, progress: Progress) -> dict[Path, Answers]:
    views = dict.fromkeys(frames.training, _TRAINING_VIEWS)
    views |= dict.fromkeys(frames.held_out, len(VIEWS))
    asked = progress.track("Asking the teacher", list(views.items()))
    answers = {path: teacher.answers(path, count) for path, count in asked}
    if low := sum(answer.may_be_low for answer in answers.values()):
        _log.warning("%d frames are too crowded for the teacher; the student will count low", low)
    if doubtful := sum(answer.is_doubtful for answer in answers.values()):
        _log.warning(
            "the teacher doubts its count in %d frames, and the student will learn its errors; "
            "'edgecount count' gives the causes",
            doubtful,
        )
    return answers


def _largest_height(teacher: Counter, frames: list[Path]) -> int:
    """The rows at which the teacher counts the most common size, if a student can use as many."""
    sizes = {path: upright_size(path) for path in frames}
    size = statistics.mode(sizes.values())
    frame = read_picture(next(path for path in frames if sizes[path] == size))
    height = teacher.predictor.prepare(frame).resized_size[1]
    return StudentPipeline(working_height=height).working_size(size)[1]


def _require_objects(classes: tuple[str, ...], answers: list[Answers]) -> None:
    counts = np.array([answer.counts.mean(axis=0) for answer in answers]).T
    for name, own in zip(classes, counts, strict=True):
        if own.sum() < LEAST_OBJECTS:
            raise DataError(
                f"the teacher finds only {own.sum():.0f} {name} in {len(own)} frames, and a "
                f"student needs {LEAST_OBJECTS}; add frames, or name the other classes with --class"
            )


def _compare(student: Bundle, answers: list[Answers], progress: Progress) -> list[Agreement]:
    """As it will be deployed."""
    with Counter(student, progress=progress) as counter:
        results = counter.count_many(answer.path for answer in answers)
        counts = np.array([[result.count for result in each.values()] for each in results])
    views = np.array([answer.counts for answer in answers])
    return [
        Agreement.of(name, counts[:, n], views[..., n]) for n, name in enumerate(student.classes)
    ]


def _save(student: Student, path: Path, **record: Any) -> None:
    config = msgspec.to_builtins(student.config)
    description = Description(family="student", config=config, **record)
    save_checkpoint(path, description, student.state_dict(), {})
