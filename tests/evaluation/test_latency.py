import json
import time

import numpy as np
import pytest

from edgecount.evaluation.latency import WARM_UP_RUNS, compare_latency
from edgecount.models.torch_backend import TorchBackend
from edgecount.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from edgecount.runtime.bundle import Bundle
from tests.support import run_in_process_of_its_own


def test_every_backend_and_precision_has_a_row(install_stand_ins, edgecount, small, photo):
    install_stand_ins("11.4")
    report = json.loads(
        edgecount("bench", small, "--image", photo, "--runs", 2, "--format", "json").out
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
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    rows = compare_latency(Bundle.open(crowd), np.zeros((99, 99, 3), np.uint8), runs=4).rows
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
            "bench", crowd, "--image", photo, "--runs", 1, without=absent
        ).out
    )
    edgecount("bench", crowd, "--model", small_vlcounter).assert_refused("not the checkpoint")
