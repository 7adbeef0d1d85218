"""One camera's way from a frame to its results."""

import math
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from edgecount.analytics.settings import Alert
from edgecount.analytics.zones import Zoned, Zones
from edgecount.cameras.camera import Camera
from edgecount.cameras.frames import Frame
from edgecount.cameras.steadiness import Steadiness
from edgecount.cameras.thumbnails import Thumbnailer
from edgecount.live.frame_cutter import FrameCutter
from edgecount.live.site import CameraSettings
from edgecount.live.tile_cache import TileCache, runs_all_tiles, thumbnails_of
from edgecount.live.whole_count import WholeCount
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.changes import Thumbnail, shows_news
from edgecount.runtime.counting import ScheduledPredictor
from edgecount.runtime.errors import BackendError, UsageError
from edgecount.runtime.families.base import Overrides, Pass, Pipeline, Tensors, Tiles
from edgecount.runtime.patches import Patches
from edgecount.runtime.scheduler import Scheduler

# Not quite a second, so that no rounding of the frames' times makes it more.
_LONGEST_REPEAT_S = 0.999


@dataclass(frozen=True)
class Prepared:
    """A frame's tiles. One that shows nothing new has all but the `thumbnail` of an earlier one."""

    tiles: Tiles
    thumbnail: Thumbnail
    clock: float
    """That of the oldest frame on which its count rests."""
    needed: NDArray[np.bool_]
    tile_thumbnails: NDArray[np.int16] | None
    submitted: "Future[Tensors] | None"
    """The first pass, if the scheduler has it already."""
    whole: WholeCount | None = None
    patches: Patches | None = None
    """Where it differs from `whole`, unless that is this frame. Only these are `submitted`."""
    counted: dict[Pass, list[Zoned]] = field(default_factory=dict)

    def is_like(self, frame: Frame, thumbnail: Thumbnail) -> bool:
        is_same_size = frame.upright_size == self.tiles.original_size
        return is_same_size and not shows_news(self.thumbnail, thumbnail)


@dataclass(frozen=True)
class CameraPlan:
    """A camera's settings as checked against its bundle, before any engine is built."""

    settings: CameraSettings
    bundle: Bundle
    pipeline: Pipeline
    alerts: dict[str, list[Alert]]
    """By class; it has every class to be counted."""

    @classmethod
    def of(cls, settings: CameraSettings, bundle: Bundle) -> "CameraPlan":
        overrides = Overrides(threshold=settings.threshold, scale=settings.scale)
        alerts: dict[str, list[Alert]] = {
            bundle.find_class(name).name: [] for name in settings.classes or bundle.classes
        }
        for alert in settings.alerts:
            named = [bundle.find_class(alert.class_name).name] if alert.class_name else list(alerts)
            if len(named) > 1 or named[0] not in alerts:
                raise UsageError(f"the alert '{alert.name}' needs a class of: {', '.join(alerts)}")
            alerts[named[0]].append(alert)
        if settings.has_tracks and "points" not in bundle.manifest.pipeline.gives:
            needs = "lines need" if settings.lines else "dwell needs"
            raise UsageError(
                f"{needs} points, and {bundle.path} gives none; 'edgecount distill' makes a "
                "student of it that does"
            )
        return cls(settings, bundle, bundle.manifest.pipeline.adjusted(overrides), alerts)


class CameraCounter:
    """`prepare` and `count` may run at once on two threads, on different frames."""

    def __init__(self, camera: Camera, plan: CameraPlan, scheduler: Scheduler) -> None:
        settings = plan.settings
        self.camera = camera
        self.settings = settings
        self.model = plan.bundle.identifier
        self.scheduler = scheduler
        self.backend = scheduler.backend
        self.classes = list(plan.alerts)
        self.alerts = plan.alerts
        self._predictor = ScheduledPredictor(plan.pipeline, plan.bundle.manifest.classes, scheduler)
        self.pipeline = self._predictor.pipeline
        self.passes = self._predictor.passes(self.classes)
        self.unchanged_frames = 0
        self._zones = Zones(settings.zones, settings.masks, settings.has_tracks)
        self._cutter = FrameCutter(camera, self._predictor, self.model, self._zones.watched)
        self._thumbnailer = Thumbnailer()
        self._steadiness = Steadiness()
        self._last: Prepared | None = None
        reuse = settings.reuse
        self._longest_repeat_s = min(math.inf if reuse is None else reuse, _LONGEST_REPEAT_S)
        self._longest_patching_s = _LONGEST_REPEAT_S if reuse is None else reuse
        empty = plan.pipeline.empty_outputs
        self._caches = {one_pass: TileCache(empty, reuse or 0) for one_pass in self.passes}

    def prepare(self, frame: Frame) -> Prepared | str:
        """Or why it cannot be counted. A frame that shows nothing new shares the last one's."""
        if frame.is_damaged and (problem := self.camera.frame_problem(frame)):
            self._last = None
            return problem
        last = self._last
        thumbnail = self._thumbnailer.of(frame)
        # Against the frame that was counted, so that a slow change adds up.
        is_new = last is None or not last.is_like(frame, thumbnail)
        if last and not is_new and 0 <= frame.clock - last.clock < self._longest_repeat_s:
            self.unchanged_frames += 1
            return replace(last, thumbnail=thumbnail)
        self._last = None
        alike = None if self._steadiness.needs_judging(frame) else last
        if not alike and (problem := self.camera.frame_problem(frame)):
            return problem
        prepared = self._begin(frame, thumbnail, is_new, alike, last.whole if last else None)
        self._last = prepared
        return prepared

    def _begin(
        self,
        frame: Frame,
        thumbnail: Thumbnail,
        is_new: bool,
        alike: Prepared | None,
        whole: WholeCount | None,
    ) -> Prepared:
        """`alike` is an earlier frame whose view is as good or as poor."""
        tiles, submitted = self._cutter.cut(frame, is_new)
        if alike and alike.tiles.resized_size == tiles.resized_size:
            tiles = replace(tiles, known_view=alike.tiles.view)
        needed = self._zones.needed_tiles(tiles)
        prepared = Prepared(tiles, thumbnail, frame.clock, needed, None, submitted)
        if self.backend.is_on_cpu and self.pipeline.patching and len(tiles.origins) == 1:
            return self._patched(prepared, whole) or self._whole(prepared)
        tile_thumbnails = thumbnails_of(tiles) if self.settings.reuse else None
        if submitted is None and runs_all_tiles(needed, tile_thumbnails):
            submitted = self._submit(tiles.inputs)
        return replace(prepared, tile_thumbnails=tile_thumbnails, submitted=submitted)

    def _patched(self, prepared: Prepared, whole: WholeCount | None) -> Prepared | None:
        if whole is None or prepared.submitted:
            return None
        if not 0 <= prepared.clock - whole.clock < self._longest_patching_s:
            return None
        patches = whole.patches_for(prepared.tiles, prepared.thumbnail)
        if patches is None:
            return None
        strip = patches.strip_of(prepared.tiles.inputs["tiles"][0])
        submitted = self._submit({"tiles": strip[None]}) if patches.parts else None
        return replace(
            prepared, clock=whole.clock, submitted=submitted, whole=whole, patches=patches
        )

    def _whole(self, prepared: Prepared) -> Prepared:
        tiles = prepared.tiles
        submitted = prepared.submitted or self._submit(tiles.inputs)
        whole = WholeCount(self.pipeline, tiles, prepared.thumbnail, prepared.clock, submitted)
        return replace(prepared, submitted=submitted, whole=whole)

    def _submit(self, inputs: Tensors) -> "Future[Tensors]":
        return self._predictor.submit(self.passes[0], inputs)

    def count(self, prepared: Prepared, one_pass: Pass) -> list[Zoned]:
        if one_pass not in prepared.counted:
            try:
                outputs = self._outputs(prepared, one_pass)
            except BackendError:
                self._last = None
                raise
            results = self._predictor.decode(one_pass, prepared.tiles, outputs)
            prepared.counted[one_pass] = [self._zones.apply(result) for result in results]
        return prepared.counted[one_pass]

    def _outputs(self, prepared: Prepared, one_pass: Pass) -> Tensors:
        if prepared.whole and prepared.patches:
            return prepared.whole.outputs_with(prepared.patches, prepared.submitted)
        if prepared.submitted and one_pass is self.passes[0]:
            return prepared.submitted.result()
        run = partial(self._predictor.infer, one_pass)
        return self._caches[one_pass].outputs(
            prepared.tiles, prepared.needed, prepared.tile_thumbnails, prepared.clock, run
        )

    def forget(self) -> None:
        """Reuse no tile from before. For the thread that counts."""
        for cache in self._caches.values():
            cache.forget()
