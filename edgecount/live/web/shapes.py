"""Checking drawn zones, masks and lines as `watch` would, and writing them as TOML."""

import json
from collections.abc import Collection, Mapping
from typing import Any, Literal

import msgspec

from edgecount.live.camera_counter import CameraCounter
from edgecount.live.site import SHAPES, CameraSettings
from edgecount.live.site_file import checked, with_shapes_placed
from edgecount.runtime.errors import SiteError

_Drawn = dict[Literal["zones", "masks", "lines"], list[dict[str, Any]]]


def checked_shapes(
    counter: CameraCounter, drawn: Any, stored_names: Mapping[str, Collection[str]]
) -> tuple[str, list[str]]:
    """The text for the end of the site file, and what the user should know before pasting it.

    `drawn` has a list of new shapes for each kind, and `stored_names` the names that have numbers
    in the totals or the history.
    """
    camera = msgspec.to_builtins(counter.settings)
    tables: dict[str, list[dict[str, Any]]] = {kind: [] for kind in SHAPES}
    notes = []
    for kind, shapes in checked(drawn, _Drawn).items():
        for shape in shapes:
            name = shape.get("name")
            before = next((old for old in camera[kind] if name and old.get("name") == name), None)
            if before:
                # Its other settings stay.
                shape = {key: value for key, value in before.items() if value} | shape
                shape["replaces"] = True
                notes.append(
                    f"'{name}' replaces the {kind[:-1]} of that name, and keeps its numbers."
                )
            elif isinstance(name, str) and name in stored_names.get(kind, ()):
                notes.append(
                    f"'{name}' goes on with the stored numbers of an earlier {kind[:-1]}. "
                    "To start from 0, give it another name."
                )
            tables[kind].append(shape | {"camera": camera["name"]})
    pasted = camera | {kind: [*camera[kind], *tables[kind]] for kind in SHAPES}
    settings = checked(with_shapes_placed([pasted])[0], CameraSettings)
    if settings.lines and "points" not in counter.pipeline.gives:
        raise SiteError("lines need points, and this camera's model gives none")
    if tables["lines"] and settings.why_too_slow:
        notes.append(f"Crossings will be missed, since {settings.why_too_slow}.")
    return "".join(_table(kind, shape) for kind in SHAPES for shape in tables[kind]), notes


def _table(kind: str, shape: dict[str, Any]) -> str:
    """It begins a new line, since the file's last one may lack its end."""
    keys = sorted(shape, key=lambda key: key != "camera")
    return f"\n[[cameras.{kind}]]\n" + "".join(f"{key} = {_toml(shape[key])}\n" for key in keys)


def _toml(value: Any) -> str:
    """Text and lists of numbers are as in JSON, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
