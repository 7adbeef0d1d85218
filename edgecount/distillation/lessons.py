"""Training the student: first at all working sizes, then at the smallest that keeps the counts."""

import hashlib
import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import torch

from edgecount.models.checkpoint import Checkpoint
from edgecount.models.student.network import Student
from edgecount.runtime.progress import Progress
from edgecount.training.loop import Trainer, joined_processes
from edgecount.training.student.crops import Augmentation
from edgecount.training.student.examples import Example
from edgecount.training.student.task import PRESETS, Material, StudentTask, new_student
from edgecount.training.student.validation import best_height, heights_to_try

_SCORED_FRAMES = 64
# A start that already counts the classes keeps more of what it knows and the teacher does not.
_KNOWN_CLASSES_RATE = 0.3
# Mild, since there are many frames, and they are to be counted as the teacher counts them.
_AUGMENTATION = Augmentation(colour=0.8, soften=0.2, empty=0.03)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lessons:
    classes: tuple[str, ...]
    examples: list[Example]
    steps: int
    """Of both runs together."""
    seed: int
    folder: Path
    """For the runs' states, from which they resume."""

    def teach(self, start: Checkpoint, largest_height: int, progress: Progress) -> Student:
        """`largest_height` is the most rows at which the student may work."""
        heights = heights_to_try(largest_height)
        origin = start.source.sha256
        general = cast(Student, start.network)
        rate = _KNOWN_CLASSES_RATE if set(self.classes) <= set(general.config.classes) else 1
        network = self._run(general, origin, heights, rate, progress)
        with progress.bar("Choosing the working size"):
            height = best_height(network, self.examples, heights, _SCORED_FRAMES)
        _log.info("working at %d rows, of %s", height, ", ".join(map(str, heights)))
        return self._run(network, f"{origin}{heights}", [height], rate, progress)

    def _run(
        self, start: Student, origin: str, heights: list[int], rate: float, progress: Progress
    ) -> Student:
        """`origin` tells `start` from any other network. `rate` scales the learning rate."""
        preset, steps = PRESETS["finetune"], max(self.steps // 2, 1)
        rate *= preset.schedule.learning_rate
        schedule = replace(preset.schedule, steps=steps, validate_every=steps, learning_rate=rate)
        recipe = replace(preset, schedule=schedule, augmentation=_AUGMENTATION)
        run = hashlib.sha256(repr((recipe, origin, heights, self.classes, self.seed)).encode())
        for example in self.examples:
            run.update(example.marks.tobytes())
        torch.manual_seed(self.seed)
        network = new_student(self.classes, heights[-1], start)
        task = StudentTask(recipe, network, Material([self.examples], [], heights, validation=[]))
        with joined_processes() as process:
            state = self.folder / f"{run.hexdigest()[:16]}.pt"
            Trainer(task, process, self.seed, state).run(progress)
        return network.cpu().eval()
