"""The ONNX operators of opset 17 that the deployment forms trace to, in PyTorch.

A function's positional parameters are a node's inputs. Its keyword-only parameters are the
attributes that it honours, with ONNX's defaults; a `Literal` lists the values that it honours.
Anything else is refused, since ignoring it would compute another function than the device does.
"""

import math
from collections.abc import Callable
from functools import partial
from inspect import Parameter, signature
from typing import Any, Literal, get_args, get_origin

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import torch
from torch import Tensor
from torch.nn import functional as F

from edgecount.runtime.errors import EdgecountError

Operator = Callable[..., Tensor]
Ints = list[int] | tuple[int, ...]


class UnsupportedNodeError(EdgecountError):
    """An operator, an attribute or a value of one that the interpreter does not compute."""


def bind(node: gs.Node) -> Operator:
    """The function from the node's inputs, None for those left out, to its one output."""
    _require(node.op in _OPERATORS, "this operator")
    _require(len(node.outputs) == 1, "several outputs")
    parameters = signature(_OPERATORS[node.op]).parameters.values()
    honoured = {p.name: p.annotation for p in parameters if p.kind is Parameter.KEYWORD_ONLY}
    for name, value in node.attrs.items():
        _require(name in honoured, f"the attribute {name}")
        if get_origin(honoured[name]) is Literal:
            _require(value in get_args(honoured[name]), f"{name}={value}")
    return partial(_OPERATORS[node.op], **node.attrs)


def as_tensor(array: Any) -> Tensor:
    """FP16 values are held in FP32, in which a CPU computes far faster."""
    return torch.from_numpy(np.array(array, np.float32 if array.dtype == np.float16 else None))


def _require(is_honoured: bool, what: str) -> None:
    if not is_honoured:
        raise UnsupportedNodeError(f"the interpreter does not support {what}")


def _plain(function: Operator) -> Operator:
    """An operator without attributes. PyTorch's own functions have no signature to inspect."""
    return lambda *inputs: function(*inputs)


def _padding(x: Tensor, pads: Ints) -> tuple[int, int]:
    _require(x.dim() == 4, "windows of other than two dimensions")
    _require(list(pads[:2]) == list(pads[2:]), f"pads={pads}, which differ between the sides")
    return pads[0], pads[1]


def _conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: Literal["NOTSET"] = "NOTSET",
    dilations: Ints = (1, 1),
    group: int = 1,
    kernel_shape: Ints = (),  # It only repeats the weight's.
    pads: Ints = (0, 0, 0, 0),
    strides: Ints = (1, 1),
) -> Tensor:
    if x.dim() == 4 and list(pads[:2]) != list(pads[2:]):
        top, left, bottom, right = pads
        x = F.pad(x, (left, right, top, bottom))
        pads = (0, 0, 0, 0)
    return F.conv2d(x, weight, bias, strides, _padding(x, pads), dilations, group)


def _max_pool(
    x: Tensor,
    *,
    auto_pad: Literal["NOTSET"] = "NOTSET",
    ceil_mode: Literal[0] = 0,
    dilations: Ints = (1, 1),
    kernel_shape: Ints,
    pads: Ints = (0, 0, 0, 0),
    strides: Ints = (1, 1),
) -> Tensor:
    return F.max_pool2d(x, kernel_shape, strides, _padding(x, pads), dilations)


def _average_pool(
    x: Tensor,
    *,
    auto_pad: Literal["NOTSET"] = "NOTSET",
    ceil_mode: Literal[0] = 0,
    count_include_pad: int = 0,
    kernel_shape: Ints,
    pads: Ints = (0, 0, 0, 0),
    strides: Ints = (1, 1),
) -> Tensor:
    return F.avg_pool2d(x, kernel_shape, strides, _padding(x, pads), False, bool(count_include_pad))


def _resize(
    x: Tensor,
    _region: Tensor | None,
    scales: Tensor | None,
    sizes: Tensor | None = None,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,  # Only the cubic mode reads it.
    mode: Literal["nearest", "linear"] = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    _require(sizes is None, "sizes in place of scales")
    assert scales is not None
    factors, coordinates = scales.tolist(), coordinate_transformation_mode
    _require(len(factors) == 4 and factors[:2] == [1, 1], f"the scales {factors}")
    allowed = ("asymmetric",) if mode == "nearest" else ("half_pixel", "align_corners")
    _require(coordinates in allowed, f"coordinate_transformation_mode={coordinates} if {mode}")
    if mode == "nearest":
        _require(nearest_mode == "floor", f"nearest_mode={nearest_mode}")
        return F.interpolate(x, scale_factor=factors[2:])
    aligned = coordinates == "align_corners"
    return F.interpolate(x, scale_factor=factors[2:], mode="bilinear", align_corners=aligned)


def _gemm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    product = alpha * (x.T if transA else x) @ (weight.T if transB else weight)
    return product if bias is None else product + beta * bias


def _layer_norm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> Tensor:
    return F.layer_norm(x, x.shape[axis:], weight, bias, epsilon)


def _instance_norm(x: Tensor, weight: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return F.group_norm(x, len(weight), weight, bias, epsilon)


def _reduction(reduce: Operator) -> Operator:
    """Without axes, ONNX and PyTorch both reduce all of them."""
    return lambda x, *, axes=(), keepdims=1: reduce(x, axes, bool(keepdims))


def _reduce_sum(
    x: Tensor,
    axes: Tensor | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: Literal[0] = 0,
) -> Tensor:
    return x.sum([] if axes is None else axes.tolist(), bool(keepdims))


def _cast(x: Tensor, *, to: int) -> Tensor:
    return x.to(as_tensor(np.empty(0, onnx.helper.tensor_dtype_to_np_dtype(to))).dtype)


def _constant_of_shape(shape: Tensor, *, value: Any = None) -> Tensor:
    return (torch.zeros(1) if value is None else as_tensor(value.values))[0].expand(shape.tolist())


def _depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _require(mode == "CRD", f"mode={mode}")
    return F.pixel_shuffle(x, blocksize)


def _divide(x: Tensor, y: Tensor) -> Tensor:
    return torch.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc")


def _flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _reshape(x: Tensor, shape: Tensor, *, allowzero: Literal[0] = 0) -> Tensor:
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape.tolist())])


def _slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Any = None, steps: Any = None) -> Tensor:
    index = [slice(None)] * x.dim()
    for n, axis in enumerate(range(len(starts)) if axes is None else axes.tolist()):
        step = 1 if steps is None else int(steps[n])
        _require(step > 0, "a negative step")
        index[axis] = slice(int(starts[n]), int(ends[n]), step)
    return x[tuple(index)]


def _unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    return x.reshape(np.expand_dims(np.broadcast_to(0, x.shape), axes.tolist()).shape)


def _along(axis: int, x: Tensor, values: Tensor) -> Tensor:
    """One value, or one per index of the axis, in a shape that broadcasts."""
    return values.reshape(-1, *[1] * (x.dim() - 1 - axis % x.dim()))


def _quantise(x: Tensor, scale: Tensor, zero: Tensor, *, axis: int = 1) -> Tensor:
    limits = torch.iinfo(zero.dtype)
    levels = (x / _along(axis, x, scale)).round() + _along(axis, x, zero)
    return levels.clamp(limits.min, limits.max)


def _dequantise(x: Tensor, scale: Tensor, zero: Tensor, *, axis: int = 1) -> Tensor:
    return (x.float() - _along(axis, x, zero)) * _along(axis, x, scale)


_OPERATORS: dict[str, Operator] = {
    "Add": _plain(torch.add),
    "AveragePool": _average_pool,
    "Cast": _cast,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "ConstantOfShape": _constant_of_shape,
    "Conv": _conv,
    "DepthToSpace": _depth_to_space,
    "DequantizeLinear": _dequantise,
    "Div": _divide,
    "Equal": _plain(torch.eq),
    "Erf": _plain(torch.erf),
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),
    "Flatten": _flatten,
    "Gather": lambda x, index, *, axis=0: x[(slice(None),) * (axis % x.dim()) + (index,)],
    "Gemm": _gemm,
    "GreaterOrEqual": _plain(torch.ge),
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "MatMul": _plain(torch.matmul),
    "MaxPool": _max_pool,
    "Mul": _plain(torch.mul),
    "QuantizeLinear": _quantise,
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceSum": _reduce_sum,
    "Relu": _plain(torch.relu),
    "Reshape": _reshape,
    "Resize": _resize,
    "Shape": lambda x, *, start=0, end=None: torch.tensor(x.shape[start:end]),
    "Sigmoid": _plain(torch.sigmoid),
    "Slice": _slice,
    "Softmax": lambda x, *, axis=-1: x.softmax(axis),
    "Sqrt": _plain(torch.sqrt),
    "Sub": _plain(torch.sub),
    "Tile": lambda x, repeats: x.repeat(repeats.tolist()),
    "Transpose": lambda x, *, perm=None: x.permute(perm or list(range(x.dim()))[::-1]),
    "Unsqueeze": _unsqueeze,
    "Where": _plain(torch.where),
}
