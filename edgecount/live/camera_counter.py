"""One camera's way from a frame to its readings."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecount.analytics.zones import Zoned, Zones
from edgecount.cameras.camera import Camera
from edgecount.cameras.frames import Frame
from edgecount.live.ledger import Ledger
from edgecount.live.readings import AlertState, Reading, RunningMedian
from edgecount.live.site import CameraSettings
from edgecount.live.tally import Tally
from edgecount.live.tile_cache import TileCache, runs_all_tiles, thumbnails_of
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.errors import UsageError
from edgecount.runtime.families.base import Overrides, Pass, Pipeline, Tensors, Tiles
from edgecount.runtime.images import Pixels
from edgecount.runtime.predictor import Predictor


@dataclass(frozen=True)
class Prepared:
    tiles: Tiles
    needed: NDArray[np.bool_]
    thumbnails: NDArray[np.int16] | None
    started: dict[Pass, Callable[[], Tensors]]
    """A pass that the backend may already be working on, and what gives its outputs."""


@dataclass(frozen=True)
class Plan:
    """A camera's settings as checked against its bundle, before any engine is built."""

    settings: CameraSettings
    bundle: Bundle
    pipeline: Pipeline
    alerts: dict[str, list[AlertState]]
    """By class; it has every class to be counted."""

    @classmethod
    def of(cls, settings: CameraSettings, bundle: Bundle) -> "Plan":
        overrides = Overrides(threshold=settings.threshold, scale=settings.scale)
        alerts: dict[str, list[AlertState]] = {
            bundle.find_class(name).name: [] for name in settings.classes or bundle.classes
        }
        for alert in settings.alerts:
            named = [bundle.find_class(alert.class_name).name] if alert.class_name else list(alerts)
            if len(named) > 1 or named[0] not in alerts:
                raise UsageError(f"the alert '{alert.name}' needs a class of: {', '.join(alerts)}")
            alerts[named[0]].append(AlertState(alert, settings.smoothing))
        if settings.lines and "points" not in bundle.manifest.pipeline.gives:
            raise UsageError(
                f"lines need points, and {bundle.path} gives none; 'edgecount distill' makes a "
                "student of it that does"
            )
        return cls(settings, bundle, bundle.manifest.pipeline.adjusted(overrides), alerts)


class CameraCounter:
    """`prepare` and `count` may run at once on two threads, on different frames."""

    def __init__(self, camera: Camera, plan: Plan, backend: Backend, ledger: Ledger | None) -> None:
        """There is a `ledger` if the camera has lines."""
        self.settings = settings = plan.settings
        self.model, self.backend = plan.bundle.identifier, backend
        self.camera = camera
        self.classes = list(plan.alerts)
        self.alerts = plan.alerts
        self._predictor = Predictor(plan.pipeline, plan.bundle.manifest.classes, backend)
        self.pipeline = self._predictor.pipeline
        self._zones = Zones(settings.zones, settings.masks, bool(settings.lines))
        self.passes = self._predictor.passes(self.classes)
        empty = plan.pipeline.empty_outputs
        self._caches = {one_pass: TileCache(empty, settings.reuse) for one_pass in self.passes}
        self._medians = {name: RunningMedian(settings.smoothing) for name in self.classes}
        self._tallies = {
            name: Tally(settings.name, name, settings.lines, ledger)
            for name in self.classes
            if settings.lines and ledger
        }
        self._was_interrupted = False

    def go_on_from(self, earlier: "CameraCounter") -> None:
        """Take over the alerts' states, and the tracks, of the one that a reload replaces."""
        for name in set(self.classes) & set(earlier.classes):
            before = {state.alert.name: state for state in earlier.alerts[name]}
            for state in (state for state in self.alerts[name] if state.alert.name in before):
                state.go_on_from(before[state.alert.name])
            if (
                self.camera is earlier.camera
                and self.settings.lines == earlier.settings.lines != []
            ):
                self._tallies[name] = earlier._tallies[name]

    def prepare(self, pixels: Pixels) -> Prepared:
        tiles = self._predictor.prepare(pixels)
        thumbnails = thumbnails_of(tiles) if self.settings.reuse else None
        needed, started = self._zones.needed_tiles(tiles), {}
        if runs_all_tiles(needed, thumbnails):
            started[self.passes[0]] = partial(self._predictor.infer, self.passes[0], tiles.inputs)
        return Prepared(tiles, needed, thumbnails, started)

    def count(self, frame: Frame, prepared: Prepared, one_pass: Pass) -> list[Zoned]:
        if self._was_interrupted:
            self._was_interrupted = False
            for cache in self._caches.values():
                cache.forget()
        tiles, run = prepared.tiles, partial(self._predictor.infer, one_pass)
        if finish := prepared.started.get(one_pass):
            outputs = finish()
        else:
            outputs = self._caches[one_pass].outputs(
                tiles, prepared.needed, prepared.thumbnails, frame.clock, run
            )
        return list(map(self._zones.apply, self._predictor.decode(one_pass, tiles, outputs)))

    def reading(self, frame: Frame, zoned: Zoned) -> Reading:
        """Also moves the smoothing, the alerts and the tracks on."""
        result, name = zoned.result, zoned.result.class_name
        counts: dict[str | None, float] = {None: result.count}
        counts.update(zoned.zones.items())
        if (tally := self._tallies.get(name)) and zoned.followed is not None:
            tally.follow(frame, zoned.followed, result)
        return self._reading(
            name,
            time=frame.unix_time,
            position=frame.position,
            count=result.count,
            may_be_low=result.may_be_low,
            smoothed=self._medians[name].add(frame.clock, result.count),
            zones=zoned.zones,
            alerts={
                state.alert.name: state.update(frame.clock, counts[state.alert.zone])
                for state in self.alerts[name]
            },
            why_incomplete=tally.why_incomplete if tally else None,
            size=(result.width, result.height),
            points=result.points,
        )

    def unavailable(self, problem: str, position: float | None) -> list[Reading]:
        """Also forgets the past, so that no earlier value shows in a later reading."""
        self._was_interrupted = True
        for name, median in self._medians.items():
            median.forget()
            for state in self.alerts[name]:
                state.forget()
        return [
            self._reading(
                name,
                time=time.time(),
                position=position,
                problem=problem,
                zones=dict.fromkeys(zone.name for zone in self.settings.zones),
                alerts=dict.fromkeys(state.alert.name for state in self.alerts[name]),
            )
            for name in self.classes
        ]

    def _reading(self, name: str, **fields: Any) -> Reading:
        return Reading(
            camera=self.camera.name,
            source=self.camera.shown_source,
            class_name=name,
            lines=self._tallies[name].totals() if self._tallies else {},
            backend=self.backend.name,
            precision=self.backend.precision,
            model=self.model,
            **fields,
        )
