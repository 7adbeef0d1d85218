"""The teacher's answers for a frame: from several views of it, and kept on disk."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from safetensors.numpy import load_file, save

from edgecount.runtime.counter import Counter
from edgecount.runtime.files import file_sha256, write_atomically
from edgecount.runtime.images import read_picture
from edgecount.runtime.peaks import pooled
from edgecount.runtime.results import Result
from edgecount.training.student.examples import Example
from edgecount.training.student.marks import Marks


@dataclass(frozen=True)
class View:
    is_mirrored: bool
    margin: float
    """Added at the right and the bottom as a share of the height, it shifts the teacher's tiles."""


VIEWS = (View(False, 0), View(True, 0.12), View(True, 0), View(False, 0.06))

# A density map is reduced to about this many rows. Its faint cells are joined into larger ones.
_MAP_ROWS, _LEAST_CELL, _FAINT_FACTOR = 96, 2e-4, 6


@dataclass(frozen=True)
class Answers:
    path: Path
    examples: list[Example]
    """One for each view that finds objects; of densities, their mean."""
    counts: NDArray[np.float64]
    """(views, classes)."""
    may_be_low: bool
    is_doubtful: bool


class Teacher:
    def __init__(self, counter: Counter, classes: tuple[str, ...], folder: Path) -> None:
        """`folder` keeps the answers, under a hash of all that they depend on."""
        self._counter, self._classes, self._folder = counter, classes, folder
        manifest = counter.bundle.manifest
        graph = manifest.source.sha256, counter.precision, counter.shortcuts
        self._identity = msgspec.json.encode([graph, manifest.pipeline, manifest.classes, classes])

    def answers(self, path: Path, views: int) -> Answers:
        frame, found = file_sha256(path), []
        for view in VIEWS[:views]:
            key = hashlib.sha256(self._identity + f"{frame}{view}".encode()).hexdigest()[:24]
            if not (file := self._folder / f"{key}.safetensors").exists():
                write_atomically(file, save(self._ask(read_picture(path), view)))
            found.append(load_file(file))
        each = [Example(path, _unpacked(answer)) for answer in found]
        counts = np.array([example.marks.counts(len(self._classes)) for example in each])
        if not all(example.is_labelled for example in each):
            marks = Marks.joined(example.marks for example in each)
            each = [Example(path, replace(marks, weights=marks.weights / views))]
        may_be_low = any(answer["low"][0] for answer in found)
        return Answers(path, each, counts, may_be_low, bool(found[0].get("doubtful", False)))

    def _ask(self, image: Image.Image, view: View) -> dict[str, np.ndarray]:
        margin = round(view.margin * image.height)
        seen = ImageOps.mirror(image) if view.is_mirrored else image
        seen = ImageOps.expand(seen, (0, 0, margin, margin))
        results = list(self._counter.predictor.start(seen, self._classes).results())
        marks = Marks.joined(_marks(r, self._classes.index(r.class_name)) for r in results)
        marks = marks[(marks.places < image.size).all(axis=1)]
        if view.is_mirrored:
            marks = marks.moved(np.array([(-1, 0, image.width), (0, 1, 0)]))
        return {
            "marks": np.c_[marks.places, marks.classes, marks.weights].astype(np.float32),
            "sizes": marks.sizes.astype(np.float32),
            "low": np.array([any(result.may_be_low for result in results)]),
            "doubtful": np.array([any(result.doubts for result in results)]),
        }


def _unpacked(answer: dict[str, np.ndarray]) -> Marks:
    rows = answer["marks"]
    # Answers that an earlier version stored have no sizes.
    return _with_sizes(Marks.at(rows[:, :2], rows[:, 2], rows[:, 3]), answer.get("sizes"))


def _with_sizes(marks: Marks, sizes: NDArray[np.float32] | None) -> Marks:
    if sizes is None:
        return marks
    return replace(marks, sizes=sizes.astype(np.float64), is_measured=np.isfinite(sizes))


def _marks(result: Result, number: int) -> Marks:
    """Their weights add up to the count, unless that is mere noise."""
    if result.density is None or result.are_objects:
        return _with_sizes(Marks.at(result.require_points()[:, :2], number), result.sizes)
    density, parts = result.density, []
    cell_size = np.divide((result.width, result.height), density.shape[::-1])
    for factor in (max(min(density.shape) // _MAP_ROWS, 1), _FAINT_FACTOR):
        density = pooled(density, factor)
        rows, columns = np.nonzero(density > _LEAST_CELL)
        cell_size = cell_size * factor
        centres = (np.c_[columns, rows] + 0.5) * cell_size
        parts.append(Marks.at(centres, number, density[rows, columns]))
        density[rows, columns] = 0
    marks = Marks.joined(parts)
    if (total := marks.weights.sum()) > 1:
        return replace(marks, weights=marks.weights * max(result.count, 0) / total)
    return marks
