"""Mistakes in labelling or exporting that leave every file well-formed."""

import logging
import math
import re
from collections import defaultdict
from pathlib import Path

from edgecount.labels.samples import Sample, Splits, spelt_alike
from edgecount.runtime.errors import DataError
from edgecount.runtime.images import time_order

_HOW_TO_EXPORT = "export points from CVAT as 'CVAT for images', and from Label Studio as JSON"
# What tells "class 1" from "class 2", and "grade a" from "grade b".
_NUMBERING = re.compile(r"\d+|(?<![^\W_])[^\W_](?![^\W_])")
_BY_CHANCE = 0.05
_LONG_GAP = 0.2
_STEADY = 0.8
_NAMES_SHOWN = 5
_log = logging.getLogger(__name__)


def check_for_slips(root: Path, layout: str, splits: Splits) -> None:
    objects = [sample for samples in splits.values() for sample in samples if sample.count]
    if not objects:
        _check_empty(root, layout)
    _check_names(root, _pictures_by_class(objects))
    for samples in splits.values():
        drawn = [sample for sample in samples if sample.count and sample.points is not None]
        _warn_of_partly_drawn(root, _pictures_by_class(drawn))


def _pictures_by_class(samples: list[Sample]) -> dict[str, set[Path]]:
    pictures = defaultdict(set)
    for sample in samples:
        pictures[sample.name].add(sample.path)
    return pictures


def _check_empty(root: Path, layout: str) -> None:
    """Tools leave points out of the layouts that are made for boxes, without a word."""
    if layout == "COCO":
        raise DataError(
            f"{root}: its COCO labels hold no object, as happens to points; {_HOW_TO_EXPORT}. "
            "If the pictures do show nothing, give each the count 0 in a counts.csv"
        )
    # Empty label files are the usual way to give these layouts pictures of nothing.
    if layout in ("YOLO", "Pascal VOC", "MOT"):
        _log.warning("%s: holds no object, and %s drops points; %s", root, layout, _HOW_TO_EXPORT)


def _check_names(root: Path, pictures: dict[str, set[Path]]) -> None:
    """A rare name that is nearly a common one would become a class of its own."""
    for name, own in pictures.items():
        common = [
            other
            for other, theirs in pictures.items()
            if len(theirs) > 2 * len(own)
            and abs(len(other) - len(name)) <= 1
            and _NUMBERING.sub("", other) != _NUMBERING.sub("", name)
        ]
        if alike := spelt_alike(name, common):
            raise DataError(
                f"{root}: has the classes '{alike[0]}' and '{name}', the second only in "
                f"{_listed(sorted(own, key=time_order))}; "
                "correct it, or if they do differ, rename one"
            )


def _warn_of_partly_drawn(root: Path, pictures: dict[str, set[Path]]) -> None:
    """A class that was taken up or given up halfway would be learnt as absent from the rest."""
    everything = sorted(set().union(*pictures.values()), key=time_order)
    for name, own in sorted(pictures.items()):
        places = [place for place, picture in enumerate(everything) if picture in own]
        ends = {"later": everything[: places[0]], "earlier": everything[places[-1] + 1 :]}
        for side, others in ends.items():
            if _is_suspect(len(everything), len(own), len(others)):
                _log.warning(
                    "%s: '%s' is drawn only on the %s pictures, so it may count as absent from %s; "
                    "if they show any, draw those too",
                    *(root, name, side, _listed(others)),
                )
                break


def _is_suspect(pictures: int, drawn: int, gap: int) -> bool:
    """A class is `drawn` on some of the `pictures`, and on none of a `gap` at one end."""
    rest = pictures - gap
    chance = math.comb(rest, drawn) / math.comb(pictures, drawn)
    # A class that comes and goes leaves gaps anyway, since neighbouring frames are alike.
    return chance < _BY_CHANCE and (gap >= _LONG_GAP * pictures or drawn >= _STEADY * rest)


def _listed(pictures: list[Path]) -> str:
    """They are in order of time."""
    if len(pictures) > _NAMES_SHOWN:
        return f"the {len(pictures)} from {pictures[0].name} to {pictures[-1].name}"
    return ", ".join(picture.name for picture in pictures)
