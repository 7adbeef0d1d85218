"""VLCounter's checkpoint layouts, and its plain network seen as the deployed graph."""

from typing import Any

import torch
from torch.nn import functional as F

from edgecount.models import hub
from edgecount.models.family import Family, Weights, count_numbered, renamed
from edgecount.models.layers import normalise
from edgecount.models.vlcounter.image_tower import GRID
from edgecount.models.vlcounter.network import VLCounter, VLCounterConfig
from edgecount.runtime.families.base import Pipeline
from edgecount.runtime.families.vlcounter import PROTOCOLS, Competition, VLCounterPipeline

# Chosen on the validation photos, for the fewest wrong counts at 5% more error at most.
_COMPETITION = Competition(
    losing_lead=0.04, nearby_cells=2.5, shares=(0.2, 0.5), allowance=(13, 0.025)
)
# Second names for the last block's attention, and a norm that is never applied.
_UNUSED = ("v_enc.attn.", "decoder.4.gn.")
_OUR_PREFIXES = {
    "v_enc.transformer.resblocks.": "tower.blocks.",
    "v_enc.prompt_proj.": "tower.prompts.prompt_proj.",
    "v_enc.text_proj.": "tower.prompts.text_proj.",
    "v_enc.prompt_norm.": "tower.prompts.norm.",
    "v_enc.": "tower.",
    "attn_": "head.lat.",
    "v_proj.": "head.v_proj.",
    "t_proj.": "head.t_proj.",
    "decoder.4.conv.": "head.output.",
    "decoder.": "head.stages.",
    **{
        f"{theirs}.{number}.": f"head.skips.{index}.{ours}."
        for index, theirs in enumerate(("proj", "proj1", "proj2"))
        for number, ours in enumerate(("conv", "gn"))
    },
}


class VLCounterFamily(Family):
    name = "vlcounter"
    config_type = VLCounterConfig
    protocols = PROTOCOLS
    has_unsteady_tiles = True

    def build(self, config: VLCounterConfig) -> VLCounter:
        return VLCounter(config)

    def pipeline(self, config: VLCounterConfig, threshold: float | None) -> VLCounterPipeline:
        if config.tower_sees_text:
            return VLCounterPipeline()
        return VLCounterPipeline(
            # The head's memory grows fourfold with each stage.
            classes_per_pass=32 if config.stages == 2 else 8,
            # Only our own recipe trains cosines, which can be compared from class to class.
            competition=_COMPETITION if config.cosine else None,
        )

    def recognises(self, weights: Weights) -> bool:
        return "v_enc.conv1.weight" in weights

    def from_authors(self, weights: Weights) -> tuple[VLCounterConfig, Weights]:
        used = {key: tensor for key, tensor in weights.items() if not key.startswith(_UNUSED)}
        weights = _with_value_block(renamed(used, _OUR_PREFIXES), "attn.qkv.", "attn.proj.")
        prompts: dict[str, Any] = {}
        if spt := "tower.prompt_embeddings" in weights:
            tables = [weights.pop(f"tower.{kind}prompt_embeddings") for kind in ("", "deep_")]
            weights["tower.prompts.tokens"] = torch.cat(tables)
            prompts["prompt_tokens"] = tables[0].shape[1]
        config = VLCounterConfig(
            spt=spt,
            lat="head.lat.weight" in weights,
            sasc="head.skips.0.conv.weight" in weights,
            prompts_see_text="tower.prompts.text_proj.weight" in weights,
            width=len(weights["tower.class_embedding"]),
            blocks=count_numbered(weights, "tower.blocks."),
            **prompts,
        )
        return config, weights

    def hub_weights(self, config: VLCounterConfig) -> Weights:
        """CLIP's image tower, with its 14x14 positions enlarged to 24x24."""
        visual = {k: tensor for k, tensor in hub.clip_weights().items() if k.startswith("visual.")}
        weights = renamed(
            visual, {"visual.transformer.resblocks.": "tower.blocks.", "visual.": "tower."}
        )
        positions = weights["tower.positional_embedding"]
        grid = F.interpolate(positions[1:].T.reshape(1, -1, 14, 14), size=GRID, mode="bilinear")
        weights["tower.positional_embedding"] = torch.cat([positions[:1], grid[0].flatten(1).T])
        return _with_value_block(weights, "attn.in_proj_", "attn.out_proj.")

    def run(self, network: VLCounter, pipeline: Pipeline, inputs: Weights) -> Weights:
        dtype = network.tower.proj.dtype
        pixels = normalise(inputs["tiles"], pipeline.mean, pipeline.std)
        texts = (inputs[name].to(dtype) for name in ("text", "rivals") if name in inputs)
        outputs: Weights = network(pixels.to(dtype), *texts)._asdict()
        return outputs


def _with_value_block(weights: Weights, packed_maps: str, output_map: str) -> Weights:
    """Reduce the tower's last block to its value path; the two arguments are its key prefixes."""
    last = f"tower.blocks.{count_numbered(weights, 'tower.blocks.') - 1}."
    unused = (last + "mlp.", last + "ln_2.")
    weights = {key: tensor for key, tensor in weights.items() if not key.startswith(unused)}
    for kind in ("weight", "bias"):
        weights[f"{last}value.{kind}"] = weights.pop(last + packed_maps + kind).chunk(3)[2]
    return renamed(
        weights, {last + output_map: "tower.value_block.out_proj.", last: "tower.value_block."}
    )
