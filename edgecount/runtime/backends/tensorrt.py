"""Running a TensorRT engine: pinned buffers, its own stream, one CUDA graph per batch size."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from edgecount.runtime.backends.base import Backend
from edgecount.runtime.backends.cuda import Buffer, Stream
from edgecount.runtime.errors import BackendError
from edgecount.runtime.families.base import Tensors

NAME = "tensorrt"

_log = logging.getLogger(__name__)


class TensorRtBackend(Backend):
    name = NAME

    def __init__(self, trt: Any, logger: Any, plan: bytes, precision: str, device: str) -> None:
        """`trt` is the TensorRT module, `logger` its logger, and `plan` a serialised engine."""
        self.precision = precision
        self.device = device
        self._trt = trt
        self._inputs: dict[str, Buffer] = {}
        self._outputs: dict[str, Buffer] = {}
        self._contexts: dict[int, Any] = {}
        self._launchers: dict[int, Callable[[], None]] = {}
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
        self.max_batch = self._engine.get_tensor_profile_shape("tiles", 0)[2][0]
        for index in range(self._engine.num_io_tensors):
            name = self._engine.get_tensor_name(index)
            shape = (self.max_batch, *tuple(self._engine.get_tensor_shape(name))[1:])
            dtype = self._trt.nptype(self._engine.get_tensor_dtype(name))
            is_input = self._engine.get_tensor_mode(name) == self._trt.TensorIOMode.INPUT
            (self._inputs if is_input else self._outputs)[name] = self._stream.buffer(shape, dtype)
        self._scratch_size = max(self._engine.device_memory_size_v2, 1)
        self._scratch = self._stream.allocate(self._scratch_size)

    def run_batch(self, inputs: Tensors) -> Tensors:
        if not self._is_open:
            raise BackendError("the TensorRT backend is closed")
        rows = len(inputs["tiles"])
        for name, buffer in self._inputs.items():
            np.copyto(buffer.host[:rows], inputs[name], casting="no")
        if rows not in self._launchers:
            self._launchers[rows] = self._prepare(rows)
        self._launchers[rows]()
        self._stream.synchronise()
        return {name: buffer.host[:rows].copy() for name, buffer in self._outputs.items()}

    def _prepare(self, rows: int) -> Callable[[], None]:
        """A captured graph depends on its context's state, so each batch size has its own."""
        self._contexts[rows] = self._new_context(rows)
        # The first enqueue does set-up work that must not be captured.
        self._enqueue(rows)
        self._stream.synchronise()
        try:
            return self._stream.capture(lambda: self._enqueue(rows))
        except BackendError as error:
            _log.warning("running batches of %d without a CUDA graph: %s", rows, error)
            return lambda: self._enqueue(rows)

    def _new_context(self, rows: int) -> Any:
        strategy = self._trt.ExecutionContextAllocationStrategy.USER_MANAGED
        context = self._engine.create_execution_context(strategy)
        if context is None:
            raise BackendError("TensorRT cannot create an execution context")
        # They never run at the same time, so all contexts can share one scratch block.
        context.set_device_memory(self._scratch, self._scratch_size)
        for name, buffer in self._inputs.items():
            if not context.set_input_shape(name, buffer.host[:rows].shape):
                raise BackendError(f"TensorRT refuses a batch of {rows} for '{name}'")
        for name, buffer in (self._inputs | self._outputs).items():
            if not context.set_tensor_address(name, buffer.device):
                raise BackendError(f"TensorRT refuses the buffer for '{name}'")
        return context

    def _enqueue(self, rows: int) -> None:
        for buffer in self._inputs.values():
            self._stream.upload(buffer, rows)
        if not self._contexts[rows].execute_async_v3(self._stream.handle):
            raise BackendError("TensorRT failed to run the engine")
        for buffer in self._outputs.values():
            self._stream.download(buffer, rows)

    def close(self) -> None:
        if not self._is_open:
            return
        self._is_open = False
        try:
            self._stream.synchronise()
        finally:
            # TensorRT's objects die with their last reference; contexts must go before the engine.
            for held in (self._launchers, self._contexts, self._inputs, self._outputs):
                held.clear()
            self._engine = None
            self._runtime = None
            self._stream.close()
