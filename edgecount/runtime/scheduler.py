"""The one way from any number of threads to a backend."""

import atexit
import ctypes
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from edgecount.runtime.backends.base import Backend
from edgecount.runtime.errors import BackendError, NonFiniteError, OutOfMemoryError
from edgecount.runtime.families.base import Tensors, join_rows

# A run has stalled once it takes this many times as long as any recent one of its shape.
_STALL_FACTOR = 5
_LEAST_STALL_S = 8.0
_FIRST_STALL_S = 120.0
"""For a first run, a shape that a GPU has not run lately, and for the host's work on a picture."""
_RECENT_RUNS = 200
_CLOSING_POLL_S = 0.05
_PASSING_ERRORS = (NonFiniteError, OutOfMemoryError)
_CLOSED = "the counter is closed"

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


@dataclass(frozen=True)
class _Run:
    parts: list[_Part]
    values: int
    """In all its tiles."""
    started: float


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
        self._running: dict[threading.Thread, _Run] = {}
        self._recent: deque[tuple[_Shape, int, float]] = deque(maxlen=_RECENT_RUNS)
        """The shape of a row, the rows and the seconds."""
        self._host_work: dict[object, float] = {}
        self._refusal: str | None = None
        self._closing_error: Exception | None = None
        self._workers_left = backend.concurrent_runs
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

    @contextmanager
    def watching_host(self) -> Iterator[None]:
        """For a caller's own work on a picture, so that a decoder that hangs is a stall too."""
        key = object()
        with self._changed:
            self._host_work[key] = self._clock()
        try:
            yield
        finally:
            with self._changed:
                self._host_work.pop(key, None)

    @property
    def has_stalled(self) -> bool:
        """Whether some work is taking far too long. It ends if that work does."""
        with self._changed:
            earliest = min(self._host_work.values(), default=self._clock())
            return self._clock() - earliest > _FIRST_STALL_S or self._backend_has_stalled()

    @property
    def is_healthy(self) -> bool:
        return not (self.failure or self.has_stalled)

    def close(self) -> None:
        """Fail what waits, finish what runs, and free the backend, unless that has stalled."""
        self._refuse(_CLOSED)
        for worker in self._workers:
            while worker.is_alive() and not self._backend_has_stalled():
                worker.join(_CLOSING_POLL_S)
        error = self._closing_error
        self._closing_error = None
        if error:
            raise error

    def abandon(self) -> None:
        """Have its own threads close it. For the garbage collector, which may run on those."""
        with self._changed:
            self._refusal = self._refusal or _CLOSED
            self._changed.notify_all()

    def _backend_has_stalled(self) -> bool:
        with self._changed:
            return any(map(self._is_overdue, self._running.values()))

    def _is_overdue(self, run: _Run) -> bool:
        seconds = self._clock() - run.started
        if seconds <= _LEAST_STALL_S:
            return False
        expected = [
            taken * max(run.values / values, 1)
            for shape, values, taken in self._recent
            # A GPU may have to compile for a new shape. A CPU's time goes by the size.
            if shape == run.parts[0].row_shape or self.backend.is_on_cpu
        ]
        return seconds > (_STALL_FACTOR * max(expected) if expected else _FIRST_STALL_S)

    def _work(self) -> None:
        while batch := self._next_batch():
            try:
                self._hand_out(batch, self._run(batch))
            except Exception as error:
                if isinstance(error, BackendError) and not isinstance(error, _PASSING_ERRORS):
                    self._give_up(error)
                for part in batch:
                    _fail(part.job, error)
            # Or an idle thread would keep the last pictures alive.
            batch.clear()
        self._leave()

    def _give_up(self, error: BackendError) -> None:
        with self._changed:
            self.failure = self.failure or error
            # A run beside the failed one may never end, and could not be trusted if it did.
            for run in self._running.values():
                for part in run.parts:
                    _fail(part.job, BackendError(str(error)))
            self._refuse(str(error))

    def _leave(self) -> None:
        """The last thread frees the backend."""
        self._refuse(_CLOSED)
        with self._changed:
            self._workers_left -= 1
            if self._workers_left:
                return
        try:
            self.backend.close()
        except Exception as error:
            # After a fatal error it is only an echo of that.
            self._closing_error = None if self.failure else error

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
        run = _Run(batch, inputs["tiles"].size, self._clock())
        worker = threading.current_thread()
        with self._changed:
            if self.failure:
                raise BackendError(str(self.failure))
            self._running[worker] = run
        try:
            return self.backend.run_batch(inputs)
        finally:
            with self._changed:
                del self._running[worker]
                self._recent.append((batch[0].row_shape, run.values, self._clock() - run.started))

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
        self._host_work.clear()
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


@atexit.register
def _close_all() -> None:
    """A thread that is still inside a backend when the interpreter ends would abort the process."""
    for scheduler in list(_OPEN):
        scheduler.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
