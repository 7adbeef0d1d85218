"""Running a TensorRT engine: pinned buffers, its own stream, one CUDA graph per shape."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgecount.runtime.backends.base import Backend
from edgecount.runtime.backends.cuda import Buffer, Stream
from edgecount.runtime.errors import BackendError
from edgecount.runtime.families.base import Tensors

NAME = "tensorrt"

_log = logging.getLogger(__name__)


Shapes = tuple[tuple[int, ...], ...]
"""Of the inputs, in the engine's order."""


@dataclass
class _Binding:
    """The engine set up for one set of shapes."""

    context: Any
    inputs: dict[str, Buffer]
    outputs: dict[str, Buffer]
    replay: Callable[[], None] | None = None


class TensorRtBackend(Backend):
    name = NAME

    def __init__(self, trt: Any, logger: Any, plan: bytes, precision: str, device: str) -> None:
        """`trt` is the TensorRT module, `logger` its logger, and `plan` a serialised engine."""
        self.precision = precision
        self.device = device
        self._trt = trt
        self._inputs: dict[str, Buffer] = {}
        self._outputs: dict[str, Buffer] = {}
        self._bindings: dict[Shapes, _Binding] = {}
        self._runtime: Any = None
        self._engine: Any = None
        self._stream = Stream()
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
        self.max_batch = largest["tiles"][0]
        for name, shape in self._shapes(self._new_context(largest), names).items():
            dtype = self._trt.nptype(self._engine.get_tensor_dtype(name))
            side = self._inputs if name in largest else self._outputs
            side[name] = self._stream.buffer(shape, dtype)
        self._scratch_size = max(self._engine.device_memory_size_v2, 1)
        self._scratch = self._stream.allocate(self._scratch_size)

    def run_batch(self, inputs: Tensors) -> Tensors:
        if not self._is_open:
            raise BackendError("the TensorRT backend is closed")
        shapes = tuple(inputs[name].shape for name in self._inputs)
        if is_new := shapes not in self._bindings:
            self._bindings[shapes] = self._bind(shapes)
        for name, buffer in self._bindings[shapes].inputs.items():
            np.copyto(buffer.host, inputs[name], casting="no")
        if is_new:
            self._capture(shapes)
        if replay := self._bindings[shapes].replay:
            replay()
        else:
            self._enqueue(shapes)
        self._stream.synchronise()
        return {name: buffer.host.copy() for name, buffer in self._bindings[shapes].outputs.items()}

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
        for name, buffer in (self._inputs | self._outputs).items():
            if not context.set_tensor_address(name, buffer.device):
                raise BackendError(f"TensorRT refuses the buffer for '{name}'")
        inputs, outputs = (
            {name: side[name].start(shape) for name, shape in self._shapes(context, side).items()}
            for side in (self._inputs, self._outputs)
        )
        return _Binding(context, inputs, outputs)

    def _capture(self, shapes: Shapes) -> None:
        # The first enqueue does set-up work that must not be captured.
        self._enqueue(shapes)
        self._stream.synchronise()
        try:
            self._bindings[shapes].replay = self._stream.capture(lambda: self._enqueue(shapes))
        except BackendError as error:
            _log.warning("running batches of %d without a CUDA graph: %s", shapes[0][0], error)

    def _enqueue(self, shapes: Shapes) -> None:
        # No local name holds the context, or a traceback would keep it past its engine.
        for buffer in self._bindings[shapes].inputs.values():
            self._stream.upload(buffer)
        if not self._bindings[shapes].context.execute_async_v3(self._stream.handle):
            raise BackendError("TensorRT failed to run the engine")
        for buffer in self._bindings[shapes].outputs.values():
            self._stream.download(buffer)

    def close(self) -> None:
        if not self._is_open:
            return
        self._is_open = False
        try:
            self._stream.synchronise()
        finally:
            # TensorRT's objects die with their last reference; contexts must go before the engine.
            for held in (self._bindings, self._inputs, self._outputs):
                held.clear()
            self._engine = None
            self._runtime = None
            self._stream.close()
