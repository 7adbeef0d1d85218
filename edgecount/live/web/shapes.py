"""Checking drawn zones, masks and lines as `watch` would, and writing them as TOML."""

import json
from typing import Any, Literal

import msgspec

from edgecount.live.camera_counter import CameraCounter
from edgecount.live.site import CameraSettings
from edgecount.live.site_file import checked
from edgecount.runtime.errors import SiteError

SHAPES = ("zones", "masks", "lines")


def checked_toml(counter: CameraCounter, drawn: Any) -> str:
    """The text to put under the camera. `drawn` has a list of new shapes for each kind."""
    drawn = checked(drawn, dict[Literal["zones", "masks", "lines"], list[dict[str, Any]]])
    present = msgspec.to_builtins(counter.settings)
    whole = {kind: [*present[kind], *drawn.get(kind, [])] for kind in SHAPES}
    settings = checked(present | whole, CameraSettings)
    if settings.lines and "points" not in counter.pipeline.gives:
        raise SiteError("lines need points, and this camera's model gives none")
    return "\n".join(
        f"[[cameras.{kind}]]\n"
        + "".join(f"{key} = {_toml(value)}\n" for key, value in shape.items())
        for kind in SHAPES
        for shape in drawn.get(kind, [])
    )


def _toml(value: Any) -> str:
    """Text and lists of numbers are as in JSON, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
