"""A TensorRT without a GPU. Its engines run the ONNX graph on the addresses bound to them."""

import hashlib
import json
import weakref
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx

from edgecount.runtime.backends.onnx_runtime import disable_telemetry
from tests.stand_ins.binding_names import Bindings

# This also holds for the tests that import ONNX Runtime themselves.
disable_telemetry()
import onnxruntime  # noqa: E402

_DTYPES = {"FLOAT": np.float32, "UINT8": np.uint8, "INT32": np.int32}
_LAYER_TYPES = {
    **dict.fromkeys(("LayerNormalization", "InstanceNormalization"), "NORMALIZATION"),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), "ELEMENTWISE"),
    "Conv": "CONVOLUTION",
    "MatMul": "MATRIX_MULTIPLY",
}
_SCRATCH = 4096


@dataclass
class Build:
    kind: str
    """One of "int8", "fp16", "weak-fp16" and "fp32"."""
    max_batch: int
    workspace: int
    flags: set
    fp32_layers: list
    had_timing_cache: bool


@dataclass
class Behaviour:
    """What a test arranges, and what it can see afterwards."""

    builds: list = field(default_factory=list)
    faults: dict = field(default_factory=dict)
    """Per kind of engine, a function from right outputs to wrong ones; None writes nothing."""
    misreads: dict = field(default_factory=dict)
    """Per kind of engine, a function from its inputs to those that it computes with."""
    unbuildable: set = field(default_factory=set)
    capturable: bool = True
    is_rtx: bool = False
    """TensorRT-RTX allocates while it runs, which no capture may hold."""
    refusal: str | None = None
    """The reason that it logs for refusing to run."""
    contexts_made: int = 0
    alive: weakref.WeakSet = field(default_factory=weakref.WeakSet)


class OnnxExecutor:
    """Computes an engine's graph on the CUDA stand-in's memory, when its stream gets that far."""

    def __init__(self, cuda):
        self._cuda = cuda
        self.is_capturing = cuda.is_capturing
        self.thread_has_device = cuda.thread_has_device

    def load(self, graph):
        return onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])

    def enqueue(self, stream, session, inputs, outputs, fault, misread):
        """`inputs` and `outputs` map names to (address, shape, dtype)."""

        def work():
            feeds = misread({name: self._cuda.view(*bound) for name, bound in inputs.items()})
            results = fault(dict(zip(outputs, session.run(list(outputs), feeds), strict=True)))
            for name, values in (results or {}).items():
                self._cuda.view(*outputs[name])[:] = values

        self._cuda.enqueue(stream, work)


def make_tensorrt(version, executor):
    """Returns the module and its `Behaviour`."""
    bindings, behaviour = Bindings(version), Behaviour()
    _add_basics(bindings)
    _add_network(bindings)
    _add_builder(bindings, behaviour, executor, always_strong=version != "10.3")
    _add_runtime(bindings, behaviour, executor)
    return bindings.module, behaviour


def _require_device(executor):
    assert executor.thread_has_device(), "TensorRT was called on a thread without cudaSetDevice"


def _add_basics(bindings):
    @bindings.add
    class ILogger:
        pass

    @bindings.add_class
    class Logger:
        INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = range(5)

    @bindings.add
    class IProgressMonitor:
        pass

    @bindings.add_class
    class IHostMemory(bytes):
        pass

    @bindings.add
    def init_libnvinfer_plugins(logger, namespace):
        return True

    @bindings.add
    def nptype(trt_type):
        return _DTYPES[trt_type.name]


def _add_network(bindings):
    trt = bindings.module

    @bindings.add_class
    class ITensor:
        name = property(lambda self: self._name)
        shape = property(lambda self: self._shape)
        dtype = property(lambda self: self._dtype)
        is_shape_tensor = False

        def __init__(self, info):
            tensor = info.type.tensor_type
            self._name = info.name
            self._shape = tuple(dim.dim_value or -1 for dim in tensor.shape.dim)
            self._axes = [dim.dim_value or dim.dim_param for dim in tensor.shape.dim]
            name = onnx.TensorProto.DataType.Name(tensor.elem_type)
            self._dtype = trt.DataType[{"FLOAT16": "HALF"}.get(name, name)]

    @bindings.add_class
    class ILayer:
        name = property(lambda self: self._node.name)
        type = property(lambda self: trt.LayerType[_LAYER_TYPES.get(self._node.op_type, "SHUFFLE")])
        precision_is_set = property(lambda self: "precision" in vars(self))

        def __init__(self, node, output):
            self._node, self._output = node, output

        def get_output(self, index):
            return self._output

        def set_output_type(self, index, dtype):
            assert dtype == self.precision

    @bindings.add_class
    class INetworkDefinition:
        num_inputs = property(lambda self: len(self._inputs))

        def __init__(self, flags):
            self._flags = flags

        def __iter__(self):
            return iter(self._layers)

        def get_flag(self, flag):
            return bool(self._flags & 1 << int(flag))

        def get_input(self, index):
            return self._inputs[index]

    @bindings.add_class
    class OnnxParser:
        num_errors = 0

        def __init__(self, network, logger):
            self._network = network

        def parse_from_file(self, model):
            network = self._network
            network._graph = Path(model).read_bytes()
            graph = onnx.load_from_string(network._graph).graph
            tensors = {info.name: ITensor(info) for info in (*graph.value_info, *graph.output)}
            network._inputs = [ITensor(info) for info in graph.input]
            network._outputs = [ITensor(info) for info in graph.output]
            network._layers = [ILayer(node, tensors[node.output[0]]) for node in graph.node]
            return True


def _add_builder(bindings, behaviour, executor, always_strong):
    trt = bindings.module

    @bindings.add_class
    class IOptimizationProfile:
        def __init__(self):
            self._shapes = {}

        def set_shape(self, input, min, opt, max):
            assert min[0] == 1 and all(a <= b <= c for a, b, c in zip(min, opt, max, strict=True))
            self._shapes[input] = max

    @bindings.add_class
    class ITimingCache:
        def __init__(self, contents):
            self._contents = contents

        def serialize(self):
            return trt.IHostMemory(b"timings")

    @bindings.add_class
    class IBuilderConfig:
        DLA_core = -1
        default_device_type = trt.DeviceType.GPU
        int8_calibrator = None
        num_optimization_profiles = 1

        def __init__(self):
            self._flags = {trt.BuilderFlag.TF32}
            self._limits = {}

        def set_flag(self, flag):
            self._flags.add(trt.BuilderFlag(flag))

        def clear_flag(self, flag):
            self._flags.discard(flag)

        def get_flag(self, flag):
            return flag in self._flags

        def set_memory_pool_limit(self, pool, pool_size):
            self._limits[pool] = pool_size

        def add_optimization_profile(self, profile):
            self._profile = profile

        def create_timing_cache(self, serialized_timing_cache):
            return ITimingCache(serialized_timing_cache)

        def set_timing_cache(self, cache, ignore_mismatch):
            self._cache = cache if cache._contents in (b"", b"timings") else None

        def get_timing_cache(self):
            return self._cache

    @bindings.add_class
    class Builder:
        def __init__(self, logger):
            _require_device(executor)
            self._logger = logger

        def create_network(self, flags):
            return trt.INetworkDefinition(flags)

        def create_builder_config(self):
            return IBuilderConfig()

        def create_optimization_profile(self):
            return IOptimizationProfile()

        def build_serialized_network(self, network, config):
            build = _describe_build(trt, network, config, always_strong)
            behaviour.builds.append(build)
            config.progress_monitor.phase_start("Timing", None, 1)
            assert config.progress_monitor.step_complete("Timing", 0)
            config.progress_monitor.phase_finish("Timing")
            if build.kind in behaviour.unbuildable:
                self._logger.log(trt.Logger.ERROR, "Could not find any implementation for node")
                return None
            tensors = {
                tensor.name: (mode, tensor._axes, tensor.dtype.name)
                for mode, side in (("INPUT", network._inputs), ("OUTPUT", network._outputs))
                for tensor in side
            }
            header = json.dumps([trt.__version__, build.kind, config._profile._shapes, tensors])
            plan = header.encode() + b"\n" + network._graph
            return trt.IHostMemory(hashlib.sha256(plan).digest() + plan)


def _describe_build(trt, network, config, always_strong):
    flags = {flag.name for flag in config._flags}
    pinned = [layer.name for layer in network if "precision" in vars(layer)]
    has_halves = any(layer.get_output(0).dtype == trt.DataType.HALF for layer in network)
    if always_strong or network.get_flag(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED):
        assert "FP16" not in flags and not pinned, "strong typing forbids both"
        is_quantised = any(layer._node.op_type == "QuantizeLinear" for layer in network)
        kind = "int8" if is_quantised else "fp16" if has_halves else "fp32"
    else:
        assert "FP16" in flags, "a weakly typed build ignores the graph's own types"
        kind = "weak-fp16"
    (batch,) = {config._profile._shapes[tensor.name][0] for tensor in network._inputs}
    workspace = config._limits[trt.MemoryPoolType.WORKSPACE]
    return Build(
        kind, batch, workspace, flags, pinned, bool(config._cache and config._cache._contents)
    )


def _add_runtime(bindings, behaviour, executor):
    trt = bindings.module

    @bindings.add_class
    class IExecutionContext:
        def __init__(self, engine):
            _require_device(executor)
            behaviour.contexts_made += 1
            self._engine = weakref.proxy(engine)
            self._shapes = {}
            self._addresses = {}
            self._has_scratch = self._has_run = self._captured = False
            behaviour.alive.add(self)

        def set_device_memory(self, memory, size):
            self._has_scratch = bool(memory) and size >= _SCRATCH

        def set_input_shape(self, name, shape):
            assert not self._captured, "this would invalidate the captured graph"
            self._has_run = False
            self._shapes[name] = shape
            least, _, most = self._engine.get_tensor_profile_shape(name, 0)
            return all(a <= b <= c for a, b, c in zip(least, shape, most, strict=True))

        def get_tensor_shape(self, name):
            axes = self._engine._tensors[name][1]
            return tuple(self._length(axis) if isinstance(axis, str) else axis for axis in axes)

        def _length(self, axis):
            name, _, stride = axis.partition("/")
            lengths = {
                size
                for tensor, shape in self._shapes.items()
                for each, size in zip(self._engine._tensors[tensor][1], shape, strict=True)
                if each == name
            }
            assert len(lengths) == 1, "axes of one name must agree"
            return lengths.pop() // int(stride or 1)

        def set_tensor_address(self, name, memory):
            self._addresses[name] = memory
            return name in self._engine._tensors

        def execute_async_v3(self, stream_handle):
            assert isinstance(stream_handle, int) and stream_handle and self._has_scratch
            _require_device(executor)
            if behaviour.refusal:
                self._engine._logger.log(trt.Logger.ERROR, behaviour.refusal)
                return False
            if executor.is_capturing(stream_handle):
                assert not behaviour.is_rtx, "capture needs REQUIRE_USER_ALLOCATION"
                assert self._has_run, "the first enqueue of a shape must not be captured"
                if not behaviour.capturable:
                    return False
                self._captured = True
            self._has_run = True
            engine, sides = self._engine, {"INPUT": {}, "OUTPUT": {}}
            for name, (mode, _, dtype) in engine._tensors.items():
                shape = self.get_tensor_shape(name)
                sides[mode][name] = (self._addresses[name], shape, _DTYPES[dtype])
            assert sides["INPUT"].keys() == self._shapes.keys()
            kind = engine._kind

            def fault(outputs):
                return behaviour.faults.get(kind, dict)(outputs)

            context = weakref.ref(self)
            shapes = dict(self._shapes)

            def misread(inputs):
                assert context(), "the context was freed before its work was done"
                assert context()._shapes == shapes, "its shapes changed before its work was done"
                return behaviour.misreads.get(kind, dict)(inputs)

            executor.enqueue(stream_handle, engine._session, *sides.values(), fault, misread)
            return True

    @bindings.add_class
    class ICudaEngine:
        num_io_tensors = property(lambda self: len(self._tensors))
        device_memory_size_v2 = _SCRATCH

        def __init__(self, logger, kind, largest, tensors, graph):
            self._logger = logger
            self._kind, self._largest, self._tensors = kind, largest, tensors
            self._session = executor.load(graph)
            behaviour.alive.add(self)

        def get_tensor_name(self, index):
            return list(self._tensors)[index]

        def get_tensor_mode(self, name):
            return trt.TensorIOMode[self._tensors[name][0]]

        def get_tensor_dtype(self, name):
            return trt.DataType[self._tensors[name][2]]

        def get_tensor_profile_shape(self, name, profile_index):
            least = [1 if isinstance(axis, str) else axis for axis in self._tensors[name][1]]
            return [least, self._largest[name], self._largest[name]]

        def create_execution_context(self, strategy):
            assert strategy == trt.ExecutionContextAllocationStrategy.USER_MANAGED
            return IExecutionContext(self)

    @bindings.add_class
    class Runtime:
        def __init__(self, logger):
            _require_device(executor)
            assert isinstance(logger, trt.ILogger)
            self._logger = logger

        def deserialize_cuda_engine(self, serialized_engine):
            digest, plan = serialized_engine[:32], serialized_engine[32:]
            if hashlib.sha256(plan).digest() != digest:
                self._logger.log(trt.Logger.ERROR, "Serialization assertion failed")
                return None
            header, _, graph = plan.partition(b"\n")
            version, *description = json.loads(header)
            if version != trt.__version__:
                return None
            return ICudaEngine(self._logger, *description, graph)
