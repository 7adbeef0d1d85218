"""Running a TensorRT engine from two threads, each with a set of pinned buffers of its own."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgecount.runtime.backends.base import Backend
from edgecount.runtime.backends.cuda import Buffer, Event, Stream, on_first_gpu
from edgecount.runtime.backends.tensorrt_engine import Engine
from edgecount.runtime.errors import BackendError
from edgecount.runtime.families.base import Tensors

NAME = "tensorrt"


@dataclass
class _BufferSet:
    """The host fills or reads one while the GPU works from the other."""

    buffers: dict[str, Buffer]
    done: Event


class TensorRtBackend(Backend):
    name = NAME
    concurrent_runs = 2
    gains_by_batching = True

    def __init__(
        self,
        trt: Any,
        logger: Any,
        plan: bytes,
        precision: str,
        device: str,
        may_capture: bool = True,
    ) -> None:
        """`trt` is the TensorRT module, `logger` its logger, and `plan` a serialised engine."""
        self.precision = precision
        self.device = device
        self._enqueuing = threading.Lock()
        self._sets_changed = threading.Condition()
        self._is_open = True
        with on_first_gpu(), ExitStack() as owned:
            self._stream = Stream()
            owned.callback(self._stream.close)
            self._engine = Engine(trt, self._stream, may_capture)
            owned.callback(self._engine.close)
            self._engine.load(logger, plan)
            self._free_sets = [self._new_set() for _ in range(self.concurrent_runs)]
            owned.callback(self._stream.synchronise)
            self._owned = owned.pop_all()
        self.max_batch = self._engine.tensors["tiles"].shape[0]

    def _new_set(self) -> _BufferSet:
        tensors = self._engine.tensors
        buffers = {name: self._stream.buffer_for(tensor) for name, tensor in tensors.items()}
        return _BufferSet(buffers, self._stream.event())

    def run_batch(self, inputs: Tensors) -> Tensors:
        with self._own_set() as own, on_first_gpu():
            uploads = [own.buffers[name].start(inputs[name].shape) for name in self._engine.inputs]
            for name, buffer in zip(self._engine.inputs, uploads, strict=True):
                np.copyto(buffer.host, inputs[name], casting="no")
            downloads = self._enqueue(own, uploads)
            own.done.wait()
            return {name: buffer.host.copy() for name, buffer in downloads.items()}

    def _enqueue(self, own: _BufferSet, uploads: list[Buffer]) -> dict[str, Buffer]:
        # The sets share the device's side, so nothing may come between an upload and its download.
        with self._enqueuing:
            for buffer in uploads:
                self._stream.upload(buffer)
            shapes = self._engine.enqueue(tuple(buffer.host.shape for buffer in uploads))
            downloads = {name: own.buffers[name].start(shape) for name, shape in shapes.items()}
            for buffer in downloads.values():
                self._stream.download(buffer)
            own.done.record()
        return downloads

    @contextmanager
    def _own_set(self) -> Iterator[_BufferSet]:
        """What a failed run has left on the stream comes before the next run's work on the set."""
        with self._sets_changed:
            self._sets_changed.wait_for(lambda: self._free_sets or not self._is_open)
            if not self._is_open:
                raise BackendError("the TensorRT backend is closed")
            own = self._free_sets.pop()
        try:
            yield own
        finally:
            with self._sets_changed:
                self._free_sets.append(own)
                self._sets_changed.notify_all()

    def close(self) -> None:
        """Runs that are under way are finished first."""
        with self._sets_changed:
            if not self._is_open:
                return
            self._is_open = False
            self._sets_changed.notify_all()
            self._sets_changed.wait_for(lambda: len(self._free_sets) == self.concurrent_runs)
        # Also if the GPU has failed, so that TensorRT's objects go in the right order.
        with self._owned, on_first_gpu():
            self._owned.close()
