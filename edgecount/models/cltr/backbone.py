"""ResNet with torchvision's key names and frozen BatchNorm, cut off at a chosen stride.

It is not torchvision's own, so that a Jetson with NVIDIA's torch alone has a PyTorch baseline.
"""

from torch import Tensor, nn
from torch.nn import functional as F


class ResidualBlock(nn.Module):
    """Two 3x3 convolutions, or a 1x1, 3x3, 1x1 bottleneck with four times the output width."""

    def __init__(self, channels_in: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.channels = 4 * width if bottleneck else width
        if bottleneck:
            shapes = [(channels_in, width, 1, 1), (width, width, 3, stride)]
            shapes.append((width, self.channels, 1, 1))
        else:
            shapes = [(channels_in, width, 3, stride), (width, width, 3, 1)]
        self.depth = len(shapes)
        for number, (inputs, outputs, kernel, step) in enumerate(shapes, 1):
            convolution = nn.Conv2d(inputs, outputs, kernel, step, kernel // 2, bias=False)
            self.add_module(f"conv{number}", convolution)
            self.add_module(f"bn{number}", nn.BatchNorm2d(outputs))
        self.downsample: nn.Module = nn.Identity()
        if stride != 1 or channels_in != self.channels:
            self.downsample = nn.Sequential(
                nn.Conv2d(channels_in, self.channels, 1, stride, bias=False),
                nn.BatchNorm2d(self.channels),
            )

    def forward(self, x: Tensor) -> Tensor:
        skip = self.downsample(x)
        for number in range(1, self.depth + 1):
            x = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(x))
            x = F.relu(x + skip if number == self.depth else x, inplace=True)
        return x


# Name: (bottleneck blocks, blocks per stage).
RESNETS = {
    "resnet18": (False, (2, 2, 2, 2)),
    "resnet34": (False, (3, 4, 6, 3)),
    "resnet50": (True, (3, 4, 6, 3)),
    "resnet101": (True, (3, 4, 23, 3)),
}
STAGES_AT_STRIDE = {8: 2, 16: 3, 32: 4}


class ResNet(nn.Module):
    def __init__(self, name: str, stride: int) -> None:
        super().__init__()
        bottleneck, depths = RESNETS[name]
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.channels = 64
        self.stages = STAGES_AT_STRIDE[stride]
        for stage, depth in enumerate(depths[: self.stages]):
            blocks = nn.Sequential()
            for index in range(depth):
                step = 2 if stage > 0 and index == 0 else 1
                block = ResidualBlock(self.channels, 64 << stage, step, bottleneck)
                self.channels = block.channels
                blocks.append(block)
            self.add_module(f"layer{stage + 1}", blocks)

    def train(self, mode: bool = True) -> "ResNet":
        """BatchNorm keeps its stored statistics in training too."""
        return super().train(False)

    def forward(self, pixels: Tensor) -> Tensor:
        """(batch, 3, side, side) -> (batch, channels, side / stride, side / stride)."""
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(pixels)), inplace=True), 3, 2, 1)
        for stage in range(1, self.stages + 1):
            x = getattr(self, f"layer{stage}")(x)
        return x
