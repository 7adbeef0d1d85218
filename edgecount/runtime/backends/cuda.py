"""The few CUDA runtime calls that engines need, each with its status checked."""

import ctypes
import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from edgecount.runtime.errors import BackendError, UnavailableError
from edgecount.runtime.extras import import_optional
from edgecount.runtime.hardware import is_jetson

_DRIVER_IS_TOO_OLD = ("cudaErrorInsufficientDriver", "cudaErrorCallRequiresNewerDriver")


@dataclass(frozen=True)
class Gpu:
    name: str
    compute_capability: tuple[int, int]


def _runtime() -> Any:
    advice = "it comes with the extras gpu, jetpack6 and jetpack7"
    return import_optional("cuda.bindings.runtime", "cuda-bindings", advice)


def call(function: str, *arguments: Any) -> Any:
    """Call the CUDA runtime and return its one result, if any. It reports failure as a value."""
    runtime = _runtime()
    status, *results = getattr(runtime, function)(*arguments)
    if status != runtime.cudaError_t.cudaSuccess:
        # Clear the status, or TensorRT would take it for a failure of its own next call.
        runtime.cudaGetLastError()
        raise BackendError(f"{function} failed with {status.name}")
    return results[0] if results else None


def find_gpu() -> Gpu:
    """The first visible GPU, which is the one that is used."""
    _runtime()
    try:
        call("cudaGetDeviceCount")
        properties = call("cudaGetDeviceProperties", 0)
    except RuntimeError as error:
        advice = "".join(f"; {step}" for step in _why_cuda_does_not_start(error))
        raise UnavailableError(f"no usable NVIDIA GPU or driver ({error}){advice}") from error
    name = properties.name.split(b"\0")[0].decode()
    return Gpu(name, (properties.major, properties.minor))


def _why_cuda_does_not_start(error: RuntimeError) -> Iterator[str]:
    needed = _runtime().CUDART_VERSION
    offered = 0
    with suppress(RuntimeError):
        # It stays 0 without a driver.
        offered = call("cudaDriverGetVersion")
    bindings = f"cuda-bindings is for CUDA {_version(needed)}"
    # An older minor version normally works, so it is blamed only where CUDA does so.
    is_blamed = str(error).endswith(_DRIVER_IS_TOO_OLD)
    is_older_major = offered // 1000 < needed // 1000
    if 0 < offered < needed and (is_older_major or is_blamed):
        yield f"{bindings}, but the driver only for CUDA {_version(offered)}"
        yield _how_to_match_the_driver(is_older_major)
        return
    if offered:
        yield f"{bindings}, and the driver for CUDA {_version(offered)}"
    if is_jetson() and os.geteuid() != 0:
        yield (
            "without root, CUDA probably needs the groups video and render: "
            "run sudo usermod -aG video,render $USER and log in again"
        )


def _version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"


def _how_to_match_the_driver(is_older_major: bool) -> str:
    if not is_jetson():
        least = ": CUDA 13 needs version 580 or later, and CUDA 12 version 525"
        return "update the driver" + (least if is_older_major else "")
    if is_older_major:
        return "install the extra for this JetPack: jetpack6 has CUDA 12, jetpack7 CUDA 13"
    return "update JetPack, or install NVIDIA's cuda-compat package for the newer CUDA"


@contextmanager
def on_first_gpu() -> Iterator[None]:
    """TensorRT expects its thread to have a device, which a new thread lacks until it sets one."""
    chosen = call("cudaGetDevice")
    call("cudaSetDevice", 0)
    try:
        yield
    finally:
        # The host program may be using another on this thread.
        if chosen != 0:
            call("cudaSetDevice", chosen)


@dataclass(frozen=True)
class DeviceTensor:
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class Buffer:
    """The same tensor twice: in pinned host memory, and on the device."""

    host: NDArray[Any]
    device: int

    def start(self, shape: tuple[int, ...]) -> "Buffer":
        """A smaller tensor in the same memory."""
        return Buffer(self.host.reshape(-1)[: math.prod(shape)].reshape(shape), self.device)


@dataclass(frozen=True)
class Event:
    """A place in a stream's work that can be waited for, while the work behind it goes on."""

    record: Callable[[], None]
    wait: Callable[[], None]


@dataclass(frozen=True)
class CudaGraph:
    """Work that was captured from a stream, with its addresses and sizes."""

    launch: Callable[[], None]
    close: Callable[[], None]


class Stream:
    """A CUDA stream with the memory and the events that are used on it."""

    def __init__(self) -> None:
        self._cuda = _runtime()
        self._owned = ExitStack()
        self._stream = call("cudaStreamCreateWithFlags", self._cuda.cudaStreamNonBlocking)
        self._owned.callback(call, "cudaStreamDestroy", self._stream)

    @property
    def handle(self) -> int:
        return int(self._stream)

    def allocate(self, shape: tuple[int, ...], dtype: DTypeLike) -> DeviceTensor:
        address = call("cudaMalloc", math.prod(shape) * np.dtype(dtype).itemsize)
        self._owned.callback(call, "cudaFree", address)
        return DeviceTensor(int(address), shape, np.dtype(dtype))

    def buffer_for(self, tensor: DeviceTensor) -> Buffer:
        """With new pinned memory on the host's side."""
        size = math.prod(tensor.shape) * tensor.dtype.itemsize
        address = call("cudaMallocHost", size)
        self._owned.callback(call, "cudaFreeHost", address)
        memory = (ctypes.c_byte * size).from_address(int(address))
        host = np.frombuffer(memoryview(memory), tensor.dtype).reshape(tensor.shape)
        return Buffer(host, tensor.address)

    def event(self) -> Event:
        # A thread that waits for it sleeps, where by default it would spin on a core.
        flags = self._cuda.cudaEventBlockingSync | self._cuda.cudaEventDisableTiming
        event = call("cudaEventCreateWithFlags", flags)
        self._owned.callback(call, "cudaEventDestroy", event)
        return Event(
            partial(call, "cudaEventRecord", event, self._stream),
            partial(call, "cudaEventSynchronize", event),
        )

    def upload(self, buffer: Buffer) -> None:
        kind = self._cuda.cudaMemcpyKind.cudaMemcpyHostToDevice
        host = buffer.host
        call("cudaMemcpyAsync", buffer.device, host.ctypes.data, host.nbytes, kind, self._stream)

    def download(self, buffer: Buffer) -> None:
        kind = self._cuda.cudaMemcpyKind.cudaMemcpyDeviceToHost
        host = buffer.host
        call("cudaMemcpyAsync", host.ctypes.data, buffer.device, host.nbytes, kind, self._stream)

    def synchronise(self) -> None:
        call("cudaStreamSynchronize", self._stream)

    def capture(self, enqueue: Callable[[], None]) -> CudaGraph:
        """Record what `enqueue` puts on the stream. The caller closes the graph."""
        # In this mode other threads may go on using CUDA during the capture.
        mode = self._cuda.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        call("cudaStreamBeginCapture", self._stream, mode)
        with ExitStack() as owned:
            try:
                enqueue()
            finally:
                # A capture must be ended even if it went wrong, or the stream stays unusable.
                graph = call("cudaStreamEndCapture", self._stream)
                owned.callback(call, "cudaGraphDestroy", graph)
            executable = call("cudaGraphInstantiate", graph, 0)
            owned.callback(call, "cudaGraphExecDestroy", executable)
            launch = partial(call, "cudaGraphLaunch", executable, self._stream)
            return CudaGraph(launch, owned.pop_all().close)

    def close(self) -> None:
        """Free everything, even if freeing one thing fails. Buffers must not be used afterwards."""
        self._owned.close()
