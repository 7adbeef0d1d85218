"""The student's plain network seen as the deployed graph."""

from typing import Any

from edgecount.models.family import Family, Weights
from edgecount.models.student.network import Student, StudentConfig, network_input
from edgecount.runtime.families.base import Pipeline
from edgecount.runtime.families.student import StudentPipeline
from edgecount.runtime.families.student_objects import USUAL_THRESHOLD, ObjectsPipeline

_REACHES = {3: 448, 6: 576}
"""How far the network sees in pixels, by its number of coarse blocks."""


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
        }
        if config.finds_objects:
            return ObjectsPipeline(threshold=threshold or USUAL_THRESHOLD, **fields)
        return StudentPipeline(**fields)

    def run(self, network: Student, pipeline: Pipeline, inputs: Weights) -> Weights:
        pixels = network_input(inputs["tiles"], pipeline)
        return network(pixels.to(network.output.weight.dtype)).as_outputs()
