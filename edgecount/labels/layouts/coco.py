"""COCO's JSON files. The reader returns {} for any other layout."""

import logging
from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec

from edgecount.labels.layouts.collecting import (
    Collection,
    box_samples,
    check_not_ignored,
    class_name,
)
from edgecount.labels.layouts.reading import (
    check_size,
    first_picture,
    json_files,
    picture_names,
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
    keypoints: Any = None


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    iscrowd: int | bool = 0
    ignore: int | bool = 0
    keypoints: Any = None
    attributes: Any = None

    @property
    def marks(self) -> dict[str, Any]:
        """CVAT's attributes, among which it always has `occluded`."""
        return self.attributes if isinstance(self.attributes, dict) else {}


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
        if any("occluded" in entry.marks for entry in coco.annotations):
            _log.warning(
                "%s: CVAT leaves points out of COCO; if you drew any, export 'CVAT for images'",
                labels,
            )
        # CVAT keeps its pictures in a folder that is named like the file's end.
        places = (".", "images", "data", "..", "../images", f"../{split}", f"../images/{split}")
        with reading(labels):
            boxes = _boxes(coco)
            for image in coco.images:
                picture = first_picture(labels, picture_names(image.file_name, places))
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
    with_keypoints = {str(category.id) for category in coco.categories if category.keypoints}
    ids: dict[str, str] = {}
    for entry in coco.annotations:
        if entry.iscrowd:
            raise ValueError(
                f"image {entry.image_id} has an 'iscrowd' region with no count; if each is one "
                'object, as CVAT\'s masks are, set "iscrowd" to 0, and else label what is in it'
            )
        for marks in ({"ignore": entry.ignore}, entry.marks):
            check_not_ignored(f"image {entry.image_id}", marks)
        category = str(entry.category_id)
        name = class_name(names[category])
        if name == "default" and (entry.keypoints or category in with_keypoints):
            raise ValueError(
                "Label Studio has merged each picture's points into one object, as it does in "
                "COCO; export the project as JSON"
            )
        if ids.setdefault(name, category) != category:
            raise ValueError(f"two categories are called '{name}'")
        x, y, width, height = entry.bbox
        boxes[str(entry.image_id)][name].append([x, y, x + width, y + height])
    return boxes
