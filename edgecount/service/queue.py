"""The bounded queue between requests and engines."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from edgecount.memory import release_memory
from edgecount.runtime.backends.onnx_runtime import usable_cores
from edgecount.runtime.counter import Counter
from edgecount.runtime.drawing import as_data_url
from edgecount.runtime.errors import EdgecountError
from edgecount.runtime.images import as_image
from edgecount.runtime.results import Drawing
from edgecount.web.monitoring import Monitoring

# Such a picture takes hundreds of megabytes, so only one is decoded at a time.
_LARGE_PIXELS = 16_000_000
_LARGEST_DRAWING = (1920, 1920)


class BusyError(EdgecountError):
    """The queue is full, or nobody waits for the answer."""


@dataclass(frozen=True)
class Job:
    counter: Counter
    contents: bytes
    pixels: int
    classes: list[str]
    source: str
    draws: bool
    is_abandoned: Callable[[], bool]


class Queue:
    """First come, first served. While one worker counts, the others decode."""

    def __init__(self, places: int, monitoring: Monitoring) -> None:
        self.places, self._observe = places, monitoring.observe
        self._workers = ThreadPoolExecutor(min(max(usable_cores() // 2, 2), 4), "count")
        self._lock, self._large = threading.Lock(), threading.Lock()
        self._taken = 0

    def __len__(self) -> int:
        return self._taken

    def answer(self, job: Job) -> dict[str, Any]:
        """Waits for its turn, or raises at once."""
        with self._lock:
            if self._taken >= self.places:
                raise BusyError("the queue is full; try again")
            self._taken += 1
        try:
            return self._workers.submit(self._work, job, time.monotonic()).result()
        finally:
            with self._lock:
                self._taken -= 1

    def _work(self, job: Job, queued: float) -> dict[str, Any]:
        self._observe("queue", time.monotonic() - queued)
        is_large = job.pixels > _LARGE_PIXELS
        try:
            with self._large if is_large else nullcontext():
                if job.is_abandoned() or job.counter.predictor.scheduler.failure:
                    raise BusyError("it was not counted; try again")
                return self._count(job)
        finally:
            if is_large:
                release_memory()

    def _count(self, job: Job) -> dict[str, Any]:
        started, lines, drawing = time.monotonic(), [], Drawing()
        counting = job.counter.predictor.start(job.contents, dict.fromkeys(job.classes))
        self._observe("prepare", (prepared := time.monotonic()) - started)
        for result in counting.results():
            lines.append({"source": job.source, **result.to_dict()})
            if job.draws:
                drawing.add(result)
        self._observe("count", time.monotonic() - prepared)
        answer: dict[str, Any] = {"results": lines, "model": job.counter.bundle.identifier}
        if job.draws:
            (image := drawing.over(as_image(counting.tiles.picture))).thumbnail(_LARGEST_DRAWING)
            answer["drawing"] = as_data_url(image)
        return answer
