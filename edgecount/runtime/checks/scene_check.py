"""Export can only emulate a device, so the device must show that a graph drifts no further."""

from collections.abc import Iterable

import numpy as np

from edgecount.runtime.backends.base import Backend
from edgecount.runtime.bundle import Reference
from edgecount.runtime.checks.parity import BF16_LIMIT, FP16_LIMIT, LEAST_OBJECTS
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.errors import ParityError
from edgecount.runtime.manifest import BF16, CountedClass, Graph, Shortcuts, fixed_classes
from edgecount.runtime.predictor import Predictor

_SIZE, _SEEDS = (768, 512), (400, 401)
# A device rounds in another order than export's emulation, and so errs elsewhere by as much.
_DRIFT_FACTOR = 1.5


class SceneCheck:
    """Compares graphs with the exact one on generated scenes, each time on the same tiles.

    Another tiling is computed alike everywhere, and its own drift would only hide a fault.
    """

    def __init__(self, exact: Predictor, reference: Reference, each: Iterable[Shortcuts]) -> None:
        """The exact backend may be closed afterwards."""
        self._pipeline = exact.pipeline.without_competition()
        self._classes = fixed_classes(self._pipeline.fixed_classes) or _texts_of(reference)
        tilings = {str(shortcuts.tiling): shortcuts for shortcuts in each}
        self._scenes = [generated_scene(_SIZE, seed) for seed in _SEEDS]
        self._exact = {key: self._counts(exact.backend, how) for key, how in tilings.items()}

    @property
    def finds_enough(self) -> bool:
        """Whether the model finds enough in the scenes to judge a drift by them alone."""
        return all(counts.sum() >= LEAST_OBJECTS for counts in self._exact.values())

    def drift(self, backend: Backend, shortcuts: Shortcuts) -> float:
        exact = self._exact[str(shortcuts.tiling)]
        change = np.abs(self._counts(backend, shortcuts) - exact).sum()
        return float(change / self._objects(shortcuts))

    def require_as_at_export(self, backend: Backend, graph: Graph) -> None:
        if backend.precision == BF16:
            allowed = BF16_LIMIT
        elif graph.scene_drift is None:
            # Formats 1 and 2 have no such figure, and their budget holds for real pictures only.
            allowed = self._pipeline.tolerances["int8"]["count_share"]
        else:
            # Scores at the threshold flip on any rounding, even FP32's.
            flips = self._pipeline.tolerances["fp32"].get("count", 0)
            margin = max(FP16_LIMIT, flips / self._objects(graph.shortcuts))
            allowed = _DRIFT_FACTOR * graph.scene_drift + margin
        if (found := self.drift(backend, graph.shortcuts)) > allowed:
            raise ParityError(
                f"on generated scenes it drifts by {found:.1%} here (allowed: {allowed:.1%})"
            )

    def _objects(self, shortcuts: Shortcuts) -> float:
        return max(float(np.abs(self._exact[str(shortcuts.tiling)]).sum()), LEAST_OBJECTS)

    def _counts(self, backend: Backend, shortcuts: Shortcuts) -> np.ndarray:
        # A backend that was opened from a bundle brings its tiling along.
        tiling = {} if backend.shortcuts.tiling else shortcuts.tiling
        predictor = Predictor(self._pipeline.with_tiling(tiling), self._classes, backend)
        return np.array([found.count for scene in self._scenes for found in predictor.count(scene)])


def _texts_of(reference: Reference) -> list[CountedClass]:
    """They include what the scenes show, of which the user's classes may find nothing."""
    texts = reference.inputs["text"]
    firsts = texts.reshape(len(texts), -1, texts.shape[-1])[:, 0].astype("<f4")
    return [CountedClass(str(row), "", [], text.tobytes()) for row, text in enumerate(firsts)]
