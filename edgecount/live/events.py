"""What happens at one moment: a crossing, a change of an alert, a camera that goes or returns."""

import json
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, Literal

Kind = Literal["crossing", "alert", "camera"]


@dataclass(frozen=True)
class Event:
    kind: Kind
    time: float
    """Unix time."""
    position: float | None
    """Seconds into a recording."""
    details: dict[str, Any]

    def as_json(self) -> str:
        line = {"event": self.kind, "time": iso_time(self.time), **self.details}
        if self.position is not None:
            line["position"] = round(self.position, 3)
        return json.dumps(line)


def iso_time(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, timezone.utc).isoformat(timespec="milliseconds")
