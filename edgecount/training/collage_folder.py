"""Writing collages as a labelled folder that `train` and `eval` read like any other."""

import json
from pathlib import Path

import numpy as np

from edgecount.runtime.errors import DataError
from edgecount.runtime.files import new_folder
from edgecount.runtime.progress import SILENT, Progress
from edgecount.training.collage import SIDE, Cutouts, make_collage


def write_collages(
    folder: Path,
    cutouts: Cutouts,
    backgrounds: list[Path],
    count: int,
    seed: int,
    progress: Progress = SILENT,
) -> int:
    """Write `count` JPEG files and their COCO `annotations.json`; returns the number of objects."""
    if folder.exists() and any(folder.iterdir()):
        raise DataError(f"{folder}: already holds files; choose a new folder")
    categories = {name: number for number, name in enumerate(cutouts, 1)}
    images, annotations = [], []
    with new_folder(folder) as staging:
        for index in progress.track("Making collages", range(count)):
            picture, objects = make_collage(
                np.random.default_rng([seed, index]), cutouts, backgrounds
            )
            name = f"{index:05}.jpg"
            picture.save(staging / name, quality=92)
            images.append({"id": index, "file_name": name, "width": SIDE, "height": SIDE})
            annotations += [
                {
                    "image_id": index,
                    "category_id": categories[placed.name],
                    "bbox": [placed.left, placed.top, *placed.sprite.size],
                }
                for placed in objects
            ]
        labels = {
            "images": images,
            "annotations": [{"id": n, **entry} for n, entry in enumerate(annotations, 1)],
            "categories": [{"id": number, "name": name} for name, number in categories.items()],
        }
        (staging / "annotations.json").write_text(json.dumps(labels), encoding="utf-8")
    return len(annotations)
