"""Data sets that DETR's finds complete. scripts/detr.py has to be run on them first.

Each has two classes: what is counted, and "unsure", which the recipes ignore.
"""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgecount.runtime.images import require_pictures

# DETR's numbers. Cars, buses and lorries are vehicles.
PERSON, VEHICLES = (1,), (3, 6, 8)
SURE, UNSURE = 0.85, 0.3
# Intersection over union, and intersection over the box's own area.
SAME, INSIDE = 0.45, 0.8


class Boxes(NamedTuple):
    """Each is (boxes, 4): the middle's x and y, the width and the height, from 0 to 1."""

    sure: np.ndarray
    unsure: np.ndarray


def read_rows(file: Path, columns: int) -> np.ndarray:
    return np.array(file.read_text().split() if file.exists() else [], float).reshape(-1, columns)


def shared_areas(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    first = np.maximum(boxes[:, :2] - boxes[:, 2:] / 2, box[:2] - box[2:] / 2)
    last = np.minimum(boxes[:, :2] + boxes[:, 2:] / 2, box[:2] + box[2:] / 2)
    return (last - first).clip(0).prod(axis=1)


def overlaps(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Intersection over union."""
    shared = shared_areas(boxes, box)
    return shared / (boxes[:, 2:].prod(axis=1) + box[2:].prod() - shared)


def apart_from(boxes: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Without second boxes of what is known: to ignore those would let it be counted twice."""
    is_apart = [
        not (overlaps(known, box) > SAME).any()
        and not (shared_areas(known, box) > INSIDE * box[2:].prod()).any()
        for box in boxes
    ]
    return boxes[np.array(is_apart, bool)]


def found_in(picture: Path, classes: Collection[int]) -> Boxes:
    file = picture.parent.parent / "detr" / f"{picture.stem}.txt"
    if not file.exists():
        raise SystemExit(f"{file} is missing; run scripts/detr.py")
    rows = read_rows(file, 6)
    rows = rows[np.isin(rows[:, 0], classes) & (rows[:, 5] > UNSURE)]
    sure = np.zeros((0, 4))
    for row in rows[np.argsort(-rows[:, 5])]:
        if row[5] > SURE and not (overlaps(sure, row[1:5]) > 0.7).any():
            sure = np.r_[sure, row[None, 1:5]]
    return Boxes(sure, apart_from(rows[:, 1:5], sure))


def labelled_in(picture: Path, names: Collection[str]) -> np.ndarray:
    """The data set's own boxes of these classes."""
    root = picture.parent.parent
    known = (root / "classes.txt").read_text().splitlines()
    rows = read_rows(root / "labels" / f"{picture.stem}.txt", 5)
    return rows[np.isin(rows[:, 0], [known.index(name) for name in names]), 1:]


def by_model(
    root: Path, classes: Collection[int], doubtful: Collection[str] = ()
) -> Iterator[tuple[Path, Boxes]]:
    """DETR's finds. The set's own boxes of the `doubtful` classes may hold more."""
    for picture in require_pictures(root / "images"):
        sure, unsure = found_in(picture, classes)
        more = apart_from(labelled_in(picture, doubtful), sure)
        yield picture, Boxes(sure, np.r_[unsure, more])


def by_labels(
    root: Path, classes: Collection[int], names: Collection[str], doubtful: Collection[str] = ()
) -> Iterator[tuple[Path, Boxes]]:
    """The set's own boxes of `names`. What else DETR finds may have been overlooked."""
    for picture in require_pictures(root / "images"):
        own = labelled_in(picture, names)
        more = apart_from(np.concatenate(found_in(picture, classes)), own)
        yield picture, Boxes(own, np.r_[more, labelled_in(picture, doubtful)])


def write_set(folder: Path, name: str, pictures: Collection[tuple[Path, Boxes]]) -> None:
    """In YOLO's layout, with links to the pictures."""
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True)
    (folder / "classes.txt").write_text(f"{name}\nunsure\n")
    for picture, boxes in pictures:
        (folder / "images" / picture.name).symlink_to(picture)
        rows = [np.c_[np.full(len(own), number), own] for number, own in enumerate(boxes)]
        np.savetxt(folder / "labels" / f"{picture.stem}.txt", np.concatenate(rows), "%.5g")
