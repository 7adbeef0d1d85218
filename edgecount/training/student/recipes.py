"""The presets of `train student`."""

from dataclasses import dataclass, field, replace

from edgecount.training.student.crops import Augmentation
from edgecount.training.student.loss import Objective
from edgecount.training.task import Schedule


@dataclass(frozen=True)
class StudentRecipe:
    schedule: Schedule
    augmentation: Augmentation
    live_norms_until: float = 0.0
    """The share of the run in which the BatchNorms follow the batches, which are small."""
    mined_from: int = 0
    """Each batch gains the `mined` of this many crops with the most that is falsely seen."""
    mined: int = 1
    mosaics: tuple[int, ...] = (1,)
    """Each batch is joined into squares with one of these numbers of crops a side.

    Every cell of a lone crop sees an edge, and most cells of a whole frame see none.
    """
    objective: Objective = field(default_factory=Objective)
    is_for_site: bool = False
    """It is trained in the two rounds of `train_for_site`."""
    is_long: bool = False
    """For hours on many pictures: with all coarse blocks, Muon, and outlines as a side task.

    The backbone's first layers stay as they are, which makes a step a quarter shorter.
    """

    @property
    def batch_pixels(self) -> int:
        return self.schedule.batch * self.augmentation.side**2


_SCHEDULE = Schedule(
    steps=15000, batch=12, learning_rate=2e-3, validate_every=1500, weight_decay=0.05, clip=5.0
)
_VARIED = Augmentation(far=0.55, colour=0.7, soften=0.35, grey=0.08, empty=0.13, mix=0.15)
_ANY_CAMERA = replace(
    _VARIED,
    side=288,
    far=0.42,
    far_scale=2.5,
    least_spacing_px=6,
    close_up=0.06,
    close_up_turned=0.7,
    colour=0.5,
    recolour=0.05,
    negative=0.025,
    fill=0.85,
    grey=0.22,
    soften=0.33,
    poor_light=0.26,
    aim_at_mark=0.65,
    empty=0.02,
    mix=0.06,
)
PRESETS = {
    "starter": StudentRecipe(_SCHEDULE, _VARIED, live_norms_until=1.0),
    # Larger crops, since much of a small one lies near an edge, and little of a whole frame.
    "polish": StudentRecipe(
        replace(_SCHEDULE, steps=6000, batch=5, learning_rate=3e-4, start_competes=False),
        replace(_VARIED, side=384, empty=0.03, least_spacing_px=6, close_up=0.25),
        mined_from=3,
    ),
    "general": StudentRecipe(
        replace(
            _SCHEDULE,
            steps=11000,
            batch=14,
            learning_rate=1.2e-3,
            validate_every=11000,
            start_competes=False,
        ),
        _ANY_CAMERA,
        live_norms_until=0.7,
        mined_from=8,
        mined=2,
        mosaics=(1, 2, 4, 4),
        is_long=True,
    ),
    "finetune": StudentRecipe(
        replace(_SCHEDULE, steps=1000, batch=8, learning_rate=5e-4, validate_every=250),
        Augmentation(
            near_scale=1.5, least_spacing_px=4, colour=0.8, light=0.8, soften=0.4, empty=0.03
        ),
        is_for_site=True,
    ),
}
