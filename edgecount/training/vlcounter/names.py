"""The names that training asks for: those in a picture, and those that are not."""

import numpy as np
import open_clip
import torch
from numpy.typing import NDArray

from edgecount.models.text import TextEncoder
from edgecount.runtime.manifest import class_key
from edgecount.runtime.progress import Progress

# ImageNet's first 398 classes are animals, down to 120 breeds of dog: a fifth of them will do.
_OTHER_NAMES = (*open_clip.IMAGENET_CLASSNAMES[:398:5], *open_clip.IMAGENET_CLASSNAMES[398:])
# Names with embeddings closer than this may well mean the same objects.
_SYNONYM_COSINE = 0.9


class Vocabulary:
    """The labels' class names, then about `others` names of everyday things."""

    def __init__(self, labelled: set[str], others: int, encoder: TextEncoder, progress: Progress):
        extra = _OTHER_NAMES[:: max(len(_OTHER_NAMES) // others, 1)] if others else ()
        self.names = sorted(labelled) + sorted(set(map(class_key, extra)) - labelled)
        self.index = {name: index for index, name in enumerate(self.names)}
        vectors = [encoder.embed_name(n) for n in progress.track("Embedding names", self.names)]
        self.embeddings = torch.from_numpy(np.stack(vectors))
        """(names, 512)."""

    def unrelated(self, present: list[str]) -> NDArray[np.bool_]:
        """(names,): which names mean none of these classes."""
        own = self.embeddings[[self.index[name] for name in present]]
        return (self.embeddings @ own.T < _SYNONYM_COSINE).all(dim=1).numpy()
