"""VLCounter as it is deployed: the same function, without the rows and maps that nothing reads."""

import torch
from torch import Tensor, nn

from edgecount.export.blocks import (
    DeploymentForm,
    Normalise,
    Scope,
    attention,
    by_head,
    constant,
    for_each_row,
    join_heads,
    linear,
    unpack_maps,
)
from edgecount.models.vlcounter.head import (
    Head,
    Stage,
    enlarge,
    lead_blur,
    lead_over,
    per_class,
    repeat_cells,
    to_window,
)
from edgecount.models.vlcounter.image_tower import GRID, Block, ImageTower
from edgecount.models.vlcounter.network import VLCounter
from edgecount.runtime.families.base import Pipeline
from edgecount.runtime.families.windows import WINDOW

_PATCHES = GRID * GRID
_MERGED = _PATCHES // 4


class DeployedVLCounter(DeploymentForm):
    @staticmethod
    def shortcuts(network: VLCounter) -> list[dict[str, int]]:
        """Late blocks add what a patch shows rather than where, so neighbours can share them."""
        blocks = network.config.blocks
        starts = sorted({blocks - 2, blocks - 4, blocks - 6} & set(range(1, blocks)))
        return [{"merge_from_block": start} for start in starts[::-1]]

    def __init__(
        self, network: VLCounter, pipeline: Pipeline, merge_from_block: int | None = None
    ) -> None:
        super().__init__()
        self.fp32_input = Normalise(pipeline)
        self.tower = _Tower(network.tower, merge_from_block or network.config.blocks)
        self.head = _Head(network.head)

    def forward(
        self, tiles: Tensor, text: Tensor, rivals: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """With `rivals`, this is the form that takes several classes."""
        features = self.tower(self.fp32_input(tiles), text)
        outputs: tuple[Tensor, ...] = self.head(*features, text, rivals)
        return outputs


class _Block(nn.Module):
    """Only the first `kept` tokens are updated; the rest and the prompts are keys and values."""

    def __init__(self, block: Block, kept: int, prompts: Tensor | None) -> None:
        super().__init__()
        self.block = block
        self._kept = kept
        self.prompts = None if prompts is None else constant(prompts)
        packed = block.attn
        self.query, self.key, self.value = unpack_maps(
            packed.in_proj_weight, packed.in_proj_bias, packed.heads
        )

    def forward(self, x: Tensor, shift: Tensor | None) -> Tensor:
        block = self.block
        seen = asking = block.ln_1(x)
        if self.prompts is not None:
            prompts = for_each_row(self.prompts, x) if shift is None else self.prompts + shift
            seen = torch.cat([seen, block.ln_1(prompts)], dim=1)
        if self._kept < int(x.shape[1]):
            x, asking = x[:, : self._kept], asking[:, : self._kept]
        parts = (self.query(asking), self.key(seen), self.value(seen))
        mixed = join_heads(attention(*(by_head(part, block.attn.heads) for part in parts)))
        x = x + block.attn.out_proj(mixed)
        return x + block.mlp(block.ln_2(x))


class _Tower(nn.Module):
    """Attention has no order, so the class token goes behind the patches."""

    def __init__(self, tower: ImageTower, merge_from: int) -> None:
        super().__init__()
        self._merge_from = merge_from
        self.tower = tower
        self.positions = constant(tower.positional_embedding[1:])
        self.class_token = constant(tower.ln_pre(tower.class_token())[None])
        prompts, last = tower.prompts, len(tower.blocks) - 1
        self.text_proj = prompts.text_proj if prompts else None
        self.blocks = nn.ModuleList(
            _Block(
                block,
                kept=(_MERGED if index >= merge_from else _PATCHES) + (index < last),
                prompts=prompts.prompt_proj(prompts.tokens[index]) if prompts else None,
            )
            for index, block in enumerate(tower.blocks)
            if isinstance(block, Block)
        )
        value, output = tower.value_block.value, tower.value_block.out_proj
        self.value_path = linear(
            (output.weight.double() @ value.weight.double()).float(), output(value.bias)
        )
        self.fp32_unit = Scope(_unit)

    def forward(self, pixels: Tensor, text: Tensor) -> tuple[Tensor, list[Tensor]]:
        tower = self.tower
        patches = (
            tower.conv1(pixels).reshape(-1, tower.conv1.out_channels, _PATCHES).transpose(1, 2)
        )
        x = tower.ln_pre(patches + self.positions)
        x = torch.cat([x, for_each_row(self.class_token, x)], dim=1)
        shift = None if self.text_proj is None else self.text_proj(text).unsqueeze(1)
        outputs = []
        for block in list(self.blocks)[: self._merge_from]:
            x = block(x, shift)
            outputs.append(x)
        if len(outputs) < len(self.blocks):
            outputs += self._merged_outputs(x, shift)
        x = outputs[-1]
        x = x + self.value_path(tower.value_block.ln_1(x))
        if tower.prompts is not None:
            x = tower.prompts.norm(x)
        skips = [self.fp32_unit(outputs[index][:, :_PATCHES]) for index in tower.skip_blocks()]
        return self.fp32_unit(tower.ln_post(x) @ tower.proj), skips

    def _merged_outputs(self, x: Tensor, shift: Tensor | None) -> list[Tensor]:
        """The late blocks work on the means of 2x2 patches; each patch gets its mean's change."""
        half, width = GRID // 2, int(x.shape[2])
        cells = x[:, :_PATCHES].reshape(-1, half, 2, half, 2, width)
        means = cells.mean(dim=(2, 4), keepdim=True)
        own = cells - means
        x = torch.cat([means.reshape(-1, _MERGED, width), x[:, _PATCHES:]], dim=1)
        outputs = []
        for block in list(self.blocks)[self._merge_from :]:
            x = block(x, shift)
            shared = x[:, :_MERGED].reshape(-1, half, 1, half, 1, width)
            outputs.append((own + shared).reshape(-1, _PATCHES, width))
        return outputs


class _Stage(nn.Module):
    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self.conv = stage.conv
        # A group holds up to 294,912 values, too many to sum in FP16.
        self.fp32_norm = nn.Sequential(stage.gn, nn.GELU())

    def forward(self, x: Tensor) -> Tensor:
        return self.fp32_norm(self.conv(x))


class _Similarity(nn.Module):
    def __init__(self, head: Head) -> None:
        super().__init__()
        self.v_proj, self.t_proj, self.lat = head.v_proj, head.t_proj, head.lat
        self.scale = Scope(_unit) if head.cosine else nn.Identity()

    def forward(self, patches: Tensor, *texts: Tensor) -> tuple[Tensor, ...]:
        """The projected patches as a grid, and each list of texts' maps (rows, 1, 24, 24)."""
        visual = self.v_proj(patches)
        seen = self.scale(visual).transpose(1, 2)
        maps = [self.scale(self.t_proj(each)) @ seen for each in texts]
        return _as_grid(visual), *(self.lat(each.reshape(-1, 1, GRID, GRID)) for each in maps)


class _Output(nn.Module):
    """The 1x1 convolution commutes with the enlargement, which then has one channel, not 64."""

    def __init__(self, head: Head) -> None:
        super().__init__()
        self.conv = head.output
        self.rectify = nn.ReLU() if head.rectified else nn.Identity()
        self.blur = constant(lead_blur())

    def forward(
        self, x: Tensor, counting_map: Tensor, text: Tensor, *rival_maps: Tensor
    ) -> tuple[Tensor, ...]:
        density = self.rectify(self.conv(x))
        if not rival_maps:
            return to_window(density).reshape(-1, WINDOW, WINDOW), counting_map.reshape(
                -1, GRID, GRID
            )
        lead = lead_over(counting_map, rival_maps[0], text.shape[0], self.blur)
        return per_class(density, text.shape[0]), per_class(counting_map, text.shape[0]), lead


class _Head(nn.Module):
    def __init__(self, head: Head) -> None:
        super().__init__()
        self.fp32_similarity = _Similarity(head)
        self.skips = nn.ModuleList(_Stage(s) for s in head.skips if isinstance(s, Stage))
        self.stages = nn.ModuleList(_Stage(s) for s in head.stages if isinstance(s, Stage))
        # A constant error of 1e-4 here would move a window's count by a quarter.
        self.fp32_output = _Output(head)

    def forward(
        self, patches: Tensor, skips: list[Tensor], text: Tensor, rivals: Tensor | None
    ) -> tuple[Tensor, ...]:
        texts = (text.unsqueeze(1),) if rivals is None else (text, rivals)
        visual, counting_map, *rival_maps = self.fp32_similarity(patches, *texts)

        def for_each_class(x: Tensor) -> Tensor:
            row = [int(size) for size in x.shape[1:]]
            if rivals is None:
                return x
            return x.unsqueeze(1).expand(x.shape[0], text.shape[1], *row).reshape(-1, *row)

        skips = skips[-len(self.skips) :]
        x = self.stages[0](torch.cat([for_each_class(visual), counting_map], dim=1))
        for index in range(1, len(self.stages)):
            x = enlarge(x, 2)
            if self.skips:
                skip = enlarge(self.skips[index - 1](_as_grid(skips[index - 1])), 2**index)
                x = x + for_each_class(skip) * repeat_cells(counting_map, 2**index)
            x = self.stages[index](x)
        outputs: tuple[Tensor, ...] = self.fp32_output(x, counting_map, text, *rival_maps)
        return outputs


def _unit(x: Tensor) -> Tensor:
    return x / (x * x).sum(dim=-1, keepdim=True).sqrt()


def _as_grid(tokens: Tensor) -> Tensor:
    return tokens.transpose(1, 2).reshape(-1, int(tokens.shape[2]), GRID, GRID)
