"""The schema of `site.toml`."""

import os
import socket
from collections.abc import Iterable
from typing import Annotated

import msgspec
from msgspec import Meta

from edgecount.analytics.settings import Alert, Line, Mask, Zone
from edgecount.cameras.settings import SourceSettings
from edgecount.cameras.sources.source import is_file
from edgecount.tables import Name, Port, Table, Text
from edgecount.web.settings import WebSettings

MAX_CAMERAS, MAX_ZONES = 64, 32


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
    reuse: Annotated[float, Meta(ge=0, le=600)] = 0.0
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


class OutputSettings(Table, frozen=True, kw_only=True):
    jsonl: Text | None = None
    csv: Text | None = None
    video: Text | None = None
    """A folder."""
    points: bool = True
    totals: Text | None = None
    """The file for the lines' totals; by default beside the site file."""
    history: Text | None = None
    history_days: Annotated[int, Meta(ge=1, le=3660)] = 400
    history_mb: Annotated[int, Meta(ge=1, le=1_000_000)] = 1000

    def __post_init__(self) -> None:
        given = (self.jsonl, self.csv, self.video, self.totals, self.history)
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
    outputs: OutputSettings = OutputSettings()
    mqtt: MqttSettings | None = None
    web: WebSettings | None = None

    def __post_init__(self) -> None:
        _check_unique("cameras", (camera.name for camera in self.cameras))
        for camera in self.cameras:
            if self.bundle_of(camera) not in self.bundles:
                known = ", ".join(self.bundles)
                raise ValueError(f"camera '{camera.name}': its bundle must be one of: {known}")

    @property
    def history(self) -> str | None:
        """Its file, if one is kept. Video files alone leave it untouched."""
        are_all_files = all(is_file(camera.source) for camera in self.cameras)
        return None if are_all_files else self.outputs.history

    @property
    def has_outputs(self) -> bool:
        """Whether the counts go anywhere but to standard output."""
        files = (self.outputs.jsonl, self.outputs.csv, self.history)
        return bool(self.mqtt or self.web or any(files))

    def bundle_of(self, camera: CameraSettings) -> str:
        return camera.bundle or (next(iter(self.bundles)) if len(self.bundles) == 1 else "")


def _check_unique(what: str, names: Iterable[str]) -> None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise ValueError(f"two {what} are named '{name}'")
        seen.add(name)
