"""Tests for real hardware: `pytest -m cuda` needs a GPU, `pytest -m tensorrt` TensorRT as well.

Those that take `executor` also run on the stand-in for CUDA.
"""

import hashlib
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from cuda.bindings import driver

from edgecount import Counter
from edgecount.benchmark.baselines import gpu_baselines
from edgecount.benchmark.latency import BenchOptions, compare_latency
from edgecount.models.checkpoint import load_checkpoint
from edgecount.runtime.backends.tensorrt import TensorRtBackend
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.parity import self_check
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.errors import BackendError
from edgecount.runtime.images import read_picture
from edgecount.runtime.scheduler import Scheduler
from tests.stand_ins.cuda import CudaStandIn
from tests.stand_ins.tensorrt import make_tensorrt
from tests.support import GOLDEN, linked_copy

PATIENCE_S = 60
"""Only a test that fails waits this long."""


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

    def thread_has_device(self):
        status, context = driver.cuCtxGetCurrent()
        return status == driver.CUresult.CUDA_SUCCESS and int(context) != 0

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
        self.thread_has_device = cuda.thread_has_device

    def load(self, graph):
        return None

    def enqueue(self, stream, session, inputs, outputs, _fault, misread):
        views = [
            torch.from_numpy(self._cuda.view(*t)) for t in (*inputs.values(), *outputs.values())
        ]

        def work():
            misread({})
            compute(*views)

        self._cuda.enqueue(stream, work)


@pytest.fixture
def cuda(monkeypatch):
    stand_in = CudaStandIn()
    monkeypatch.setitem(sys.modules, "cuda.bindings.runtime", stand_in)
    yield stand_in
    assert stand_in.leaks() == []


@pytest.fixture(params=["stand-in", pytest.param("gpu", marks=pytest.mark.cuda)])
def executor(request):
    if request.param == "gpu":
        return TorchOnGpu()
    return TorchOnStandIn(request.getfixturevalue("cuda"))


def open_engine(executor, width, max_batch=4):
    trt, behaviour = make_tensorrt("11.4", executor)
    tensors = {
        "tiles": ("INPUT", ("batch", width), "UINT8"),
        "padding": ("INPUT", ("batch", 1), "INT32"),
        "sums": ("OUTPUT", ("batch", width), "FLOAT"),
    }
    largest = {name: (max_batch, shape[1]) for name, (_, shape, _) in tensors.items()}
    plan = json.dumps([trt.__version__, "fp32", largest, tensors]).encode() + b"\n"
    plan = hashlib.sha256(plan).digest() + plan
    return TensorRtBackend(trt, trt.ILogger(), plan, "fp32", "test"), behaviour


@pytest.mark.parametrize("capturable", [True, False])
def test_buffers_stream_and_graphs_carry_every_batch_size(executor, capturable, caplog):
    backend, behaviour = open_engine(executor, width=100_000)
    behaviour.capturable = capturable
    random, kept = np.random.default_rng(0), []
    with backend:
        for rows in (4, 1, 4, 3, 1, 9, 3, 3):
            tiles = random.integers(0, 256, (rows, 100_000), np.uint8)
            padding = random.integers(0, 1000, (rows, 1), np.int32)
            kept.append(
                (backend.run({"tiles": tiles, "padding": padding})["sums"], tiles + padding)
            )
    assert all(np.array_equal(actual, expected) for actual, expected in kept)
    assert ("without a CUDA graph" in caplog.text) != capturable


def numbered(number, rows=2, width=100_000):
    """Inputs of which each row has a sum of its own."""
    tiles = np.full((rows, width), number % 256, np.uint8)
    return {"tiles": tiles, "padding": 100 * number + np.arange(rows, dtype=np.int32)[:, None]}


def assert_own(inputs, outputs):
    assert np.array_equal(outputs["sums"], inputs["tiles"] + inputs["padding"])


def test_submitted_runs_keep_their_own_outputs_in_any_order(executor):
    with Scheduler(open_engine(executor, width=100_000)[0]) as scheduler:
        rows = (2, 2, 2, 9, 1, 2, 2)
        started = [scheduler.submit(numbered(number, size)) for number, size in enumerate(rows)]
        assert_own(numbered(99, 3), scheduler.submit(numbered(99, 3)).result())
        for number in (6, 1, 0, 3, 5, 2, 4):
            assert_own(numbered(number, rows[number]), started[number].result())
    with pytest.raises(BackendError, match="closed"):
        scheduler.submit(numbered(7)).result()


@pytest.mark.parametrize("is_scheduled", [True, False], ids=["scheduler", "direct"])
@pytest.mark.parametrize("capturable", [True, False])
def test_no_thread_gets_anothers_outputs(executor, is_scheduled, capturable):
    backend, behaviour = open_engine(executor, width=20_000, max_batch=6)
    behaviour.capturable = capturable
    with Scheduler(backend) as scheduler, ThreadPoolExecutor(6) as callers:

        def run(number):
            inputs = numbered(number, 1 + number % 7, width=20_000)
            return inputs, scheduler.submit(inputs).result() if is_scheduled else backend.run(
                inputs
            )

        # Compared only at the end, when every buffer has been used again.
        answers = list(callers.map(run, range(300)))
    for inputs, outputs in answers:
        assert_own(inputs, outputs)


def test_two_engines_capture_and_run_side_by_side(executor):
    def run_many(first):
        with Scheduler(open_engine(executor, width=1000, max_batch=8)[0]) as scheduler:
            for number in range(first, first + 60):
                inputs = numbered(number, 1 + number % 8, width=1000)
                assert_own(inputs, scheduler.submit(inputs).result())

    with ThreadPoolExecutor(2) as callers:
        list(callers.map(run_many, (0, 1000)))


def test_sizes_that_come_once_share_a_context_and_those_that_repeat_are_captured(executor):
    backend, behaviour = open_engine(executor, width=10, max_batch=64)

    def run(rows):
        inputs = numbered(rows, rows, width=10)
        assert_own(inputs, backend.run(inputs))

    with backend:
        for rows in range(1, 41):
            run(rows)
        assert behaviour.contexts_made == 1
        for rows in 3 * [*range(1, 41)]:
            run(rows)
        assert behaviour.contexts_made == 1 + 32
        # A size that stays takes the place of one that has gone.
        for _ in range(1100):
            run(64)
        assert behaviour.contexts_made == 1 + 33
        assert len(behaviour.alive) == 1 + 1 + 32


class Gate:
    """Holds up each of the stand-in's runs until it is let through."""

    def __init__(self, cuda, behaviour):
        self._launched = threading.Semaphore(0)
        self._reached = threading.Semaphore(0)
        self._passes = threading.Semaphore(0)
        self._record = cuda.cudaEventRecord
        cuda.cudaEventRecord = self._note_launch
        behaviour.misreads["fp32"] = self._hold

    def _note_launch(self, *arguments):
        status = self._record(*arguments)
        self._launched.release()
        return status

    def _hold(self, inputs):
        self._reached.release()
        assert self._passes.acquire(timeout=PATIENCE_S)
        return inputs

    def await_launch(self):
        assert self._launched.acquire(timeout=PATIENCE_S)

    def await_work(self):
        assert self._reached.acquire(timeout=PATIENCE_S)

    def let_through(self):
        self._passes.release()


def warmed_up(cuda):
    backend, behaviour = open_engine(TorchOnStandIn(cuda), width=100_000)
    for _ in range(2):
        backend.run(numbered(0))
    return backend, Gate(cuda, behaviour)


def test_one_run_is_copied_in_and_out_while_the_gpu_works_on_the_other(cuda):
    backend, gate = warmed_up(cuda)
    with Scheduler(backend) as scheduler:
        first = scheduler.submit(numbered(1))
        gate.await_launch()
        gate.await_work()
        second = scheduler.submit(numbered(2))
        gate.await_launch()
        gate.let_through()
        gate.await_work()
        assert_own(numbered(1), first.result(PATIENCE_S))
        assert not second.done()
        gate.let_through()
        assert_own(numbered(2), second.result())


def test_closing_frees_no_buffer_that_a_run_still_reads(cuda):
    backend, gate = warmed_up(cuda)
    with ThreadPoolExecutor(2) as threads:
        run = threads.submit(backend.run, numbered(1))
        gate.await_work()
        closing = threads.submit(backend.close)
        gate.let_through()
        assert_own(numbered(1), run.result())
        closing.result()
    with pytest.raises(BackendError, match="closed"):
        backend.run(numbered(2))


def test_a_failed_run_leaves_its_buffers_fit_for_the_next(cuda):
    with open_engine(TorchOnStandIn(cuda), width=100_000)[0] as backend:
        for number in range(6):
            cuda.fail = {"cudaEventRecord": cuda.calls.count("cudaEventRecord")}
            with pytest.raises(BackendError, match="cudaEventRecord"):
                backend.run(numbered(100 + number, 3))
            assert_own(numbered(number), backend.run(numbered(number)))


def test_a_thread_keeps_the_gpu_that_its_program_has_chosen(cuda):
    cuda.cudaSetDevice(1)
    with open_engine(TorchOnStandIn(cuda), width=100_000)[0] as backend:
        assert_own(numbered(1), backend.run(numbered(1)))
    assert cuda.cudaGetDevice()[1] == 1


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


@pytest.mark.parametrize("gpu", ["stand-in", pytest.param("real", marks=pytest.mark.tensorrt)])
def test_threads_that_share_an_engine_get_the_cpus_counts(request, people, gpu):
    if gpu == "stand-in":
        request.getfixturevalue("install_stand_ins")("10.3")
    scenes = [generated_scene((192 + 32 * (seed % 3), 128), seed) for seed in range(12)]
    with Counter(people, backend="onnxruntime-cpu") as counter:
        expected = [counter.count(scene).density.sum() for scene in scenes]
    engine = Counter(people, backend="tensorrt", precision="fp32")
    with engine, ThreadPoolExecutor(4) as callers:
        found = [result.density.sum() for result in callers.map(engine.count, 4 * scenes)]
    assert len(set(expected)) == len(scenes)
    assert found == pytest.approx(4 * expected, abs=1e-3)
