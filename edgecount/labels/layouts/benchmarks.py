"""The public benchmarks, as their archives unpack. A reader returns {} for any other layout."""

from pathlib import Path
from typing import Any

import numpy as np

from edgecount.labels.layouts.reading import (
    pictures_by_stem,
    read_json,
    read_lines,
    read_numbers,
    reading,
)
from edgecount.labels.samples import PEOPLE, Sample, Splits, with_boxes, with_points
from edgecount.runtime.errors import DataError
from edgecount.runtime.images import find_pictures

_SPLITS = ("train", "val", "test")


def read_fsc147(root: Path) -> Splits:
    labels = root / "annotation_FSC147_384.json"
    if not labels.exists():
        return {}
    classes_file = root / "ImageClasses_FSC147.txt"
    annotations = read_json(labels)
    with reading(classes_file):
        classes = dict(line.split(maxsplit=1) for line in read_lines(classes_file))

    def sample(picture: str) -> Sample:
        with reading(classes_file):
            name = classes[picture]
        with reading(labels):
            path = root / "images_384_VarV2" / picture
            return with_points(path, name, annotations[picture]["points"])

    splits = read_json(root / "Train_Test_Val_FSC_147.json", dict[str, list[str]])
    return {split: [sample(picture) for picture in pictures] for split, pictures in splits.items()}


def read_car_parks(root: Path) -> Splits:
    """CARPK and PUCPR+: one line of `left top right bottom class` per car."""
    root = root / "data" if (root / "data" / "ImageSets").is_dir() else root
    listings = [root / "ImageSets" / f"{split}.txt" for split in _SPLITS]
    if not any(listing.exists() for listing in listings):
        return {}
    pictures = pictures_by_stem(root / "Images")

    def sample(stem: str) -> Sample:
        labels = root / "Annotations" / f"{stem}.txt"
        with reading(labels):
            return with_boxes(_picture(pictures, stem, root), "cars", read_numbers(labels, 4))

    return {
        listing.stem: [sample(stem) for stem in read_lines(listing)]
        for listing in listings
        if listing.exists()
    }


def read_shanghaitech(root: Path) -> Splits:
    if parts := sorted(path.parent.name for path in root.glob("part_*/train_data")):
        raise DataError(f"{root}: name one part of ShanghaiTech ({', '.join(parts)})")
    splits: Splits = {}
    for truth in root.glob("*_data/ground[-_]truth"):
        samples = splits[truth.parent.name.removesuffix("_data")] = []
        for picture in find_pictures(truth.parent / "images"):
            labels = truth / f"GT_{picture.stem}.mat"
            with reading(labels):
                points = _matlab(labels)["image_info"][0, 0][0, 0][0]
                samples.append(with_points(picture, PEOPLE, points))
    return splits


def read_ucf_qnrf(root: Path) -> Splits:
    splits: Splits = {}
    for labels in sorted(root.glob("*/*_ann.mat")):
        picture = labels.with_name(labels.name.replace("_ann.mat", ".jpg"))
        with reading(labels):
            sample = with_points(picture, PEOPLE, _matlab(labels)["annPoints"])
        splits.setdefault(labels.parent.name.lower(), []).append(sample)
    return splits


def read_jhu(root: Path) -> Splits:
    """JHU-Crowd++: one line of `x y width height occlusion blur` per head, x and y its centre."""
    splits: Splits = {}
    for split in _SPLITS:
        if (root / split / "gt").is_dir() and (root / split / "image_labels.txt").exists():
            splits[split] = []
            for picture in find_pictures(root / split / "images"):
                labels = root / split / "gt" / f"{picture.stem}.txt"
                centres, sizes = np.hsplit(read_numbers(labels, 4), 2)
                with reading(labels):
                    boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])
                    splits[split].append(with_boxes(picture, PEOPLE, boxes))
    return splits


def read_nwpu(root: Path) -> Splits:
    """NWPU-Crowd. Its test labels are not public, so that split is left out."""
    listings = [path for path in (root / "train.txt", root / "val.txt") if path.exists()]
    if not listings or not (root / "jsons").is_dir():
        return {}
    pictures = pictures_by_stem(root)

    def sample(stem: str) -> Sample:
        labels = root / "jsons" / f"{stem}.json"
        entry = read_json(labels)
        with reading(labels):
            heads = with_points(_picture(pictures, stem, root), PEOPLE, entry["points"])
            boxes = with_boxes(heads.path, PEOPLE, entry.get("boxes", []))
        corners = boxes.boxes if boxes.count == heads.count else None
        return Sample(heads.path, PEOPLE, heads.count, heads.points, corners)

    return {
        listing.stem: [sample(line.split()[0]) for line in read_lines(listing)]
        for listing in listings
    }


def _picture(pictures: dict[str, Path], stem: str, root: Path) -> Path:
    if stem not in pictures:
        raise DataError(f"{root}: the picture '{stem}' is listed but not there")
    return pictures[stem]


def _matlab(path: Path) -> Any:
    # It comes with [eval], which `label` can do without.
    from scipy.io.matlab import MatReadError, loadmat

    try:
        with path.open("rb") as file:
            return loadmat(file)
    except MatReadError as error:
        raise ValueError(error) from error
