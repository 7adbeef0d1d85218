"""What labelling tools write: COCO, YOLO and LabelMe. A reader returns {} for any other layout."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import yaml

from edgecount.evaluation.layouts.reading import (
    check_size,
    read_json,
    read_lines,
    read_text,
    reading,
    relative_picture,
    split_of,
)
from edgecount.evaluation.samples import Sample, Splits, with_boxes, with_points
from edgecount.runtime.errors import DataError
from edgecount.runtime.images import find_pictures, upright_size
from edgecount.runtime.manifest import class_key


class _CocoImage(msgspec.Struct):
    id: int | str
    file_name: str
    width: int | None = None
    height: int | None = None


class _CocoCategory(msgspec.Struct):
    id: int | str
    name: str


class _CocoAnnotation(msgspec.Struct):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    iscrowd: int | bool = 0


class _Coco(msgspec.Struct):
    images: list[_CocoImage]
    categories: list[_CocoCategory]
    annotations: list[_CocoAnnotation]


class _Shape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None


class _LabelMe(msgspec.Struct, rename="camel"):
    image_path: str
    shapes: list[_Shape]
    image_width: int | None = None
    image_height: int | None = None


def read_coco(root: Path) -> Splits:
    """A JSON file, or a folder with such files in it or one level down."""
    folder = root if root.is_dir() else root.parent
    splits: Splits = {}
    for labels in _json_files(root, {"images", "annotations", "categories"}):
        coco = read_json(labels, _Coco)
        names = {category.id: class_key(category.name) for category in coco.categories}
        boxes: dict[int | str, dict[str, list[Any]]] = {
            i.id: defaultdict(list) for i in coco.images
        }
        with reading(labels):
            for entry in coco.annotations:
                if entry.iscrowd:
                    raise ValueError(
                        f"image {entry.image_id} has an 'iscrowd' region with no count"
                    )
                x, y, width, height = entry.bbox
                boxes[entry.image_id][names[entry.category_id]].append(
                    [x, y, x + width, y + height]
                )
            for image in coco.images:
                picture = _coco_picture(labels, image.file_name)
                check_size(picture, (image.width, image.height))
                splits.setdefault(split_of(labels, folder), []).extend(
                    _box_samples(picture, boxes[image.id])
                )
    return splits


def read_yolo(root: Path) -> Splits:
    """`images/` beside `labels/`, with the class names in a YAML file or in `classes.txt`."""
    if not any(root.glob("labels")) and not any(root.glob("*/labels")):
        return {}
    names = _yolo_names(root)
    splits: Splits = {}
    unused = {
        file
        for file in root.rglob("[!.]*.txt")
        if "labels" in file.relative_to(root).parts and file.name != "classes.txt"
    }
    for picture in find_pictures(root):
        parts = picture.relative_to(root).parts
        if "images" not in parts:
            continue
        labels = root.joinpath(*("labels" if p == "images" else p for p in parts))
        labels = labels.with_suffix(".txt")
        unused.discard(labels)
        boxes = defaultdict(list)
        size = upright_size(picture)
        # By YOLO's convention, a picture without a label file shows nothing.
        for line in read_lines(labels) if labels.exists() else []:
            with reading(labels):
                number, *values = line.split()
                boxes[names[int(number)]].append(_yolo_box([float(v) for v in values]) * size)
        splits.setdefault(split_of(picture.parent, root), []).extend(_box_samples(picture, boxes))
    if unused:
        raise DataError(f"{min(unused)}: there is no picture of this name under images/")
    return splits


def read_labelme(root: Path) -> Splits:
    """One JSON file per picture. A shape that is not a point counts as its centre."""
    folder = root if root.is_dir() else root.parent
    splits: Splits = {}
    for labels in _json_files(root, {"shapes", "imagePath"}):
        entry = read_json(labels, _LabelMe)
        picture = relative_picture(labels, entry.image_path)
        points: dict[str, list[Any]] = defaultdict(list)
        with reading(labels):
            check_size(picture, (entry.image_width, entry.image_height))
            for shape in entry.shapes:
                # A circle is stored as its centre and one point of its rim.
                outline = np.array(shape.points[: 1 if shape.shape_type == "circle" else None])
                centres = (
                    outline if shape.shape_type == "points" else [_bounds(outline).mean(axis=0)]
                )
                points[class_key(shape.label)].extend(centres)
            samples = [with_points(picture, name, xy) for name, xy in (points or {"": []}).items()]
        splits.setdefault(split_of(labels.parent, folder), []).extend(samples)
    return splits


def _json_files(root: Path, keys: set[str]) -> list[Path]:
    """The JSON files whose top level has these keys."""
    files = [root] if root.suffix == ".json" else [*root.glob("*.json"), *root.glob("*/*.json")]
    return [
        file
        for file in sorted(files)
        if not file.name.startswith(".")
        and isinstance(contents := read_json(file, dict[str, msgspec.Raw] | list[Any]), dict)
        and keys <= contents.keys()
    ]


def _box_samples(picture: Path, boxes: dict[str, list[Any]]) -> list[Sample]:
    return [with_boxes(picture, name, found) for name, found in (boxes or {"": []}).items()]


def _coco_picture(labels: Path, name: str) -> Path:
    split = labels.stem.rpartition("_")[2]
    for place in (".", "images", "data", "..", "../images", f"../{split}", f"../images/{split}"):
        if (path := relative_picture(labels, f"{place}/{name}")).is_file():
            return path
    raise ValueError(f"the picture '{name}' is neither beside it nor in an images folder")


def _yolo_names(root: Path) -> dict[int, str]:
    for file in sorted([*root.glob("*.yaml"), *root.glob("*.yml")]):
        with reading(file):
            try:
                # Every value as text, so that a class called "no" or "1" keeps its name.
                names = yaml.load(read_text(file), yaml.BaseLoader)["names"]
            except yaml.YAMLError as error:
                raise ValueError(" ".join(str(error).split())) from error
            numbered = names.items() if isinstance(names, dict) else enumerate(names)
            return {int(number): class_key(name) for number, name in numbered}
    for file in (root / "classes.txt", root / "labels" / "classes.txt"):
        if file.exists():
            return dict(enumerate(map(class_key, read_lines(file))))
    raise DataError(f"{root}: YOLO labels need their class names in data.yaml or classes.txt")


def _yolo_box(values: list[float]) -> Any:
    """(2, 2): two corners in shares of the picture, from a centre and a size or from an outline."""
    if not all(-0.5 <= value <= 1.5 for value in values):
        raise ValueError("coordinates must be shares of the picture's size, from 0 to 1")
    if len(values) == 4:
        centre, size = np.reshape(values, (2, 2))
        return np.stack([centre - size / 2, centre + size / 2])
    if len(values) < 6 or len(values) % 2:
        raise ValueError("a line must be 'class x y width height', or a class and an outline")
    return _bounds(np.reshape(values, (-1, 2)))


def _bounds(outline: Any) -> Any:
    return np.stack([outline.min(axis=0), outline.max(axis=0)])
