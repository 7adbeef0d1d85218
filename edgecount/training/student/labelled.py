"""Training a student on labels: a general one in one round, or a site's in two."""

import copy
import logging
import math
from dataclasses import replace
from typing import cast

import msgspec

from edgecount.labels.samples import PEOPLE
from edgecount.models.family import Weights
from edgecount.models.student.network import Student
from edgecount.runtime.families.student import StudentPipeline
from edgecount.runtime.images import upright_size
from edgecount.training.student.examples import labelled_classes, labelled_examples
from edgecount.training.student.task import Material, StudentRecipe, StudentTask, new_student
from edgecount.training.student.validation import best_height, heights_to_try, validate
from edgecount.training.task import Setting, Task, Validation

_FIRST_ROUND_SHARE = 0.4
# A few frames make a network forget all that they do not show, and then it counts low.
_START_SHARE = 0.25
_NEW_CLASSES_RATE = 2
_PEOPLE_RECOLOURED = 0.25
_SCORED_FRAMES = 16
_log = logging.getLogger(__name__)


def labelled_task(recipe: StudentRecipe, setting: Setting) -> StudentTask:
    """The student counts the classes that the labels name."""
    data, start = setting.data, cast(Student, setting.start.network) if setting.start else None
    classes = labelled_classes(data.train + data.validation * data.is_split_here)
    # So that a mistyped name shows.
    _log.info("the student will count: %s", ", ".join(classes))
    height = start.config.working_height if start else None
    network = new_student(classes, height, start)
    sources = [labelled_examples(source, classes) for source in data.sources]
    material = Material(
        sources, data.backgrounds, [height], labelled_examples(data.validation, classes)
    )
    if not recipe.is_for_site:
        return StudentTask(recipe, network, material)

    is_known = start is not None and set(classes) <= set(start.config.classes)
    if not height and (heights := _heights(material, recipe)):
        if is_known:
            with setting.progress.bar("Choosing the working size"):
                network = network.to(setting.device)
                heights = [best_height(network, material.examples, heights, _SCORED_FRAMES)]
        material = replace(material, heights=heights)
    if classes == (PEOPLE,):
        recipe = replace(
            recipe, augmentation=replace(recipe.augmentation, recolour=_PEOPLE_RECOLOURED)
        )
    rate = recipe.schedule.learning_rate * (1 if is_known else _NEW_CLASSES_RATE)
    recipe = replace(recipe, schedule=replace(recipe.schedule, learning_rate=rate))
    anchor = copy.deepcopy(network.state_dict()) if is_known else None
    return _FirstRound(recipe, network, material, anchor, data.is_split_here)


def _heights(material: Material, recipe: StudentRecipe) -> list[int]:
    """The working heights to try; none unless the pictures have one size, as a camera's do."""
    sizes = {upright_size(example.path) for example in material.examples}
    if len(sizes) > 1:
        return []
    width, height = StudentPipeline().working_size(sizes.pop())
    if not all(example.has_places for example in material.examples):
        # Each step then takes a whole frame.
        height = min(height, round(math.sqrt(recipe.batch_pixels * height / width)))
    return heights_to_try(height)


class _SiteRound(StudentTask):
    """What is validated and stored lies a part of the way back to `anchor`, if there is one."""

    def __init__(
        self, recipe: StudentRecipe, network: Student, material: Material, anchor: Weights | None
    ) -> None:
        super().__init__(recipe, network, material)
        self._anchor = anchor

    def trained_weights(self) -> Weights:
        weights = super().trained_weights()
        return weights | {
            name: weights[name].lerp(before.cpu(), _START_SHARE)
            for name, before in (self._anchor or {}).items()
            if before.is_floating_point()
        }

    def validate(self) -> Validation:
        if not self._material.validation:
            # Too late for an honest figure, but not to notice a collapse.
            some = self._material.examples[-_SCORED_FRAMES:]
            found = validate(self._as_stored(), some, self._material.heights[0])
            return Validation(0, {}, found.collapsed)
        return validate(
            stored := self._as_stored(), self._material.validation, self._height(stored)
        )

    def _as_stored(self) -> Student:
        network = copy.deepcopy(self.network)
        network.load_state_dict(self.trained_weights())
        return network

    def _height(self, network: Student) -> int | None:
        heights = [height for height in self._material.heights if height]
        return (
            best_height(network, self._material.examples, heights, _SCORED_FRAMES)
            if heights
            else None
        )


class _FirstRound(_SiteRound):
    """At every height that is still in question, and without the validation pictures."""

    def __init__(
        self,
        recipe: StudentRecipe,
        network: Student,
        material: Material,
        anchor: Weights | None,
        may_learn_validation: bool,
    ) -> None:
        steps = math.ceil(_FIRST_ROUND_SHARE * recipe.schedule.steps)
        self._rest = replace(recipe.schedule, steps=max(recipe.schedule.steps - steps, 1))
        first = replace(
            recipe.schedule, steps=steps, validate_every=steps, start_competes=bool(anchor)
        )
        super().__init__(replace(recipe, schedule=first), network, material, anchor)
        self._may_learn_validation = may_learn_validation

    def validate(self) -> Validation:
        """New classes often fall to nothing before they rise."""
        return replace(super().validate(), collapsed=False)

    def next_round(self) -> Task:
        height, material = self._height(self._as_stored()), self._material
        if height:
            _log.info("working at %d rows", height)
        self.network.config = msgspec.structs.replace(self.network.config, working_height=height)
        material, schedule = replace(material, heights=[height]), self._rest
        if self._may_learn_validation:
            # Each label was work, and the latest frames may show what no other does.
            first, *others = material.sources
            material = replace(
                material, sources=[first + material.validation, *others], validation=[]
            )
            schedule = replace(schedule, validate_every=schedule.steps)
        return _SiteRound(
            replace(self._recipe, schedule=schedule), self.network, material, self._anchor
        )
