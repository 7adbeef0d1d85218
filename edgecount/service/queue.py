"""The bounded queue between requests and engines."""

import threading
import time
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import anyio
import msgspec
from starlette.responses import Response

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
    """The queue is full, or its engine has failed."""


@dataclass(frozen=True)
class Job:
    counter: Counter
    contents: bytes
    pixels: int
    classes: list[str]
    source: str
    draws: bool


class Queue:
    """First come, first served. While one worker counts, the others decode."""

    def __init__(self, places: int, monitoring: Monitoring) -> None:
        self.places = places
        self.workers = anyio.CapacityLimiter(min(max(usable_cores() // 2, 2), 4))
        self._observe = monitoring.observe
        self._large = threading.Lock()
        self._taken = 0

    def __len__(self) -> int:
        return self._taken

    async def answer(self, job: Job) -> Response:
        """Waits for its turn, or raises at once. Cancelled while it waits, it is not counted."""
        if self._taken >= self.places:
            raise BusyError("the queue is full; try again")
        self._taken += 1
        try:
            queued = time.monotonic()
            return await anyio.to_thread.run_sync(self._work, job, queued, limiter=self.workers)
        finally:
            self._taken -= 1

    def _work(self, job: Job, queued: float) -> Response:
        self._observe("queue", time.monotonic() - queued)
        is_large = job.pixels > _LARGE_PIXELS
        try:
            with self._large if is_large else nullcontext():
                anyio.from_thread.check_cancelled()
                if job.counter.predictor.scheduler.failure:
                    raise BusyError("it was not counted; try again")
                # It writes hundreds of points ten times as fast as `json`.
                return Response(msgspec.json.encode(self._count(job)), media_type="application/json")
        finally:
            if is_large:
                release_memory()

    def _count(self, job: Job) -> dict[str, Any]:
        started = time.monotonic()
        counting = job.counter.predictor.start(job.contents, dict.fromkeys(job.classes))
        prepared = time.monotonic()
        self._observe("prepare", prepared - started)
        lines = []
        drawing = Drawing()
        for result in counting.results():
            lines.append({"source": job.source, **result.to_dict()})
            if job.draws:
                drawing.add(result)
        self._observe("count", time.monotonic() - prepared)
        answer: dict[str, Any] = {"results": lines, "model": job.counter.bundle.identifier}
        if job.draws:
            image = drawing.over(as_image(counting.tiles.picture))
            image.thumbnail(_LARGEST_DRAWING)
            answer["drawing"] = as_data_url(image)
        return answer
