"""SmoothQuant: moving outliers from activations into weights, which keeps a graph's function.

A few channels can be a hundred times as large as the rest, and one INT8 range for all of them would
round the rest to nothing. Each channel is divided by a factor, and its weights multiplied by it.

SmoothQuant (Xiao et al., 2023) sets one migration strength for a model; here each layer gets the
one with the least rounding noise. Between convolutions the factors fold into the weights on both
sides, as in cross-layer equalisation (Nagel et al., 2019).
"""

import numpy as np
import onnx_graphsurgeon as gs
from scipy.cluster.hierarchy import DisjointSet

from edgecount.calibration.layers import (
    Channels,
    Floats,
    Statistics,
    channel_wise_inputs,
    feature_maps,
    from_cube,
    is_layer,
    weight_cube,
)
from edgecount.calibration.schemes import Scheme

# SmoothQuant's migration strength, alpha: how much of the unevenness goes to the weights.
# At 1, quiet channels would have no room to grow.
_STRENGTHS = (0.0, 0.3, 0.45, 0.6, 0.75, 0.9)
# A residual block may widen a channel this many times as much as the median one, and share factors.
_MOST_UNEVEN_GROWTH = 3


def smoothing_factors(channels: Channels, layers: list[gs.Node], scheme: Scheme) -> Floats:
    """(channels,): those with the least rounding noise in the layers' outputs."""
    cubes = [weight_cube(layer) for layer in layers]
    largest = np.concatenate([np.abs(cube).max(axis=1) for cube in cubes], axis=1)
    energy = sum(np.square(cube).sum(axis=(1, 2)) for cube in cubes)
    positions = np.concatenate([np.full(cube.shape[2], cube.shape[1]) for cube in cubes])
    peak = _floored(channels.peak)
    variance = np.maximum(channels.mean_square - channels.mean**2, 0)

    def noise(factors: Floats) -> float:
        input_scale = scheme.scale_and_zero_point(channels.divided(factors)).scale
        from_inputs = input_scale**2 * (energy * factors**2).sum()
        scales = scheme.weight_scales((largest * factors[:, None])[:, None])
        return float(
            from_inputs + (variance / factors**2) @ (largest > 0) @ (positions * scales**2)
        )

    weight_peak = _floored(largest.max(axis=1))
    options = [np.ones_like(peak), *(peak**s / weight_peak ** (1 - s) for s in _STRENGTHS)]
    best: Floats = min(options, key=noise)
    return (best / np.median(best)).astype(np.float32)


def equalise_feature_maps(graph: gs.Graph, statistics: Statistics, scheme: Scheme) -> Statistics:
    """Smooth maps that only convolutions write and read, at no cost. Returns the new statistics."""
    statistics = statistics | _part_uneven_streams(graph, statistics)
    tensors = graph.tensors()
    for names in _streams(graph):
        ends = [node for name in names for node in tensors[name].outputs]
        readers = [node for node in ends if node.outputs[0].name not in names or is_layer(node)]
        if not readers or not all(node.op == "Conv" and is_layer(node) for node in readers):
            continue
        read = [statistics[node.inputs[0].name] for node in readers]
        fields = np.array([list(vars(channels).values()) for channels in read])
        joint = Channels(fields[:, 0].min(0), fields[:, 1].max(0), *fields[:, 2:].mean(0))
        factors = smoothing_factors(joint, readers, scheme)
        for node in readers:
            _set_weights(node, weight_cube(node) * factors[:, None, None])
        for name in names:
            statistics[name] = statistics[name].divided(factors)
            if (writer := tensors[name].inputs[0]).op == "Conv":
                _set_weights(writer, weight_cube(writer) / factors)
                if len(writer.inputs) > 2:
                    writer.inputs[2] = gs.Constant(
                        f"{name}.bias", writer.inputs[2].values / factors
                    )
    return statistics


def _part_uneven_streams(graph: gs.Graph, statistics: Statistics) -> Statistics:
    """Where a block adds outliers to a residual path, the maps before it need other factors.

    The skip connection then gets a depthwise convolution that only copies, and whose weights take
    up the difference. Returns the statistics of those copies.
    """
    maps = feature_maps(graph)
    copies = {}
    for add in [node for node in graph.nodes if node.op == "Add" and node.outputs[0].name in maps]:
        if [reader.op for reader in add.outputs[0].outputs] == ["Relu"]:
            # As in a ResNet, whose sum a GPU fuses with the convolution before it.
            continue
        after = statistics[add.outputs[0].name]
        for index, skip in enumerate(add.inputs):
            growth = _floored(after.peak) / _floored(statistics[skip.name].peak)
            if len(skip.outputs) == 1 or growth.max() <= _MOST_UNEVEN_GROWTH * np.median(growth):
                continue
            copy = gs.Variable(f"{skip.name}.skip", skip.dtype)
            ones = gs.Constant(f"{copy.name}.ones", np.ones((len(growth), 1, 1, 1), np.float32))
            graph.nodes.append(
                gs.Node("Conv", copy.name, {"group": len(growth)}, [skip, ones], [copy])
            )
            add.inputs[index] = copy
            copies[copy.name] = statistics[skip.name]
    graph.toposort()
    return copies


def _streams(graph: gs.Graph) -> list[list[str]]:
    """Feature maps that must share their factors, such as all along a residual path."""
    maps = feature_maps(graph)
    streams = DisjointSet(sorted(maps))
    for node in graph.nodes:
        if node.outputs[0].name in maps:
            for name in channel_wise_inputs(node):
                streams.merge(name, node.outputs[0].name)
    return [sorted(names) for names in streams.subsets()]


def _set_weights(layer: gs.Node, cube: Floats) -> None:
    # A new constant, since equal weights may share one.
    layer.inputs[1] = gs.Constant(f"{layer.name}.weight", from_cube(layer, cube))


def _floored(values: Floats) -> Floats:
    """A channel that was silent on the calibration pictures may speak on others."""
    return np.maximum(values, max(0.2 * float(values.mean()), 1e-12))
