"""Class names to VLCounter's text embedding t, through open_clip's text tower."""

import hashlib

import inflect
import numpy as np
import open_clip
import torch
from numpy.typing import NDArray
from open_clip.transformer import QuickGELU, TextTransformer

from edgecount.models import hub
from edgecount.models.checkpoint import check_fit
from edgecount.models.family import Weights
from edgecount.models.vlcounter.image_tower import unit
from edgecount.runtime.errors import UsageError
from edgecount.runtime.manifest import TextTower, class_key

_SIZES = ("", "small ", "medium ", "large ")
TEMPLATES = (
    *(f"a photo of a number of {size}{{}}." for size in _SIZES),
    *(f"there are a photo of a number of {size}{{}}." for size in _SIZES),
    "a number of {} in the scene.",
    "a photo of a number of {} in the scene.",
    "there are a number of {} in the scene.",
)
FROM_CHECKPOINT = "checkpoint"

_CONTEXT_LENGTH = 77
_INFLECT = inflect.engine()


def plural(name: str) -> str:
    """The authors' rule: a name without a singular is taken to be one. It errs ("rices")."""
    return name if _INFLECT.singular_noun(name) else _INFLECT.plural(name)


def singular(name: str) -> str:
    return _INFLECT.singular_noun(name) or name


class TextEncoder:
    """A checkpoint's own text tower if it has one, else OpenAI's from the hub."""

    def __init__(self, weights: Weights) -> None:
        self._tower = TextTransformer(act_layer=QuickGELU).eval()
        expected = self._tower.state_dict()
        self._origin = FROM_CHECKPOINT if weights else hub.CLIP_NAME
        weights = weights or {k: v for k, v in hub.clip_weights().items() if k in expected}
        check_fit(weights, expected, "CLIP's text tower")
        self._tower.load_state_dict(weights, assign=True)
        self._tokenizer = open_clip.SimpleTokenizer()

    def identity(self) -> TextTower:
        digest = hashlib.sha256()
        for _, tensor in sorted(self._tower.state_dict().items()):
            digest.update(tensor.contiguous().numpy().data)
        return TextTower(self._origin, digest.hexdigest())

    def tokenize(self, phrase: str) -> torch.Tensor:
        """(11, 77) token ids of the sentences about a phrase, which is used as it is."""
        sentences = [template.format(phrase) for template in TEMPLATES]
        # open_clip would cut a long sentence short without a word.
        if max(len(self._tokenizer.encode(text)) for text in sentences) + 2 > _CONTEXT_LENGTH:
            raise UsageError(f"the class name '{phrase[:40]}...' is too long for CLIP")
        tokens: torch.Tensor = self._tokenizer(sentences)
        return tokens

    @torch.no_grad()
    def embed(self, phrase: str) -> NDArray[np.float32]:
        """(512,), of unit length."""
        tokens = self.tokenize(phrase)
        # The tower is causal, so nothing after the last end token matters.
        sentences = self._tower(tokens[:, : int(tokens.argmax(dim=1).max()) + 1])
        return unit(unit(sentences).mean(dim=0)).numpy()

    def embed_name(self, name: str) -> NDArray[np.float32]:
        return self.embed(plural(class_key(name)))
