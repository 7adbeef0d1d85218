"""The shipped weights, through their exported bundles, with default settings.

Each figure is the measured one, with room only for another processor's rounding. When new weights
change one, docs/starters.md has to be measured again too.
"""

from pathlib import Path

import numpy as np
import onnx
import pytest
import skimage.data
from PIL import Image
from safetensors.numpy import load_file

from edgecount import Counter
from edgecount.evaluation.accuracy import Selection, evaluate
from edgecount.export.exporter import export_bundle
from edgecount.export.options import ExportOptions
from edgecount.labels.layouts import read_dataset
from edgecount.models.checkpoint import STARTERS
from tests.support import PORTABLE_OPERATORS, compile_for_rtx, linked_copy, shared_data

NOTHING = [
    *(Image.new("RGB", (400, 400), colour) for colour in ("black", "white", "grey")),
    np.random.default_rng(0).integers(0, 256, (400, 400, 3), np.uint8),
]


@pytest.mark.parametrize(
    ("name", "millions", "mb"),
    [("crowd", 3.8, 7.7), ("objects", 0.2, 0.8), ("people", 1.3, 5.3), ("vehicles", 1.3, 5.3)],
)
def test_the_files_have_the_documented_sizes(name, millions, mb):
    parameters = sum(tensor.size for tensor in load_file(STARTERS[name]).values())
    assert round(parameters / 1e6, 1) == millions
    assert round(STARTERS[name].stat().st_size / 1e6, 1) == mb


def test_crowd_counts_nothing_in_nothing(exported_crowd):
    with Counter(exported_crowd) as counter:
        assert [counter.count(picture).count for picture in NOTHING] == [0] * 4


@pytest.mark.parametrize("name", ["people", "vehicles"])
def test_a_student_counts_nothing_in_nothing(own_cache, name):
    with Counter(name) as counter:
        assert [counter.count(picture).count for picture in NOTHING] == [0] * 4


@pytest.mark.parametrize(
    ("name", "mae", "f1_8", "f1_4"), [("crowd", 9.2, 0.756, 0.520), ("people", 7.8, 0.740, 0.451)]
)
def test_heads_are_found_as_well_as_measured_on_every_tenth_test_photo(
    exported_crowd, own_cache, name, mae, f1_8, f1_4
):
    samples = read_dataset(shared_data("ShanghaiTech/part_B_final")).splits["test"][::10]
    with Counter(exported_crowd if name == "crowd" else name) as counter:
        evaluation = evaluate(counter, Selection("ShanghaiTech", "test", samples))
    assert len(samples) == 32 and evaluation.mae == pytest.approx(mae, abs=0.2)
    assert evaluation.localisation["8 px"].f1 == pytest.approx(f1_8, abs=0.005)
    assert evaluation.localisation["4 px"].f1 == pytest.approx(f1_4, abs=0.005)


@pytest.fixture(scope="session")
def objects(once):
    options = ExportOptions(["coins", "cars"])
    return once("objects", lambda path: export_bundle("objects", path, options))


@pytest.mark.slow
def test_objects_compiles_for_several_classes_with_its_attention_fused(objects, tmp_path):
    """Compiled for an RTX 30 card, not executed."""
    operators = {node.op_type for node in onnx.load(objects / "model.fp16.onnx").graph.node}
    assert operators <= PORTABLE_OPERATORS
    assert compile_for_rtx(linked_copy(objects, tmp_path / "bundle"), tmp_path)[1] == 11


@pytest.mark.slow
def test_objects_counts_the_coins_and_nothing_else(objects):
    coins = Path(skimage.data.data_dir) / "coins.png"
    with Counter(objects) as counter:
        assert counter.count(coins, "coins").count == pytest.approx(22.5, abs=0.2)  # Of 24.
        assert counter.count(coins, "cars").count < 0.1
        assert all(counter.count(picture, "coins").count < 0.1 for picture in NOTHING)
