"""CLTR's checkpoint layout, and its plain network seen as the deployed graph."""

from typing import Any

import torch
from torch import Tensor

from edgecount.models.cltr.backbone import RESNETS, STAGES_AT_STRIDE
from edgecount.models.cltr.network import HEAD_CHANNEL, Cltr, CltrConfig
from edgecount.models.family import Family, Weights, count_numbered, renamed
from edgecount.models.layers import normalise
from edgecount.runtime.families.base import Pipeline
from edgecount.runtime.families.cltr import AUTHORS_THRESHOLD, PROTOCOLS, CltrPipeline

_OUR_PREFIXES = {
    "backbone.0.body.": "backbone.",
    "transformer.encoder.layers.": "encoder.",
    "transformer.decoder.": "decoder.",
    "bbox_embed.": "point_embed.",
}


def normalise_padded(tiles: Tensor, padding: Tensor, pipeline: Pipeline) -> Tensor:
    """Normalise uint8 tiles, then zero the rows above and columns left of the picture."""
    return normalise(tiles, pipeline.mean, pipeline.std) * picture_mask(padding, pipeline.tile)


def picture_mask(padding: Tensor, side: int) -> Tensor:
    """(batch, 1, side, side): 0 in the padding and 1 elsewhere."""
    index = torch.arange(side, dtype=padding.dtype, device=padding.device)
    rows = (index >= padding[:, :1]).float()
    columns = (index >= padding[:, 1:]).float()
    return rows[:, None, :, None] * columns[:, None, None, :]


class CltrFamily(Family):
    name = "cltr"
    config_type = CltrConfig
    protocols = PROTOCOLS

    def build(self, config: CltrConfig) -> Cltr:
        return Cltr(config)

    def pipeline(self, config: CltrConfig, threshold: float | None) -> CltrPipeline:
        return CltrPipeline(threshold=threshold or AUTHORS_THRESHOLD)

    def recognises(self, weights: Weights) -> bool:
        return "transformer.decoder.layers.0.ca_qpos_sine_proj.weight" in weights

    def from_authors(self, weights: Weights) -> tuple[CltrConfig, Weights]:
        weights = renamed(weights, _OUR_PREFIXES)
        queries, width = weights["query_embed.weight"].shape
        # Neither the number of heads nor dilation leaves a trace; the authors never vary them.
        config = CltrConfig(
            **_backbone_of(weights),
            width=width,
            hidden=len(weights["decoder.layers.0.linear1.bias"]),
            encoder_layers=count_numbered(weights, "encoder."),
            decoder_layers=count_numbered(weights, "decoder.layers."),
            queries=queries,
        )
        return config, weights

    def run(self, network: Cltr, pipeline: Pipeline, inputs: Weights) -> Weights:
        pixels = normalise_padded(inputs["tiles"], inputs["padding"], pipeline)
        logits, points = network(pixels.to(network.input_proj.weight.dtype))
        return {"logits": logits[-1, ..., HEAD_CHANNEL], "points": points[-1, ..., :2]}


def _backbone_of(weights: Weights) -> dict[str, Any]:
    """The backbone's name and stride; nothing if it is none that we know."""
    depths = [count_numbered(weights, f"backbone.layer{stage}.") for stage in range(1, 5)]
    found = ("backbone.layer1.0.conv3.weight" in weights, tuple(filter(None, depths)))
    for name, (bottleneck, blocks) in RESNETS.items():
        for stride, stages in STAGES_AT_STRIDE.items():
            if found == (bottleneck, blocks[:stages]):
                return {"backbone": name, "stride": stride}
    return {}
