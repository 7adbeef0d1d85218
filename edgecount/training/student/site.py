"""Training a student for one camera, on labels or on a teacher's answers."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from edgecount.models.student.network import Student
from edgecount.runtime.families.student import StudentPipeline
from edgecount.runtime.images import read_picture
from edgecount.training.loop import History, Runner
from edgecount.training.student.loss import KNOWN_CLASSES, NEW_CLASSES
from edgecount.training.student.material import Material
from edgecount.training.student.recipes import StudentRecipe
from edgecount.training.student.start import new_student, student_config
from edgecount.training.student.task import Anchor, StudentTask
from edgecount.training.student.validation import best_height, spread_sample, validate
from edgecount.training.task import Validation

_FIRST_ROUND_SHARE = 0.4
_FRAMES_JUDGED_FOR_COLOUR = 100
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SitePlan:
    """What differs between learning from a few labels and from a teacher's many answers."""

    known_rate: float
    """A factor on the learning rate, if the start already counts the classes."""
    new_rate: float
    start_share: float
    """If it does, the result lies this far back towards its weights."""
    scored_frames: int
    """This many choose the working height and the threshold."""
    highest_threshold: float = 1.0


def train_for_site(
    start: Student | None,
    material: Material,
    heights: Sequence[int | None],
    recipe: StudentRecipe,
    plan: SitePlan,
    runner: Runner,
) -> tuple[Student, History]:
    """First at all of `heights`, then at the smallest that keeps the counts.

    The history holds the weights that are to be stored.
    """
    network = new_student(student_config(start, material), start)
    is_known = start is not None and start.knows(material.classes)
    recipe = replace(recipe, objective=KNOWN_CLASSES if is_known else NEW_CLASSES)
    anchor = Anchor.at(network, plan.start_share if is_known else 0)
    rate = recipe.schedule.learning_rate * (plan.known_rate if is_known else plan.new_rate)
    first_steps = math.ceil(_FIRST_ROUND_SHARE * recipe.schedule.steps)
    later_steps = max(recipe.schedule.steps - first_steps, 1)

    schedule = replace(recipe.schedule, steps=first_steps, learning_rate=rate)
    recipe_of_first = replace(recipe, schedule=replace(schedule, validate_every=first_steps))
    # New classes often fall to nothing before they rise.
    first = _Round(recipe_of_first, network, material, heights, plan, anchor, may_collapse=True)
    history = runner.run(first)

    with runner.progress.bar("Choosing the working size"):
        height = first.best_height()
    if height:
        _log.info("working at %d rows", height)
    network.config = msgspec.structs.replace(
        network.config,
        working_height=height,
        taught=material.count_ranges(),
        needs_colour=not _has_grey_frames(material, height),
    )
    # The best of several steps on a few pictures would be chosen by luck, and then flattered.
    schedule = replace(schedule, steps=later_steps, validate_every=later_steps)
    second = _Round(replace(recipe, schedule=schedule), network, material, [height], plan, anchor)
    return network, history.followed_by(runner.run(second, round_number=1))


def _has_grey_frames(material: Material, height: int | None) -> bool:
    pipeline = StudentPipeline(working_height=height)
    examples = spread_sample(material.examples, _FRAMES_JUDGED_FOR_COLOUR)
    views = (pipeline.cut(read_picture(example.path)).view for example in examples)
    return any(view and view.is_grey for view in views)


class _Round(StudentTask):
    def __init__(
        self,
        recipe: StudentRecipe,
        network: Student,
        material: Material,
        heights: Sequence[int | None],
        plan: SitePlan,
        anchor: Anchor | None,
        may_collapse: bool = False,
    ) -> None:
        super().__init__(recipe, network, material, heights, anchor)
        self._plan = plan
        self._may_collapse = may_collapse

    def validate(self) -> Validation:
        material = self._material
        if self._may_collapse and not material.validation:
            return Validation(0, {}, collapsed=False)
        network = self._as_stored()
        height = self.best_height()
        # The few validation pictures would choose a threshold by luck, and then flatter it.
        some = spread_sample(material.examples, self._plan.scored_frames)
        taught = validate(network, {"": some}, height)
        if taught.threshold:
            taught = replace(taught, threshold=min(taught.threshold, self._plan.highest_threshold))
        if not material.validation:
            # No honest figure, but enough to notice a collapse.
            return replace(taught, score=0, figures={})
        found = validate(network, material.validation, height, taught.threshold)
        return replace(found, collapsed=found.collapsed and not self._may_collapse)

    def best_height(self) -> int | None:
        heights = [height for height in self._heights if height]
        if not heights:
            return None
        examples = self._material.examples
        return best_height(self._as_stored(), examples, heights, self._plan.scored_frames)
