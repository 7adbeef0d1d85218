"""Training a site's student on the teacher's answers."""

from dataclasses import replace
from pathlib import Path
from typing import cast

import torch

from edgecount.models.checkpoint import Checkpoint
from edgecount.models.student.network import Student
from edgecount.runtime.progress import Progress
from edgecount.training.loop import Runner, joined_processes
from edgecount.training.run import run_id
from edgecount.training.student.crops import Augmentation
from edgecount.training.student.material import Material
from edgecount.training.student.recipes import PRESETS
from edgecount.training.student.site import SitePlan, train_for_site
from edgecount.training.student.validation import heights_to_try

STATES = "training"
"""The folder, in that of the teacher's answers, from which a stopped run resumes."""

# At a low rate, a start that counts the classes keeps more of what it knows and the teacher lacks.
_PLAN = SitePlan(known_rate=0.3, new_rate=1, start_share=0, scored_frames=64)
# Mild, since there are many frames, and they are to be counted as the teacher counts them.
_AUGMENTATION = Augmentation(colour=0.8, soften=0.2, empty=0.03)


def train_student(
    start: Checkpoint,
    material: Material,
    largest_height: int,
    steps: int,
    seed: int,
    work: Path,
    progress: Progress,
) -> tuple[Student, float | None]:
    """The student, which works at up to `largest_height` rows, and its threshold."""
    preset = PRESETS["finetune"]
    schedule = replace(preset.schedule, steps=steps)
    recipe = replace(preset, schedule=schedule, augmentation=_AUGMENTATION)
    heights = heights_to_try(largest_height)
    folder = work / STATES / run_id((recipe, heights), material, seed, start.source.sha256)
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(seed)
    with joined_processes() as process:
        runner = Runner(process, seed, folder, progress)
        general = cast(Student, start.network)
        student, history = train_for_site(general, material, heights, recipe, _PLAN, runner)
    assert history.best is not None
    student.load_state_dict(history.best_weights)
    return student.cpu().eval(), history.best.threshold
