"""The bundles that come with the package, and their INT8 graphs."""

import pytest

from edgecount import Counter
from edgecount.models.checkpoint import load_checkpoint
from edgecount.runtime.backends import onnx_runtime, openvino
from edgecount.runtime.bundle import READY, Bundle
from edgecount.runtime.checks.parity import require_int8_as_at_export
from edgecount.runtime.checks.scene_check import SceneCheck
from edgecount.runtime.choice.candidates import Candidate, open_first
from tests.support import compile_for_rtx, linked_copy

pytestmark = [
    pytest.mark.usefixtures("own_cache"),
    pytest.mark.parametrize("name", ["people", "vehicles"]),
]


def test_its_settings_are_those_that_an_export_would_give(name):
    assert Bundle.open(name).manifest.pipeline == load_checkpoint(name).pipeline()


@pytest.mark.openvino
def test_int8_holds_on_both_backends_of_this_processor(name):
    bundle = Bundle.open(name)
    graph = bundle.graph("int8", "cpu")
    assert bundle.manifest.tunes_itself and graph.drift <= 0.03
    with Counter(name, backend=onnx_runtime.CPU, precision="fp32") as exact:
        scenes = SceneCheck(exact.predictor, bundle.reference(), [graph.shortcuts])
    for backend_name in (onnx_runtime.CPU, openvino.NAME):
        with open_first(bundle, [Candidate(backend_name, graph)]) as backend:
            require_int8_as_at_export(backend, bundle, graph)
            scenes.require_as_at_export(backend, graph)


@pytest.mark.slow
def test_fp16_and_int8_compile(name, tmp_path):
    """Compiled for an RTX 30 card, not executed."""
    bundle = linked_copy(READY / name, tmp_path / name)
    assert compile_for_rtx(bundle, tmp_path)[0].out.count("Compiled") == 2
