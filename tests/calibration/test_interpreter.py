"""Each operator against ONNX Runtime, and the refusal of what the interpreter would get wrong."""

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import onnxruntime
import pytest

from edgecount.calibration import operators
from edgecount.calibration.interpreter import Interpreter
from edgecount.calibration.operators import UnsupportedNodeError

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.normal(0, 1, shape).astype(np.float32)


def ints(*values):
    return np.int64(values)


X = floats(2, 4, 7, 6)
TWICE, SCALES = np.float32([1, 1, 2, 2]), np.float32([0.1, 0.2, 0.3, 0.4])
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 0]}
NEAREST = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
ALIGNED = {"coordinate_transformation_mode": "align_corners", "mode": "linear"}

COMPUTED = [
    *((op, {}, [X, floats(6)]) for op in ("Add", "Sub", "Mul", "Div", "GreaterOrEqual")),
    *((op, {}, [X]) for op in ("Erf", "Relu", "Sigmoid", "Softmax", "Shape", "Transpose")),
    *((op, {}, [X]) for op in ("Flatten", "ReduceMax", "ReduceMean", "ReduceSum")),
    ("AveragePool", {"kernel_shape": [2, 2]}, [X]),
    ("AveragePool", WINDOW, [X]),
    ("AveragePool", WINDOW | {"count_include_pad": 1}, [X]),
    ("Cast", {"to": onnx.TensorProto.INT32}, [X * 9]),
    ("Concat", {"axis": -2}, [X, X + 1]),
    ("ConstantOfShape", {}, [ints(2, 3)]),
    ("ConstantOfShape", {"value": gs.Constant("value", ints(5))}, [ints(2, 3)]),
    ("Conv", {}, [X, floats(5, 4, 3, 3)]),
    ("Conv", WINDOW, [X, floats(5, 4, 3, 2), floats(5)]),
    ("Conv", {"group": 2}, [X, floats(6, 2, 3, 3)]),
    ("Conv", {"pads": [2, 0, 1, 3]}, [X, floats(5, 4, 3, 3)]),
    ("Conv", {"group": 4, "dilations": [2, 1], "pads": [2, 1, 2, 1]}, [X, floats(4, 1, 3, 3)]),
    ("DepthToSpace", {"blocksize": 2, "mode": "CRD"}, [floats(2, 8, 3, 5)]),
    ("DequantizeLinear", {}, [np.int8(X * 20), SCALES, np.int8([0, 1, 2, 3])]),
    ("DequantizeLinear", {"axis": 0}, [np.int8(X * 20), SCALES[:2], np.int8([0, 0])]),
    ("Div", {}, [ints(7, -7), ints(2, 2)]),
    ("Equal", {}, [ints(1, 2), ints(1, 3)]),
    ("Expand", {}, [floats(3, 1), ints(2, 1, 4)]),
    *(("Flatten", {"axis": axis}, [X]) for axis in (0, 2, -1)),
    ("Gather", {"axis": 2}, [X, ints(3, -1)]),
    ("Gather", {}, [X, np.array(1)]),
    ("Gemm", {"transB": 1}, [floats(2, 3), floats(4, 3), floats(4)]),
    ("Gemm", {"transA": 1, "alpha": 2.0, "beta": 0.5}, [floats(3, 2), floats(3, 4), floats(4)]),
    ("InstanceNormalization", {"epsilon": 0.5}, [X, floats(4), floats(4)]),
    ("LayerNormalization", {}, [X, floats(6)]),
    ("LayerNormalization", {"axis": 2, "epsilon": 0.5}, [X, floats(7, 6), floats(7, 6)]),
    ("MatMul", {}, [X, floats(6, 3)]),
    ("MaxPool", {"kernel_shape": [2, 2]}, [X]),
    ("MaxPool", WINDOW | {"dilations": [1, 2]}, [X]),
    ("QuantizeLinear", {}, [X * 20, SCALES, np.uint8([0, 9, 128, 255])]),
    ("ReduceMax", {"axes": [1, -1], "keepdims": 0}, [X]),
    ("ReduceMean", {"axes": [2]}, [X]),
    ("ReduceSum", {"keepdims": 0}, [X, ints(1)]),
    ("Reshape", {}, [X, ints(0, -1, 3)]),
    ("Resize", NEAREST, [X, None, TWICE]),
    ("Resize", ALIGNED, [X, None, TWICE]),
    ("Resize", {"mode": "linear"}, [X, None, TWICE]),
    ("Shape", {"start": 1, "end": -1}, [X]),
    ("Slice", {}, [X, ints(1), ints(2)]),
    ("Slice", {}, [X, ints(1, 0), ints(99, -1), ints(2, -1), ints(2, 1)]),
    ("Softmax", {"axis": 1}, [X]),
    ("Sqrt", {}, [X * X]),
    ("Tile", {}, [X, ints(2, 1, 3, 1)]),
    ("Transpose", {"perm": [0, 2, 3, 1]}, [X]),
    ("Unsqueeze", {}, [X, ints(-1, 1)]),
    ("Where", {}, [X > 0, X, floats(6)]),
]
REFUSED = [
    ("AveragePool", WINDOW | {"ceil_mode": 1}, [X], "ceil_mode=1"),
    ("Conv", {"auto_pad": "SAME_UPPER"}, [X, floats(5, 4, 3, 3)], "auto_pad=SAME_UPPER"),
    ("MaxPool", WINDOW | {"pads": [0, 0, 1, 1]}, [X], "differ between the sides"),
    ("Conv", {}, [X[0], floats(5, 7, 3)], "two dimensions"),
    ("DepthToSpace", {"blocksize": 2}, [X], "mode=DCR"),
    ("LayerNormalization", {"stash_type": 10}, [X, floats(6)], "stash_type=10"),
    ("MaxPool", WINDOW | {"ceil_mode": 1}, [X], "ceil_mode=1"),
    ("ReduceSum", {"noop_with_empty_axes": 1}, [X], "noop_with_empty_axes=1"),
    ("Reshape", {"allowzero": 1}, [X, ints(-1)], "allowzero=1"),
    ("Resize", {}, [X, None, TWICE], "half_pixel if nearest"),
    ("Resize", NEAREST | {"mode": "linear"}, [X, None, TWICE], "asymmetric if linear"),
    ("Resize", NEAREST | {"nearest_mode": "ceil"}, [X, None, TWICE], "nearest_mode=ceil"),
    ("Resize", {"mode": "cubic"}, [X, None, TWICE], "mode=cubic"),
    ("Resize", NEAREST, [X, None, TWICE * 2], "the scales"),
    ("Resize", NEAREST, [X, None, None, ints(2, 4, 9, 9)], "sizes"),
    ("Slice", {}, [X, ints(-1), ints(0), ints(2), ints(-1)], "negative step"),
    ("Tanh", {}, [X], "this operator"),
]


def one_node(op, attributes, arrays):
    """The graph, and its inputs by name."""
    given = {f"input{n}": array for n, array in enumerate(arrays) if array is not None}
    variables = {name: gs.Variable(name, a.dtype, a.shape) for name, a in given.items()}
    inputs = [variables.get(f"input{n}", gs.Variable.empty()) for n in range(len(arrays))]
    node = gs.Node(op, "the node", attributes, inputs, [gs.Variable("y")])
    return gs.Graph([node], list(variables.values()), list(node.outputs), opset=17), given


def operator_name(value):
    return value if isinstance(value, str) else ""


@pytest.mark.parametrize(("op", "attributes", "arrays"), COMPUTED, ids=operator_name)
def test_an_operator_computes_what_onnx_runtime_does(op, attributes, arrays):
    graph, inputs = one_node(op, attributes, arrays)
    model = gs.export_onnx(graph, do_type_check=False, ir_version=8)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    actual = Interpreter(gs.import_onnx(model)).run_batch(inputs)["y"]
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("op", operators._OPERATORS)
def test_every_operator_is_compared_and_refuses_an_unknown_attribute(op):
    attributes, arrays = next(case[1:] for case in COMPUTED if case[0] == op)
    graph, inputs = one_node(op, attributes | {"novel": 1}, arrays)
    with pytest.raises(UnsupportedNodeError, match=f"{op} 'the node'.* the attribute novel"):
        Interpreter(graph).run_batch(inputs)


@pytest.mark.parametrize(("op", "attributes", "arrays", "words"), REFUSED, ids=operator_name)
def test_what_would_be_computed_wrongly_is_refused(op, attributes, arrays, words):
    graph, inputs = one_node(op, attributes, arrays)
    with pytest.raises(UnsupportedNodeError, match=words):
        Interpreter(graph).run_batch(inputs)
