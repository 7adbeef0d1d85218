"""Tests for real hardware: `pytest -m cuda` needs a GPU, `pytest -m tensorrt` TensorRT as well."""

import hashlib
import json
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from edgecount import Counter
from edgecount.benchmark.baselines import gpu_baselines
from edgecount.benchmark.latency import BenchOptions, compare_latency
from edgecount.models.checkpoint import load_checkpoint
from edgecount.runtime.backends.tensorrt import TensorRtBackend
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.parity import self_check
from edgecount.runtime.errors import BackendError
from edgecount.runtime.images import read_picture
from edgecount.runtime.scheduler import Scheduler
from tests.stand_ins.cuda import CudaStandIn
from tests.stand_ins.tensorrt import make_tensorrt
from tests.support import GOLDEN, linked_copy


def compute(tiles, padding, sums):
    """Allocates nothing, so that it can be captured."""
    sums.copy_(tiles).add_(padding)


class TorchOnGpu:
    """Plays the engine with torch kernels, on the backend's own stream and device addresses."""

    def load(self, graph):
        return None

    @contextmanager
    def _on(self, stream):
        with torch.cuda.stream(torch.cuda.ExternalStream(stream)):
            yield

    def is_capturing(self, stream):
        with self._on(stream):
            return torch.cuda.is_current_stream_capturing()

    def __init__(self):
        self._views = {}

    def enqueue(self, stream, session, inputs, outputs, *_faults):
        bound = (*inputs.values(), *outputs.values())
        if bound not in self._views:
            self._views[bound] = [self._view(*tensor) for tensor in bound]
        with self._on(stream):
            compute(*self._views[bound])

    def _view(self, address, shape, dtype):
        interface = {"data": (address, False), "shape": shape, "typestr": np.dtype(dtype).str}
        memory = SimpleNamespace(__cuda_array_interface__=interface | {"version": 2})
        return torch.as_tensor(memory, device="cuda")


class TorchOnStandIn:
    """The same on the CUDA stand-in, so that the test itself is exercised without a GPU."""

    def __init__(self, cuda):
        self._cuda = cuda
        self.is_capturing = cuda.is_capturing

    def load(self, graph):
        return None

    def enqueue(self, stream, session, inputs, outputs, *_faults):
        views = [
            torch.from_numpy(self._cuda.view(*t)) for t in (*inputs.values(), *outputs.values())
        ]
        self._cuda.enqueue(stream, lambda: compute(*views))


@pytest.fixture(params=["stand-in", pytest.param("gpu", marks=pytest.mark.cuda)])
def executor(request, monkeypatch):
    if request.param == "gpu":
        return TorchOnGpu()
    monkeypatch.setitem(sys.modules, "cuda.bindings.runtime", cuda := CudaStandIn())
    return TorchOnStandIn(cuda)


def open_engine(executor, width):
    trt, behaviour = make_tensorrt("11.4", executor)
    tensors = {
        "tiles": ("INPUT", ("batch", width), "UINT8"),
        "padding": ("INPUT", ("batch", 1), "INT32"),
        "sums": ("OUTPUT", ("batch", width), "FLOAT"),
    }
    largest = {name: (4, shape[1]) for name, (_, shape, _) in tensors.items()}
    plan = json.dumps([trt.__version__, "fp32", largest, tensors]).encode() + b"\n"
    plan = hashlib.sha256(plan).digest() + plan
    return TensorRtBackend(trt, trt.ILogger(), plan, "fp32", "test"), behaviour


@pytest.mark.parametrize("capturable", [True, False])
def test_buffers_stream_and_graphs_carry_every_batch_size(executor, capturable, caplog):
    backend, behaviour = open_engine(executor, width=100_000)
    behaviour.capturable = capturable
    random, kept = np.random.default_rng(0), []
    with backend:
        for rows in (4, 1, 4, 3, 1, 9, 3):
            tiles = random.integers(0, 256, (rows, 100_000), np.uint8)
            padding = random.integers(0, 1000, (rows, 1), np.int32)
            kept.append(
                (backend.run({"tiles": tiles, "padding": padding})["sums"], tiles + padding)
            )
    assert all(np.array_equal(actual, expected) for actual, expected in kept)
    assert ("without a CUDA graph" in caplog.text) != capturable


def numbered(number, rows=2):
    tiles = np.full((rows, 100_000), number, np.uint8)
    return {"tiles": tiles, "padding": np.zeros((rows, 1), np.int32)}


def test_submitted_runs_keep_their_own_outputs_in_any_order(executor):
    with Scheduler(open_engine(executor, width=100_000)[0]) as scheduler:
        rows = (2, 2, 2, 9, 1, 2, 2)
        started = [scheduler.submit(numbered(number, size)) for number, size in enumerate(rows)]
        assert (scheduler.submit(numbered(99, 3)).result()["sums"] == 99).all()
        for number in (6, 1, 0, 3, 5, 2, 4):
            expected = numbered(number, rows[number])["tiles"]
            assert np.array_equal(started[number].result()["sums"], expected)
    with pytest.raises(BackendError, match="closed"):
        scheduler.submit(numbered(7)).result()


@pytest.mark.cuda
def test_closing_gives_the_gpus_memory_back():
    open_engine(TorchOnGpu(), width=1)[0].close()
    free = torch.cuda.mem_get_info()[0]
    backend, _ = open_engine(TorchOnGpu(), width=20_000_000)
    assert torch.cuda.mem_get_info()[0] < free - 300e6
    backend.close()
    assert torch.cuda.mem_get_info()[0] > free - 50e6


@pytest.mark.cuda
def test_bench_has_all_pytorch_rows_on_the_gpu(crowd, photo):
    frame = np.asarray(read_picture(photo))
    full, half, graphed, *_ = compare_latency(Bundle.open(crowd), frame, BenchOptions(3)).rows
    assert graphed.backend == "pytorch-cuda-graph" and abs(graphed.count - full.count) <= 1
    assert (full.precision, half.precision) == ("fp32", "fp16")
    assert full.device == half.device == torch.cuda.get_device_name()


@pytest.mark.cuda
def test_real_fp16_keeps_the_tolerances(crowd):
    bundle = Bundle.open(crowd)
    pipeline, reference = bundle.manifest.pipeline, bundle.reference()
    *_, graphed = gpu_baselines(load_checkpoint("crowd"), pipeline, 12, reference.inputs)
    assert self_check(graphed, bundle, bundle.manifest.graphs[0])["logits"] > 0


@pytest.mark.tensorrt
@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize(
    ("family", "name", "count"), [("cltr", None, 1430), ("vlcounter", "apple", 164.349)]
)
def test_real_engines_give_the_golden_counts(request, tmp_path, precision, family, name, count):
    bundle = linked_copy(request.getfixturevalue(f"{family}_bundle"), tmp_path / "bundle")
    with Counter(bundle, backend="tensorrt", precision=precision) as counter:
        result = counter.count(GOLDEN / family / "image.png", name)
    assert result.count == pytest.approx(count, rel=0.01 if precision == "fp16" else 5e-5)
