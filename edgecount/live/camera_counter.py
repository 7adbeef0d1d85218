"""One camera's way from a frame to its results."""

from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from edgecount.analytics.settings import Alert
from edgecount.analytics.zones import Zoned, Zones
from edgecount.cameras.camera import Camera
from edgecount.cameras.frames import Converter, Frame
from edgecount.live.site import CameraSettings
from edgecount.live.tile_cache import TileCache, runs_all_tiles, thumbnails_of
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.counting import ScheduledPredictor
from edgecount.runtime.errors import UsageError
from edgecount.runtime.families.base import Overrides, Pass, Pipeline, Tensors, Tiles
from edgecount.runtime.scheduler import Scheduler


@dataclass(frozen=True)
class Prepared:
    tiles: Tiles
    needed: NDArray[np.bool_]
    thumbnails: NDArray[np.int16] | None
    submitted: "dict[Pass, Future[Tensors]]"
    """A pass that the scheduler has already."""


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
        if settings.lines and "points" not in bundle.manifest.pipeline.gives:
            raise UsageError(
                f"lines need points, and {bundle.path} gives none; 'edgecount distill' makes a "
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
        self._converter = Converter()
        self._zones = Zones(settings.zones, settings.masks, bool(settings.lines))
        empty = plan.pipeline.empty_outputs
        self._caches = {one_pass: TileCache(empty, settings.reuse) for one_pass in self.passes}

    def prepare(self, frame: Frame) -> Prepared:
        pixels = self._converter.prescaled(frame, self.pipeline.working_size)
        tiles = self._predictor.prepare(pixels)
        thumbnails = thumbnails_of(tiles) if self.settings.reuse else None
        needed = self._zones.needed_tiles(tiles)
        submitted = {}
        if runs_all_tiles(needed, thumbnails):
            submitted[self.passes[0]] = self._predictor.submit(self.passes[0], tiles.inputs)
        return Prepared(tiles, needed, thumbnails, submitted)

    def count(self, frame: Frame, prepared: Prepared, one_pass: Pass) -> list[Zoned]:
        tiles = prepared.tiles
        if one_pass in prepared.submitted:
            outputs = prepared.submitted[one_pass].result()
        else:
            run = partial(self._predictor.infer, one_pass)
            outputs = self._caches[one_pass].outputs(
                tiles, prepared.needed, prepared.thumbnails, frame.clock, run
            )
        results = self._predictor.decode(one_pass, tiles, outputs)
        return [self._zones.apply(result) for result in results]

    def forget_tiles(self) -> None:
        """Reuse nothing from before. For the thread that counts."""
        for cache in self._caches.values():
            cache.forget()
