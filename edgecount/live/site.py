"""The schema of `site.toml`."""

import datetime
import os
import re
import socket
from collections.abc import Iterable
from typing import Annotated
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta

from edgecount.analytics.occupancy import Schedule
from edgecount.analytics.settings import Alert, Line, Mask, Zone
from edgecount.cameras.settings import SourceSettings
from edgecount.cameras.sources.source import is_file
from edgecount.live.events import Kind
from edgecount.tables import Name, Port, Table, Text
from edgecount.web.settings import WebSettings

MAX_CAMERAS = 64
MAX_ZONES = 32
MAX_WEBHOOKS = 16
SHAPES = ("zones", "masks", "lines")

_LEAST_RATE_FOR_TRACKS = 5


class BundleSettings(Table, frozen=True, kw_only=True):
    path: Text
    backend: str | None = None
    precision: str | None = None


class CameraSettings(SourceSettings, frozen=True, kw_only=True):
    bundle: Name | None = None
    classes: list[Name] = []
    scale: float | None = None
    threshold: float | None = None
    smoothing: Annotated[float, Meta(ge=0, le=3600)] = 5.0
    reuse: Annotated[float, Meta(ge=0, le=600)] | None = None
    zones: Annotated[list[Zone], Meta(max_length=MAX_ZONES)] = []
    masks: Annotated[list[Mask], Meta(max_length=MAX_ZONES)] = []
    lines: Annotated[list[Line], Meta(max_length=MAX_ZONES)] = []
    alerts: Annotated[list[Alert], Meta(max_length=MAX_ZONES)] = []

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_unique("zones", (zone.name for zone in self.zones))
        _check_unique("lines", (line.name for line in self.lines))
        _check_unique("alerts", (alert.name for alert in self.alerts))
        for alert in self.alerts:
            if alert.zone not in (None, *(zone.name for zone in self.zones)):
                raise ValueError(f"the alert '{alert.name}' is for an unknown zone '{alert.zone}'")
        is_slow = self.rate is not None and self.rate < _LEAST_RATE_FOR_TRACKS
        if is_slow and any(zone.dwell for zone in self.zones):
            raise ValueError(
                f"dwell needs {_LEAST_RATE_FOR_TRACKS} counts a second; raise or remove `rate`"
            )

    @property
    def has_tracks(self) -> bool:
        return bool(self.lines) or any(zone.dwell for zone in self.zones)

    @property
    def why_too_slow(self) -> str | None:
        """For its lines, if it has any."""
        if not self.lines or self.rate is None or self.rate >= _LEAST_RATE_FOR_TRACKS:
            return None
        return (
            f"lines need {_LEAST_RATE_FOR_TRACKS} counts a second, and this camera has "
            f"rate = {self.rate:g}: raise that, or leave it out"
        )


class SpaceSettings(Table, frozen=True, kw_only=True, rename={"class_name": "class"}):
    name: Name
    lines: Annotated[list[Text], Meta(min_length=1, max_length=MAX_CAMERAS)]
    """Each as camera/line."""
    class_name: Name | None = None
    reset: str | None = None
    time_zone: Name | None = None
    alerts: Annotated[list[Alert], Meta(max_length=MAX_ZONES)] = []

    def __post_init__(self) -> None:
        _check_unique("lines", self.lines)
        _check_unique("alerts", (alert.name for alert in self.alerts))
        if any(alert.zone or alert.class_name for alert in self.alerts):
            raise ValueError("a space's alert takes no `zone` and no `class`")
        _time_of_day(self.reset)
        _time_zone(self.time_zone)

    @property
    def schedule(self) -> Schedule:
        return Schedule(_time_of_day(self.reset), _time_zone(self.time_zone))


class WebhookSettings(Table, frozen=True, kw_only=True):
    url: Text
    events: Annotated[frozenset[Kind], Meta(min_length=1)] = frozenset({"alert", "camera"})
    ca_file: Text | None = None

    def __repr__(self) -> str:
        """The URL is a secret."""
        return f"WebhookSettings(events={sorted(self.events)})"


class OutputSettings(Table, frozen=True, kw_only=True):
    jsonl: Text | None = None
    csv: Text | None = None
    events: Text | None = None
    video: Text | None = None
    """A folder."""
    points: bool = True
    totals: Text | None = None
    """The file for the lines' totals; by default beside the site file."""
    history: Text | None = None
    history_days: Annotated[int, Meta(ge=1, le=3660)] = 400
    history_mb: Annotated[int, Meta(ge=1, le=1_000_000)] = 1000

    def __post_init__(self) -> None:
        given = (self.jsonl, self.csv, self.events, self.video, self.totals, self.history)
        paths = [os.path.normpath(path) for path in given if path]
        if len(set(paths)) < len(paths):
            raise ValueError("each output needs a path of its own")


class MqttSettings(Table, frozen=True, kw_only=True):
    host: Text
    port: Port | None = None
    username: str | None = None
    password: str | None = None
    tls: bool = False
    ca_file: Text | None = None
    cert_file: Text | None = None
    key_file: Text | None = None
    topic: Text = msgspec.field(default_factory=lambda: f"edgecount/{socket.gethostname()}")
    discovery: bool = True
    discovery_prefix: Text = "homeassistant"

    def __post_init__(self) -> None:
        if any(sign in self.topic + self.discovery_prefix for sign in "+#\0"):
            raise ValueError("a topic cannot hold + or #")
        if "/" in self.host or "@" in self.host or self.host.count(":") == 1:
            raise ValueError("the host is a bare name or address; port and tls are keys beside it")
        if self.password is not None and self.username is None:
            raise ValueError("a password needs a username")
        if (self.ca_file or self.cert_file or self.key_file) and not self.tls:
            raise ValueError("certificates are given, but tls is not true")


class Site(Table, frozen=True, kw_only=True):
    bundles: Annotated[dict[str, BundleSettings], Meta(min_length=1, max_length=MAX_CAMERAS)]
    cameras: Annotated[list[CameraSettings], Meta(min_length=1, max_length=MAX_CAMERAS)]
    spaces: Annotated[list[SpaceSettings], Meta(max_length=MAX_CAMERAS)] = []
    outputs: OutputSettings = OutputSettings()
    webhooks: Annotated[list[WebhookSettings], Meta(max_length=MAX_WEBHOOKS)] = []
    mqtt: MqttSettings | None = None
    web: WebSettings | None = None

    def __post_init__(self) -> None:
        _check_unique("cameras", (camera.name for camera in self.cameras))
        for camera in self.cameras:
            if self.bundle_of(camera) not in self.bundles:
                known = ", ".join(self.bundles)
                raise ValueError(f"camera '{camera.name}': its bundle must be one of: {known}")
        _check_unique("spaces", (space.name for space in self.spaces))
        for space in self.spaces:
            self.doors_of(space)
        if len({hook.url for hook in self.webhooks}) < len(self.webhooks):
            raise ValueError("two webhooks have the same `url`; list all its `events` in one")

    @property
    def plays_files(self) -> bool:
        """Whether all of its sources are recordings on the disk."""
        return all(is_file(camera.source) for camera in self.cameras)

    @property
    def history(self) -> str | None:
        """Its file, if one is kept. Video files alone leave it untouched."""
        return None if self.plays_files else self.outputs.history

    @property
    def has_outputs(self) -> bool:
        """Whether the counts go anywhere but to standard output."""
        files = (self.outputs.jsonl, self.outputs.csv, self.outputs.events, self.history)
        return bool(self.mqtt or self.web or self.webhooks or any(files))

    def doors_of(self, space: SpaceSettings) -> dict[str, list[str]]:
        """The names of its lines, by their camera's. Either name may hold a slash itself."""
        known = [(camera.name, line.name) for camera in self.cameras for line in camera.lines]
        doors: dict[str, list[str]] = {}
        for wanted in space.lines:
            found = [names for names in known if "/".join(names) == wanted]
            if len(found) != 1:
                listed = ", ".join(map("/".join, known)) or "none"
                raise ValueError(
                    f"space '{space.name}': '{wanted:.200}' must name one line, as camera/line; "
                    f"the site has: {listed:.500}"
                )
            camera, line = found[0]
            doors.setdefault(camera, []).append(line)
        return doors

    def bundle_of(self, camera: CameraSettings) -> str:
        return camera.bundle or (next(iter(self.bundles)) if len(self.bundles) == 1 else "")


def _time_of_day(text: str | None) -> datetime.time | None:
    if text is None:
        return None
    found = re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?", text)
    if not found:
        raise ValueError('`reset` is a time from "00:00" to "23:59"')
    hour, minute, second = map(int, found.groups(0))
    return datetime.time(hour, minute, second)


def _time_zone(name: str | None) -> ZoneInfo | None:
    try:
        return ZoneInfo(name) if name else None
    except (KeyError, ValueError, OSError):
        raise ValueError('`time_zone` is a name such as "Europe/Berlin"') from None


def _check_unique(what: str, names: Iterable[str]) -> None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise ValueError(f"two {what} are named '{name}'")
        seen.add(name)
