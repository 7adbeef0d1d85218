"""Pascal VOC, and "CVAT for images". A reader returns {} for any other layout."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from edgecount.labels.layouts.collecting import (
    Collection,
    Shape,
    box_samples,
    check_not_ignored,
    class_name,
    shape_samples,
)
from edgecount.labels.layouts.reading import (
    check_size,
    first_picture,
    label_files,
    read_lines,
    reading,
    split_named,
    split_of,
)
from edgecount.labels.samples import Splits
from edgecount.runtime.errors import DataError
from edgecount.runtime.images import PICTURE_SUFFIXES


def read_voc(root: Path) -> Splits:
    """One XML file per picture. Where `ImageSets/Main` lists splits, only their pictures count."""
    found = Collection()
    listed, documents = _voc_splits(root), dict(_documents(root, "annotation"))
    if documents and (lost := set().union(*listed.values()) - {file.stem for file in documents}):
        raise DataError(f"{root}: ImageSets/Main lists '{min(lost)}', which has no XML file")
    if documents and (deep := next(root.glob("Annotations/*/**/*.xml"), None)):
        raise DataError(f"{deep}: labels in subfolders of Annotations/ are not read; export COCO")
    for labels, annotation in documents.items():
        with reading(labels):
            given = PureWindowsPath(_text(annotation, "filename"))
            places, names = (
                (".", "../JPEGImages", "../images", "..", "images"),
                (labels.stem + given.suffix, given.name),
            )
            picture = first_picture(labels, [f"{p}/{name}" for name in names for p in places])
            width, height = (
                annotation.findtext(f"size/{side}") or 0 for side in ("width", "height")
            )
            check_size(picture, (round(float(width)), round(float(height))))
            boxes = defaultdict(list)
            for entry in annotation.findall("object"):
                corners = (
                    _text(entry, f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")
                )
                boxes[class_name(_text(entry, "name"))].append(list(map(float, corners)))
            samples = box_samples(picture, boxes)
        splits = [name for name, stems in listed.items() if labels.stem in stems]
        for split in splits if listed else [split_of(labels.parent, root)]:
            found.add(labels, split, samples)
    return found.splits


def _voc_splits(root: Path) -> dict[str, set[str]]:
    """The pictures' names without their suffixes."""
    lists = {file.stem: file for file in root.glob("ImageSets/Main/*.txt")}
    named: dict[str, Path] = {}
    for stem, file in sorted(lists.items()):
        if (split := split_named(stem)) and named.setdefault(split, file) != file:
            raise DataError(f"both {named[split]} and {file} list the split {split}; remove one")
    if "trainval" in lists and "val" not in named:
        named.setdefault("train", lists["trainval"])
    return {split: set(read_lines(file)) for split, file in named.items()}


def read_cvat(root: Path) -> Splits:
    found = Collection()
    for labels, annotations in _documents(root, "annotations"):
        with reading(labels):
            if annotations.find("track") is not None:
                raise ValueError("it has a video's tracks; export it as 'CVAT for images'")
            for image in annotations.findall("image"):
                subset, name = image.get("subset", ""), image.attrib["name"]
                places = (".", "images", f"images/{subset}")
                picture = first_picture(labels, [f"{place}/{name}" for place in places])
                check_size(picture, (int(image.get("width", 0)), int(image.get("height", 0))))
                for attribute in image.iterfind("*/attribute"):
                    check_not_ignored(name, {attribute.get("name"): attribute.text})
                shapes = (shape for element in image for shape in _cvat_shapes(element))
                split = split_named(subset) or split_of(labels.parent, root)
                found.add(labels, split, shape_samples(picture, shapes))
    return found.splits


def _cvat_shapes(element: Element) -> list[Shape]:
    def numbers(*names: str) -> list[float]:
        return [float(word) for name in names for word in re.split("[,;]", element.attrib[name])]

    match element.tag:
        case "tag":
            outlines = []
        case "points":
            values = numbers("points")
            outlines = [values[start : start + 2] for start in range(0, len(values), 2)]
        case "polygon" | "polyline":
            outlines = [numbers("points")]
        case "box":
            outlines = [numbers("xtl", "ytl", "xbr", "ybr")]
        case "ellipse":
            outlines = [numbers("cx", "cy")]
        case "mask":
            left, top, width, height = numbers("left", "top", "width", "height")
            outlines = [[left, top, left + width, top + height]]
        case other:
            raise ValueError(f"it has a {other}; label each object with a point, box or outline")
    group = int(element.get("group_id", 0)) or None
    return [Shape(element.attrib["label"], outline, group) for outline in outlines]


def _documents(root: Path, tag: str) -> Iterator[tuple[Path, Element]]:
    """The XML files whose outermost element is this one."""
    for file in label_files(root, ".xml"):
        try:
            with reading(file):
                document = ElementTree.parse(file).getroot()
        except DataError:
            if _looks_like_labels(file):
                raise
            continue
        if document.tag == tag:
            yield file, document


def _looks_like_labels(file: Path) -> bool:
    """Another program's XML file need not be readable."""
    return (
        "annotations" in (file.stem, file.parent.name.lower())
        or any(file.with_suffix(f).exists() for s in PICTURE_SUFFIXES for f in (s, s.upper()))
        or b"<annotation" in file.read_bytes()
    )


def _text(element: Element, path: str) -> str:
    if (text := element.findtext(path)) is None:
        raise KeyError(path)
    return text.strip()
