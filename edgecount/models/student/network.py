"""The student: the first stages of MobileNetV4, and a top-down neck to a density map."""

from typing import Annotated, Any, Literal

import msgspec
from torch import Tensor, nn
from torch.nn import functional as F

from edgecount.models.layers import normalise
from edgecount.runtime.families.base import Pipeline

_STAGE_WIDTHS = (64, 96, 128)
"""At strides 8, 16 and 32."""
# More would see further than the pipeline's windows overlap.
_COARSE_BLOCKS = 3
# At first every cell holds about as much as in an average street scene.
_FIRST_LOGIT = -6.0


class StudentConfig(msgspec.Struct, frozen=True):
    classes: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)] = ("people",)
    backbone: Literal["mobilenetv4_conv_small"] = "mobilenetv4_conv_small"
    width: int = 48
    """Of the neck."""
    working_height: Annotated[int, msgspec.Meta(gt=0)] | None = None
    """A site's student scales every frame to this many rows."""


class Student(nn.Module):
    def __init__(self, config: StudentConfig) -> None:
        # It takes a second to import, which the other families need not wait for.
        import timm

        super().__init__()
        self.config = config
        whole: Any = timm.create_model(config.backbone)
        whole.conv_stem.padding = (0, 0)
        stages = [*whole.blocks[:3], whole.blocks[3][:_COARSE_BLOCKS]]
        self.backbone: Any = nn.ModuleDict(
            {"conv_stem": whole.conv_stem, "bn1": whole.bn1, "blocks": nn.Sequential(*stages)}
        )
        fine, middle, coarse = _STAGE_WIDTHS
        self.from_coarse = _convolution(coarse, middle, 1)
        self.from_middle = _convolution(middle, fine, 3)
        self.from_fine = _convolution(fine, config.width, 3)
        self.output = nn.Conv2d(config.width, 4 * len(config.classes), 1)
        nn.init.normal_(self.output.weight, std=0.01)
        assert self.output.bias is not None
        nn.init.constant_(self.output.bias, _FIRST_LOGIT)

    def features(self, pixels: Tensor) -> Tensor:
        """From what `network_input` gives to (batch, width, rows / 8, columns / 8)."""
        backbone = self.backbone
        fine = backbone.blocks[1](backbone.blocks[0](backbone.bn1(backbone.conv_stem(pixels))))
        middle = backbone.blocks[2](fine)
        x = self.from_coarse(backbone.blocks[3](middle))
        x = self.from_middle(middle + F.interpolate(x, scale_factor=2))
        return self.from_fine(fine + F.interpolate(x, scale_factor=2))

    def forward(self, pixels: Tensor) -> Tensor:
        """Logits (batch, classes, rows / 4, columns / 4), whose sigmoid is objects per cell."""
        return to_cells(self.output(self.features(pixels)))


def network_input(tiles: Tensor, pipeline: Pipeline) -> Tensor:
    """uint8 RGB (batch, rows, columns, 3) -> float32 (batch, 3, rows + 1, columns + 1).

    The first convolution's padding is black, so that export can fold the normalisation into it.
    """
    return normalise(F.pad(tiles, (0, 0, 1, 0, 1, 0)), pipeline.mean, pipeline.std)


def to_cells(logits: Tensor) -> Tensor:
    """Four channels for each class at stride 8 -> one at stride 4."""
    return F.pixel_shuffle(logits, 2)


def _convolution(channels_in: int, channels_out: int, kernel: int) -> nn.Sequential:
    convolution = nn.Conv2d(channels_in, channels_out, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(channels_out), nn.ReLU())
