"""What makes a student's INT8 graph fast and near, on a small tile of the ready bundle's graph."""

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest

from edgecount.calibration import smoothing
from edgecount.calibration.folding import fold_first_convolutions
from edgecount.calibration.interpreter import Interpreter
from edgecount.calibration.layers import gather_statistics, layers_by_input
from edgecount.calibration.quantiser import Quantiser
from edgecount.calibration.schemes import SCHEMES
from edgecount.export.graphs import write_graph
from edgecount.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from edgecount.runtime.bundle import READY
from edgecount.runtime.checks.scenes import generated_scene

ROW = {"tiles": np.asarray(generated_scene((160, 96), seed=7))[None].copy()}
RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def quantiser():
    graph = gs.import_onnx(onnx.load(READY / "people" / "model.fp32.onnx"))
    dim = {"tiles": ROW["tiles"] // 2}
    return Quantiser(graph, gather_statistics(graph, [dim]), SCHEMES["cpu"])


def first_kernel(graph):
    return next(node for node in graph.nodes if node.op == "Conv").attrs["kernel_shape"]


def test_folding_the_first_convolutions_changes_no_output(quantiser, tmp_path):
    layers = list(layers_by_input(quantiser.graph))
    plain = quantiser.quantised(layers)
    folded = fold_first_convolutions(quantiser.quantised(layers))
    assert (first_kernel(plain), first_kernel(folded)) == ([3, 3], [3, 2])
    outputs = []
    for graph in (plain, folded):
        write_graph(graph, tmp_path / "graph.onnx")
        outputs.append(OnnxRuntimeBackend(tmp_path / "graph.onnx", "int8", 1).run(ROW)["scores"])
    assert outputs[0].max() > 0.2
    np.testing.assert_array_equal(*outputs)


def test_a_first_convolution_in_float_is_not_folded(quantiser):
    graph = quantiser.quantised(list(layers_by_input(quantiser.graph))[1:])
    assert first_kernel(fold_first_convolutions(graph)) == [3, 3]


def test_dim_calibration_pictures_clip_no_pixel(quantiser):
    first = next(iter(quantiser.roundings.values())).input
    assert (first.scale, first.zero_point) == (1, 0)


@pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)
def test_a_kernels_rounding_errors_do_not_add_up(scheme):
    cube = RANDOM.normal(0, 1, (16, 9, 32)).astype(np.float32)
    whole, scales = scheme.rounded(cube)
    errors = cube / scales - whole
    assert np.abs(errors.sum(axis=1)).max() <= 0.5001 and np.abs(errors).max() < 1
    assert np.abs(whole.astype(int)).max() == scheme.largest_weight


def test_a_block_that_adds_outliers_does_not_coarsen_the_maps_before_it(monkeypatch):
    graph = gs.Graph(inputs=[tiles := gs.Variable("tiles", np.float32)], opset=17)

    def convolution(name, x, gain=1):
        weight = np.float32(RANDOM.normal(0, 0.3, (8, 8, 1, 1)) * gain)
        output = gs.Variable(name, np.float32)
        return graph.layer(op="Conv", name=name, inputs=[x, weight], outputs=[output])[0]

    is_loud = np.arange(8) == 3
    (x,) = graph.layer(op="Relu", inputs=[tiles], outputs=[gs.Variable("input", np.float32)])
    skip = convolution("first", x)
    block = convolution("block", skip, np.where(is_loud, 100, 1)[:, None, None, None])
    (total,) = graph.layer(op="Add", inputs=[skip, block], outputs=[gs.Variable("sum", np.float32)])
    graph.outputs = [convolution("last", total, np.where(is_loud, 0.01, 1)[:, None, None])]
    row = {"tiles": RANDOM.normal(0, 1, (1, 8, 16, 16)).astype(np.float32)}
    exact = Interpreter(graph).run(row)["last"]

    def errors():
        """Of the equalised graph, and of that in INT8."""
        found = Quantiser(graph, gather_statistics(graph, [row]), SCHEMES["cpu"])
        graphs = found.graph, found.quantised(layers_by_input(found.graph))
        outputs = (Interpreter(each).run(row)["last"] for each in graphs)
        return [np.linalg.norm(output - exact) / np.linalg.norm(exact) for output in outputs]

    in_float, parted = errors()
    monkeypatch.setattr(smoothing, "_MOST_UNEVEN_GROWTH", np.inf)
    assert in_float < 1e-5 and parted < errors()[1] / 2
