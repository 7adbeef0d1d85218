import json
import sys
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from edgecount import Counter
from edgecount.runtime.backends import onnx_runtime
from edgecount.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.parity import self_check
from edgecount.runtime.errors import ParityError, UsageError
from edgecount.runtime.manifest import FORMAT
from harness import ROOT


def edit_manifest(bundle, change):
    manifest = json.loads((bundle / "manifest.json").read_text())
    change(manifest)
    (bundle / "manifest.json").write_text(json.dumps(manifest))


def flip_a_byte(path):
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 2] ^= 1
    path.write_bytes(contents)


DAMAGE = {
    "no manifest.json": lambda b: (b / "manifest.json").unlink(),
    "manifest.json: damaged": lambda b: (b / "manifest.json").write_text('{"format": 1, "gra'),
    "model.fp32.onnx: No such file": lambda b: (b / "model.fp32.onnx").unlink(),
    "model.fp32.onnx: damaged": lambda b: flip_a_byte(b / "model.fp32.onnx"),
    "upgrade edgecount": lambda b: edit_manifest(
        b, lambda m: m.update(format=FORMAT + 1, pipeline=None)
    ),
    "graphs[0].file.name": lambda b: edit_manifest(
        b, lambda m: m["graphs"][0]["file"].update(name="../model.fp32.onnx")
    ),
    "not of unit length": lambda b: edit_manifest(
        b,
        lambda m: m["classes"][0].update(embedding="A" * 400 + m["classes"][0]["embedding"][400:]),
    ),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_bundle_gets_one_line(edgecount, small, photo, cause):
    DAMAGE[cause](small)
    edgecount("count", small, photo).assert_refused(small, cause)


@pytest.mark.parametrize("family", ["cltr", "vlcounter"])
def test_a_manifest_of_format_1_opens_whole_and_survives_a_change(family, tmp_path):
    stored = (ROOT / "tests" / "stored" / f"bundle-1-{family}.json").read_text()
    (tmp_path / "manifest.json").write_text(stored)
    bundle = Bundle.open(tmp_path)
    assert bundle.precisions == ["fp32", "fp16"] and not bundle.approximate_graphs("cpu")
    assert bundle.manifest.classes[0].count_scale == 1
    bundle.changed(lambda _: {})
    before, after = json.loads(stored), json.loads((tmp_path / "manifest.json").read_text())
    assert all(graph.pop("shortcuts") == {} for graph in after["graphs"])
    assert after["pipeline"].pop("scale", 1) == 1 and after["pipeline"].pop("least_step", 0) == 0
    assert after["pipeline"].pop("classes_per_pass", 1) == 1
    assert after["pipeline"].pop("competition", None) is None
    assert [entry["name"] for entry in after["classes"]] == bundle.classes
    after["classes"] = [entry for entry in after["classes"] if entry["embedding"]]
    assert all(entry.pop("count_scale") == 1 for entry in after["classes"])
    assert not any(entry.pop("named_at_export") for entry in after["classes"])
    assert not any(entry.pop("same_as") for entry in after["classes"])
    assert {key: after[key] for key in before} == before | {"format": FORMAT}


def test_paths_images_and_arrays_count_the_same(small, photo):
    with Counter(small) as counter:
        image = Image.open(photo)
        counts = {
            counter.count(p, "car").count for p in (photo, str(photo), image, np.asarray(image))
        }
        with pytest.raises(UsageError, match="name one of: apples, cars"):
            counter.count(photo)
    assert len(counts) == 1


def test_tiles_go_in_bounded_batches(small, monkeypatch):
    sizes, run_batch = [], OnnxRuntimeBackend.run_batch

    def spy(self, inputs):
        sizes.append(len(inputs["tiles"]))
        return run_batch(self, inputs)

    monkeypatch.setattr(OnnxRuntimeBackend, "run_batch", spy)
    with Counter(small) as counter:
        assert counter.count(Image.new("RGB", (384, 1408)), "cars").density.shape == (1408, 384)
    assert sum(sizes) == 9 and max(sizes) <= 4


def test_tiles_side_by_side_come_back_in_order(crowd):
    bundle = Bundle.open(crowd)
    with OnnxRuntimeBackend(crowd / "model.fp32.onnx", "fp32", 12, workers=3) as backend:
        assert self_check(backend, bundle, bundle.manifest.graphs[0])["logits"] < 5e-4


def test_a_cpu_that_gets_batches_wrong_is_noticed_and_a_sound_one_checked_once(crowd, monkeypatch):
    calls, run_batch = [], OnnxRuntimeBackend.run_batch

    def reversed_rows(self, inputs):
        calls.append(self)
        return {name: values[::-1] for name, values in run_batch(self, inputs).items()}

    Counter(crowd).close()
    monkeypatch.setattr(OnnxRuntimeBackend, "run_batch", reversed_rows)
    Counter(crowd).close()
    assert not calls
    monkeypatch.setattr("edgecount.runtime.backends.cpu.restricted_cores", lambda: 8)
    with pytest.raises(ParityError, match="on onnxruntime-cpu it differs"):
        Counter(crowd)


@pytest.fixture
def cuda_provider(monkeypatch):
    """ONNX Runtime's CUDA build, computing on the CPU. Tests choose what is wrong with it."""
    state = SimpleNamespace(loads=True, wrong_graph="none")
    real = onnxruntime.InferenceSession

    class Session:
        def __init__(self, graph, options, providers, **others):
            self._session = real(graph, options, ["CPUExecutionProvider"], **others)
            self._on_cuda = providers == [("CUDAExecutionProvider", {"use_tf32": 0})]
            self._factor = 0 if self._on_cuda and state.wrong_graph in graph.name else 1
            self.get_outputs = self._session.get_outputs

        def get_providers(self):
            return ["CUDAExecutionProvider"] * (self._on_cuda and state.loads) + [
                "CPUExecutionProvider"
            ]

        def run(self, names, feeds):
            return [self._factor * output for output in self._session.run(names, feeds)]

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("Failed to load a library"))
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnx_runtime, "find_gpu", lambda: SimpleNamespace(name="Stand-in GPU"))
    return state


def test_onnx_runtimes_cuda_backend_is_checked_too(cuda_provider, small, caplog):
    def chosen():
        with Counter(small) as counter:
            return counter.backend, counter.precision

    assert chosen() == ("onnxruntime-cuda", "fp16")
    cuda_provider.wrong_graph = "fp16"
    assert (
        chosen() == ("onnxruntime-cuda", "fp32")
        and "back to onnxruntime-cuda in fp32" in caplog.text
    )


def test_a_cuda_session_that_landed_on_the_cpu_is_not_called_cuda(
    cuda_provider, edgecount, small, photo
):
    cuda_provider.loads = False
    edgecount("count", small, photo, "--backend", "onnxruntime-cuda").assert_refused("cuDNN")
    assert "falling back to onnxruntime-cpu" in edgecount("count", small, photo).err


def test_absent_backends_say_what_to_install(edgecount, small, photo, monkeypatch):
    for backend in ("tensorrt", "onnxruntime-cuda"):
        edgecount("count", small, photo, "--backend", backend).assert_refused(backend, "'.[gpu]'")
    edgecount("build", small).assert_refused("TensorRT", "'.[gpu]'")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    edgecount("count", small, photo).assert_refused("no backend", "'.[cpu]'")
