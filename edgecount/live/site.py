"""The schema of `site.toml`."""

import ipaddress
import os
import socket
from collections.abc import Iterable
from typing import Annotated

import msgspec
from msgspec import Meta

from edgecount.runtime.polygons import MAX_CORNERS, checked_polygon

MAX_CAMERAS, MAX_ZONES = 64, 32

Name = Annotated[str, Meta(min_length=1, max_length=200)]
Text = Annotated[str, Meta(min_length=1)]
Seconds = Annotated[float, Meta(ge=0, le=86_400)]
Port = Annotated[int, Meta(ge=1, le=65_535)]
Polygon = Annotated[list[tuple[float, float]], Meta(min_length=3, max_length=MAX_CORNERS)]
"""Corners as (x, y), from (0, 0) at the top left to (1, 1) at the bottom right."""


class _Table(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class BundleSettings(_Table, frozen=True, kw_only=True):
    path: Text
    backend: str | None = None
    precision: str | None = None


class Mask(_Table, frozen=True, kw_only=True):
    polygon: Polygon

    def __post_init__(self) -> None:
        checked_polygon(self.polygon)


class Zone(Mask, frozen=True, kw_only=True):
    name: Name


class Alert(_Table, frozen=True, kw_only=True, rename={"class_name": "class"}):
    name: Name
    above: Annotated[float, Meta(ge=0, le=1e9)]
    hold: Seconds = 10.0
    zone: Name | None = None
    class_name: Name | None = None


class CameraSettings(_Table, frozen=True, kw_only=True):
    name: Name
    source: Text
    bundle: Name | None = None
    classes: list[Name] = []
    rate: Annotated[float, Meta(gt=0, le=1000)] | None = None
    """The most counts per second."""
    timeout: Annotated[float, Meta(ge=0.5, le=600)] = 5.0
    scale: float | None = None
    threshold: float | None = None
    smoothing: Annotated[float, Meta(ge=0, le=3600)] = 5.0
    reuse: Annotated[float, Meta(ge=0, le=600)] = 0.0
    plain_view: bool = False
    """The view may have no detail at all, as an empty belt has none."""
    ca_file: Text | None = None
    tls_verify: bool = True
    options: dict[str, str | int | float] = {}
    """For FFmpeg's reader."""
    zones: Annotated[list[Zone], Meta(max_length=MAX_ZONES)] = []
    masks: Annotated[list[Mask], Meta(max_length=MAX_ZONES)] = []
    alerts: Annotated[list[Alert], Meta(max_length=MAX_ZONES)] = []

    def __post_init__(self) -> None:
        if self.ca_file and not self.tls_verify:
            raise ValueError("a ca_file is given, but tls_verify is false")
        _check_unique("zones", (zone.name for zone in self.zones))
        _check_unique("alerts", (alert.name for alert in self.alerts))
        for alert in self.alerts:
            if alert.zone not in (None, *(zone.name for zone in self.zones)):
                raise ValueError(f"the alert '{alert.name}' is for an unknown zone '{alert.zone}'")


class OutputSettings(_Table, frozen=True, kw_only=True):
    jsonl: Text | None = None
    csv: Text | None = None
    video: Text | None = None
    """A folder."""
    points: bool = True

    def __post_init__(self) -> None:
        paths = [os.path.normpath(path) for path in (self.jsonl, self.csv, self.video) if path]
        if len(set(paths)) < len(paths):
            raise ValueError("each output needs a path of its own")


class MqttSettings(_Table, frozen=True, kw_only=True):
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


class WebSettings(_Table, frozen=True, kw_only=True):
    port: Port = 8080
    address: str = "127.0.0.1"
    token: str | None = None

    def __post_init__(self) -> None:
        address = "127.0.0.1" if self.address == "localhost" else self.address
        try:
            is_loopback = ipaddress.ip_address(address).is_loopback
        except ValueError:
            raise ValueError("the address must be an IP address, such as 0.0.0.0") from None
        if not is_loopback and self.token is None:
            raise ValueError("an address other than loopback needs a token")


class Site(_Table, frozen=True, kw_only=True):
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
    def has_outputs(self) -> bool:
        """Whether the counts go anywhere but to standard output."""
        return bool(self.mqtt or self.web or self.outputs.jsonl or self.outputs.csv)

    def bundle_of(self, camera: CameraSettings) -> str:
        return camera.bundle or (next(iter(self.bundles)) if len(self.bundles) == 1 else "")


def _check_unique(what: str, names: Iterable[str]) -> None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise ValueError(f"two {what} are named '{name}'")
        seen.add(name)
