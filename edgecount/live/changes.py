"""Finding the events in one camera's readings."""

from collections.abc import Iterator
from typing import Any

from edgecount.live.alert_memory import AlertMemory
from edgecount.live.events import Event, Kind
from edgecount.live.readings import Reading


class Changes:
    """At first a camera is taken to be well, and its alerts to be off unless remembered."""

    def __init__(self, memory: AlertMemory) -> None:
        self.memory = memory
        self._status = "ok"
        self._told: dict[tuple[str, str], bool | None] = {}
        """By class and name. A remembered alert is None, so that either state is told."""

    def move_to(self, memory: AlertMemory) -> None:
        """For a camera whose source has changed, while its alerts go on."""
        for key, is_on in self._told.items():
            if is_on is not False:
                self.memory.note(*key, is_on=False)
                memory.note(*key, is_on=True)
        self.memory = memory

    def events(self, reading: Reading) -> Iterator[Event]:
        status = "turned" if reading.is_turned and not reading.problem else reading.status
        if status != self._status:
            self._status = status
            reason = None if status == "ok" else reading.reason
            yield _event(reading, "camera", {"status": status, "reason": reason})
        counted = {"class": reading.class_name}
        for crossing in reading.crossings:
            details = counted | {"line": crossing.line, "direction": crossing.direction}
            yield _event(reading, "crossing", details, crossing.seconds_ago)
        for name, is_on in reading.alerts.items():
            key = (reading.class_name, name)
            if key not in self._told:
                self._told[key] = None if self.memory.holds(*key) else False
            if is_on is not None and is_on != self._told[key]:
                self._told[key] = is_on
                self.memory.note(*key, is_on)
                yield _event(reading, "alert", {**counted, "alert": name, "on": is_on})


def _event(reading: Reading, kind: Kind, details: dict[str, Any], seconds_ago: float = 0) -> Event:
    position = None if reading.position is None else reading.position - seconds_ago
    return Event(kind, reading.time - seconds_ago, position, {"camera": reading.camera, **details})
