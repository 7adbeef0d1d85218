"""The schema of `site.toml`."""

import ipaddress
import math
import os
import socket
from collections.abc import Iterable
from typing import Annotated

import msgspec
from msgspec import Meta

from edgecount.runtime.polygons import MAX_CORNERS, checked_polygon

MAX_CAMERAS, MAX_ZONES = 64, 32
_LEAST_LENGTH = 0.005

Name = Annotated[str, Meta(min_length=1, max_length=200)]
Text = Annotated[str, Meta(min_length=1)]
Seconds = Annotated[float, Meta(ge=0, le=86_400)]
Port = Annotated[int, Meta(ge=1, le=65_535)]
Limit = Annotated[float, Meta(ge=0, le=1e9)]
Place = tuple[float, float]
Polygon = Annotated[list[Place], Meta(min_length=3, max_length=MAX_CORNERS)]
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


class Line(_Table, frozen=True, kw_only=True):
    name: Name
    points: tuple[Place, Place]
    inside: Place
    """A crossing towards this point's side is "in"."""

    def __post_init__(self) -> None:
        (x0, y0), (x1, y1), (x, y) = corners = (*self.points, self.inside)
        if not all(0 <= value <= 1 for corner in corners for value in corner):
            raise ValueError("a line's points are shares of the frame from 0 to 1, not pixels")
        if (length := math.hypot(x1 - x0, y1 - y0)) < _LEAST_LENGTH:
            raise ValueError("the line's two ends are in one place")
        if abs((x1 - x0) * (y - y0) - (y1 - y0) * (x - x0)) / length < _LEAST_LENGTH:
            raise ValueError("`inside` lies in line with its ends; put it to one side")


class Alert(_Table, frozen=True, kw_only=True, rename={"class_name": "class"}):
    name: Name
    above: Limit | None = None
    below: Limit | None = None
    hold: Seconds = 10.0
    zone: Name | None = None
    class_name: Name | None = None

    def __post_init__(self) -> None:
        if self.above is None and self.below is None:
            raise ValueError("an alert needs `above` or `below`")
        if self.below is not None and self.above is not None and self.below > self.above:
            raise ValueError("with `below` over `above`, the alert would always be on")
        if self.below == 0:
            raise ValueError("no count is below 0; for an empty view, give `below = 0.5`")

    def is_met(self, count: float) -> bool:
        is_high = self.above is not None and count > self.above
        return is_high or (self.below is not None and count < self.below)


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
    lines: Annotated[list[Line], Meta(max_length=MAX_ZONES)] = []
    alerts: Annotated[list[Alert], Meta(max_length=MAX_ZONES)] = []

    def __post_init__(self) -> None:
        if self.ca_file and not self.tls_verify:
            raise ValueError("a ca_file is given, but tls_verify is false")
        _check_unique("zones", (zone.name for zone in self.zones))
        _check_unique("lines", (line.name for line in self.lines))
        _check_unique("alerts", (alert.name for alert in self.alerts))
        for alert in self.alerts:
            if alert.zone not in (None, *(zone.name for zone in self.zones)):
                raise ValueError(f"the alert '{alert.name}' is for an unknown zone '{alert.zone}'")

    @property
    def connection(self) -> tuple[object, ...]:
        """While these stay, a reload keeps the camera's connection."""
        return (
            *(self.source, self.options, self.timeout),
            *(self.ca_file, self.tls_verify, self.plain_view),
        )


class OutputSettings(_Table, frozen=True, kw_only=True):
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
        files = (self.outputs.jsonl, self.outputs.csv, self.outputs.history)
        return bool(self.mqtt or self.web or any(files))

    def bundle_of(self, camera: CameraSettings) -> str:
        return camera.bundle or (next(iter(self.bundles)) if len(self.bundles) == 1 else "")


def _check_unique(what: str, names: Iterable[str]) -> None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise ValueError(f"two {what} are named '{name}'")
        seen.add(name)
