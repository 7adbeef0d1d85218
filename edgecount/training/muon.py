"""Muon (Jordan et al., 2024), in which a small network learns more from each step than in Adam."""

from typing import Any

import torch
from torch import Tensor

from edgecount.training.precision import cpu_has_bfloat16

_MOMENTUM = 0.95
# Of the quintic Newton-Schulz iteration, which drives every singular value to about 1.
_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5


class Muon(torch.optim.Optimizer):
    """For convolutions that a BatchNorm follows, which makes their length meaningless.

    So each keeps its length, and the learning rate is the share of it that one step moves.
    """

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self._move(weight, weight.grad, group["lr"])

    def _move(self, weight: Tensor, gradient: Tensor, rate: float) -> None:
        state = self.state[weight]
        if not state:
            state["momentum"] = torch.zeros_like(weight)
        momentum = state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
        direction = _orthogonalised(gradient.lerp(momentum, _MOMENTUM).flatten(1))
        length = weight.norm()
        direction *= rate * length / direction.norm().clamp(min=1e-12)
        weight -= direction.reshape(weight.shape)
        weight *= length / weight.norm()


def _orthogonalised(matrix: Tensor) -> Tensor:
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if is_tall else matrix
    x = x / x.norm().clamp(min=1e-12)
    if x.is_cpu and cpu_has_bfloat16():
        x = x.bfloat16()
    a, b, c = _COEFFICIENTS
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return (x.T if is_tall else x).float()
