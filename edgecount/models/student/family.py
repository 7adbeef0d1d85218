"""The student's plain network seen as the deployed graph."""

from dataclasses import replace
from typing import Any

from edgecount.models.family import Family, Weights
from edgecount.models.student.network import Student, StudentConfig, network_input
from edgecount.runtime.families.base import Pipeline
from edgecount.runtime.families.student import StudentPipeline
from edgecount.runtime.families.student_objects import USUAL_THRESHOLD, ObjectsPipeline
from edgecount.runtime.poor_views import ViewLimits

_REACHES = {3: 448, 6: 576}
"""How far the network sees in pixels, by its number of coarse blocks."""
_OBJECT_PX: dict[tuple[str, ...], float] = {("people",): 12.0, ("vehicles",): 32.0}
"""The least size at which they are seen well. A head needs less, since a body goes with it."""
_CONTEXT_PX: dict[tuple[str, ...], int] = {("people",): 24}
"""Where parts of a frame may be counted alone. Without the road around them, vehicles are lost."""
_NEAR_PX: dict[tuple[str, ...], float] = {("vehicles",): 96.0}
"""The size above which they are seen better at half of it."""
_VIEW_LIMITS: dict[tuple[str, ...], ViewLimits] = {
    # Without colour, clutter passes for heads.
    ("people",): ViewLimits(needs_colour=True),
    # A pale car is lost in a burnt-out road; a dark head is not.
    ("vehicles",): ViewLimits(least_highlights=80, least_sharpness=0.55, most_white_share=0.15),
}
"""Where the usual ones are too lax."""


class StudentFamily(Family):
    name = "student"
    config_type = StudentConfig

    def build(self, config: StudentConfig) -> Student:
        return Student(config)

    def pipeline(self, config: StudentConfig, threshold: float | None) -> StudentPipeline:
        fields: dict[str, Any] = {
            "classes": config.classes,
            "working_height": config.working_height,
            "reach_px": _REACHES[config.coarse_blocks],
            "taught": config.taught,
        }
        if config.finds_objects:
            # A site's student has learnt its one size, and its one scene.
            if not (config.working_height or config.unsized):
                fields["object_px"] = _OBJECT_PX.get(config.classes)
                fields["context_px"] = _CONTEXT_PX.get(config.classes)
                fields["near_px"] = _NEAR_PX.get(config.classes)
            fields["unsized"] = config.unsized
            limits = _VIEW_LIMITS.get(config.classes, ViewLimits())
            if config.taught:
                limits = replace(limits, needs_colour=config.needs_colour)
            fields["view_limits"] = limits
            return ObjectsPipeline(threshold=threshold or USUAL_THRESHOLD, **fields)
        return StudentPipeline(**fields)

    def run(self, network: Student, pipeline: Pipeline, inputs: Weights) -> Weights:
        pixels = network_input(inputs["tiles"], pipeline)
        return network(pixels.to(network.output.weight.dtype)).as_outputs()
