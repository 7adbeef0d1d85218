"""The backend `openvino`, on processors with bfloat16 and without."""

import numpy as np
import pytest

from edgecount import Counter
from edgecount.runtime.backends import openvino
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.parity import self_check
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.errors import BackendError, ParityError
from tests.support import assert_close

pytestmark = pytest.mark.openvino


def test_it_counts_pictures_of_any_size_as_onnx_runtime_does(people):
    with Counter(people, backend="openvino") as counter, Counter(people) as other:
        scenes = [generated_scene(size, 7) for size in ((400, 300), (130, 200), (400, 300))]
        # All first, since a later run must not write into an earlier result.
        results = [counter.count(scene) for scene in scenes]
        for found, expected in zip(results, map(other.count, scenes), strict=True):
            assert (found.backend, found.precision) == ("openvino", "fp32")
            assert found.count == expected.count > 0
            assert_close(found.density, expected.density, 1e-4)


def test_classes_that_share_a_pass_count_as_on_onnx_runtime(competing, photo):
    with Counter(competing, backend="openvino") as counter, Counter(competing) as other:
        found, expected = (
            [result.count for result in each.count_all(photo).values()] for each in (counter, other)
        )
    assert found == pytest.approx(expected, abs=0.01) and max(expected) > 0.1


def test_tiles_side_by_side_come_back_in_order(crowd, monkeypatch):
    monkeypatch.setattr(openvino, "usable_cores", lambda: 2)
    bundle = Bundle.open(crowd)
    with openvino.open_graph(crowd / "model.fp32.onnx", ["logits", "points"], "fp32", 6) as backend:
        assert backend.max_batch == 6
        assert self_check(backend, bundle, bundle.manifest.graphs[0], is_last_resort=True)


def test_a_failed_run_gives_its_reason_and_the_next_one_works(people):
    with openvino.open_graph(people / "model.fp32.onnx", ["density"], "fp32", 1) as backend:
        with pytest.raises(BackendError, match=r"openvino failed: \S"):
            backend.run({"tiles": np.zeros((1, 64, 64, 4), np.uint8)})
        outputs = backend.run({"tiles": np.zeros((1, 64, 64, 3), np.uint8)})
    assert outputs["density"].shape == (1, 1, 16, 16)


def test_wrong_outputs_are_refused(people, monkeypatch):
    run_batch = openvino.OpenVinoRunner.run_batch

    def halved(self, inputs):
        return {name: values / 2 for name, values in run_batch(self, inputs).items()}

    monkeypatch.setattr(openvino.OpenVinoRunner, "run_batch", halved)
    with pytest.raises(ParityError, match="on openvino it differs"):
        Counter(people, backend="openvino")


def test_a_stored_model_is_used_only_if_it_is_whole(fast_people, photo, monkeypatch):
    compiled, compile_anew = [], openvino._compiled
    monkeypatch.setattr(openvino, "_compiled", lambda *a: compiled.append(1) or compile_anew(*a))

    def density():
        with Counter(fast_people, backend="openvino", precision="int8") as counter:
            return counter.count(photo).density

    first = density()
    assert_close(density(), first, 1e-6)
    assert len(compiled) == 1
    (stored,) = fast_people.glob("*.compiled")
    stored.write_bytes(stored.read_bytes()[:-1000])
    assert_close(density(), first, 1e-6)
    assert len(compiled) == 2


def test_bfloat16_runs_or_is_refused_by_name(edgecount, people, photo):
    counting = ("count", people, photo, "--format=jsonl")
    outcome = edgecount(*counting, "--precision=bf16")
    if openvino.has_bfloat16():
        (line,), (exact,) = outcome.lines, edgecount(*counting).lines
        assert (line["backend"], line["precision"]) == ("openvino", "bf16")
        assert line["count"] == pytest.approx(exact["count"], abs=3)
    else:
        outcome.assert_refused("no bfloat16 instructions")
    refused = edgecount(*counting, "--precision=bf16", "--backend=onnxruntime-cpu")
    refused.assert_refused("only the backend openvino", status=2)
