import json
import time
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image

from edgecount import Counter
from edgecount.benchmark.baselines import half_precision_form
from edgecount.benchmark.latency import WARM_UP_RUNS, BenchOptions, compare_latency
from edgecount.calibration.drift import Drift
from edgecount.models.checkpoint import load_source
from edgecount.models.torch_backend import TorchBackend
from edgecount.runtime import hardware
from edgecount.runtime.backends import openvino
from edgecount.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.parity import judge
from edgecount.runtime.families.base import take_rows
from tests.support import run_in_process_of_its_own


def test_every_backend_and_precision_has_a_row(install_stand_ins, edgecount, small, photo):
    install_stand_ins("11.4")
    report = json.loads(
        edgecount(
            "bench", small, "--image", photo, "--runs", 2, "--no-footprint", "--format", "json"
        ).out
    )
    rows = report["rows"]
    assert [(row["backend"], row["precision"]) for row in rows] == [
        ("pytorch", "fp32"),
        *((backend, p) for backend in ("tensorrt", "onnxruntime-cpu") for p in ("fp32", "fp16")),
    ]
    assert (report["tiles"], rows[1]["device"], "torch" in report["versions"]) == (
        2,
        "Stand-in GPU",
        True,
    )
    for row in rows:
        assert row["count"] == pytest.approx(rows[0]["count"], rel=0.01)
        assert row["speedup"] == pytest.approx(rows[0]["p50_ms"] / row["p50_ms"])
        assert (
            row["p50_ms"] == pytest.approx(sum(row["stages_ms"].values()))
            and row["p95_ms"] >= row["p50_ms"]
        )


def test_rows_take_turns_and_warming_up_is_not_timed(crowd, monkeypatch):
    calls, clock = [], [0.0]
    for backend, seconds in ((TorchBackend, 0.3), (OnnxRuntimeBackend, 0.1)):

        def run_batch(self, inputs, seconds=seconds):
            calls.append((self.name, self.precision))
            clock[0] += seconds if len(calls) > 3 * WARM_UP_RUNS else 60
            return {"logits": np.float32([[5, -5]]), "points": np.full((1, 2, 2), 0.9)}

        monkeypatch.setattr(backend, "run_batch", run_batch)
    monkeypatch.setattr("edgecount.runtime.choice.candidates.self_check", lambda *_, **__: {})
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    options = BenchOptions(runs=4, footprints=False)
    rows = compare_latency(Bundle.open(crowd), np.zeros((99, 99, 3), np.uint8), options).rows
    assert all(len(set(calls[start : start + 3])) == 3 for start in range(0, 18, 3))
    assert [row.p95_ms for row in rows] == pytest.approx([300, 100, 100])
    assert (rows[1].speedup, rows[1].fps, rows[1].count) == pytest.approx((3, 10, 1))


def test_without_torch_the_other_rows_are_printed(crowd, photo):
    outcome = run_in_process_of_its_own(
        "bench", crowd, "--image", photo, "--runs", 1, without=["torch", "scipy"]
    )
    assert outcome.status == 0 and "torch is not installed" in outcome.err
    assert "onnxruntime-cpu" in outcome.out and "pytorch" not in outcome.out


def test_the_baseline_needs_only_torch_and_the_right_checkpoint(
    edgecount, crowd, small_vlcounter, photo
):
    absent = ["open_clip", "torchvision", "onnx", "scipy", "huggingface_hub", "inflect"]
    assert (
        "pytorch"
        in run_in_process_of_its_own(
            "bench", crowd, "--image", photo, "--runs", 1, "--no-footprint", without=absent
        ).out
    )
    edgecount("bench", crowd, "--model", small_vlcounter).assert_refused("not the checkpoint")


def test_less_work_has_a_table_of_its_own_and_the_plot_is_drawn(edgecount, fast_crowd, scenes):
    plot = fast_crowd.parent / "latency.png"
    options = ("--image", scenes / "0.png", "--runs", 1, "--no-footprint", "--plot", plot)
    same, less, *_ = edgecount("bench", fast_crowd, *options).out.split("\n\n")
    assert "int8" in same and "scale" not in same and "scale" in less
    assert (217, 130, 43, 255) in [colour for _, colour in Image.open(plot).getcolors(1 << 20)]


def test_drift_is_measured_on_the_given_pictures_too(edgecount, fast_people, scenes):
    pictures = sorted(scenes.iterdir())
    options = ("--image", pictures[0], "--images", scenes, "--runs", 1, "--no-footprint")
    rows = json.loads(edgecount("bench", fast_people, *options, "--format", "json").out)["rows"]
    counts = []
    for precision in ("fp32", "int8"):
        with Counter(fast_people, precision=precision, scale=1) as counter:
            counts.append([counter.count(path).count for path in (pictures[0], *pictures)])
    drifts = {row["precision"]: row["drift_here"] for row in rows}
    assert drifts["fp32"] == 0 and drifts["int8"] == Drift.between(*counts).share


def test_start_up_and_memory_are_those_of_a_new_process(edgecount, crowd, photo):
    ballast = np.ones(1 << 30, np.uint8)
    outcome = edgecount("bench", crowd, "--image", photo, "--runs", 1, "--format", "json")
    pytorch, deployed, _ = json.loads(outcome.out)["rows"]
    assert 30 < deployed["peak_mb"] < pytorch["peak_mb"] < ballast.nbytes / 1e6
    assert 0.05 < deployed["startup_s"] < pytorch["startup_s"]


@pytest.mark.openvino
def test_the_peers_count_the_same_and_one_that_fails_is_named(edgecount, small, photo, monkeypatch):
    def compile_fails(*_, **__):
        raise RuntimeError("no C++ compiler")

    monkeypatch.setattr(torch, "compile", compile_fails)
    monkeypatch.setattr("edgecount.benchmark.peers.usable_cores", lambda: 2)
    options = ("--runs", 1, "--peers", "--no-footprint", "--format", "json")
    outcome = edgecount("bench", small, "--image", photo, *options)
    rows = json.loads(outcome.out)["rows"]
    peers = {row["backend"]: row for row in rows if row["backend"].startswith("plain-")}
    assert list(peers) == [
        "plain-onnx",
        "plain-openvino",
        "plain-onnx-tuned",
        "plain-openvino-tuned",
    ]
    # OpenVINO is left to choose its own precision.
    assert peers["plain-openvino"]["precision"] == ("bf16" if openvino.has_bfloat16() else "fp32")
    exact = rows[0]["count"]
    for row in peers.values():
        # Random weights bear rounding badly.
        allowed = 0.01 if row["precision"] == "fp32" else 0.2 * exact
        assert row["count"] == pytest.approx(exact, abs=allowed)
        assert row["drift_here"] == pytest.approx(Drift.between([exact], [row["count"]]).share)
    defaults = [(row["backend"], row["precision"]) for row in rows if row["is_default"]]
    assert defaults == [("onnxruntime-cpu", "fp32")]
    assert "No row for torch.compile: no C++ compiler" in outcome.err
    assert "No row for torch.compile-tuned: no C++ compiler" in outcome.err


@pytest.mark.parametrize("name", ["crowd", "small", "competing"])
@torch.no_grad()
def test_the_form_for_cuda_graphs_is_the_same_model_in_fp16(request, name):
    """On the CPU: only its capture needs a GPU."""
    bundle = Bundle.open(request.getfixturevalue(name))
    pipeline, reference = bundle.manifest.pipeline, bundle.reference()
    form = half_precision_form(load_source(bundle.manifest.source, None), pipeline)
    names = [name for name in ("tiles", "padding", "text", "rivals") if name in reference.inputs]
    outputs = ["logits", "points"] if name == "crowd" else ["density", "counting_map", "lead"]
    # A capture cannot copy from the host.
    with patch.object(torch, "from_numpy", side_effect=AssertionError):
        results = form(*(torch.tensor(reference.inputs[key][:1]) for key in names))
    actual = {key: value.numpy() for key, value in zip(outputs, results, strict=False)}
    differences = pipeline.differences(take_rows(reference.outputs, [0]), actual)
    assert max(judge(pipeline, "fp16", [differences]).values()) > 1e-5


def test_a_jetsons_power_mode_is_recorded(tmp_path, monkeypatch):
    (program := tmp_path / "nvpmodel").write_text("#!/bin/sh\necho 'NV Power Mode: 15W'; echo 0")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert hardware.power_mode() == "15W"


def test_a_student_is_set_against_its_teacher(edgecount, site_student, crowd, small, photo):
    options = ("--image", photo, "--runs", 1, "--no-footprint")
    outcome = edgecount("bench", site_student, "--against", crowd, *options, "--format", "json")
    found = json.loads(outcome.out)
    with Counter(crowd) as teacher, Counter(site_student) as student:
        counts = teacher.count(photo).count, student.count(photo).count
    assert [(row["backend"], row["count"]) for row in found["teacher_rows"]] == [
        ("pytorch", counts[0]),
        ("onnxruntime-cpu", counts[0]),
    ]
    assert [row["count"] for row in found["rows"]] == pytest.approx([counts[1]] * 3, rel=0.02)
    table = edgecount("bench", site_student, "--against", crowd, *options).out
    assert (table.count("\nteacher "), table.count("\nstudent ")) == (2, 2)
    edgecount("bench", site_student, "--against", small).assert_refused("no class 'people'")
