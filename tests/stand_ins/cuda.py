"""A CUDA runtime in host memory that is as strict as the real one where mistakes are likely.

It has only functions of the installed `cuda.bindings.runtime`, with their parameters. Work on a
stream happens when it is waited for, not before; new memory holds NaN; and a captured
graph replays exactly the addresses and sizes that it recorded. A thread has no device until it
sets one.
"""

import ctypes
import inspect
import threading
from types import SimpleNamespace

import numpy as np
from cuda.bindings import runtime as real

Error = real.cudaError_t
OK = Error.cudaSuccess


class CudaStandIn:
    cudaError_t = real.cudaError_t
    cudaMemcpyKind = real.cudaMemcpyKind
    cudaStreamCaptureMode = real.cudaStreamCaptureMode
    cudaStreamNonBlocking = real.cudaStreamNonBlocking
    cudaEventBlockingSync = real.cudaEventBlockingSync
    cudaEventDisableTiming = real.cudaEventDisableTiming
    CUDART_VERSION = 13000

    def __init__(self):
        self.gpu = SimpleNamespace(name=b"Stand-in GPU", major=8, minor=7)
        self.driver_version = self.CUDART_VERSION
        self.device, self.pinned = {}, {}
        self.streams, self.graphs, self.executables = {}, {}, {}
        self.events = {}
        self.calls = []
        self.fail = {}
        """Function name: how many of its calls succeed before one fails."""
        self.refusal = None
        """What starting CUDA fails with, if not for the driver's age."""
        self.replays_nothing = False
        self._capturing = {}
        self._working = threading.Lock()
        self._thread = threading.local()
        self._handles = iter(range(1000, 1 << 30))
        for name, method in inspect.getmembers(self, inspect.ismethod):
            if name.startswith("cuda"):
                parameters = list(inspect.signature(getattr(real, name)).parameters)
                assert list(inspect.signature(method).parameters) == parameters, name
                setattr(self, name, self._counted(name, method))

    def _counted(self, name, method):
        def call(*arguments):
            self.calls.append(name)
            if name in self.fail and self.fail[name] == self.calls.count(name) - 1:
                if name == "cudaStreamEndCapture":
                    del self._capturing[int(arguments[0])]
                return Error.cudaErrorUnknown, None
            return method(*arguments)

        return call

    def leaks(self):
        kinds = ("device", "pinned", "streams", "graphs", "executables", "events")
        return [kind for kind in kinds if getattr(self, kind)]

    def view(self, address, shape, dtype):
        """Device memory as an array; it must lie within one live allocation."""
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        assert _within(self.device, address, size), "not device memory"
        return np.frombuffer((ctypes.c_byte * size).from_address(address), dtype).reshape(shape)

    def enqueue(self, stream, work):
        self._capturing.get(int(stream), self.streams[int(stream)]).append(work)

    def is_capturing(self, stream):
        return int(stream) in self._capturing

    def thread_has_device(self):
        return getattr(self._thread, "device", None) == 0

    def cudaGetDevice(self):
        return OK, getattr(self._thread, "device", 0)

    def cudaSetDevice(self, device):
        self._thread.device = device
        return (OK,)

    def cudaGetLastError(self):
        return (OK,)

    def cudaDriverGetVersion(self):
        return OK, self.driver_version

    def cudaGetDeviceCount(self):
        if self.refusal:
            return self.refusal, None
        if self.driver_version < self.CUDART_VERSION:
            return Error.cudaErrorInsufficientDriver, None
        return OK, 1

    def cudaGetDeviceProperties(self, device):
        assert all(hasattr(real.cudaDeviceProp, name) for name in vars(self.gpu))
        return OK, self.gpu

    def cudaMalloc(self, size):
        return OK, _allocate(self.device, size)

    def cudaMallocHost(self, size):
        return OK, _allocate(self.pinned, size)

    def cudaFree(self, devPtr):
        del self.device[devPtr]
        return (OK,)

    def cudaFreeHost(self, ptr):
        del self.pinned[ptr]
        return (OK,)

    def cudaStreamCreateWithFlags(self, flags):
        self.streams[handle := next(self._handles)] = []
        return OK, real.cudaStream_t(handle)

    def cudaStreamDestroy(self, stream):
        del self.streams[int(stream)]
        return (OK,)

    def cudaStreamSynchronize(self, stream):
        if self.is_capturing(stream):
            return (Error.cudaErrorStreamCaptureUnsupported,)
        queue = self.streams[int(stream)]
        with self._working:
            while queue:
                queue.pop(0)()
        return (OK,)

    def cudaEventCreateWithFlags(self, flags):
        self.events[handle := next(self._handles)] = [], None
        return OK, real.cudaEvent_t(handle)

    def cudaEventDestroy(self, event):
        del self.events[int(event)]
        return (OK,)

    def cudaEventRecord(self, event, stream):
        assert not self.is_capturing(stream) and int(event) in self.events
        self.enqueue(stream, mark := lambda: None)
        self.events[int(event)] = self.streams[int(stream)], mark
        return (OK,)

    def cudaEventSynchronize(self, event):
        queue, mark = self.events[int(event)]
        with self._working:
            while mark in queue:
                queue.pop(0)()
        return (OK,)

    def cudaMemcpyAsync(self, dst, src, count, kind, stream):
        upload = kind == real.cudaMemcpyKind.cudaMemcpyHostToDevice
        device, host = (dst, src) if upload else (src, dst)

        def copy():
            assert _within(self.device, device, count) and _within(self.pinned, host, count)
            ctypes.memmove(dst, src, count)

        self.enqueue(stream, copy)
        return (OK,)

    def cudaStreamBeginCapture(self, stream, mode):
        assert isinstance(mode, real.cudaStreamCaptureMode) and not self.is_capturing(stream)
        self._capturing[int(stream)] = []
        return (OK,)

    def cudaStreamEndCapture(self, stream):
        self.graphs[handle := next(self._handles)] = self._capturing.pop(int(stream))
        return OK, real.cudaGraph_t(handle)

    def cudaGraphDestroy(self, graph):
        del self.graphs[int(graph)]
        return (OK,)

    def cudaGraphInstantiate(self, graph, flags):
        self.executables[handle := next(self._handles)] = self.graphs[int(graph)]
        return OK, real.cudaGraphExec_t(handle)

    def cudaGraphExecDestroy(self, graphExec):
        del self.executables[int(graphExec)]
        return (OK,)

    def cudaGraphLaunch(self, graphExec, stream):
        for work in [] if self.replays_nothing else self.executables[int(graphExec)]:
            self.enqueue(stream, work)
        return (OK,)


def _allocate(pool, size):
    memory = np.full(size, 0xFF, np.uint8)
    pool[memory.ctypes.data] = memory
    return memory.ctypes.data


def _within(pool, address, size):
    blocks = list(pool.items())
    return any(start <= address <= start + len(memory) - size for start, memory in blocks)
