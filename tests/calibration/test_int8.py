import weakref

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest

from edgecount.calibration import smoothing
from edgecount.calibration.interpreter import Interpreter
from edgecount.calibration.layers import gather_statistics, layers_by_input
from edgecount.calibration.quantiser import Quantiser
from edgecount.calibration.schemes import SCHEMES
from edgecount.calibration.sensitivity import least_sensitive, rank_layers
from edgecount.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.parity import self_check
from edgecount.runtime.families.base import take_rows
from edgecount.runtime.families.vlcounter import VLCounterPipeline

RANDOM = np.random.default_rng(0)
INPUTS = {"tiles": RANDOM.normal(0, 1, (1, 200, 32)).astype(np.float32)}


def two_branches(gains, weights):
    """density = (tiles * gain) @ weight, summed over the branches a and b."""
    graph = gs.Graph(inputs=[tiles := gs.Variable("tiles", np.float32)], opset=17)
    ends = []
    for name, gain, weight in zip("ab", gains, weights, strict=True):
        x, y = gs.Variable(name, np.float32), gs.Variable(f"{name}.out", np.float32)
        graph.layer(op="Mul", inputs=[tiles, np.float32(gain)], outputs=[x], name=f"{name}.gain")
        graph.layer(op="MatMul", inputs=[x, np.float32(weight)], outputs=[y], name=f"{name}.map")
        ends.append(y)
    graph.outputs = graph.layer(op="Add", inputs=ends, outputs=[gs.Variable("density", np.float32)])
    return graph


@pytest.mark.parametrize("target", SCHEMES)
def test_smoothing_saves_the_channels_beside_an_outlier(target, monkeypatch):
    gain = np.where(np.arange(32) == 3, 200, 1)
    graph = two_branches([gain] * 2, RANDOM.normal(0, 1, (2, 32, 16)) / gain[:, None])
    exact = Interpreter(graph).run(INPUTS)["density"]

    def error():
        quantiser = Quantiser(graph, gather_statistics(graph, [INPUTS]), SCHEMES[target])
        actual = Interpreter(quantiser.quantised(["a", "b"])).run(INPUTS)["density"]
        return np.linalg.norm(actual - exact) / np.linalg.norm(exact)

    assert 0.001 < error() < 0.025
    monkeypatch.setattr(smoothing, "_STRENGTHS", ())
    assert error() > 0.3


def test_the_layer_that_moves_the_count_most_stays_in_float():
    weights = RANDOM.normal(0, 1, (2, 32, 16)) * [[[0.1]], [[5]]]
    graph = two_branches(np.ones((2, 32)), weights)
    quantiser = Quantiser(graph, gather_statistics(graph, [INPUTS]), SCHEMES["gpu"])
    ranking = rank_layers(quantiser, VLCounterPipeline(), [INPUTS])
    assert [(entry.input, entry.work) for entry in ranking] == [(n, 200 * 32 * 16) for n in "ba"]
    assert [least_sensitive(ranking, share) for share in (0.1, 0.5)] == [["b", "a"], ["a"]]


@pytest.mark.parametrize("target", SCHEMES)
@pytest.mark.parametrize("groups", [2, 8])
def test_a_grouped_convolution_is_quantised_like_any_other(target, groups):
    graph = gs.Graph(inputs=[x := gs.Variable("tiles", np.float32)], opset=17)
    (x,) = graph.layer(op="Relu", inputs=[x], outputs=[gs.Variable("input", np.float32)])
    for name, group in (("first", 1), ("grouped", groups), ("last", 1)):
        inputs = [x, np.float32(RANDOM.normal(0, 1, (8, 8 // group, 3, 3)))]
        x = gs.Variable(name, np.float32)
        graph.layer(op="Conv", name=name, attrs={"group": group}, inputs=inputs, outputs=[x])
    graph.outputs, row = [x], {"tiles": INPUTS["tiles"].reshape(1, 8, 25, 32)}
    layers = layers_by_input(graph)
    assert [node.name for (node,) in layers.values()] == ["first", "grouped", "last"]
    quantised = Quantiser(graph, gather_statistics(graph, [row]), SCHEMES[target]).quantised(layers)
    exact, actual = (Interpreter(g).run(row)["last"] for g in (graph, quantised))
    assert 0.001 < np.linalg.norm(actual - exact) / np.linalg.norm(exact) < 0.05


def test_gathering_ranges_keeps_no_tile():
    graph, alive = two_branches(np.ones((2, 32)), np.ones((2, 32, 16))), []

    def rows():
        for number in range(1, 51):
            assert sum(reference() is not None for reference in alive) <= 1
            alive.append(weakref.ref(tiles := np.full((1, 9, 32), number, np.float32)))
            yield {"tiles": tiles}

    found = gather_statistics(graph, rows())["a"]
    assert (found.high.shape, found.high[0], found.mean[0]) == ((32,), 50, pytest.approx(25.5))


def test_equalising_feature_maps_changes_the_weights_but_not_the_function(exported_crowd):
    bundle = Bundle.open(exported_crowd)
    graph, reference = (
        gs.import_onnx(onnx.load(bundle.path / "model.fp32.onnx")),
        bundle.reference(),
    )
    statistics = gather_statistics(graph, [take_rows(reference.inputs, [0])])
    equalised = Quantiser(graph, statistics, SCHEMES["cpu"]).graph
    assert self_check(Interpreter(equalised), bundle, bundle.manifest.graphs[0])
    before, after = (
        [n for ns in layers_by_input(g).values() for n in ns] for g in (graph, equalised)
    )
    same = [
        np.allclose(a.inputs[1].values, b.inputs[1].values)
        for a, b in zip(before, after, strict=True)
    ]
    assert same.count(False) >= 12


def dequantised(bundle, target):
    path = bundle.path / bundle.graph("int8", target).file.name
    nodes = gs.import_onnx(onnx.load(path)).nodes
    return path, [node.inputs for node in nodes if node.op == "DequantizeLinear"]


def test_the_cpus_weights_cannot_saturate_without_vnni(exported_fast_crowd):
    bundle = Bundle.open(exported_fast_crowd)
    path, inputs = dequantised(bundle, "cpu")
    weights = [x.values for x, *_ in inputs if isinstance(x, gs.Constant) and x.dtype == np.int8]
    assert len(weights) > 20
    assert 2 * 255 * max(np.abs(values.astype(int)).max() for values in weights) <= 2**15 - 1
    row = take_rows(bundle.reference().inputs, [0])
    in_integers = OnnxRuntimeBackend(path, "int8", 1).run(row)["logits"]
    in_floats = Interpreter(gs.import_onnx(onnx.load(path))).run(row)["logits"]
    assert np.abs(in_integers - in_floats).mean() < 0.05


def test_tensorrts_form_is_symmetric_with_fp16_around_it(exported_fast_crowd):
    path, inputs = dequantised(Bundle.open(exported_fast_crowd), "gpu")
    assert len(inputs) > 40
    for _, scale, zero in inputs:
        assert zero.dtype == np.int8 and not zero.values.any() and (scale.values > 0).all()
    softmaxes = [node for node in gs.import_onnx(onnx.load(path)).nodes if node.op == "Softmax"]
    assert {node.outputs[0].dtype for node in softmaxes} == {np.dtype(np.float16)}
