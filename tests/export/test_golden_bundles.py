"""Both full-size models, from the authors' checkpoint layout to the authors' numbers."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from edgecount import Counter, Result
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.choice.selection import open_backend
from edgecount.runtime.families.cltr import PROTOCOLS
from edgecount.runtime.images import read_picture
from edgecount.runtime.predictor import Predictor
from tests.support import (
    GOLDEN,
    PORTABLE_OPERATORS,
    assert_close,
    compile_for_rtx,
    golden,
    linked_copy,
)

CLTR_PICTURE, VLCOUNTER_PICTURE = GOLDEN / "cltr" / "image.png", GOLDEN / "vlcounter" / "image.png"


@pytest.fixture(params=["cltr", "vlcounter"])
def bundle(request):
    return request.getfixturevalue(f"{request.param}_bundle")


def test_cltr_gives_the_golden_points(cltr_bundle):
    expected = golden("cltr", "image")
    with Counter(cltr_bundle, backend="onnxruntime-cpu") as counter:
        result = counter.count(CLTR_PICTURE)
    assert isinstance(result, Result) and result.density is None
    assert result.count == 1430
    inside = (expected["points_xy"] >= 0).all(axis=1)
    assert_close(result.points[:, :2], expected["points_xy"][inside], 5e-5 * 256)
    with open_backend(bundle := Bundle.open(cltr_bundle), None, None) as backend:
        predictor = Predictor(PROTOCOLS["nwpu"], bundle.manifest.classes, backend)
        assert next(predictor.count(read_picture(CLTR_PICTURE))).count == 1617


def test_vlcounter_gives_the_golden_map(vlcounter_bundle):
    expected = golden("vlcounter", "image")
    with Counter(vlcounter_bundle, backend="onnxruntime-cpu") as counter:
        result = counter.count(VLCOUNTER_PICTURE, "Apples")
    assert result.points is None
    assert_close(result.count, expected["count"], 0.01)
    assert_close(result.density[::3, ::3], expected["density"], 2e-5 / 60)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_graphs_are_valid_and_portable(bundle, precision, tmp_path):
    path = bundle / f"model.{precision}.onnx"
    onnx.checker.check_model(path, full_check=True)
    model = onnx.load(path)
    assert (model.ir_version, [opset.version for opset in model.opset_import]) == (8, [17])
    assert {node.op_type for node in model.graph.node} <= PORTABLE_OPERATORS
    tiles = model.graph.input[0].type.tensor_type
    assert (tiles.elem_type, tiles.shape.dim[0].dim_param) == (onnx.TensorProto.UINT8, "batch")
    sizes = [
        (t.data_type == onnx.TensorProto.FLOAT16, np.prod(t.dims)) for t in model.graph.initializer
    ]
    share_in_fp16 = sum(size for half, size in sizes if half) / sum(size for _, size in sizes)
    assert share_in_fp16 > 0.99 if precision == "fp16" else share_in_fp16 == 0

    polygraphy, report = Path(sys.executable).with_name("polygraphy"), tmp_path / "lint.json"
    subprocess.run(
        [polygraphy, "check", "lint", path, "-o", report], check=True, capture_output=True
    )
    assert json.loads(report.read_text())["lint_entries"] == []


@pytest.mark.parametrize(("family", "attentions"), [("cltr", 6 + 5 + 6), ("vlcounter", 11)])
def test_tensorrt_rtx_compiles_fp16_with_all_attention_fused(request, family, attentions, tmp_path):
    """Compiled for an RTX 30 card, not executed."""
    bundle = linked_copy(request.getfixturevalue(f"{family}_bundle"), tmp_path / "bundle")
    outcome, fused = compile_for_rtx(bundle, tmp_path)
    (engine,) = bundle.glob("fp16-*.engine")
    assert outcome.out.startswith(f"Compiled {engine}") and len(outcome.out.splitlines()) == 1
    assert engine.stat().st_size > 0.8 * (bundle / "model.fp16.onnx").stat().st_size
    assert fused == attentions


@pytest.mark.slow
def test_cltr_through_the_stand_ins(stand_ins, edgecount, cltr_bundle, tmp_path):
    bundle = linked_copy(cltr_bundle, tmp_path / "bundle")
    assert edgecount("build", bundle, "--max-batch", 4).status == 0
    outcome = edgecount("count", bundle, CLTR_PICTURE, "--backend", "tensorrt", "--format", "jsonl")
    (line,) = outcome.lines
    assert (line["backend"], line["precision"], stand_ins.built) == ("tensorrt", "fp16", ["fp16"])
    assert abs(line["count"] - 1430) <= 3


@pytest.mark.slow
def test_vlcounter_through_the_stand_ins(stand_ins, edgecount, vlcounter_bundle, tmp_path):
    bundle = linked_copy(vlcounter_bundle, tmp_path / "bundle")
    with Counter(bundle, backend="tensorrt") as counter:
        assert counter.precision == "fp16"
        assert counter.count(VLCOUNTER_PICTURE, "apple").count == pytest.approx(164.349, rel=1e-3)
