"""Training a skip's 1x1 convolution as if CLIP's features were uncorrelated.

A few directions hold most of those features' variance, and gradient descent would spend its steps
on them. The result folds back into an ordinary convolution.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgecount.models.vlcounter.head import CHANNELS

# Added to each direction's variance, in units of the mean, so that the faintest are not blown up.
_DAMPING = 1.0
_DROPOUT = 0.15


class WhitenedConvolution(nn.Module):
    mean: Tensor
    whitening: Tensor

    def __init__(self, features: Tensor) -> None:
        """`features` is a sample of the input, (n, channels)."""
        super().__init__()
        variances, directions = torch.linalg.eigh(features.T.cov())
        gains = (variances + _DAMPING * variances.mean()).rsqrt()
        self.register_buffer("mean", features.mean(dim=0))
        self.register_buffer("whitening", directions * gains @ directions.T)
        self.weight = nn.Parameter(0.03 * torch.randn(CHANNELS, features.shape[1]))
        self.bias = nn.Parameter(torch.zeros(CHANNELS))

    def folded(self) -> dict[str, Tensor]:
        weight = self.weight @ self.whitening
        return {"weight": weight[:, :, None, None], "bias": self.bias - weight @ self.mean}

    def forward(self, x: Tensor) -> Tensor:
        x = F.dropout2d(x - self.mean[:, None, None], _DROPOUT, self.training)
        return F.conv2d(x, (self.weight @ self.whitening)[:, :, None, None], self.bias)
