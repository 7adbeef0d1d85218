"""The bounded queue between requests and engines."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import anyio
import msgspec
from starlette.responses import Response

from edgecount.memory import release_memory
from edgecount.runtime.backends.cpu import usable_cores
from edgecount.runtime.counter import Counter
from edgecount.runtime.drawing import as_data_url
from edgecount.runtime.errors import BackendError, EdgecountError, UndecodableError
from edgecount.runtime.images import as_image
from edgecount.runtime.results import Drawing
from edgecount.service.admission import TooLargeError, check_memory_for
from edgecount.text import printable
from edgecount.web.monitoring import Monitoring
from edgecount.web.responses import refusal

# Such a picture takes hundreds of megabytes, so only one is decoded at a time.
_LARGE_PIXELS = 16_000_000
_READERS = 4
_LARGEST_DRAWING = (1920, 1920)


class BusyError(EdgecountError):
    """The queue is full, or nobody waits for the answer."""


_STATUSES = {BusyError: 503, BackendError: 500, TooLargeError: 413, UndecodableError: 415}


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
        self.places = places
        self.workers = _started_pool(min(max(usable_cores() // 2, 2), 4), "count")
        self._readers = _started_pool(_READERS, "admit")
        self._observe = monitoring.observe
        self._large = threading.Lock()
        self._lock = threading.Lock()
        self._taken = 0

    def __len__(self) -> int:
        return self._taken

    async def answer(self, read_job: Callable[[], Job]) -> Response:
        """A reader refuses the request at once, or hands it straight to the workers.

        Waking the event loop in between would cost a quarter of a millisecond.
        """
        answer: Future[Response] = Future()
        self._readers.submit(self._admit, read_job, answer)
        # Even if the client leaves, its picture counts as held until a worker has dropped it.
        with anyio.CancelScope(shield=True):
            await asyncio.wrap_future(answer)
        return answer.result()

    def _admit(self, read_job: Callable[[], Job], answer: Future[Response]) -> None:
        with _refusing(answer):
            job = read_job()
            with self._lock:
                if self._taken >= self.places:
                    raise BusyError("the queue is full; try again")
                self._taken += 1
            self.workers.submit(self._work, job, answer, time.monotonic())

    def _work(self, job: Job, answer: Future[Response], queued: float) -> None:
        self._observe("queue", time.monotonic() - queued)
        with _refusing(answer):
            try:
                counted = self._count_in_turn(job)
            finally:
                with self._lock:
                    self._taken -= 1
            # It writes hundreds of points five times as fast as `json`.
            answer.set_result(Response(msgspec.json.encode(counted), media_type="application/json"))

    def _count_in_turn(self, job: Job) -> dict[str, Any]:
        is_large = job.pixels > _LARGE_PIXELS
        try:
            with self._large if is_large else nullcontext():
                if job.is_abandoned() or job.counter.predictor.scheduler.failure:
                    raise BusyError("it was not counted; try again")
                return self._count(job)
        except UndecodableError:
            check_memory_for(job.pixels)
            raise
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


@contextmanager
def _refusing(answer: Future[Response]) -> Iterator[None]:
    """An error that went into the future would keep the picture alive, in a reference cycle."""
    try:
        yield
    except MemoryError:
        answer.set_result(refusal(503, "out of memory; try again, or send a smaller picture"))
    except EdgecountError as error:
        status = next((n for kind, n in _STATUSES.items() if isinstance(error, kind)), 400)
        answer.set_result(refusal(status, printable(str(error))))
    except Exception as error:
        answer.set_exception(error)


def _started_pool(threads: int, name: str) -> ThreadPoolExecutor:
    """With all its threads, since none can be started while a large picture takes the memory."""
    pool = ThreadPoolExecutor(threads, name)
    all_started = threading.Barrier(threads)
    for _ in range(threads):
        pool.submit(all_started.wait)
    return pool
