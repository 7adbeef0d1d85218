"""The MQTT topics, and how Home Assistant is told of them."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

from edgecount import __version__
from edgecount.live.camera_counter import CameraCounter
from edgecount.live.outputs.base import slug
from edgecount.live.readings import Reading, SpaceReading
from edgecount.live.site import MqttSettings
from edgecount.live.spaces import SpacePlan

_LEAST_EXPIRY_S = 300
_NUMBER: dict[str, Any] = {"state_class": "measurement", "suggested_display_precision": 0}
_TOTAL = {"state_class": "total_increasing"}
_SECONDS = {"device_class": "duration", "unit_of_measurement": "s"}
_SWITCH = {True: "ON", False: "OFF", None: "None"}

Message = tuple[str, str]
"""A topic and its payload."""


class Topics:
    """Each number has a plain topic of its own, so that no name ever stands in a template."""

    def __init__(self, settings: MqttSettings) -> None:
        self._root = settings.topic.rstrip("/")
        self._discovery = settings.discovery_prefix
        self.node = slug(self._root)
        self.status = f"{self._root}/status"
        self.heartbeat = f"{self._root}/heartbeat"
        self.home_assistant = f"{self._discovery}/status"

    def availability(self, camera: str) -> str:
        return f"{self._root}/{slug(camera)}/availability"

    def values(self, reading: Reading) -> Iterator[Message]:
        """Home Assistant takes "None" for no value."""
        if reading.is_recording:
            # Home Assistant would add a recording's crossings to those of the door, for good.
            reading = replace(reading, lines={}, why_incomplete=())
        base = self._base(reading.camera, reading.class_name)
        yield f"{base}/state", json.dumps(reading.as_line())
        # The mark goes before the count, so that an automation on the count sees it.
        yield f"{base}/doubtful", _SWITCH[None if reading.problem else bool(reading.doubts)]
        yield f"{base}/count", str(reading.count)
        yield f"{base}/smoothed", str(reading.smoothed)
        for zone, count in reading.zones.items():
            yield f"{base}/zones/{slug(zone)}", str(count)
        for zone, seconds in reading.dwell.items():
            yield f"{base}/dwell/{slug(zone)}", str(seconds)
        for alert, is_on in reading.alerts.items():
            yield f"{base}/alerts/{slug(alert)}", _SWITCH[is_on]
        for line, totals in reading.lines.items():
            for direction, total in totals.items():
                yield f"{base}/lines/{slug(line)}/{direction}", str(total)
        if reading.lines:
            yield f"{base}/lines_incomplete", "ON" if reading.lines_incomplete else "OFF"

    def space_values(self, space: SpaceReading, is_recording: bool) -> Iterator[Message]:
        base = self._space(space.name)
        today = space.occupancy.today
        yield f"{base}/doubtful", _SWITCH[bool(space.doubt)]
        yield f"{base}/may_have_missed", _SWITCH[space.occupancy.may_have_missed]
        yield f"{base}/inside", str(space.occupancy.inside)
        yield f"{base}/imbalance", str(today.imbalance)
        for alert, is_on in space.alerts.items():
            yield f"{base}/alerts/{slug(alert)}", _SWITCH[is_on]
        if not is_recording:
            yield f"{base}/visitors", str(today.entered)

    def space_discovery(self, plan: SpacePlan, counters: list[CameraCounter]) -> Iterator[Message]:
        """A space stays available while a door is not: it is doubtful then."""
        base = self._space(plan.settings.name)
        entity = partial(self._device_entity, plan.settings.name, base, [self.status])
        expiry = min(_expiry(each) for each in counters if each.camera.name in plan.doors)
        number = {**_NUMBER, "expire_after": expiry}
        problem = {"device_class": "problem", "expire_after": expiry}
        yield entity("sensor", f"{plan.class_name} inside", f"{base}/inside", number)
        yield entity("sensor", "visitors today", f"{base}/visitors", number | _TOTAL)
        yield entity("sensor", "imbalance today", f"{base}/imbalance", number)
        yield entity("binary_sensor", "doubtful", f"{base}/doubtful", problem)
        yield entity("binary_sensor", "may have missed", f"{base}/may_have_missed", problem)
        for alert in plan.settings.alerts:
            yield entity("binary_sensor", alert.name, f"{base}/alerts/{slug(alert.name)}", problem)

    def discovery(self, counter: CameraCounter) -> Iterator[Message]:
        camera = counter.settings
        for name in counter.classes:
            expiry = {"expire_after": _expiry(counter)}
            number = _NUMBER | expiry
            base = self._base(camera.name, name)
            yield self._entity(camera.name, "sensor", name, f"{base}/count", number)
            yield self._entity(
                camera.name, "sensor", f"{name}, smoothed", f"{base}/smoothed", number
            )
            for zone in camera.zones:
                topic = f"{base}/zones/{slug(zone.name)}"
                yield self._entity(camera.name, "sensor", f"{name} in {zone.name}", topic, number)
                if zone.dwell:
                    topic = f"{base}/dwell/{slug(zone.name)}"
                    title = f"{name}, stay in {zone.name}"
                    yield self._entity(camera.name, "sensor", title, topic, number | _SECONDS)
            problem = {"device_class": "problem", **expiry}
            yield self._entity(
                camera.name, "binary_sensor", f"{name}, doubtful", f"{base}/doubtful", problem
            )
            for alert in (alert.name for alert in counter.alerts[name]):
                topic = f"{base}/alerts/{slug(alert)}"
                yield self._entity(camera.name, "binary_sensor", alert, topic, problem)
            total = number | _TOTAL
            for line, direction in product(camera.lines, ("in", "out")):
                topic, title = f"{base}/lines/{slug(line.name)}/{direction}", f"{name} {direction}"
                yield self._entity(camera.name, "sensor", f"{title} at {line.name}", topic, total)
            if camera.lines:
                topic, title = f"{base}/lines_incomplete", f"{name}, totals incomplete"
                yield self._entity(camera.name, "binary_sensor", title, topic, problem)

    def _base(self, camera: str, class_name: str) -> str:
        return f"{self._root}/{slug(camera)}/{slug(class_name)}"

    def _space(self, name: str) -> str:
        return f"{self._root}/spaces/{slug(name)}"

    def _entity(
        self, camera: str, kind: str, name: str, topic: str, more: dict[str, Any]
    ) -> Message:
        availability = [self.status, self.availability(camera)]
        identifier = f"{self._root}/{slug(camera)}"
        return self._device_entity(camera, identifier, availability, kind, name, topic, more)

    def _device_entity(
        self,
        device: str,
        identifier: str,
        availability: list[str],
        kind: str,
        name: str,
        topic: str,
        more: dict[str, Any],
    ) -> Message:
        config = {
            "name": name,
            "unique_id": topic,
            "state_topic": topic,
            "availability": [{"topic": each} for each in availability],
            "availability_mode": "all",
            "device": {
                "identifiers": [identifier],
                "name": device,
                "model": "edgecount",
                "sw_version": __version__,
            },
        }
        entity = slug(topic.removeprefix(self._root))
        return f"{self._discovery}/{kind}/{self.node}/{entity}/config", json.dumps(config | more)


def _expiry(counter: CameraCounter) -> int:
    """In seconds. What is later removed from the site must not keep its last value for ever."""
    return max(_LEAST_EXPIRY_S, round(3 / (counter.settings.rate or 1)))
