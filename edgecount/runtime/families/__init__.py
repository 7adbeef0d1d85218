"""The model families that the runtime can count with."""

from edgecount.runtime.families.base import Pipeline
from edgecount.runtime.families.cltr import CltrPipeline
from edgecount.runtime.families.student import StudentPipeline
from edgecount.runtime.families.student_objects import ObjectsPipeline
from edgecount.runtime.families.vlcounter import VLCounterPipeline

PIPELINES: dict[str, type[Pipeline]] = {
    "cltr": CltrPipeline,
    "vlcounter": VLCounterPipeline,
    "student": StudentPipeline,
    "student-objects": ObjectsPipeline,
}
"""By the name that a manifest gives as its `family`."""
