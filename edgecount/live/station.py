"""One camera's way from a frame to its readings."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecount.live.cameras import Camera
from edgecount.live.frames import Frame
from edgecount.live.readings import AlertState, Reading, RunningMedian
from edgecount.live.site import CameraSettings
from edgecount.live.tile_memory import TileMemory, sketch_tiles
from edgecount.live.zones import Region, Zoned
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.errors import UsageError
from edgecount.runtime.families.base import Overrides, Pipeline, Tiles


@dataclass(frozen=True)
class Prepared:
    pixels: NDArray[np.uint8]
    tiles: Tiles
    needed: NDArray[np.bool_]
    sketches: NDArray[np.int16] | None


@dataclass(frozen=True)
class Plan:
    """A camera's settings as checked against its bundle, before any engine is built."""

    bundle: Bundle
    pipeline: Pipeline
    alerts: dict[str, list[AlertState]]
    """By class; it has every class to be counted."""

    @classmethod
    def of(cls, settings: CameraSettings, bundle: Bundle) -> "Plan":
        overrides = Overrides(threshold=settings.threshold, scale=settings.scale)
        alerts: dict[str, list[AlertState]] = {
            bundle.find_class(name)[0]: [] for name in settings.classes or bundle.classes
        }
        for alert in settings.alerts:
            named = [bundle.find_class(alert.class_name)[0]] if alert.class_name else list(alerts)
            if len(named) > 1 or named[0] not in alerts:
                raise UsageError(f"the alert '{alert.name}' needs a class of: {', '.join(alerts)}")
            alerts[named[0]].append(AlertState(alert, settings.smoothing))
        return cls(bundle, bundle.manifest.pipeline.adjusted(overrides), alerts)


class Station:
    """`prepare` and `count` may run at once on two threads, on different frames."""

    def __init__(self, camera: Camera, plan: Plan, backend: Backend) -> None:
        settings = camera.settings
        self.camera = camera
        self.classes = list(plan.alerts)
        self.alerts = plan.alerts
        self._bundle, self._backend = plan.bundle, backend
        self._pipeline = plan.pipeline.with_tiling(backend.shortcuts.tiling)
        self._region = Region(settings.zones, settings.masks)
        empty = {
            name: np.full_like(rows[:1], self._pipeline.empty_outputs.get(name, 0))
            for name, rows in plan.bundle.reference().outputs.items()
        }
        self._memories = {name: TileMemory(empty, settings.reuse) for name in self.classes}
        self._medians = {name: RunningMedian(settings.smoothing) for name in self.classes}
        self._was_interrupted = False

    def prepare(self, pixels: NDArray[np.uint8]) -> Prepared:
        tiles = self._pipeline.cut(pixels)
        sketches = sketch_tiles(tiles) if self.camera.settings.reuse else None
        return Prepared(pixels, tiles, self._region.needed_tiles(tiles), sketches)

    def count(self, frame: Frame, prepared: Prepared, name: str) -> Zoned:
        if self._was_interrupted:
            self._was_interrupted = False
            for memory in self._memories.values():
                memory.forget()
        run, tiles = self._backend.for_class(self._bundle.find_class(name)[1]), prepared.tiles
        outputs = self._memories[name].outputs(
            tiles, prepared.needed, prepared.sketches, frame.clock, run
        )
        found = self._pipeline.complete(prepared.pixels, tiles, outputs, run)
        return self._region.apply(found.scaled(self._bundle.count_scale(name)), tiles.original_size)

    def reading(self, frame: Frame, prepared: Prepared, name: str, zoned: Zoned) -> Reading:
        """Also moves the smoothing and the alerts on."""
        counts: dict[str | None, float] = {None: zoned.found.count}
        counts.update(zoned.zones.items())
        return self._reading(
            name,
            time=time.time() - (time.monotonic() - frame.arrived),
            position=frame.position,
            count=zoned.found.count,
            may_be_low=zoned.found.may_be_low,
            smoothed=self._medians[name].add(frame.clock, zoned.found.count),
            zones=zoned.zones,
            alerts={
                state.alert.name: state.update(frame.clock, counts[state.alert.zone])
                for state in self.alerts[name]
            },
            size=prepared.tiles.original_size,
            points=zoned.found.points,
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
                zones=dict.fromkeys(zone.name for zone in self.camera.settings.zones),
                alerts=dict.fromkeys(state.alert.name for state in self.alerts[name]),
            )
            for name in self.classes
        ]

    def _reading(self, name: str, **fields: Any) -> Reading:
        return Reading(
            camera=self.camera.name,
            source=self.camera.shown_source,
            class_name=name,
            backend=self._backend.name,
            precision=self._backend.precision,
            **fields,
        )
