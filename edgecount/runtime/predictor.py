"""The path of a frame: prepare on the host, infer on a backend, decode on the host."""

from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from functools import cache, cached_property, partial

import numpy as np

from edgecount.runtime.backends.base import Backend
from edgecount.runtime.families.base import Pass, Pipeline, Run, Tensors, Tiles
from edgecount.runtime.images import Pixels, size_of
from edgecount.runtime.likeness import ALIKE_NAMES, has_alike_rival
from edgecount.runtime.manifest import CountedClass
from edgecount.runtime.results import Result


class Predictor:
    """All counting goes through one. The backend belongs to the caller, and may be shared."""

    def __init__(self, pipeline: Pipeline, classes: list[CountedClass], backend: Backend) -> None:
        """`classes` are all of the bundle's, since those not asked for may compete."""
        self._groups = [counted.group for counted in classes]
        self.pipeline = pipeline.with_tiling(backend.shortcuts.tiling).among(len(set(self._groups)))
        self.classes, self.backend = classes, backend
        self._given_pipeline = pipeline
        self._has_alike_rival = cache(lambda number: has_alike_rival(classes[number], classes))

    def using(
        self,
        *,
        pipeline: Pipeline | None = None,
        classes: list[CountedClass] | None = None,
        backend: Backend | None = None,
    ) -> "Predictor":
        """Another one, which differs in this."""
        return Predictor(
            pipeline or self._given_pipeline, classes or self.classes, backend or self.backend
        )

    def passes(self, names: Iterable[str] | None = None) -> list[Pass]:
        """The runs of the graph that give these classes, by their own names; by default all."""
        wanted = (
            range(len(self.classes)) if names is None else map(self._numbers.__getitem__, names)
        )
        return self.pipeline.passes(list(wanted), self._embeddings, self._groups)

    def prepare(self, picture: Pixels, scale: float | None = None) -> Tiles:
        """At a `scale` of the pipeline's ladder, or else at the full size."""
        pipeline = self.pipeline if scale is None else self.pipeline.at_scale(scale)
        return pipeline.cut(picture)

    def first_look(self, picture: Pixels) -> Tiles:
        """`prepare` for a picture whose size is still to be chosen, by `settled`."""
        ladder = self.pipeline.ladder(size_of(picture))
        return self.prepare(picture, ladder.scales[ladder.first] if ladder else None)

    def settled(self, one_pass: Pass, tiles: Tiles, outputs: Tensors) -> tuple[Tiles, Tensors]:
        """Those of `first_look`, or those of one more look at a size that suits the picture."""
        ladder = self.pipeline.ladder(tiles.original_size)
        if ladder is None or not ladder.offers_second_look:
            return tiles, outputs
        seen = self.pipeline.sightings(tiles, outputs)
        rung = ladder.rung_for(seen)
        if rung < ladder.first:
            smaller, outputs = self.look(one_pass, tiles.as_scaled(), ladder.scales[rung])
            return replace(smaller, picture=tiles.picture), outputs
        if rung > ladder.first:
            return self.look(one_pass, tiles.picture, ladder.scales[rung])
        if ladder.may_have_missed_all(seen):
            closer = self.look(one_pass, tiles.picture, ladder.scales[ladder.full])
            if self.pipeline.sightings(*closer).show_a_crowd_beyond(seen):
                return closer
        return tiles, outputs

    def settled_look(self, one_pass: Pass, picture: Pixels) -> tuple[Tiles, Tensors]:
        """At the size that suits the picture."""
        tiles = self.first_look(picture)
        return self.settled(one_pass, tiles, self.infer(one_pass, tiles.inputs))

    def look(self, one_pass: Pass, picture: Pixels, scale: float) -> tuple[Tiles, Tensors]:
        tiles = self.prepare(picture, scale)
        return tiles, self.infer(one_pass, tiles.inputs)

    def infer(self, one_pass: Pass, inputs: Tensors) -> Tensors:
        """`inputs` are those of a picture's tiles, or of some of them."""
        return self.backend.run(one_pass.joined_with(inputs))

    def further_looks(self, one_pass: Pass) -> Run:
        """For one picture."""
        return _without_repeats(partial(self.infer, one_pass))

    def decode(self, one_pass: Pass, tiles: Tiles, outputs: Tensors) -> list[Result]:
        """A family may run the graph again, on what needs a closer or a wider look."""
        return self.decode_with(one_pass, tiles, outputs, self.further_looks(one_pass))

    def decode_with(
        self, one_pass: Pass, tiles: Tiles, outputs: Tensors, run: Run | None
    ) -> list[Result]:
        """Without `run`, it takes no further look."""
        results = []
        for number, slot in one_pass.slots.items():
            counted = self.classes[number]
            found = self.pipeline.decode(tiles, outputs, slot, run).scaled(counted.count_scale)
            doubts = self.pipeline.doubts(tiles, found.count, slot) + found.doubts
            if found.has_lost_to_rivals and self._has_alike_rival(number):
                doubts += (ALIKE_NAMES,)
            found = replace(found, doubts=doubts)
            results.append(
                Result(
                    **{field.name: getattr(found, field.name) for field in fields(found)},
                    class_name=counted.name,
                    width=tiles.original_size[0],
                    height=tiles.original_size[1],
                    backend=self.backend.name,
                    precision=self.backend.precision,
                )
            )
        return results

    def results(self, one_pass: Pass, tiles: Tiles) -> list[Result]:
        return self.decode(one_pass, tiles, self.infer(one_pass, tiles.inputs))

    def count(self, picture: Pixels, names: Iterable[str] | None = None) -> Iterator[Result]:
        """All three steps, at the full size: graphs are compared on the same tiles."""
        tiles = self.prepare(picture)
        for one_pass in self.passes(names):
            yield from self.results(one_pass, tiles)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {counted.name: number for number, counted in enumerate(self.classes)}

    @cached_property
    def _embeddings(self) -> np.ndarray:
        return np.stack([counted.vector for counted in self.classes])


def _without_repeats(run: Run) -> Run:
    """The classes of one pass may all want the same closer look."""
    outputs: dict[bytes, Tensors] = {}

    def run_once(inputs: Tensors) -> Tensors:
        pixels = inputs["tiles"].tobytes()
        if pixels not in outputs:
            outputs[pixels] = run(inputs)
        return outputs[pixels]

    return run_once
