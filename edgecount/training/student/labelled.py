"""Training a student on labels: a general one in one round, or a site's."""

import logging
import math
from dataclasses import replace

import msgspec

from edgecount.labels.samples import PEOPLE, Sample
from edgecount.models.student.network import Student
from edgecount.runtime.errors import DataError
from edgecount.runtime.families.student import StudentPipeline
from edgecount.runtime.families.student_objects import USUAL_THRESHOLD
from edgecount.runtime.images import upright_size
from edgecount.training.loop import History, Runner
from edgecount.training.student.examples import (
    Source,
    class_of,
    labelled_classes,
    labelled_examples,
)
from edgecount.training.student.loss import KNOWN_CLASSES
from edgecount.training.student.material import Material
from edgecount.training.student.recipes import StudentRecipe
from edgecount.training.student.site import SitePlan, train_for_site
from edgecount.training.student.start import new_student, student_config
from edgecount.training.student.task import Anchor, StudentTask
from edgecount.training.student.validation import (
    best_height,
    heights_that_show_objects,
    heights_to_try,
    spread_sample,
)
from edgecount.training.task import TrainingData

_PLAN = SitePlan(
    known_rate=1,
    new_rate=2,
    # A few frames make a network forget all that they do not show, and then it counts low.
    start_share=0.25,
    scored_frames=16,
    # Learnt by heart, they score higher than any new frame will.
    highest_threshold=USUAL_THRESHOLD,
)
# A long run learns a mix's small sets by heart. Half way back to its start it errs less on others.
_CONTINUED_SHARE = 0.5
_PEOPLE_RECOLOURED = 0.25
_log = logging.getLogger(__name__)


def labelled_material(data: TrainingData) -> Material:
    """Of the classes that the labels name. The first set gives two crops in three."""
    classes = labelled_classes(data.train)
    if data.is_split_here:
        _check_held_out(data.validation, classes)
    first, *others = (labelled_examples(samples, classes) for samples in data.sources)
    sources = [Source(first, share=2), *(Source(each, share=1 / len(others)) for each in others)]
    validation = {"the held-out pictures": labelled_examples(data.validation, classes)}
    return Material(classes, sources, validation, data.backgrounds)


def _check_held_out(samples: list[Sample], classes: tuple[str, ...]) -> None:
    for sample in samples:
        if sample.count and class_of(sample) not in classes:
            raise DataError(
                f"{sample.path}: '{class_of(sample)}' is labelled only in the pictures that are "
                "held out from training; label it in other pictures too, or give a val split"
            )


def _check_bare_counts(material: Material, start: Student | None) -> None:
    """Counts can adjust a class. A new one would be learnt from whatever goes with the counts."""
    placed = [example.marks.classes for example in material.examples if example.has_places]
    shown = {material.classes[number] for numbers in placed for number in set(numbers.tolist())}
    known = start.config.classes if start else ()
    if unknown := [name for name in material.classes if name not in (*shown, *known)]:
        raise DataError(
            f"bare counts cannot teach the new class '{unknown[0]}'; mark its objects in at least "
            "five pictures with `edgecount label`, or give --init a student that counts it"
            + (f" (this one counts {', '.join(known)})" if known else "")
        )


def train_on_labels(
    recipe: StudentRecipe, material: Material, start: Student | None, runner: Runner
) -> tuple[Student, History]:
    _check_bare_counts(material, start)
    # So that a mistyped name shows.
    _log.info("the student will count: %s", ", ".join(material.classes))
    if not recipe.is_for_site:
        config = student_config(start, material)
        if recipe.is_long:
            config = msgspec.structs.replace(config, coarse_blocks=6)
        network = new_student(config, start)
        is_continued = recipe.is_long and start is not None and start.config == config
        if is_continued:
            recipe = replace(recipe, live_norms_until=0, objective=KNOWN_CLASSES)
        anchor = Anchor.at(network, _CONTINUED_SHARE if is_continued else 0)
        task = StudentTask(recipe, network, material, [config.working_height], anchor)
        return task.network, runner.run(task, bool(start) and recipe.schedule.start_competes)

    if material.classes == (PEOPLE,):
        augmentation = replace(recipe.augmentation, recolour=_PEOPLE_RECOLOURED)
        recipe = replace(recipe, augmentation=augmentation)
    heights = _heights(recipe, material, start, runner)
    return train_for_site(start, material, heights, recipe, _PLAN, runner)


def _heights(
    recipe: StudentRecipe, material: Material, start: Student | None, runner: Runner
) -> list[int] | list[None]:
    """The working heights in question; None unless the pictures have one size, as a camera's do."""
    if start and start.config.working_height:
        return [start.config.working_height]
    sizes = {upright_size(example.path) for example in material.examples}
    if len(sizes) > 1:
        return [None]
    width, height = StudentPipeline().working_size(sizes.pop())
    if not all(example.has_places for example in material.examples):
        # Each step then takes a whole frame.
        height = min(height, round(math.sqrt(recipe.batch_pixels * height / width)))
    heights = heights_to_try(height)
    if start is None or not start.knows(material.classes):
        return heights
    config = msgspec.structs.replace(start.config, classes=material.classes)
    network = new_student(config, start).to(runner.process.device)
    with runner.progress.bar("Choosing the working size"):
        some = spread_sample(material.examples, _PLAN.scored_frames)
        heights = heights_that_show_objects(network, some, heights)
        return [best_height(network, some, heights, _PLAN.scored_frames)]
