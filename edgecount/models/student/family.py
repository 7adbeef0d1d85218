"""The student's plain network seen as the deployed graph."""

from edgecount.models.family import Family, Weights
from edgecount.models.student.network import Student, StudentConfig, network_input
from edgecount.runtime.families.base import Pipeline
from edgecount.runtime.families.student import StudentPipeline


class StudentFamily(Family):
    name = "student"
    config_type = StudentConfig

    def build(self, config: StudentConfig) -> Student:
        return Student(config)

    def pipeline(self, config: StudentConfig, threshold: float | None) -> StudentPipeline:
        return StudentPipeline(classes=config.classes, working_height=config.working_height)

    def run(self, network: Student, pipeline: Pipeline, inputs: Weights) -> Weights:
        pixels = network_input(inputs["tiles"], pipeline)
        return {"density": network(pixels.to(network.output.weight.dtype)).float().sigmoid()}
