"""COCO's JSON files. The reader returns {} for any other layout."""

import logging
from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec

from edgecount.labels.layouts.collecting import Collection, box_samples, class_name
from edgecount.labels.layouts.reading import (
    check_size,
    first_picture,
    json_files,
    read_json,
    reading,
    split_of,
)
from edgecount.labels.samples import Splits
from edgecount.labels.suggestions import DESCRIPTION

_log = logging.getLogger(__name__)


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: int | None = None
    height: int | None = None


class _Category(msgspec.Struct):
    id: int | str
    name: str


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    iscrowd: int | bool = 0
    ignore: int | bool = 0


class _Coco(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]
    info: Any = None


def read_coco(root: Path) -> Splits:
    """A JSON file, or a folder with such files in it or one level down."""
    found = Collection()
    for labels in json_files(root, {"images", "annotations", "categories"}):
        coco, split = read_json(labels, _Coco), labels.stem.rpartition("_")[2]
        if isinstance(coco.info, dict) and coco.info.get("description") == DESCRIPTION:
            _log.warning(
                "%s: holds a model's suggestions, which are no truth until corrected", labels
            )
        # CVAT keeps its pictures in a folder that is named like the file's end.
        places = (".", "images", "data", "..", "../images", f"../{split}", f"../images/{split}")
        with reading(labels):
            boxes = _boxes(coco)
            for image in coco.images:
                picture = first_picture(labels, [f"{place}/{image.file_name}" for place in places])
                check_size(picture, (image.width, image.height))
                own = boxes[str(image.id)]
                found.add(labels, split_of(labels, root), box_samples(picture, own))
    return found.splits


def _boxes(coco: _Coco) -> dict[str, dict[str, list[Any]]]:
    """By image and class, as (left, top, right, bottom). Scripts write an id as 1 or as "1"."""
    boxes: dict[str, dict[str, list[Any]]] = {str(i.id): defaultdict(list) for i in coco.images}
    names = {str(category.id): category.name for category in coco.categories}
    if len(boxes) < len(coco.images) or len(names) < len(coco.categories):
        raise ValueError("two images or two categories have the same id")
    ids: dict[str, str] = {}
    for entry in coco.annotations:
        if entry.iscrowd:
            raise ValueError(
                f"image {entry.image_id} has an 'iscrowd' region with no count; if each is one "
                'object, as CVAT\'s masks are, set "iscrowd" to 0, and else label what is in it'
            )
        if entry.ignore:
            raise ValueError(
                f"image {entry.image_id} has a box marked 'ignore', which a count cannot do; "
                'set "ignore" to 0 if it is one object, and else remove it'
            )
        name = class_name(names[category := str(entry.category_id)])
        if ids.setdefault(name, category) != category:
            raise ValueError(f"two categories are called '{name}'")
        x, y, width, height = entry.bbox
        boxes[str(entry.image_id)][name].append([x, y, x + width, y + height])
    return boxes
