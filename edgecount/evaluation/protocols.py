"""The true count as the authors' benchmark code takes it: the sum of a map of their points."""

import numpy as np

from edgecount.evaluation.samples import Sample
from edgecount.runtime.families.base import Pipeline
from edgecount.runtime.families.cltr import CltrPipeline
from edgecount.runtime.families.vlcounter import VLCounterPipeline


def true_count(pipeline: Pipeline, sample: Sample, size: tuple[int, int]) -> float:
    """`size` is the picture's (width, height). Without a protocol this is the labels' own count."""
    if sample.points is None:
        return sample.count
    if isinstance(pipeline, VLCounterPipeline) and pipeline.protocol == "fsc147":
        resized = np.array(pipeline.resized_size(size))
        pixels = np.minimum((sample.points * resized / size).astype(int), resized - 1)
        return len(np.unique(pixels, axis=0))
    if isinstance(pipeline, CltrPipeline) and pipeline.protocol:
        resized = np.array(pipeline.resize_steps(size)[-1])
        pixels = (sample.points * resized / size).astype(int)
        pixels = pixels[(pixels < resized).all(axis=1)]
        return len(pixels if pipeline.protocol == "jhu" else np.unique(pixels, axis=0))
    return sample.count
