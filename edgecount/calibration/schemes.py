"""The two kinds of INT8: TensorRT's, and ONNX Runtime's on a CPU."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecount.calibration.layers import Channels, Floats

_LEAST_SCALE = 1e-12


@dataclass(frozen=True)
class ScaleAndZeroPoint:
    """How a tensor is quantised: an 8-bit integer q stands for `scale * (q - zero_point)`."""

    scale: float
    zero_point: np.int8 | np.uint8


@dataclass(frozen=True)
class Scheme:
    symmetric: bool
    largest_weight: int
    quantises_outputs: bool
    """A convolution only runs in INT8 if it also writes INT8."""

    def scale_and_zero_point(self, channels: Channels) -> ScaleAndZeroPoint:
        low, high = float(channels.low.min()), float(channels.high.max())
        if self.symmetric:
            return ScaleAndZeroPoint(max(-low, high, _LEAST_SCALE) / 127, np.int8(0))
        scale = max(high - low, _LEAST_SCALE) / 255
        return ScaleAndZeroPoint(scale, np.uint8(round(-low / scale)))

    def weight_scales(self, cube: Floats) -> Floats:
        """(outputs,), for weights of shape (inputs, kernel positions, outputs)."""
        return np.maximum(np.abs(cube).max(axis=(0, 1)) / self.largest_weight, _LEAST_SCALE)

    def rounded(self, cube: Floats) -> tuple[NDArray[Any], Floats]:
        """The weights as integers, and each output's scale."""
        scales = self.weight_scales(cube)
        return _rounded_by_kernel(cube / scales).astype(np.int8), scales


def _rounded_by_kernel(cube: Floats) -> Floats:
    """So that each kernel's sum is off by half a step at most.

    Neighbouring pixels are alike, so the errors within a kernel would add up. The weights that lie
    nearest to half a step are rounded the other way, as in SQuant (Guo et al., 2022).
    """
    nearest = np.round(cube)
    errors = cube - nearest
    missing = np.round(errors.sum(axis=1, keepdims=True))
    direction = np.sign(missing)
    ranks = np.argsort(np.argsort(-direction * errors, axis=1), axis=1)
    return nearest + direction * (ranks < np.abs(missing))


SCHEMES = {
    # Without VNNI, x86 adds two products in 16 bits: 2 x 255 x 64 is the most that fits.
    "cpu": Scheme(symmetric=False, largest_weight=64, quantises_outputs=True),
    "gpu": Scheme(symmetric=True, largest_weight=127, quantises_outputs=False),
}
