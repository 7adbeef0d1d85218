"""Engines from export to count, on stand-ins for TensorRT 10.3 and 11 that really compute."""

import errno
import os
import sys
import threading

import numpy as np
import onnx
import pytest

from edgecount import Counter
from edgecount.runtime.backends.cuda import find_gpu
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.choice import autotune, selection
from edgecount.runtime.engines.cache import EngineCache
from edgecount.runtime.engines.compiler import BuildSettings
from edgecount.runtime.engines.library import find_rtx
from edgecount.runtime.errors import BackendError, NonFiniteError
from tests.support import run_in_process_of_its_own


def zeros(outputs):
    return {name: np.zeros_like(values) for name, values in outputs.items()}


def nan(outputs):
    return {name: np.full_like(values, np.nan) for name, values in outputs.items()}


def swapped_rows(outputs):
    return {name: values[::-1] for name, values in outputs.items()}


def wrong_at_batch_1(outputs):
    return zeros(outputs) if len(next(iter(outputs.values()))) == 1 else outputs


def stale():
    """Right the first time at each batch size, and never written again."""
    seen = set()

    def fault(outputs):
        rows = len(next(iter(outputs.values())))
        first = rows not in seen
        seen.add(rows)
        return outputs if first else None

    return fault


@pytest.fixture
def gpu(install_stand_ins):
    return install_stand_ins("11.4")


def count(edgecount, bundle, photo, *options):
    return edgecount("count", bundle, photo, "--format", "jsonl", *options)


def test_export_builds_and_counting_reuses_the_engine(stand_ins, edgecount, photo, tmp_path):
    bundle = tmp_path / "bundle"
    exported = edgecount("export", "crowd", "--output", bundle)
    (engine,) = bundle.glob("*.engine")
    assert exported.status == 0 and str(engine) in exported.out
    (build,) = stand_ins.tensorrt.builds
    assert (build.kind, build.max_batch, build.workspace, build.flags) == (
        "fp16",
        12,
        1 << 30,
        set(),
    )

    (on_gpu,) = count(edgecount, bundle, photo).lines
    (on_cpu,) = count(edgecount, bundle, photo, "--backend", "onnxruntime-cpu").lines
    assert (on_gpu["backend"], on_gpu["precision"]) == ("tensorrt", "fp16")
    assert on_gpu["count"] == pytest.approx(on_cpu["count"], abs=1)
    assert stand_ins.built == ["fp16"]


def test_a_wrong_fp16_engine_is_rejected_and_the_fallback_announced(
    stand_ins, edgecount, small, photo
):
    stand_ins.tensorrt.faults = {"fp16": zeros, "weak-fp16": zeros}
    chain = ["fp16", "weak-fp16", "fp32"] if stand_ins.version == "10.3" else ["fp16", "fp32"]
    for _ in range(2):
        outcome = count(edgecount, small, photo, "--backend", "tensorrt", "--class", "cars")
        assert outcome.lines[0]["precision"] == "fp32"
        assert "the FP16 engine is rejected" in outcome.err
        assert "falling back to the FP32 engine" in outcome.err
        assert stand_ins.built == chain
    assert [path.name[:4] for path in small.glob("*.engine")] == ["fp32"]
    count(edgecount, small, photo, "--precision", "fp16", "--backend", "tensorrt").assert_refused(
        "rejected", "density_l2"
    )

    stand_ins.tensorrt.faults = {}
    assert "The FP16 engine is ready" in edgecount("build", small).out


def test_tensorrt_10_tries_weak_typing_with_the_norms_in_fp32(install_stand_ins, small, caplog):
    stand_ins = install_stand_ins("10.3")
    stand_ins.tensorrt.faults = {"fp16": nan}
    with Counter(small) as counter:
        assert (counter.backend, counter.precision) == ("tensorrt", "fp16")
    assert "falling back to the weakly typed FP16 engine" in caplog.text
    strong, weak = stand_ins.tensorrt.builds
    assert weak.flags == {"FP16", "OBEY_PRECISION_CONSTRAINTS"}
    nodes = onnx.load(small / "model.fp32.onnx").graph.node
    norms = {node.name for node in nodes if node.op_type.endswith("Normalization")}
    assert norms and norms < set(weak.fp32_layers)
    assert (strong.had_timing_cache, weak.had_timing_cache) == (False, True)


@pytest.mark.parametrize("family", ["crowd", "small"])
@pytest.mark.parametrize("fault", [zeros, nan, swapped_rows, wrong_at_batch_1, stale])
def test_faulty_engines_are_never_kept(request, gpu, edgecount, family, fault):
    bundle = request.getfixturevalue(family)
    gpu.tensorrt.faults = {"fp16": fault() if fault is stale else fault}
    edgecount("build", bundle, "--precision", "fp16", "--max-batch", 2).assert_refused("rejected")
    assert not list(bundle.glob("*.engine"))


def wrong_on_other_threads(outputs):
    return outputs if threading.current_thread() is threading.main_thread() else zeros(outputs)


@pytest.mark.parametrize("fault", ["replay", "threads"])
def test_an_engine_is_checked_as_a_scheduler_replays_it(gpu, edgecount, small, fault):
    if fault == "replay":
        gpu.cuda.replays_nothing = True
    else:
        gpu.tensorrt.faults = {"fp16": wrong_on_other_threads}
    edgecount("build", small, "--precision", "fp16", "--max-batch", 2).assert_refused("rejected")


def empty_if_large(scores):
    return scores * (scores.shape[-1] < 200)


def empty_in_the_middle_of_a_frame(scores):
    if scores.shape[-2:] == (272, 480):
        scores[..., 100:170, 200:280] = 0
    return scores


@pytest.mark.parametrize("spoil", [empty_if_large, empty_in_the_middle_of_a_frame])
def test_a_students_engine_is_checked_at_a_cameras_size(gpu, edgecount, own_cache, spoil):
    gpu.tensorrt.faults = {"fp32": lambda outputs: outputs | {"scores": spoil(outputs["scores"])}}
    edgecount("build", "people", "--precision", "fp32").assert_refused("rejected", "1920x1088")


def first_rows_text(inputs):
    return inputs | {"text": inputs["text"][[0] * len(inputs["text"])]}


def first_class_only(inputs):
    return inputs | {"text": inputs["text"][:, [0] * inputs["text"].shape[1]]}


def first_rival_only(inputs):
    return inputs | {"rivals": inputs["rivals"][:, :1].copy()}


@pytest.mark.parametrize(
    ("name", "misread"),
    [("small", first_rows_text)]
    + [("competing", fault) for fault in (first_rows_text, first_class_only, first_rival_only)],
)
def test_an_engine_that_ignores_some_texts_cannot_pass(request, gpu, edgecount, name, misread):
    gpu.tensorrt.misreads = {"fp16": misread}
    build = ("build", request.getfixturevalue(name), "--precision", "fp16", "--max-batch", 2)
    edgecount(*build).assert_refused("rejected")
    gpu.tensorrt.misreads = {}
    assert edgecount(*build).status == 0


def test_one_engine_takes_any_number_of_classes(stand_ins, edgecount, competing, photo):
    def counts(**options):
        with Counter(competing, **options) as counter:
            every = [result.count for result in counter.count_all(photo).values()]
            return [*every, counter.count(photo, "cars").count]

    for change in ((), ("--remove", "toys")):
        edgecount("classes", competing, *change)
        on_gpu = counts(backend="tensorrt", precision="fp32")
        assert on_gpu == pytest.approx(counts(backend="onnxruntime-cpu"), rel=1e-4)
    assert stand_ins.built == ["fp32"]


def test_a_failed_build_shows_the_builders_words(gpu, edgecount, small):
    gpu.tensorrt.unbuildable = {"fp16"}
    refused = edgecount("build", small, "--precision", "fp16")
    refused.assert_refused("model.fp16.onnx", "Could not find any implementation")


@pytest.mark.parametrize("failing", ["the builder", "cudaMalloc", "cudaGraphLaunch"])
def test_a_failure_that_may_pass_is_tried_again_with_the_settings_in_force(
    gpu, edgecount, small, failing
):
    gpu.tensorrt.unbuildable = {"fp16"} if failing == "the builder" else set()
    gpu.cuda.fail = {failing: 0}
    assert "The FP32 engine is ready" in edgecount("build", small, "--max-batch", 2).out
    gpu.tensorrt.unbuildable = set()
    with Counter(small) as counter:
        assert counter.precision == "fp16"
    builds = [(build.kind, build.max_batch) for build in gpu.tensorrt.builds]
    assert builds == [("fp16", 2), ("fp32", 2), ("fp16", 2)]


def test_a_rejection_by_0_2_1_does_not_hold(gpu, edgecount, small):
    edgecount("build", small, "--max-batch", 1)
    (engine,) = small.glob("*.engine")
    engine.unlink()
    stem = engine.name.partition("-batch")[0]
    (small / f"{stem}.rejected").write_text("the FP16 engine is rejected: cudaMalloc failed")
    with Counter(small) as counter:
        assert counter.precision == "fp16"


def test_a_timing_that_lacked_an_engine_says_so_until_it_is_repeated(
    gpu, edgecount, fast_crowd, photo, monkeypatch
):
    monkeypatch.setattr(autotune, "seconds_per_frame", lambda *_: 1.0)
    gpu.tensorrt.unbuildable = {"fp16", "int8"}
    assert edgecount("build", fast_crowd, "--max-batch", 1).status == 0
    gpu.tensorrt.unbuildable = set()
    outcome = count(edgecount, fast_crowd, photo)
    (warning,) = (line for line in outcome.err.splitlines() if "timed without" in line)
    assert "the FP16 engine" in warning and "INT8" in warning
    assert outcome.lines[0]["precision"] == "fp16"

    gpu.tensorrt.faults = {"int8": zeros}
    assert "int8 is left out" in edgecount("build", fast_crowd).err
    assert "timed without" not in count(edgecount, fast_crowd, photo).err


def test_a_timing_cache_that_tensorrt_refuses_is_dropped(gpu, edgecount, small):
    edgecount("build", small, "--max-batch", 1)
    (cache,) = small.glob("*.timing")
    cache.write_bytes(b"another device's")
    assert edgecount("build", small, "--max-batch", 2).status == 0 and not cache.exists()


def test_without_any_good_engine_the_next_backend_is_announced(gpu, edgecount, small, photo):
    gpu.tensorrt.faults = {"fp16": zeros, "fp32": zeros}
    outcome = count(edgecount, small, photo)
    assert outcome.lines[0]["backend"] == "onnxruntime-cpu"
    assert "falling back to onnxruntime-cpu" in outcome.err


def test_engines_are_keyed_by_version_gpu_and_settings(install_stand_ins, edgecount, small):
    install_stand_ins("10.3")
    edgecount("build", small, "--max-batch", 1)
    gpu = install_stand_ins("11.4")
    edgecount("build", small, "--max-batch", 1)
    gpu.cuda.gpu.name = b"Another GPU"
    edgecount("build", small, "--max-batch", 1)
    edgecount("build", small, "--max-batch", 2, "--workspace", "256MiB")
    assert len(list(small.glob("*.engine"))) == 4
    assert [(b.max_batch, b.workspace >> 20) for b in gpu.tensorrt.builds] == [(1, 1024)] * 2 + [
        (2, 256)
    ]

    for batch in (2, 1):
        with selection.open_backend(Bundle.open(small), "tensorrt", None) as backend:
            assert backend.max_batch == batch
        edgecount("build", small, "--max-batch", 1)
    assert len(gpu.built) == 3


def test_a_damaged_engine_is_built_again(gpu, edgecount, small, photo):
    edgecount("build", small, "--max-batch", 2)
    (engine,) = small.glob("*.engine")
    engine.write_bytes(engine.read_bytes()[:1000])
    outcome = count(edgecount, small, photo)
    assert outcome.lines[0]["precision"] == "fp16" and "Serialization assertion" in outcome.err
    assert [(build.kind, build.max_batch) for build in gpu.tensorrt.builds] == [("fp16", 2)] * 2


@pytest.fixture
def read_only(small, monkeypatch):
    """Permissions would not hold for root."""
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: path != small and access(path, mode))


def test_a_read_only_bundle_keeps_its_engine_in_the_users_cache(gpu, small, read_only, own_cache):
    before = set(small.iterdir())
    for _ in range(2):
        Counter(small).close()
    assert set(small.iterdir()) == before and gpu.built == ["fp16"]
    assert len(list(own_cache.glob("*.engine"))) == 1


@pytest.fixture
def no_cache(read_only, tmp_path, monkeypatch):
    """`small` is read-only, and no folder can be made for the cache, not even by root."""
    (tmp_path / "home").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home" / ".cache"))


def test_without_a_cache_it_counts_and_says_that_nothing_is_kept(
    gpu, edgecount, small, photo, no_cache
):
    outcome = count(edgecount, small, photo)
    assert outcome.lines[0]["backend"] == "tensorrt"
    assert "at every start" in outcome.err and "XDG_CACHE_HOME" in outcome.err
    gpu.tensorrt.faults = {"fp16": zeros}
    outcome = count(edgecount, small, photo)
    assert outcome.lines[0]["precision"] == "fp32" and "FP16 engine is rejected" in outcome.err


def test_without_a_cache_build_fails_before_it_compiles(gpu, edgecount, small, no_cache):
    edgecount("build", small).assert_refused(".cache", "XDG_CACHE_HOME")
    assert not gpu.built


def test_a_disk_that_fills_up_costs_only_the_stored_engine(
    gpu, edgecount, small, photo, monkeypatch
):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    outcome = count(edgecount, small, photo)
    assert outcome.lines[0]["backend"] == "tensorrt" and "No space left" in outcome.err
    edgecount("build", small).assert_refused("No space left")


def test_tensorrts_reason_is_given_for_an_error_while_counting(gpu, small, photo):
    with Counter(small) as counter:
        gpu.tensorrt.refusal = "Cask convolution execution"
        with pytest.raises(BackendError, match="failed to run the engine: Cask convolution"):
            counter.count(photo, "cars")


def test_tensorrt_rtx_is_never_captured(gpu, edgecount, small, photo, monkeypatch):
    edgecount("build", small, "--max-batch", 2)
    (engine,) = small.glob("*.engine")
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", sys.modules["tensorrt"])
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    bundle = Bundle.open(small)
    cache = EngineCache(bundle, find_rtx(), find_gpu())
    engine.rename(cache.path(bundle.graph("fp16", "gpu"), BuildSettings(max_batch=2)))
    gpu.tensorrt.is_rtx = True
    gpu.cuda.calls.clear()
    outcome = count(edgecount, small, photo)
    assert outcome.lines[0]["backend"] == "tensorrt" and "warning" not in outcome.err
    assert "cudaStreamBeginCapture" not in gpu.cuda.calls


def test_changing_classes_needs_no_new_engine(gpu, edgecount, small, photo):
    edgecount("build", small)
    edgecount("classes", small, "--remove", "cars")
    assert [line["class"] for line in count(edgecount, small, photo).lines] == ["apples"]
    assert gpu.built == ["fp16"]


def test_counting_replays_graphs_and_allocates_nothing(gpu, small, photo):
    with Counter(small) as counter:
        first = counter.count(photo, "cars")
        # A shape is captured when it comes again.
        counter.count(photo, "cars")
        gpu.cuda.calls.clear()
        other, again = counter.count(photo, "apples"), counter.count(photo, "cars")
        assert gpu.cuda.calls.count("cudaGraphLaunch") == 2
        assert not [call for call in gpu.cuda.calls if "Malloc" in call or "Create" in call]
        gpu.tensorrt.faults = {"fp16": nan}
        with pytest.raises(NonFiniteError):
            counter.count(photo, "cars")
    assert first.count == again.count != other.count
    with pytest.raises(BackendError, match="closed"):
        counter.count(photo, "cars")


@pytest.mark.parametrize("failing", ["the engine", "cudaStreamEndCapture", "cudaGraphInstantiate"])
def test_if_capture_fails_the_engine_is_enqueued_plainly(gpu, small, caplog, failing):
    gpu.tensorrt.capturable = failing != "the engine"
    gpu.cuda.fail = {failing: 0}
    with Counter(small, backend="tensorrt") as counter:
        assert counter.precision == "fp16"
    assert "without a CUDA graph" in caplog.text


@pytest.mark.parametrize(
    ("function", "successes"),
    [
        ("cudaStreamCreateWithFlags", 0),
        ("cudaMallocHost", 2),
        ("cudaMalloc", 4),
        ("cudaMemcpyAsync", 1),
        ("cudaStreamSynchronize", 0),
        ("cudaGraphLaunch", 1),
        ("cudaEventCreateWithFlags", 1),
        ("cudaEventRecord", 1),
        ("cudaEventSynchronize", 1),
    ],
)
def test_every_cuda_failure_is_reported_and_leaks_nothing(
    gpu, edgecount, small, function, successes
):
    gpu.cuda.fail = {function: successes}
    edgecount("build", small, "--precision", "fp32").assert_refused(function, "cudaErrorUnknown")


@pytest.mark.parametrize("capability", ["8.7", "11.0"])
def test_there_is_no_cross_compiling_for_a_jetson(edgecount, crowd, capability):
    refused = edgecount("build", crowd, "--compute-capability", capability)
    refused.assert_refused("built on the device", status=2)


def test_the_real_parsers_own_error_is_shown(tmp_path):
    graph = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[N,4] x) => (float[N,4] y) {y = Shrunk(x)}'
    )
    onnx.save(graph, tmp_path / "odd.onnx")
    prelude = f"""
from pathlib import Path
from edgecount.runtime.engines.compiler import BuildSettings, compile_engine
from edgecount.runtime.engines.library import find_rtx
from edgecount.runtime.progress import Bar
graph, settings = Path({str(tmp_path / "odd.onnx")!r}), BuildSettings(1, compute_capability=(8, 6))
compile_engine(find_rtx(), graph, settings, {{}}, graph.with_suffix(".timing"), Bar())
"""
    outcome = run_in_process_of_its_own(prelude=prelude)
    last = outcome.err.splitlines()[-1]
    assert "BuildError" in last and "Shrunk" in last and "driver" not in last
    assert outcome.out == ""
