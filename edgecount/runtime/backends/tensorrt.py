"""Running a TensorRT engine: two sets of pinned buffers, a stream, one CUDA graph per shape."""

import logging
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from edgecount.runtime.backends.base import Backend
from edgecount.runtime.backends.cuda import Buffer, Event, Stream
from edgecount.runtime.errors import BackendError
from edgecount.runtime.families.base import Tensors

NAME = "tensorrt"

# A student meets a new shape with each size of picture, and every context holds GPU memory.
_MOST_CAPTURED = 32

_log = logging.getLogger(__name__)


Shapes = tuple[tuple[int, ...], ...]
"""Of the inputs, in the engine's order."""


@dataclass
class _Binding:
    """The engine set up for one set of shapes."""

    context: Any
    output_shapes: dict[str, tuple[int, ...]]
    replay: Callable[[], None] | None = None


@dataclass
class _Run:
    pinned: dict[str, Buffer]
    """Where its outputs arrive. Empty once they are collected."""
    done: Event
    outputs: Tensors = field(default_factory=dict)

    def collect(self) -> Tensors:
        if self.pinned:
            self.done.wait()
            self.outputs = {name: buffer.host.copy() for name, buffer in self.pinned.items()}
            self.pinned = {}
        return self.outputs


@dataclass
class _BufferSet:
    """The host fills or reads one while the GPU works from the other."""

    buffers: dict[str, Buffer]
    done: Event
    last_run: _Run | None = None


class TensorRtBackend(Backend):
    name = NAME
    concurrent_runs = 2
    gains_by_batching = True

    def __init__(self, trt: Any, logger: Any, plan: bytes, precision: str, device: str) -> None:
        """`trt` is the TensorRT module, `logger` its logger, and `plan` a serialised engine."""
        self.precision = precision
        self.device = device
        self._trt = trt
        self._sets: list[_BufferSet] = []
        self._bindings: dict[Shapes, _Binding] = {}
        self._runtime: Any = None
        self._engine: Any = None
        self._stream = Stream()
        self._lock = threading.Lock()
        self._is_open = True
        try:
            self._runtime = trt.Runtime(logger)
            self._engine = self._runtime.deserialize_cuda_engine(plan)
            if self._engine is None:
                raise BackendError("TensorRT cannot load the engine")
            self._allocate()
        except BaseException:
            self.close()
            raise

    def _allocate(self) -> None:
        """For the largest shapes. All smaller ones use the start of the same buffers."""
        names = [self._engine.get_tensor_name(n) for n in range(self._engine.num_io_tensors)]
        largest = {
            name: tuple(self._engine.get_tensor_profile_shape(name, 0)[2])
            for name in names
            if self._engine.get_tensor_mode(name) == self._trt.TensorIOMode.INPUT
        }
        self._inputs, self._outputs = list(largest), [name for name in names if name not in largest]
        self.max_batch = largest["tiles"][0]
        first, second = {}, {}
        for name, shape in self._shapes(self._new_context(largest), names).items():
            dtype = self._trt.nptype(self._engine.get_tensor_dtype(name))
            first[name] = self._stream.buffer(shape, dtype)
            # The stream finishes one run before the next, so they can share the device's side.
            second[name] = self._stream.buffer(shape, dtype, first[name].device)
        self._sets = [_BufferSet(buffers, self._stream.event()) for buffers in (first, second)]
        self._scratch_size = max(self._engine.device_memory_size_v2, 1)
        self._scratch = self._stream.allocate(self._scratch_size)

    def run_batch(self, inputs: Tensors) -> Tensors:
        with self._lock:
            run = self._launch(inputs)
        return self._finish(run)

    def _launch(self, inputs: Tensors) -> _Run:
        self._require_open()
        self._sets.reverse()
        own, shapes = self._sets[0], self._input_shapes(inputs)
        if own.last_run:
            own.last_run.collect()
        if is_new := shapes not in self._bindings:
            if len(self._bindings) > _MOST_CAPTURED:
                # The other set's run may still need the context.
                self._stream.synchronise()
                self._bindings.popitem()
            self._bindings[shapes] = self._bind(shapes)
        for name, shape in zip(self._inputs, shapes, strict=True):
            np.copyto((buffer := own.buffers[name].start(shape)).host, inputs[name], casting="no")
            self._stream.upload(buffer)
        if is_new and len(self._bindings) <= _MOST_CAPTURED:
            self._capture(shapes)
        (self._bindings[shapes].replay or partial(self._execute, shapes))()
        output_shapes = self._bindings[shapes].output_shapes
        pinned = {name: own.buffers[name].start(shape) for name, shape in output_shapes.items()}
        for buffer in pinned.values():
            self._stream.download(buffer)
        own.done.record()
        own.last_run = _Run(pinned, own.done)
        return own.last_run

    def _finish(self, run: _Run) -> Tensors:
        self._require_open()
        # Without the lock, so that the next run can be started meanwhile.
        if run.pinned:
            run.done.wait()
        with self._lock:
            self._require_open()
            return run.collect()

    def _require_open(self) -> None:
        if not self._is_open:
            raise BackendError("the TensorRT backend is closed")

    def _input_shapes(self, inputs: Tensors) -> Shapes:
        return tuple(inputs[name].shape for name in self._inputs)

    def _new_context(self, input_shapes: dict[str, tuple[int, ...]]) -> Any:
        strategy = self._trt.ExecutionContextAllocationStrategy.USER_MANAGED
        context = self._engine.create_execution_context(strategy)
        if context is None:
            raise BackendError("TensorRT cannot create an execution context")
        for name, shape in input_shapes.items():
            if not context.set_input_shape(name, shape):
                raise BackendError(f"TensorRT refuses the shape {shape} for '{name}'")
        return context

    def _shapes(self, context: Any, names: Iterable[str]) -> dict[str, tuple[int, ...]]:
        return {name: tuple(context.get_tensor_shape(name)) for name in names}

    def _bind(self, shapes: Shapes) -> _Binding:
        """A captured graph depends on its context's state, so each set of shapes has its own."""
        context = self._new_context(dict(zip(self._inputs, shapes, strict=True)))
        # They never run at the same time, so all contexts can share one scratch block.
        context.set_device_memory(self._scratch, self._scratch_size)
        for name, buffer in self._sets[0].buffers.items():
            if not context.set_tensor_address(name, buffer.device):
                raise BackendError(f"TensorRT refuses the buffer for '{name}'")
        return _Binding(context, self._shapes(context, self._outputs))

    def _capture(self, shapes: Shapes) -> None:
        # The first execution does set-up work that must not be captured.
        self._execute(shapes)
        self._stream.synchronise()
        try:
            self._bindings[shapes].replay = self._stream.capture(partial(self._execute, shapes))
        except BackendError as error:
            _log.warning("running batches of %d without a CUDA graph: %s", shapes[0][0], error)

    def _execute(self, shapes: Shapes) -> None:
        # No local name holds the context, or a traceback would keep it past its engine.
        if not self._bindings[shapes].context.execute_async_v3(self._stream.handle):
            raise BackendError("TensorRT failed to run the engine")

    def close(self) -> None:
        with self._lock:
            if not self._is_open:
                return
            self._is_open = False
        try:
            self._stream.synchronise()
        finally:
            # TensorRT's objects die with their last reference; contexts must go before the engine.
            self._bindings.clear()
            self._sets.clear()
            self._engine = None
            self._runtime = None
            self._stream.close()
