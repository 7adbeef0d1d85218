"""Label Studio's own JSON export. The reader returns {} for any other layout."""

import logging
from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgecount.labels.layouts.collecting import Collection, outline_samples
from edgecount.labels.layouts.reading import (
    check_size,
    first_picture,
    label_files,
    local_names,
    read_json,
    reading,
    split_of,
)
from edgecount.labels.samples import Sample, Splits
from edgecount.runtime.errors import DataError
from edgecount.runtime.images import PICTURE_SUFFIXES, upright_size

_SHAPES = ("keypoint", "rectangle", "polygon", "ellipse")
# The keys under which its tools say where something is.
_PLACES = {"x", "points", "rle", "imageDataURL", "vertices", "sequence"}
_log = logging.getLogger(__name__)


class _Result(msgspec.Struct):
    """A shape, or something that is said about the shape with the same id or about the picture."""

    type: str
    id: str | int | None = None
    parent: str | int | None = msgspec.field(name="parentID", default=None)
    value: dict[str, Any] = {}
    original_width: int | None = None
    original_height: int | None = None
    image_rotation: float | None = None

    @property
    def shape(self) -> str:
        return self.type.removesuffix("labels")


class _Annotation(msgspec.Struct):
    result: list[_Result]
    was_cancelled: bool = False
    ground_truth: bool = False


class _Task(msgspec.Struct):
    data: dict[str, Any]
    annotations: list[_Annotation] = []


def read_label_studio(root: Path) -> Splits:
    found = Collection()
    for labels in filter(_is_export, label_files(root, ".json")):
        tasks = read_json(labels, list[_Task])
        unlabelled = 0
        for task in tasks:
            submitted = [each for each in task.annotations if not each.was_cancelled]
            if not submitted:
                unlabelled += 1
                continue
            with reading(labels):
                picture = _picture(labels, task)
                samples = _samples(picture, _chosen(picture, submitted).result)
            found.add(labels, split_of(labels, root), samples)
        if unlabelled:
            _log.warning("%s: leaving out %d skipped or unlabelled tasks", labels, unlabelled)
    return found.splits


def _is_export(file: Path) -> bool:
    contents = read_json(file, dict[str, msgspec.Raw] | list[Any])
    if not (contents and isinstance(contents, list) and isinstance(contents[0], dict)):
        return False
    if {"annotation_id", "annotator"} <= contents[0].keys():
        raise DataError(f"{file}: is Label Studio's JSON-MIN; export the project as JSON")
    return {"data", "annotations"} <= contents[0].keys()


def _picture(labels: Path, task: _Task) -> Path:
    """The project's template decides under which key the task has it."""
    paths = [_path_in(value) for value in task.data.values() if isinstance(value, str)]
    pictures = {path for path in paths if PureWindowsPath(path).suffix.lower() in PICTURE_SUFFIXES}
    if len(pictures) != 1:
        raise ValueError(f"a task must name one picture, and one names {len(pictures)}")
    names = local_names(pictures.pop())
    return first_picture(labels, [f"{place}/{name}" for name in names for place in (".", "images")])


def _path_in(url: str) -> str:
    """A file of the local storage is named as in /data/local-files/?d=frames/a.jpg."""
    parts = urlsplit(url)
    return parse_qs(parts.query).get("d", [unquote(parts.path)])[0]


def _chosen(picture: Path, submitted: list[_Annotation]) -> _Annotation:
    chosen = [each for each in submitted if each.ground_truth] or submitted
    if len(chosen) > 1:
        raise ValueError(
            f"{picture.name} has {len(chosen)} annotations; keep one, or mark one as ground truth"
        )
    return chosen[0]


def _samples(picture: Path, results: list[_Result]) -> list[Sample]:
    shapes = [each for each in results if each.shape in _SHAPES]
    known = {each.id for each in shapes} - {None}
    for other in results:
        is_drawn = _PLACES & other.value.keys()
        if is_drawn and other.shape not in _SHAPES and other.id not in known:
            raise ValueError(
                f"{picture.name} has a {other.type}; label each object with a point, box or outline"
            )
    boxes = {each.id for each in shapes if each.shape == "rectangle"} - {None}
    # A template may have the tool and the list of classes apart.
    classes = {each.id: each.value["labels"] for each in results if each.type == "labels"}
    size = upright_size(picture)
    outlines = defaultdict(list)
    for result in shapes:
        # The key points inside a box are its pose.
        if result.shape == "keypoint" and result.parent in boxes:
            continue
        if result.image_rotation:
            raise ValueError(f"{picture.name} was labelled while turned; turn it back, and update")
        check_size(picture, (result.original_width, result.original_height))
        names = result.value.get(result.type) or classes.get(result.id) or [""]
        if len(names) > 1:
            raise ValueError(f"an object in {picture.name} is both '{names[0]}' and '{names[1]}'")
        outlines[names[0]].append(_outline(result, size))
    return outline_samples(picture, outlines)


def _outline(result: _Result, size: tuple[int, int]) -> NDArray[np.float64]:
    """(points, 2) in pixels. The file has percentages of the picture's sides."""
    value = result.value
    pixels = np.divide(size, 100)
    if result.shape == "polygon":
        return np.asarray(np.array(value["points"], float) * pixels)
    origin = np.array([[value["x"], value["y"]]], float) * pixels
    if result.shape != "rectangle":
        return np.asarray(origin)
    width, height = np.array([value["width"], value["height"]], float) * pixels
    corners = np.array([[0, 0], [width, 0], [width, height], [0, height]])
    # A box turns clockwise about its first corner.
    angle = np.radians(value.get("rotation") or 0)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return np.asarray(origin + corners @ turn)
