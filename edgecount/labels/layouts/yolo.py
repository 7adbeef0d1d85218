"""YOLO: `images/` beside `labels/`. The reader returns {} for any other layout."""

import logging
from collections import defaultdict
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from edgecount.labels.layouts.collecting import Collection, bounds, box_samples, class_name
from edgecount.labels.layouts.reading import read_lines, read_text, reading, split_named, split_of
from edgecount.labels.samples import Sample, Splits
from edgecount.runtime.errors import DataError
from edgecount.runtime.images import find_pictures, upright_size

_log = logging.getLogger(__name__)
_SPLITS = ("train", "val", "test")
# COCO's key points of a person. The first five are the nose, the eyes and the ears.
_POSE_SHAPE, _FACE_POINTS = (17, 3), 5


@dataclass(frozen=True)
class _Description:
    file: Path = field(compare=False)
    names: dict[int, str]
    settings: dict[str, Any]
    """The YAML file's splits and `kpt_shape`, with every value as text."""
    keys: tuple[str, ...] = field(default=(), compare=False)
    """All that the YAML file has."""


def read_yolo(root: Path) -> Splits:
    """The class names are in a YAML file or in `classes.txt`."""
    if not any(root.glob("labels")) and not any(root.glob("*/labels")):
        return {}
    # A search does not follow links, and data sets are often put together from them.
    near = (*root.glob("[!.]*"), *root.glob("[!.]*/[!.]*"))
    folders = [root, *(path for path in near if path.is_symlink() and path.is_dir())]
    texts = {
        file
        for folder in folders
        for file in folder.rglob("[!.]*.txt")
        if "labels" in file.relative_to(root).parts and file.name != "classes.txt"
    }
    everything = sorted({path for folder in folders for path in find_pictures(folder)})
    labels = {p: _labels_of(p, root) for p in everything if "images" in p.relative_to(root).parts}
    if not texts or not labels:
        return {}
    description, found = _description(root), Collection()
    if unused := texts - set(labels.values()):
        raise DataError(f"{min(unused)}: there is no picture of this name under images/")
    labelled = {picture for picture, file in labels.items() if file in texts}
    for split, pictures in _splits(root, description, set(labels), labelled).items():
        # A test split often comes without its labels, which does not make its pictures empty.
        if pictures & labelled:
            for picture in sorted(pictures):
                found.add(labels[picture], split, _samples(picture, labels[picture], description))
    return found.splits


def _labels_of(picture: Path, root: Path) -> Path:
    parts = ("labels" if part == "images" else part for part in picture.relative_to(root).parts)
    return root.joinpath(*parts).with_suffix(".txt")


def _samples(picture: Path, labels: Path, description: _Description) -> list[Sample]:
    size = upright_size(picture)
    boxes = defaultdict(list)
    heads = defaultdict(list)
    has_poses = description.settings.get("kpt_shape") == list(map(str, _POSE_SHAPE))
    # By YOLO's convention, a picture without a label file shows nothing.
    for line in read_lines(labels) if labels.exists() else []:
        with reading(labels):
            number, *values = map(float, line.split())
            if not number.is_integer() or (name := description.names.get(int(number))) is None:
                raise ValueError(f"{description.file.name} has no class {number:g}")
            # In a data set of poses, key points follow the box.
            box = _box(values[:4] if "kpt_shape" in description.settings else values)
            boxes[name].append(box * size)
            if has_poses:
                heads[name].append(_head(values[4:]) * size)
    return [
        replace(sample, heads=np.array(heads[sample.name])) if sample.name in heads else sample
        for sample in box_samples(picture, boxes)
    ]


def _head(pose: list[float]) -> Any:
    """(x, y): the middle of the face's marked key points, or NaN. Each is x, y and visibility."""
    face = np.reshape(pose[: 3 * _FACE_POINTS], (-1, 3))
    marked = face[face[:, 2] > 0, :2]
    return marked.mean(axis=0) if len(marked) else np.full(2, np.nan)


def _box(values: list[float]) -> Any:
    """(2, 2): two corners in shares of the picture, from a centre and a size or from an outline."""
    if not all(-0.5 <= value <= 1.5 for value in values):
        raise ValueError("coordinates must be shares of the picture's size, from 0 to 1")
    if len(values) == 4:
        centre, size = np.reshape(values, (2, 2))
        return np.stack([centre - size / 2, centre + size / 2])
    if len(values) < 6 or len(values) % 2:
        raise ValueError("a line must be 'class x y width height', or a class and an outline")
    return bounds(np.reshape(values, (-1, 2)))


def _description(root: Path) -> _Description:
    # It comes with [eval], which `label` can do without.
    import yaml

    found = []
    for file in sorted([*root.glob("[!.]*.yaml"), *root.glob("[!.]*.yml")]):
        with reading(file):
            try:
                # Every value as text, so that a class called "no" or "1" keeps its name.
                settings = yaml.load(read_text(file), yaml.BaseLoader)
            except yaml.YAMLError as error:
                raise ValueError(" ".join(str(error).split())) from error
            if isinstance(settings, dict) and "names" in settings:
                kept = {key: settings[key] for key in (*_SPLITS, "kpt_shape") if key in settings}
                found.append(_Description(file, _numbered(settings["names"]), kept, (*settings,)))
    if other := next((each for each in found if each != found[0]), None):
        raise DataError(f"both {found[0].file} and {other.file} describe the data; remove one")
    if found:
        return found[0]
    for file in (root / "classes.txt", root / "labels" / "classes.txt"):
        if file.exists():
            with reading(file):
                return _Description(file, _numbered(read_text(file).rstrip().splitlines()), {})
    raise DataError(f"{root}: YOLO labels need their class names in data.yaml or classes.txt")


def _numbered(names: list[str] | dict[str, str]) -> dict[int, str]:
    if isinstance(names, str):
        raise ValueError("its names must be a list")
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    numbered = {int(number): class_name(name) for number, name in pairs}
    for name in (every := list(numbered.values())):
        if every.count(name) > 1:
            raise ValueError(f"two classes are called '{name}'")
    return numbered


def _splits(
    root: Path, description: _Description, pictures: set[Path], labelled: set[Path]
) -> dict[str, set[Path]]:
    """Those that the YAML file gives, and for the other pictures those that their folders name."""
    listed, absent, below = {}, [], defaultdict(set)
    for picture in pictures:
        for folder in picture.parents:
            below[folder].add(picture)
    for split in _SPLITS:
        entries = description.settings.get(split) or []
        entries = [entries] if isinstance(entries, str) else entries
        with reading(description.file):
            members = {entry: _members(root, entry, pictures, below) for entry in entries}
            # Tools name a split that was never made, or not downloaded. Half a split is an error.
            if lost := [entry for entry, own in members.items() if not own]:
                if len(lost) < len(members) or (split != "test" and lost[0].endswith(".txt")):
                    raise ValueError(f"'{lost[0]}' gives no picture under images/")
                absent += lost
            elif members:
                listed[split] = set.union(*members.values())
    if listed.get("test", set()) & listed.get("train", set()):
        raise DataError(f"{description.file}: its 'test' leads to pictures of 'train'")
    # YOLO's tools demand both, so a data set without splits names the same pictures twice.
    if "val" in listed and listed["val"] == listed.get("train"):
        del listed["val"]
        listed = listed if "test" in listed else {}
    splits: dict[str, set[Path]] = defaultdict(set)
    for picture in sorted(pictures.difference(*listed.values())):
        if (split := split_of(picture.parent, root)) != "all" or not listed:
            splits[split].add(picture)
        elif absent and picture in labelled:
            raise DataError(
                f"{description.file}: '{absent[0]}' gives no picture, and {picture} is in no split"
            )
    _check_left_out(description, labelled.difference(*splits.values(), *listed.values()))
    return splits | listed


def _check_left_out(description: _Description, pictures: set[Path]) -> None:
    """These have labels but are in no split, which may be meant."""
    if not pictures:
        return
    missing = [split for split in _SPLITS if split not in description.settings]
    for key in description.keys:
        if meant := get_close_matches(split_named(key) or key.lower(), missing, 1):
            raise DataError(
                f"{description.file}: '{key}' is no split, so {min(pictures)} would be left out; "
                f"if '{meant[0]}' is meant, write that"
            )
    _log.warning(
        "%s: leaving out %d labelled pictures that are in no split, such as %s",
        *(description.file, len(pictures), min(pictures)),
    )


def _members(
    root: Path, entry: str, pictures: set[Path], below: dict[Path, set[Path]]
) -> set[Path]:
    """The pictures of a folder or a list that the YAML file names."""
    if (place := next(filter(Path.exists, _endings(root, entry)), None)) is None:
        return set()
    if place.is_dir():
        return below[place]
    found = {
        line: next((p for p in (place.parent / line, *_endings(root, line)) if p in pictures), None)
        for line in read_lines(place)
    }
    if (lost := [line for line, picture in found.items() if not picture]) and any(found.values()):
        raise DataError(f"{place}: there is no picture '{lost[0]}' under images/")
    return set(filter(None, found.values()))


def _endings(root: Path, given: str) -> list[Path]:
    """From the longest: these paths are often relative to another folder, or another machine's."""
    path = PureWindowsPath(given)
    parts = [part for part in path.parts if part not in ("..", path.anchor)]
    # Every split's path may end in "images", which alone would mean all of them.
    starts = range(len(parts) - (len(parts) > 1 and parts[-1] == "images"))
    return [root.joinpath(*parts[start:]) for start in starts]
