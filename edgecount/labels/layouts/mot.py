"""MOTChallenge: `gt/gt.txt` beside `img1/`. The reader returns {} for any other layout."""

import logging
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from edgecount.labels.layouts.collecting import Collection, box_samples, class_name
from edgecount.labels.layouts.reading import read_lines, read_text, reading, split_of
from edgecount.labels.samples import PEOPLE, Splits
from edgecount.runtime.images import find_pictures

# Since MOT16 a line ends in its class and visibility. Before, it ended in a place in the world.
_COLUMNS_WITH_CLASS = (8, 9)
_log = logging.getLogger(__name__)


def read_mot(root: Path) -> Splits:
    """One sequence, or several up to two levels down, as in `train/MOT17-02/`."""
    found = Collection()
    files = [file for depth in range(3) for file in root.glob("[!.]*/" * depth + "gt/gt.txt")]
    for labels in [root] if root.name == "gt.txt" else sorted(files):
        split = "all" if labels == root else split_of(labels.parent, root)
        with reading(labels):
            pictures = _frames(labels.absolute().parent.parent / "img1")
            boxes = _boxes(labels)
            if lost := boxes.keys() - pictures.keys():
                raise ValueError(
                    f"frame {min(lost)} has no picture, such as img1/{min(lost):06}.jpg"
                )
            for frame, picture in pictures.items():
                found.add(labels, split, box_samples(picture, boxes[frame]))
    return found.splits


def _frames(folder: Path) -> dict[int, Path]:
    frames: dict[int, Path] = {}
    for picture in find_pictures(folder):
        number = int(picture.stem) if picture.stem.isdecimal() else 0
        if not number or number in frames:
            raise ValueError(f"MOT numbers its frames from 1, so img1/{picture.name} fits none")
        frames[number] = picture
    return frames


def _boxes(labels: Path) -> dict[int, dict[str, list[Any]]]:
    """By frame and class. A line is `frame, id, left, top, width, height, flag, class, ...`."""
    listing = labels.with_name("labels.txt")
    names = dict(enumerate(read_lines(listing), 1)) if listing.exists() else {1: PEOPLE}
    boxes: dict[int, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    flagged = 0
    for values in _rows(labels):
        frame, _, left, top, width, height, *rest = values
        if rest[:1] == [0]:
            flagged += 1
            continue
        number = int(rest[1]) if len(values) in _COLUMNS_WITH_CLASS and rest[1] != -1 else 1
        if number not in names:
            raise ValueError(f"class {number} has no name; list the classes in {listing.name}")
        boxes[int(frame)][class_name(names[number])].append([left, top, left + width, top + height])
    if flagged:
        _log.warning("%s: leaving out %d boxes whose flag is 0, as MOT does", labels, flagged)
    return boxes


def _rows(labels: Path) -> list[list[float]]:
    """As MOT writes them, or as a spreadsheet saves them."""
    rows = []
    for number, line in enumerate(read_text(labels).splitlines(), 1):
        if ";" in line:
            line = line.replace(",", ".").replace(";", ",")
        cells = re.split(r"\s*,\s*|\s+", line.replace('"', "").strip().rstrip(","))
        if cells == [""]:
            continue
        try:
            values = [float(cell) for cell in cells]
        except ValueError:
            values = []
        if len(values) < 6:
            raise ValueError(
                f"line {number} must be numbers only, and begin with "
                "'frame, id, left, top, width, height'"
            )
        rows.append(values)
    if not rows:
        raise ValueError("it holds no boxes")
    return rows
