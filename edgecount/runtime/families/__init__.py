"""The model families that the runtime can count with."""

from edgecount.runtime.families.cltr import CltrPipeline
from edgecount.runtime.families.vlcounter import VLCounterPipeline

AnyPipeline = CltrPipeline | VLCounterPipeline
"""The registry: a manifest's `family` selects one of these."""
