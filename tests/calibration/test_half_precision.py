import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest

from edgecount import Counter
from edgecount.calibration import headroom
from edgecount.calibration.half_precision import to_fp16
from edgecount.calibration.interpreter import Interpreter
from edgecount.export.graphs import write_graph
from edgecount.models.checkpoint import load_checkpoint, save_checkpoint
from edgecount.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.parity import self_check
from edgecount.runtime.errors import NonFiniteError
from edgecount.runtime.images import read_picture
from edgecount.runtime.predictor import Predictor


def parsed(constants, nodes):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[N,1] tiles) => (float[N,1] y)'
        f"<{constants}> {{ {nodes} }}"
    )
    return gs.import_onnx(onnx.shape_inference.infer_shapes(model))


def audited(graph, inputs):
    peaks = headroom.Peaks(ordinary=headroom.tensor_peaks(graph, [inputs]), harsh={})
    return headroom.keep_unsafe_nodes_in_fp32(graph, peaks)


def audited_with_harsh_tiles(constants, nodes):
    """`x` is the tile's brightness, which is 128 in the one ordinary row."""
    graph = parsed(constants, f"x = Cast<to=1>(tiles) {nodes} y = Sigmoid(b)")
    row = {"tiles": np.uint8([[128]])}
    return headroom.keep_unsafe_nodes_in_fp32(graph, headroom.audited_peaks(graph, [row], row))


def test_casts_stand_only_where_the_type_changes():
    graph = parsed(
        "float[1] small = {2.0}, float[1] huge = {1e6}",
        """[half] a = Mul(tiles, small)
           ["/fp32_norm/square"] b = Mul(a, a)
           ["/fp32_norm/root"] c = Sqrt(b)
           [too_large] d = Div(c, huge)
           [half_again] e = Relu(d)
           [last] y = Relu(e)""",
    )
    assert audited(graph, {"tiles": np.float32([[1000]])}) == ["too_large"]
    operators = " ".join(node.op for node in to_fp16(graph).nodes)
    assert operators == "Cast Mul Cast Mul Sqrt Div Cast Relu Cast Relu"


@pytest.mark.parametrize(
    ("level", "gain", "is_unsafe"),
    [(0, 32, False), (0, 33, True), (255, 32, False), (255, 33, True)],
)
def test_white_and_black_tiles_need_the_full_headroom(level, gain, is_unsafe):
    """The tile furthest from `level` gives 255 times the gain; 65504 / 8 is 255 times 32.1."""
    marked = audited_with_harsh_tiles(
        f"float[1] level = {{{level}.0}}, float[1] gain = {{{gain}.0}}",
        "a = Sub(x, level) [amplify] b = Mul(a, gain)",
    )
    assert ("amplify" in marked) == is_unsafe


def test_a_harsh_tile_hides_no_underflow():
    marked = audited_with_harsh_tiles(
        "float[1] level = {127.9}, float[1] gain = {0.001}",
        "a = Sub(x, level) [damp] b = Mul(a, gain)",
    )
    assert "damp" in marked


@pytest.mark.parametrize("value", [300.0, 1e-4 * 2**0.5])
def test_the_audit_mends_what_onnx_runtime_hides(tmp_path, value):
    graph = parsed(
        f"float[1] k = {{{value}}}", "[up] a = Mul(tiles, k) [down] b = Div(a, k) [out] y = Relu(b)"
    )
    inputs = {"tiles": np.float32([[value]])}
    write_graph(to_fp16(graph), tmp_path / "plain.onnx")
    hidden = OnnxRuntimeBackend(tmp_path / "plain.onnx", "fp16", 1).run(inputs)["y"]
    assert hidden == pytest.approx(value, rel=1e-3)
    if value > 1:
        with pytest.raises(NonFiniteError):
            Interpreter(to_fp16(graph)).run(inputs)
    else:
        assert Interpreter(to_fp16(graph)).run(inputs)["y"] == 0
    assert {"up", "down"} <= set(audited(graph, inputs))
    assert Interpreter(to_fp16(graph)).run(inputs)["y"] == pytest.approx(value, rel=1e-3)


@pytest.mark.parametrize("name", ["crowd", "small", "competing"])
def test_the_interpreter_computes_what_pytorch_does(request, name):
    bundle = Bundle.open(request.getfixturevalue(name))
    interpreter = Interpreter(gs.import_onnx(onnx.load(bundle.path / "model.fp32.onnx")))
    interpreter.max_batch = 2
    assert self_check(interpreter, bundle, bundle.manifest.graphs[0])


def test_a_checkpoint_that_overflows_plain_fp16_counts_the_same(
    edgecount, crowd, photo, tmp_path, monkeypatch
):
    checkpoint = load_checkpoint("crowd")
    weights = checkpoint.network.state_dict()
    # The same function, since ReLU lets a factor through.
    for name, factor in (("bn1.weight", 3e4), ("bn1.bias", 3e4), ("conv2.weight", 1 / 3e4)):
        weights[f"backbone.layer2.0.{name}"] *= factor
    save_checkpoint(scaled := tmp_path / "scaled.safetensors", checkpoint.description, weights, {})
    arguments = ("export", scaled, "--precision", "fp16", "--output", tmp_path / "safe")

    assert "lack the range for FP16" in edgecount(*arguments).out
    bundle = Bundle.open(tmp_path / "safe")
    rounding = Interpreter(gs.import_onnx(onnx.load(bundle.path / "model.fp16.onnx")), "fp16")
    with Counter(crowd) as counter:
        expected = counter.count(photo).count
    predictor = Predictor(bundle.manifest.pipeline, bundle.manifest.classes, rounding)
    assert next(predictor.count(read_picture(photo))).count == expected > 0

    monkeypatch.setattr(headroom, "LARGEST_SAFE", np.inf)
    monkeypatch.setattr(headroom, "SMALLEST_SAFE", 0)
    edgecount(*arguments).assert_refused("nothing was written", "NaN or infinity")


@pytest.mark.parametrize("absorb", ["Relu(a)", "Sigmoid(a)", "Softmax<axis=0>(a)", "Div(k, a)"])
def test_an_infinity_is_an_error_even_if_a_later_node_absorbs_it(absorb):
    graph = parsed("float[1] k = {-300.0}", f"a = Mul(tiles, k) b = {absorb} y = Relu(b)")
    inputs = {"tiles": np.float32([[300], [0.01]])}
    Interpreter(graph).run_batch(inputs)
    with pytest.raises(NonFiniteError, match="in 'a'"):
        Interpreter(to_fp16(graph)).run_batch(inputs)


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
def test_a_weight_that_overflows_is_an_error():
    graph = parsed("float[1] k = {1e6}", "a = Div(tiles, k) y = Relu(a)")
    with pytest.raises(NonFiniteError, match=r"in 'k\.float16'"):
        Interpreter(to_fp16(graph)).run({"tiles": np.float32([[300]])})


def test_cltrs_first_attention_has_headroom_on_noise_with_its_products_in_fp16(cltr_bundle):
    graph = gs.import_onnx(onnx.load(cltr_bundle / "model.fp16.onnx"))
    tiles = 255 * np.random.default_rng(1).integers(2, size=(1, 256, 256, 3), dtype=np.uint8)
    peaks = headroom.tensor_peaks(graph, [{"tiles": tiles, "padding": np.int32([[0, 0]])}])
    limit = np.finfo(np.float16).max / 8
    too_large = [node for node in graph.nodes if peaks.get(node.outputs[0].name, 0) > limit]
    assert [(node.op, node.outputs[0].dtype) for node in too_large] == [("Mul", np.float32)]
    products = [node for node in graph.nodes if node.op == "MatMul" and "/encoder.0/" in node.name]
    assert {node.outputs[0].dtype for node in products} == {np.dtype(np.float16)}
