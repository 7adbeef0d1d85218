"""The student: the first stages of MobileNetV4, and a top-down neck to maps of the objects."""

import math
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from torch import Tensor, nn
from torch.nn import functional as F

from edgecount.models.layers import normalise
from edgecount.runtime.families.base import Pipeline

_STAGE_WIDTHS = (64, 96, 128)
"""At strides 8, 16 and 32."""
# At first every cell holds about as much as in an average street scene.
_FIRST_LOGIT = -6.0
_USUAL_SIZE_PX = 16


class StudentConfig(msgspec.Struct, frozen=True):
    classes: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)] = ("people",)
    backbone: Literal["mobilenetv4_conv_small"] = "mobilenetv4_conv_small"
    width: int = 48
    """Of the neck."""
    working_height: Annotated[int, msgspec.Meta(gt=0)] | None = None
    """A site's student scales every frame to this many rows."""
    coarse_blocks: Literal[3, 6] = 3
    """At stride 32."""
    finds_objects: bool = False
    """It gives scores and sizes besides the density."""
    unsized: tuple[str, ...] = ()
    """The classes whose labels, in all of its training, said nothing about sizes."""
    taught: tuple[tuple[float, float], ...] = ()
    """A site's student has, for each class, the fewest and the most objects in a training frame."""
    needs_colour: bool = False
    """A site's student that was taught no grey frame."""


class Maps(NamedTuple):
    """Each is (batch, classes, rows / 4, columns / 4)."""

    density: Tensor
    """Logits, whose sigmoid is objects per cell."""
    scores: Tensor | None = None
    """Logits. At a local peak, the sigmoid is the chance that an object is there."""
    log_sizes: Tensor | None = None
    """The natural logarithm of an object's size in pixels."""

    def as_outputs(self) -> dict[str, Tensor]:
        """As the deployed graph gives them."""
        outputs = {"density": self.density.float().sigmoid()}
        if self.scores is not None and self.log_sizes is not None:
            outputs["scores"] = self.scores.float().sigmoid()
            outputs["log_sizes"] = self.log_sizes.float()
        return outputs


class Student(nn.Module):
    def __init__(self, config: StudentConfig) -> None:
        # It takes a second to import, which the other families need not wait for.
        import timm

        super().__init__()
        self.config = config
        whole: Any = timm.create_model(config.backbone)
        whole.conv_stem.padding = (0, 0)
        stages = [*whole.blocks[:3], whole.blocks[3][: config.coarse_blocks]]
        self.backbone: Any = nn.ModuleDict(
            {"conv_stem": whole.conv_stem, "bn1": whole.bn1, "blocks": nn.Sequential(*stages)}
        )
        fine, middle, coarse = _STAGE_WIDTHS
        self.from_coarse = _convolution(coarse, middle, 1)
        self.from_middle = _convolution(middle, fine, 3)
        self.from_fine = _convolution(fine, config.width, 3)
        self.output = _head(config, _FIRST_LOGIT)
        if config.finds_objects:
            self.scores = _head(config, _FIRST_LOGIT)
            self.sizes = _head(config, math.log(_USUAL_SIZE_PX))

    def knows(self, classes: tuple[str, ...]) -> bool:
        return set(classes) <= set(self.config.classes)

    def edges(self, pixels: Tensor) -> Tensor:
        """From what `network_input` gives to (batch, 32, rows / 4, columns / 4)."""
        backbone = self.backbone
        return backbone.blocks[0](backbone.bn1(backbone.conv_stem(pixels)))

    def features(self, edges: Tensor) -> Tensor:
        """(batch, width, rows / 8, columns / 8)."""
        blocks = self.backbone.blocks
        fine = blocks[1](edges)
        middle = blocks[2](fine)
        x = self.from_coarse(blocks[3](middle))
        x = self.from_middle(middle + F.interpolate(x, scale_factor=2))
        return self.from_fine(fine + F.interpolate(x, scale_factor=2))

    def heads(self) -> list[nn.Conv2d]:
        """In the order of `Maps`."""
        if self.config.finds_objects:
            return [self.output, self.scores, self.sizes]
        return [self.output]

    def maps(self, features: Tensor) -> Maps:
        return Maps(*(to_cells(head(features)) for head in self.heads()))

    def forward(self, pixels: Tensor) -> Maps:
        return self.maps(self.features(self.edges(pixels)))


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


def _head(config: StudentConfig, first_value: float) -> nn.Conv2d:
    head = nn.Conv2d(config.width, 4 * len(config.classes), 1)
    nn.init.normal_(head.weight, std=0.01)
    assert head.bias is not None
    nn.init.constant_(head.bias, first_value)
    return head
