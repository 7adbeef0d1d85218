"""Outputs that take events, not readings."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import get_args

from edgecount.live.events import Kind
from edgecount.live.outputs.base import QueuedOutput, View
from edgecount.live.outputs.lines import JsonLinesFile
from edgecount.live.readings import Reading


class EventOutput(QueuedOutput):
    """Each reading that it writes has exactly one event."""

    unit = "events"
    capacity = 10_000
    # No later event makes up for a lost one, so whoever looks once a minute must see the loss.
    settle_s = 60
    kinds: Collection[Kind] = get_args(Kind)

    def offer(self, reading: Reading, view: View | None) -> None:
        for event in reading.events:
            if event.kind in self.kinds:
                # Thousands may wait, and a crowd's arrays are large.
                super().offer(replace(reading, events=(event,), points=None, tracks=None), None)


class EventsFile(EventOutput, JsonLinesFile):
    name = "events"
    opening = b'{"event": "'

    def __init__(self, path: Path) -> None:
        super().__init__(path, with_points=False)

    def text(self, reading: Reading, head: bytes) -> str:
        return reading.events[0].as_json() + "\n"
