"""Making an INT8 graph's first convolutions read several pixels as one.

A CPU's fast INT8 kernels take channels in fours, so on three channels the first convolution takes
up to half of a student's time. In memory, a row of pixels is also a row of a quarter as many with
12 channels. Read so, the same sums come out, with no copy.
"""

import numpy as np
import onnx_graphsurgeon as gs

from edgecount.calibration.layers import reads_raw_pixels

_PIXELS = 4
# A power of two, so that nothing is rounded.
_RESCALING = 256
_HALVING = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "group": 1}


def fold_first_convolutions(graph: gs.Graph) -> gs.Graph:
    """Changes a quantised graph that begins with two halving convolutions, the first in INT8.

    The first then writes two pixels as one, and the second reads them so. Tiles must be a multiple
    of four pixels wide. Any other graph is returned as it is.
    """
    chain = _first_nodes(graph)
    convolutions = [node for node in chain if node.op == "Conv"]
    halves = [all(node.attrs.get(k) == v for k, v in _HALVING.items()) for node in convolutions]
    if halves != [True, True]:
        return graph
    if not any(node.op == "QuantizeLinear" and reads_raw_pixels(node) for node in chain):
        return graph
    cast, transpose, quantise, dequantise, *_ = chain
    for node in chain[:-1]:
        node.outputs[0].shape = None
    shape = gs.Constant("tiles.folded.shape", np.array([0, 0, -1, 3 * _PIXELS], np.int64))
    folded = gs.Variable("tiles.folded", np.dtype(np.uint8))
    graph.nodes.append(gs.Node("Reshape", folded.name, {}, [cast.inputs[0], shape], [folded]))
    cast.outputs.clear()
    pixels = gs.Variable("tiles.dequantised", np.dtype(np.float32))
    inputs = [folded, *quantise.inputs[1:]]
    graph.nodes.append(gs.Node("DequantizeLinear", pixels.name, {}, inputs, [pixels]))
    transpose.inputs = [pixels]
    # After a Cast, or with a scale of 1, OpenVINO would run the convolution in float.
    for node in (quantise, dequantise):
        node.inputs[1].values = np.array(1 / _RESCALING, np.float32)
    weight_scales = _parts(convolutions[0].inputs[1])[1]
    weight_scales.values = weight_scales.values * np.float32(_RESCALING)
    _fold(convolutions[0], _PIXELS)
    _fold(convolutions[1], _PIXELS // 2)
    return graph.cleanup().toposort()


def _first_nodes(graph: gs.Graph) -> list[gs.Node]:
    """From the tiles to the second convolution, for as long as each tensor has one reader."""
    chain: list[gs.Node] = []
    tensor = graph.inputs[0]
    while len(tensor.outputs) == 1 and sum(node.op == "Conv" for node in chain) < 2:
        chain.append(tensor.outputs[0])
        tensor = chain[-1].outputs[0]
    return chain


def _fold(convolution: gs.Node, pixels_in: int) -> None:
    """It reads this many pixels as one, and writes half as many as one."""
    pixels_out = pixels_in // 2
    weight, *per_output = [part for given in convolution.inputs[1:] for part in _parts(given)]
    outputs, inputs, rows, columns = weight.values.shape
    # The two folded columns are the one to the left of the outputs, and their own.
    folded = np.zeros((pixels_out, outputs, pixels_in, inputs, rows, 2), weight.values.dtype)
    for pixel, column in np.ndindex(pixels_out, columns):
        folded_column, place = divmod(pixels_in + 2 * pixel + column - 1, pixels_in)
        folded[pixel, :, place, :, :, folded_column] = weight.values[..., column]
    weight.values = folded.reshape(pixels_out * outputs, pixels_in * inputs, rows, 2)
    for constant in per_output:
        constant.values = np.tile(constant.values, pixels_out)
    convolution.attrs.update(kernel_shape=[rows, 2], strides=[2, 1], pads=[1, 1, 1, 0])


def _parts(tensor: gs.Tensor) -> list[gs.Constant]:
    """Of a weight or a bias: itself, or else its integers, scales and zero points."""
    return [tensor] if isinstance(tensor, gs.Constant) else list(tensor.inputs[0].inputs)
