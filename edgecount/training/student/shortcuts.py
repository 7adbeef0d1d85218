"""Ways to compute a student's layers that train faster on a CPU, and change no weight's meaning."""

from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgecount.models.student.network import Student, network_input
from edgecount.runtime.families.student import StudentPipeline


def take_shortcuts(network: Student) -> None:
    layers = [each for each in network.modules() if isinstance(each, nn.Conv2d | nn.BatchNorm2d)]
    for convolution, norm in pairwise(layers):
        if isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            convolution.forward = partial(_convolve, convolution, norm)  # type: ignore[method-assign]
            norm.forward = partial(_normalise, norm)  # type: ignore[method-assign]
            # The gradients of the 5 x 5 kernels would take a fifth of a step.
            if convolution.groups > 1 and convolution.kernel_size[0] > 3:
                convolution.requires_grad_(False)


def quick_input(tiles: Tensor) -> Tensor:
    """As `network_input`, but along whole rows: steps of three values are not vectorised."""
    black_and_white = tiles.new_tensor([0, 255]).view(1, 1, 2, 1).expand(-1, -1, -1, 3)
    black, white = network_input(black_and_white, StudentPipeline())[0, :, 1, 1:].T
    rows = F.pad(tiles.flatten(2), (3, 0, 1, 0)).float()
    columns = tiles.shape[2] + 1
    rows.mul_(((white - black) / 255).repeat(columns)).add_(black.repeat(columns))
    return rows.unflatten(2, (columns, 3)).permute(0, 3, 1, 2)


def _convolve(layer: nn.Conv2d, norm: nn.BatchNorm2d, x: Tensor) -> Tensor:
    """A norm that does not follow the batches is folded into the kernel, which saves two passes."""
    weight: Tensor = layer.weight
    bias = None
    if not norm.training:
        assert norm.running_mean is not None and norm.running_var is not None
        factors = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        weight = weight * factors[:, None, None, None]
        bias = norm.bias - norm.running_mean * factors
    if layer.groups == 1 or layer.stride[0] == 1:
        return F.conv2d(x, weight, bias, layer.stride, layer.padding, groups=layer.groups)
    # The gradients of a strided depthwise convolution are very slow in bfloat16.
    with torch.autocast("cpu", enabled=False):
        output = F.conv2d(x.float(), weight, bias, layer.stride, layer.padding, groups=layer.groups)
    return output.to(x.dtype)


def _normalise(norm: nn.BatchNorm2d, x: Tensor) -> Tensor:
    if norm.training:
        return type(norm).forward(norm, x)
    # The backbone's norms hold their activation.
    return norm.act(x) if hasattr(norm, "act") else x  # type: ignore[operator]
