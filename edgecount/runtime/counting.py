"""Pictures on their way through a scheduler: started on one thread, and decoded on any."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from edgecount.runtime.families.base import Pass, Pipeline, Tensors
from edgecount.runtime.images import Picture, read_pixels
from edgecount.runtime.manifest import CountedClass
from edgecount.runtime.predictor import Predictor
from edgecount.runtime.results import MAY_BE_LOW, Result
from edgecount.runtime.scheduler import Scheduler, awaited

_Item = TypeVar("_Item")
_log = logging.getLogger(__name__)


class ScheduledPredictor(Predictor):
    """Every run goes through the scheduler, so any number of threads may use it at once."""

    def __init__(
        self, pipeline: Pipeline, classes: list[CountedClass], scheduler: Scheduler
    ) -> None:
        super().__init__(pipeline, classes, scheduler.backend)
        self.scheduler = scheduler

    def submit(self, one_pass: Pass, inputs: Tensors) -> "Future[Tensors]":
        return self.scheduler.submit(one_pass.joined_with(inputs))

    def infer(self, one_pass: Pass, inputs: Tensors) -> Tensors:
        return awaited(self.submit(one_pass, inputs))

    def start(
        self, picture: Picture, names: Iterable[str] | None = None, bgr: bool = False
    ) -> "Counting":
        """Read and prepare a picture, and submit its first pass. `names` are as for `passes`."""
        return Counting(self, picture, self.passes(names), bgr)


class Counting:
    """One picture that the backend is working on."""

    def __init__(
        self, predictor: ScheduledPredictor, picture: Picture, passes: list[Pass], bgr: bool
    ) -> None:
        with predictor.scheduler.watching_host():
            longest_side = predictor.pipeline.longest_side_needed
            pixels = read_pixels(picture, bgr=bgr, longest_side=longest_side)
            self.tiles = predictor.first_look(pixels)
        self._predictor = predictor
        self._passes = deque(passes)
        self._submit_next()

    def results(self) -> Iterator[Result]:
        """Pass by pass, so that the results of many classes need not be held at once."""
        while self._passes:
            outputs = awaited(self._submitted)
            one_pass = self._passes.popleft()
            self.tiles, outputs = self._predictor.settled(one_pass, self.tiles, outputs)
            self._submit_next()
            results = self._predictor.decode(one_pass, self.tiles, outputs)
            if any(result.may_be_low for result in results):
                _log.warning(MAY_BE_LOW)
            yield from results

    def _submit_next(self) -> None:
        if self._passes:
            self._submitted = self._predictor.submit(self._passes[0], self.tiles.inputs)


def started_ahead(
    start: Callable[[_Item], Counting], items: Iterable[_Item], ahead: int = 1
) -> Iterator["Future[Counting]"]:
    """For each item, what `start` gives or raises. A thread starts up to `ahead` later ones."""
    started: deque[Future[Counting]] = deque()
    with ThreadPoolExecutor(1, "prepare") as worker:
        try:
            for item in items:
                started.append(worker.submit(start, item))
                if len(started) > ahead:
                    yield started.popleft()
                # The caller may close this item's file when it is asked for the next.
                wait([started[-1]])
        except Exception:
            # What the source gave before it failed still counts.
            yield from started
            raise
        yield from started
