"""What checkpoints, export and benchmarks need to know about a model family."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import msgspec
from torch import Tensor, nn

from edgecount.runtime.families.base import Pipeline

Weights = dict[str, Tensor]


class Family(ABC):
    name: str
    config_type: type[msgspec.Struct]
    protocols: Mapping[str, Pipeline] = MappingProxyType({})
    """The authors' benchmark rules by name."""
    has_unsteady_tiles = False
    """On a rare tile it magnifies rounding so much that export has to allow for it."""

    @abstractmethod
    def build(self, config: Any) -> nn.Module:
        """The plain network, with the configuration as its `config`."""

    @abstractmethod
    def pipeline(self, config: Any, threshold: float | None) -> Pipeline:
        """The default processing for a checkpoint with this configuration and threshold."""

    def recognises(self, weights: Weights) -> bool:
        """Whether these look like the authors' weights of this family, if it has authors."""
        return False

    def from_authors(self, weights: Weights) -> tuple[msgspec.Struct, Weights]:
        """Read the sizes off the authors' weights and give them our names. May raise KeyError."""
        raise NotImplementedError

    @abstractmethod
    def run(self, network: Any, pipeline: Pipeline, inputs: Weights) -> Weights:
        """Compute the deployed graph's outputs from its inputs, with the plain network."""

    def hub_weights(self, config: Any) -> Weights:
        """Frozen weights that a checkpoint may leave out because a model hub has them."""
        return {}


def renamed(weights: Weights, prefixes: Mapping[str, str]) -> Weights:
    """Replace the first of the prefixes that each name starts with."""

    def rename(key: str) -> str:
        old = next((old for old in prefixes if key.startswith(old)), None)
        return key if old is None else prefixes[old] + key.removeprefix(old)

    return {rename(key): tensor for key, tensor in weights.items()}


def count_numbered(weights: Weights, prefix: str) -> int:
    """How many layers `prefix0.`, `prefix1.`, ... there are."""
    return len(
        {key.removeprefix(prefix).split(".")[0] for key in weights if key.startswith(prefix)}
    )
