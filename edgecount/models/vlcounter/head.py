"""From CLIP's patches and a text to a density map: LAT, and the decoder with SaSC."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgecount.models.vlcounter.image_tower import GRID, TEXT_WIDTH, TowerOutput, unit
from edgecount.runtime.families.vlcounter import gaussian_blur
from edgecount.runtime.families.windows import WINDOW

CHANNELS = 64
GROUPS = 8
# Classes compete by their counting maps, blurred with this deviation in cells.
_LEAD_BLUR = 1.0


class SeveralClasses(NamedTuple):
    """Each is (batch, classes, side, side)."""

    density: Tensor
    """At the last stage's resolution. Enlarged to the window, it is a `HeadOutput`'s."""
    counting_map: Tensor
    lead: Tensor


class HeadOutput(NamedTuple):
    density: Tensor
    """(batch, 384, 384): sums to 60 times the count. Values can be negative."""
    counting_map: Tensor
    """(batch, 24, 24)."""


def as_grid(tokens: Tensor) -> Tensor:
    """(batch, 576, channels) -> (batch, channels, 24, 24)."""
    return tokens.transpose(1, 2).unflatten(2, (GRID, GRID))


def enlarge(x: Tensor, factor: int) -> Tensor:
    return F.interpolate(x, scale_factor=factor, mode="bilinear", align_corners=True)


def to_window(x: Tensor) -> Tensor:
    return enlarge(x, WINDOW // int(x.shape[-1]))


def repeat_cells(x: Tensor, factor: int) -> Tensor:
    return F.interpolate(x, scale_factor=factor, mode="nearest")


def per_class(maps: Tensor, batch: int) -> Tensor:
    """(batch * classes, 1, side, side) -> (batch, classes, side, side)."""
    return maps.reshape(batch, -1, int(maps.shape[2]), int(maps.shape[3]))


def lead_blur() -> Tensor:
    return torch.from_numpy(gaussian_blur(_LEAD_BLUR))


def lead_over(maps: Tensor, rival_maps: Tensor, batch: int, blur: Tensor) -> Tensor:
    """(batch, classes, 24, 24): each smoothed counting map less the greatest of the rivals'."""
    own, rivals = (per_class(blur @ each @ blur.T, batch) for each in (maps, rival_maps))
    return own - rivals.amax(dim=1, keepdim=True)


class Stage(nn.Module):
    def __init__(self, channels_in: int, kernel: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels_in, CHANNELS, kernel, padding=kernel // 2)
        self.gn = nn.GroupNorm(GROUPS, CHANNELS)

    def forward(self, x: Tensor) -> Tensor:
        return F.gelu(self.gn(self.conv(x)))


class LearnableAffine(nn.Module):
    """LAT: a weight and a bias for each cell of the similarity map."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(1, 1, GRID, GRID))
        self.bias = nn.Parameter(torch.zeros(1, 1, GRID, GRID))

    def forward(self, similarity: Tensor) -> Tensor:
        return self.weight * similarity + self.bias


class Head(nn.Module):
    def __init__(
        self, width: int, lat: bool, sasc: bool, stages: int, cosine: bool, rectified: bool
    ) -> None:
        super().__init__()
        self.cosine = cosine
        self.rectified = rectified
        self.v_proj = nn.Linear(TEXT_WIDTH, CHANNELS)
        self.t_proj = nn.Linear(TEXT_WIDTH, CHANNELS)
        self.lat = LearnableAffine() if lat else nn.Identity()
        self.skips = nn.ModuleList(Stage(width, 1) for _ in range(stages - 1) if sasc)
        self.stages = nn.ModuleList(Stage(CHANNELS + (index == 0), 3) for index in range(stages))
        self.output = nn.Conv2d(CHANNELS, 1, 1)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                nn.init.normal_(layer.weight, std=0.01 if isinstance(layer, nn.Conv2d) else 0.02)
                nn.init.zeros_(layer.bias)

    def compare(self, patches: Tensor, text: Tensor) -> tuple[Tensor, Tensor]:
        """The projected patches (batch, 64, 24, 24) and the counting map (batch, 1, 24, 24)."""
        visual = self.v_proj(patches)
        sides = (visual, self.t_proj(text)[:, None])
        similarity = torch.mul(*(map(unit, sides) if self.cosine else sides)).sum(
            dim=-1, keepdim=True
        )
        return as_grid(visual), self.lat(as_grid(similarity))

    def decode(self, visual: Tensor, counting_map: Tensor, skips: Tensor) -> Tensor:
        """The last stage's features: (batch, 64, 192, 192) after four stages."""
        # A shorter decoder keeps the skips from the earliest blocks, which see shapes best.
        skips = skips[:, -len(self.skips) :]
        x = self.stages[0](torch.cat([visual, counting_map], dim=1))
        for index in range(1, len(self.stages)):
            x = enlarge(x, 2)
            if self.skips:
                # SaSC: encoder features join the decoder where the counting map lets them.
                skip = enlarge(self.skips[index - 1](as_grid(skips[:, index - 1])), 2**index)
                x = x + skip * repeat_cells(counting_map, 2**index)
            x = self.stages[index](x)
        return x

    def forward(self, features: TowerOutput, text: Tensor) -> HeadOutput:
        visual, counting_map = self.compare(features.patches, text)
        x = self.decode(visual, counting_map, features.skips)
        if self.rectified:
            density = to_window(F.relu(self.output(x)))
        else:
            density = self.output(to_window(x))
        return HeadOutput(density[:, 0].float(), counting_map[:, 0].float())

    def for_several(self, features: TowerOutput, text: Tensor, rivals: Tensor) -> SeveralClasses:
        """`text` is (batch, classes, 512) and `rivals` (batch, any, 512)."""
        batch, classes = text.shape[:2]
        patches, skips = (each.repeat_interleave(classes, dim=0) for each in features)
        visual, counting_map = self.compare(patches, text.flatten(0, 1))
        density = self.output(self.decode(visual, counting_map, skips))
        sides = (self.t_proj(rivals), self.v_proj(features.patches))
        keys, seen = map(unit, sides) if self.cosine else sides
        rival_maps = self.lat((keys @ seen.transpose(1, 2)).reshape(-1, 1, GRID, GRID))
        return SeveralClasses(
            per_class(F.relu(density) if self.rectified else density, batch).float(),
            per_class(counting_map, batch).float(),
            lead_over(counting_map.float(), rival_maps.float(), batch, lead_blur().to(text.device)),
        )
