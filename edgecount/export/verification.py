"""Comparing the written graphs with the plain PyTorch network."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgecount.evaluation.scenes import generated_scene
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.bundle import Reference
from edgecount.runtime.errors import NonFiniteError, ParityError
from edgecount.runtime.families.base import Pipeline, join_rows, take_rows
from edgecount.runtime.images import Picture, read_picture
from edgecount.runtime.parity import Differences, judge
from edgecount.runtime.progress import Progress

Embeddings = Sequence[NDArray[np.float32]]

_REFERENCE_SIZE = (700, 450)
# One landscape and one portrait, neither of which fills whole tiles.
_SCENE_SIZES = ((600, 470), (330, 400))


def make_reference(pytorch: Backend, pipeline: Pipeline, texts: Embeddings) -> Reference:
    """One full batch; every row is from another generated scene and has another text, if any."""
    rows = []
    for row in range(pytorch.max_batch):
        tiles = pipeline.cut(generated_scene(_REFERENCE_SIZE, seed=row))
        rows.append(take_rows(tiles.inputs, [row % len(tiles.origins)]))
    inputs = join_rows(rows)
    if texts:
        inputs["text"] = np.stack(texts[: len(rows)])
    return Reference(inputs, pytorch.run(inputs))


def verify(
    graphs: list[Backend],
    pytorch: Backend,
    pipeline: Pipeline,
    reference: Reference,
    embeddings: Embeddings,
    pictures: list[Path],
    progress: Progress,
) -> list[Differences]:
    """Each graph's largest differences. The pictures take turns with the classes."""
    scenes = [generated_scene(size, 100 + seed) for seed, size in enumerate(_SCENE_SIZES)]
    cases: list[Picture] = [*scenes, *pictures]
    measured: list[list[Differences]] = [[] for _ in graphs]
    texts = cycle(embeddings or [None])
    try:
        for graph, found in zip(graphs, measured, strict=True):
            found.append(pipeline.differences(reference.outputs, graph.run(reference.inputs)))
        for picture in progress.track("Comparing with PyTorch", cases):
            tiles, text = pipeline.cut(read_picture(picture)), next(texts)
            expected = pytorch.for_class(text)(tiles.inputs)
            for graph, found in zip(graphs, measured, strict=True):
                actual = graph.for_class(text)(tiles.inputs)
                counts = (pipeline.decode(tiles, outputs).count for outputs in (expected, actual))
                found += [
                    pipeline.differences(expected, actual),
                    pipeline.count_differences(*counts),
                ]
    except NonFiniteError as error:
        raise ParityError(str(error)) from error
    return [
        _judged(pipeline, g.precision, found) for g, found in zip(graphs, measured, strict=True)
    ]


def _judged(pipeline: Pipeline, precision: str, measured: list[Differences]) -> Differences:
    try:
        return judge(pipeline, precision, measured)
    except ParityError as error:
        advice = f"; --precision {'fp16' if precision == 'fp32' else 'fp32'} leaves it out"
        raise ParityError(f"the {precision.upper()} graph {error}{advice}") from error
