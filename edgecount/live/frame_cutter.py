"""Turning one camera's frames into tiles, at its working size."""

import itertools
import logging
from concurrent.futures import Future
from pathlib import Path

from edgecount.cameras.camera import Camera
from edgecount.cameras.frames import Converter, Frame
from edgecount.live.working_size import WorkingSize
from edgecount.runtime.bundle import short_digest, user_cache
from edgecount.runtime.counting import ScheduledPredictor
from edgecount.runtime.families.base import Tensors, Tiles
from edgecount.runtime.families.sizing import Sightings
from edgecount.runtime.polygons import Region

Cut = tuple[Tiles, "Future[Tensors] | None"]
"""With the first pass over them, if a check of the size has run that already."""

# Cameras that start together must not all look at the full size at once, which would hold up
# their tracks. Steps of the golden ratio spread any number of them evenly.
_PHASES = itertools.count(0, 0.618)

_log = logging.getLogger(__name__)


class FrameCutter:
    """For one thread. It checks the size before it cuts, so a recording always counts the same."""

    def __init__(
        self, camera: Camera, predictor: ScheduledPredictor, model: str, watched: Region
    ) -> None:
        """Only the objects in `watched` have a say in the size."""
        self._camera = camera
        self._predictor = predictor
        self._model = model
        self._watched = watched
        # FFmpeg would set its scaler up anew for each change of size.
        self._converters: dict[float | None, Converter] = {}
        self._frame_size: tuple[int, int] | None = None
        self._working_size: WorkingSize | None = None
        self._logged_size: tuple[int, int] | None = None

    def cut(self, frame: Frame, is_new: bool) -> Cut:
        """`is_new` says whether the frame differs from the one before."""
        if frame.upright_size != self._frame_size:
            self._frame_size = frame.upright_size
            ladder = self._predictor.pipeline.ladder(self._frame_size)
            phase = next(_PHASES) % 1 if self._camera.is_live else 0
            self._working_size = WorkingSize(ladder, self._memory(), phase) if ladder else None
        if self._working_size is None:
            return self._tiles(frame, None), None
        looks: dict[float, Cut] = {}

        def look(scale: float) -> Sightings:
            tiles = self._tiles(frame, scale)
            submitted = self._predictor.submit(self._predictor.passes()[0], tiles.inputs)
            looks[scale] = (tiles, submitted)
            seen = self._predictor.pipeline.sightings(tiles, submitted.result())
            return seen.within(self._watched)

        self._working_size.check(frame.clock, is_new, look)
        scale = self._working_size.scale
        cut = looks.get(scale) or (self._tiles(frame, scale), None)
        self._log_size(cut[0])
        return cut

    def _tiles(self, frame: Frame, scale: float | None) -> Tiles:
        pipeline = self._predictor.pipeline
        working_size = (pipeline if scale is None else pipeline.at_scale(scale)).working_size
        if scale not in self._converters:
            self._converters[scale] = Converter()
        pixels = self._converters[scale].prescaled(frame, working_size)
        return self._predictor.prepare(pixels, scale)

    def _memory(self) -> Path | None:
        """A recording has none, or its counts would depend on what was played before."""
        camera = self._camera
        cache = user_cache()
        if not (cache and camera.is_live):
            return None
        view = (camera.name, camera.shown_source, self._frame_size, self._model)
        return cache / f"{short_digest(ascii(view))}.scale"

    def _log_size(self, tiles: Tiles) -> None:
        if tiles.resized_size != self._logged_size:
            self._logged_size = tiles.resized_size
            _log.info(
                "%s: counting its %dx%d frames at %dx%d",
                *(self._camera.name, *tiles.original_size, *tiles.resized_size),
            )
