"""The VGG Image Annotator's JSON, up to version 2. The reader returns {} for any other layout."""

import logging
from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec

from edgecount.labels.layouts.collecting import Collection, check_not_ignored, outline_samples
from edgecount.labels.layouts.reading import (
    first_picture,
    label_files,
    picture_names,
    read_json,
    reading,
    split_of,
)
from edgecount.labels.samples import Splits
from edgecount.runtime.errors import DataError

_CLASS_ATTRIBUTES = ("class", "label", "category", "type", "name")
_log = logging.getLogger(__name__)


class _Region(msgspec.Struct):
    shape_attributes: dict[str, Any]
    region_attributes: dict[str, Any] = {}


class _Entry(msgspec.Struct):
    filename: str
    regions: list[_Region] | dict[str, _Region]
    """Version 1 numbers them."""

    @property
    def drawn(self) -> list[_Region]:
        return list(self.regions.values()) if isinstance(self.regions, dict) else self.regions


def read_via(root: Path) -> Splits:
    """A saved project, or its exported annotations."""
    found = Collection()
    for labels in label_files(root, ".json"):
        with reading(labels):
            entries = _entries(labels)
            attribute = _class_attribute(entries)
            for entry in entries:
                names = picture_names(entry.filename, (".", "images"))
                picture = first_picture(labels, names)
                outlines = defaultdict(list)
                for region in entry.drawn:
                    check_not_ignored(picture.name, region.region_attributes)
                    name = _class_of(picture, region, attribute)
                    outlines[name].append(_outline(region.shape_attributes))
                found.add(labels, split_of(labels, root), outline_samples(picture, outlines))
        # VIA lists every picture that was loaded, whether or not anyone has looked at it.
        if empty := [entry.filename for entry in entries if not entry.drawn]:
            _log.warning(
                "%s: nothing is drawn on %d pictures, such as %s, so they count as empty; "
                "remove any that are not labelled yet",
                *(labels, len(empty), empty[0]),
            )
    return found.splits


def _entries(file: Path) -> list[_Entry]:
    """There are none in another program's file."""
    contents = read_json(file, dict[str, msgspec.Raw] | list[Any])
    if not contents or not isinstance(contents, dict):
        return []
    if {"project", "file", "metadata"} <= contents.keys():
        raise DataError(f"{file}: is a project of VIA 3; label pictures with VIA 2")
    if "_via_img_metadata" in contents:
        contents = msgspec.json.decode(contents["_via_img_metadata"], type=dict[str, msgspec.Raw])
    else:
        first = msgspec.json.decode(next(iter(contents.values())))
        if not (isinstance(first, dict) and {"filename", "regions"} <= first.keys()):
            return []
    return [msgspec.json.decode(entry, type=_Entry, strict=False) for entry in contents.values()]


def _class_attribute(entries: list[_Entry]) -> str | None:
    """VIA has no classes, only attributes that its user names."""
    regions = [region for entry in entries for region in entry.drawn]
    used = {key for each in regions for key, value in each.region_attributes.items() if value}
    used.discard("ignore")
    usual = [key for name in _CLASS_ATTRIBUTES for key in sorted(used) if key.lower() == name]
    candidates = usual[:1] or list(used)
    if len(candidates) > 1:
        raise ValueError(
            f"its regions have the attributes {', '.join(sorted(candidates))}; call the one that "
            "holds the class 'class'"
        )
    return candidates[0] if candidates else None


def _class_of(picture: Path, region: _Region, attribute: str | None) -> str:
    if attribute is None:
        return ""
    value = region.region_attributes.get(attribute)
    # A list of check boxes is stored as {"cars": true}.
    choices = value if isinstance(value, dict) else {value: value}
    names = [str(name) for name, is_chosen in choices.items() if is_chosen]
    if len(names) != 1:
        raise ValueError(f"a region of {picture.name} has {len(names)} values of '{attribute}'")
    return names[0]


def _outline(shape: dict[str, Any]) -> list[tuple[float, float]]:
    match shape["name"]:
        case "point" | "circle" | "ellipse":
            return [(shape["cx"], shape["cy"])]
        case "rect":
            left, top, width, height = (float(shape[key]) for key in ("x", "y", "width", "height"))
            return [(left, top), (left + width, top + height)]
        case "polygon" | "polyline":
            return list(zip(shape["all_points_x"], shape["all_points_y"], strict=True))
        case other:
            raise ValueError(f"it has a {other}; label each object with a point, box or outline")
