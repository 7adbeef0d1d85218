"""An engine on the GPU: its memory, one context for any shape, and CUDA graphs for what repeats."""

import logging
import math
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgecount.runtime.backends.cuda import CudaGraph, DeviceTensor, Stream
from edgecount.runtime.backends.tensorrt_log import tensorrt_errors
from edgecount.runtime.errors import BackendError

Shape = tuple[int, ...]
Shapes = tuple[Shape, ...]
"""Of the inputs, in the engine's order."""

# A student meets a new shape with each size of picture, and every context holds GPU memory.
_MOST_CAPTURED = 32
_REPEATS_WITHIN_RUNS = 64
# Were a graph replaced sooner, more shapes than places would be captured over and over.
_GONE_AFTER_RUNS = 1000

_log = logging.getLogger(__name__)


class _Context:
    """It alone holds TensorRT's object, which a traceback would otherwise keep past its engine."""

    def __init__(self, trt: Any, engine: Any, inputs: list[str], outputs: list[str]) -> None:
        self.shapes: Shapes = ()
        self.output_shapes: dict[str, Shape] = {}
        self._inputs = inputs
        self._outputs = outputs
        strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        self._context = engine.create_execution_context(strategy)
        if self._context is None:
            raise BackendError("TensorRT cannot create an execution context")

    def set_shapes(self, shapes: Shapes) -> None:
        # After a refusal, only some of them are set.
        self.shapes = ()
        for name, shape in zip(self._inputs, shapes, strict=True):
            if not self._context.set_input_shape(name, shape):
                raise BackendError(f"TensorRT refuses the shape {shape} for '{name}'")
        self.shapes = shapes
        self.output_shapes = {
            name: tuple(self._context.get_tensor_shape(name)) for name in self._outputs
        }

    def set_memory(self, tensors: dict[str, DeviceTensor], scratch: DeviceTensor) -> None:
        self._context.set_device_memory(scratch.address, math.prod(scratch.shape))
        for name, tensor in tensors.items():
            if not self._context.set_tensor_address(name, tensor.address):
                raise BackendError(f"TensorRT refuses the buffer for '{name}'")

    def enqueue(self, stream: Stream) -> None:
        if not self._context.execute_async_v3(stream.handle):
            raise BackendError("TensorRT failed to run the engine")

    def close(self) -> None:
        self._context = None


@dataclass
class _Repeated:
    """What is kept for shapes that repeat. A graph depends on its context, which never changes."""

    last_run: int
    context: _Context | None = None
    graph: CudaGraph | None = None
    """None if capturing has failed."""

    def close(self) -> None:
        if self.context:
            self.context.close()
        if self.graph:
            self.graph.close()


class Engine:
    """For one thread at a time. Its work is on one stream, so all runs share the same memory."""

    def __init__(self, trt: Any, stream: Stream, may_capture: bool) -> None:
        self.inputs: list[str] = []
        self.tensors: dict[str, DeviceTensor] = {}
        """At their largest shapes. Smaller ones use the start of the same memory."""
        self._trt = trt
        self._stream = stream
        self._may_capture = may_capture
        self._runtime: Any = None
        self._engine: Any = None
        self._shared: _Context | None = None
        self._repeated: dict[Shapes, _Repeated] = {}
        self._uncaptured_runs: deque[Shapes] = deque(maxlen=_REPEATS_WITHIN_RUNS)
        self._runs = 0

    def load(self, logger: Any, plan: bytes) -> None:
        """It must be closed even if this fails."""
        with tensorrt_errors():
            self._runtime = self._trt.Runtime(logger)
            self._engine = self._runtime.deserialize_cuda_engine(plan)
            if self._engine is None:
                raise BackendError("TensorRT cannot load the engine")
            self._allocate()

    def _allocate(self) -> None:
        names = [self._engine.get_tensor_name(n) for n in range(self._engine.num_io_tensors)]
        inward = self._trt.TensorIOMode.INPUT
        self.inputs = [name for name in names if self._engine.get_tensor_mode(name) == inward]
        self._outputs = [name for name in names if name not in self.inputs]
        largest = {
            name: tuple(self._engine.get_tensor_profile_shape(name, 0)[2]) for name in self.inputs
        }
        self._shared = self._new_context()
        self._shared.set_shapes(tuple(largest.values()))
        for name, shape in (largest | self._shared.output_shapes).items():
            dtype = self._trt.nptype(self._engine.get_tensor_dtype(name))
            self.tensors[name] = self._stream.allocate(shape, dtype)
        scratch_size = max(self._engine.device_memory_size_v2, 1)
        self._scratch = self._stream.allocate((scratch_size,), np.uint8)
        self._shared.set_memory(self.tensors, self._scratch)
        self._idle = self._stream.event()

    def enqueue(self, shapes: Shapes) -> dict[str, Shape]:
        """Put one run on the stream, and return the shapes of its outputs."""
        self._runs += 1
        is_due = shapes not in self._repeated and shapes in self._uncaptured_runs
        if self._may_capture and is_due and self._make_room():
            self._capture(shapes)
        repeated = self._repeated.get(shapes)
        if repeated:
            repeated.last_run = self._runs
            if repeated.context and repeated.graph:
                repeated.graph.launch()
                return repeated.context.output_shapes
        self._uncaptured_runs.append(shapes)
        return self._enqueue_uncaptured(shapes)

    def _enqueue_uncaptured(self, shapes: Shapes) -> dict[str, Shape]:
        assert self._shared
        with tensorrt_errors():
            if shapes != self._shared.shapes:
                # TensorRT does not promise that a context may change while its work is under way.
                self._wait()
                self._shared.set_shapes(shapes)
            self._shared.enqueue(self._stream)
        return self._shared.output_shapes

    def _make_room(self) -> bool:
        if len(self._repeated) < _MOST_CAPTURED:
            return True
        oldest = min(self._repeated, key=lambda shapes: self._repeated[shapes].last_run)
        if self._runs - self._repeated[oldest].last_run < _GONE_AFTER_RUNS:
            return False
        self._repeated.pop(oldest).close()
        return True

    def _capture(self, shapes: Shapes) -> None:
        repeated = _Repeated(self._runs)
        self._repeated[shapes] = repeated
        has_run = False
        with _doing_without_a_graph(shapes):
            context = self._new_context()
            repeated.context = context
            context.set_shapes(shapes)
            context.set_memory(self.tensors, self._scratch)
            # The first run does set-up work that must not be captured.
            context.enqueue(self._stream)
            has_run = True
        # What this raises may be the failure of another run, and must not be passed over.
        self._wait()
        if has_run:
            with _doing_without_a_graph(shapes):
                repeated.graph = self._stream.capture(lambda: context.enqueue(self._stream))
        if not repeated.graph:
            repeated.close()

    def _new_context(self) -> _Context:
        return _Context(self._trt, self._engine, self.inputs, self._outputs)

    def _wait(self) -> None:
        """Asleep, where waiting for the stream itself would spin on a core."""
        self._idle.record()
        self._idle.wait()

    def close(self) -> None:
        """Once the stream is idle. TensorRT's objects die with their last reference."""
        with ExitStack() as closing:
            # Last, since contexts must go before the engine.
            closing.callback(self._unload)
            if self._shared:
                closing.callback(self._shared.close)
            for repeated in self._repeated.values():
                closing.callback(repeated.close)

    def _unload(self) -> None:
        self._engine = None
        self._runtime = None


@contextmanager
def _doing_without_a_graph(shapes: Shapes) -> Iterator[None]:
    """The shared context can still run these shapes, so a failure costs only speed."""
    try:
        with tensorrt_errors():
            yield
    except BackendError as error:
        _log.warning("running tiles of shape %s without a CUDA graph: %s", shapes[0], error)
