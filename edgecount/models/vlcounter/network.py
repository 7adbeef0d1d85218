"""VLCounter (Kang et al., AAAI 2024): counts what a text names, as a density map."""

from typing import Annotated

import msgspec
from torch import Tensor, nn

from edgecount.models.vlcounter.head import Head, HeadOutput, SeveralClasses
from edgecount.models.vlcounter.image_tower import HEAD_SIZE, ImageTower, Prompts


class VLCounterConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The architecture. The defaults are the released model; all three switches off is VLBase."""

    spt: bool = True
    lat: bool = True
    sasc: bool = True
    prompt_tokens: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 10
    prompts_see_text: bool = True
    width: Annotated[int, msgspec.Meta(ge=HEAD_SIZE, le=8192, multiple_of=HEAD_SIZE)] = 768
    blocks: Annotated[int, msgspec.Meta(ge=1, le=256)] = 11
    """Standard blocks; CLIP's twelfth keeps only its value path."""
    stages: Annotated[int, msgspec.Meta(ge=2, le=4)] = 4
    """Of the decoder. Each one fewer halves the map's detail and quarters the cost of training."""
    cosine: bool = False
    """Compare patch and text by their cosine, as in the paper, not by their dot product."""
    rectified: bool = False
    """Clamp the density at zero, so that an empty background adds exactly nothing."""

    @property
    def tower_sees_text(self) -> bool:
        return self.spt and self.prompts_see_text


def new_head(config: VLCounterConfig) -> Head:
    return Head(
        config.width, config.lat, config.sasc, config.stages, config.cosine, config.rectified
    )


class VLCounter(nn.Module):
    """The text tower is not part of it: `edgecount.models.text` computes each class's t once."""

    def __init__(self, config: VLCounterConfig) -> None:
        super().__init__()
        self.config = config
        prompts = None
        if config.spt:
            prompts = Prompts(
                config.width, config.blocks, config.prompt_tokens, config.prompts_see_text
            )
        self.tower = ImageTower(config.width, config.blocks, prompts)
        self.head = new_head(config)

    def forward(
        self, pixels: Tensor, text: Tensor, rivals: Tensor | None = None
    ) -> HeadOutput | SeveralClasses:
        """pixels is normalised RGB (batch, 3, 384, 384), text the embeddings t (batch, 512).

        With `rivals`, `text` has a second axis of classes, which share one run of the tower.
        """
        if rivals is None:
            return self.head(self.tower(pixels, text), text)
        assert not self.config.tower_sees_text
        return self.head.for_several(self.tower(pixels, text[:, 0]), text, rivals)
