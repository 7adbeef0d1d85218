"""A frame that was counted whole. Of the next ones, only what differs from it is counted."""

from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property

from edgecount.runtime.changes import Thumbnail, places_of_news
from edgecount.runtime.families.base import Pipeline, Tensors, Tiles
from edgecount.runtime.families.sizing import Sightings
from edgecount.runtime.patches import Patches, changed_boxes
from edgecount.runtime.scheduler import awaited

# Patches with their margins never pay beyond this share, so it saves looking for them.
_MOST_CHANGED = 0.25


@dataclass(frozen=True)
class WholeCount:
    """Later frames are compared with it and not with each other, so no error adds up."""

    pipeline: Pipeline
    tiles: Tiles
    thumbnail: Thumbnail
    clock: float
    submitted: "Future[Tensors]"

    def patches_for(self, tiles: Tiles, thumbnail: Thumbnail) -> Patches | None:
        """None if that frame must be counted whole. It waits for this one's outputs."""
        patching = self.pipeline.patching
        own = self.tiles
        sizes = (tiles.original_size, tiles.resized_size)
        if patching is None or sizes != (own.original_size, own.resized_size):
            return None
        changed = places_of_news(self.thumbnail, thumbnail)
        if changed.mean() > _MOST_CHANGED:
            return None
        # Before Python 3.12, a wait in a cached property would hold up every other camera's too.
        awaited(self.submitted)
        boxes = changed_boxes(changed, self._objects, tiles.resized_size, patching)
        _, height, width, _ = tiles.inputs["tiles"].shape
        return Patches.around(boxes, (width, height), patching)

    def outputs_with(self, patches: Patches, of_strip: "Future[Tensors] | None") -> Tensors:
        """There is no strip if nothing has changed."""
        outputs = awaited(self.submitted)
        return patches.pasted(outputs, awaited(of_strip)) if of_strip else outputs

    @cached_property
    def _objects(self) -> Sightings:
        return self.pipeline.sightings(self.tiles, self.submitted.result())
