"""The one way from any number of threads to a backend."""

import ctypes
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

from edgecount.runtime.backends.base import Backend
from edgecount.runtime.errors import BackendError, NonFiniteError
from edgecount.runtime.families.base import Tensors, join_rows

# A run has stalled once it takes this many times as long as any recent one of its shape.
_STALL_FACTOR = 5
_LEAST_STALL_S = 8.0
_FIRST_STALL_S = 120.0
"""For a shape that has not run lately."""
_RECENT_RUNS = 200
_CLOSING_POLL_S = 0.05

_Shape = tuple[object, ...]


@dataclass
class _Job:
    """What one caller has submitted."""

    parts: int
    future: "Future[Tensors]" = field(default_factory=Future)
    outputs: dict[int, Tensors] = field(default_factory=dict)
    """By the number of each part that has run."""


@dataclass(eq=False)
class _Part:
    """As many of a job's rows as fit into one batch."""

    job: _Job
    number: int
    inputs: Tensors

    def __post_init__(self) -> None:
        self.rows = len(self.inputs["tiles"])
        self.row_shape: _Shape = tuple(
            (name, values.shape[1:], values.dtype) for name, values in self.inputs.items()
        )


class Scheduler:
    """Runs tiles in the order of their arrival, and owns the backend until it is closed.

    It has a thread for each run that the backend can overlap, and joins waiting tiles of one
    shape into a batch where the backend gains by it. It alone judges a stall and a fatal error.
    """

    def __init__(self, backend: Backend, clock: Callable[[], float] = time.monotonic) -> None:
        self.backend = backend
        self.failure: BackendError | None = None
        """After a backend's error only a new process can be trusted, so nothing more is run."""
        self._clock = clock
        self._changed = threading.Condition()
        self._waiting: deque[_Part] = deque()
        self._running: dict[threading.Thread, tuple[_Shape, float]] = {}
        self._recent: deque[tuple[_Shape, float]] = deque(maxlen=_RECENT_RUNS)
        self._refusal: str | None = None
        self._is_released = False
        self._workers = [
            threading.Thread(target=self._work, name="scheduler", daemon=True)
            for _ in range(backend.concurrent_runs)
        ]
        for worker in self._workers:
            worker.start()
        _OPEN.add(self)

    def submit(self, inputs: Tensors) -> "Future[Tensors]":
        """Takes any number of rows, which must not change until the future is done.

        The caller owns the outputs, and may cancel the future to drop the rows that still wait.
        """
        batches = self.backend.split(inputs)
        job = _Job(len(batches))
        with self._changed:
            if self._refusal:
                job.future.set_exception(BackendError(self._refusal))
            else:
                self._waiting.extend(_Part(job, *numbered) for numbered in enumerate(batches))
                self._changed.notify(len(batches))
        return job.future

    @property
    def has_stalled(self) -> bool:
        """Whether a run is taking far too long. It ends if that run does."""
        with self._changed:
            now = self._clock()
            return any(self._is_overdue(shape, now - at) for shape, at in self._running.values())

    @property
    def is_healthy(self) -> bool:
        return not (self.failure or self.has_stalled)

    def close(self) -> None:
        """Fail what waits, finish what runs, and free the backend, unless that has stalled."""
        self._refuse("the counter is closed")
        for worker in self._workers:
            while worker.is_alive():
                # The garbage collector may close a forgotten counter on any thread.
                if worker is threading.current_thread() or self.has_stalled:
                    return
                worker.join(_CLOSING_POLL_S)
        with self._changed:
            if not self._is_released:
                self._is_released = True
                self.backend.close()

    def _is_overdue(self, shape: _Shape, seconds: float) -> bool:
        if seconds <= _LEAST_STALL_S:
            return False
        earlier = [taken for other, taken in self._recent if other == shape]
        return seconds > (_STALL_FACTOR * max(earlier) if earlier else _FIRST_STALL_S)

    def _work(self) -> None:
        while batch := self._next_batch():
            try:
                self._hand_out(batch, self._run(batch))
            except Exception as error:
                if isinstance(error, BackendError) and not isinstance(error, NonFiniteError):
                    self.failure = self.failure or error
                    self._refuse(str(error))
                for part in batch:
                    _fail(part.job, error)
            # Or an idle thread would keep the last pictures alive.
            batch.clear()

    def _next_batch(self) -> list[_Part]:
        """The part that has waited longest, and any that can join it. Empty once refusing."""
        with self._changed:
            while not self._refusal:
                if not self._waiting:
                    self._changed.wait()
                elif self._waiting[0].job.future.done():
                    self._waiting.popleft()
                else:
                    return self._filled_batch(self._waiting.popleft())
        return []

    def _filled_batch(self, first: _Part) -> list[_Part]:
        batch = [first]
        room = self.backend.max_batch - first.rows
        if room and self.backend.gains_by_batching:
            for part in list(self._waiting):
                fits = part.rows <= room and part.row_shape == first.row_shape
                if fits and not part.job.future.done():
                    self._waiting.remove(part)
                    batch.append(part)
                    room -= part.rows
        return batch

    def _run(self, batch: list[_Part]) -> Tensors:
        inputs = join_rows([part.inputs for part in batch])
        shape = (len(inputs["tiles"]), batch[0].row_shape)
        worker = threading.current_thread()
        started = self._clock()
        with self._changed:
            self._running[worker] = (shape, started)
        try:
            outputs = self.backend.run_batch(inputs)
        finally:
            with self._changed:
                del self._running[worker]
                self._recent.append((shape, self._clock() - started))
        if self.failure:
            # It ran beside the run that failed.
            raise BackendError(str(self.failure))
        return outputs

    def _hand_out(self, batch: list[_Part], outputs: Tensors) -> None:
        if len(batch) == 1:
            self._deliver(batch[0], outputs)
            return
        start = 0
        for part in batch:
            rows = slice(start, start + part.rows)
            # A view would carry the other callers' rows along.
            self._deliver(part, {name: values[rows].copy() for name, values in outputs.items()})
            start = rows.stop

    def _deliver(self, part: _Part, outputs: Tensors) -> None:
        job = part.job
        with self._changed:
            job.outputs[part.number] = outputs
            if len(job.outputs) < job.parts:
                return
        try:
            joined = self.backend.joined([job.outputs.pop(n) for n in range(job.parts)])
        except NonFiniteError as error:
            # It concerns this caller's rows alone.
            _fail(job, error)
        else:
            with suppress(InvalidStateError):
                job.future.set_result(joined)

    def _refuse(self, why: str) -> None:
        with self._changed:
            self._refusal = self._refusal or why
            dropped = list(self._waiting)
            self._waiting.clear()
            self._changed.notify_all()
        for part in dropped:
            _fail(part.job, BackendError(self._refusal))

    def _disown(self) -> None:
        """After a fork the threads and the GPU are gone: even freeing the backend would hang."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.backend))
        self._changed = threading.Condition()
        self._waiting.clear()
        self._running.clear()
        self._workers = []
        self._is_released = True
        self._refusal = "a Counter does not work after a fork; create one in each process"

    def __enter__(self) -> "Scheduler":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def awaited(future: "Future[Tensors]") -> Tensors:
    """A submitted job's outputs. If the wait is interrupted, the rest of the job is dropped."""
    try:
        return future.result()
    finally:
        future.cancel()


def _fail(job: _Job, error: Exception) -> None:
    """Unless it has been cancelled, or another of its parts has failed."""
    with suppress(InvalidStateError):
        job.future.set_exception(error)


_OPEN: "weakref.WeakSet[Scheduler]" = weakref.WeakSet()


def _disown_all() -> None:
    for scheduler in _OPEN:
        scheduler._disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
