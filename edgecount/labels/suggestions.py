"""Results as a COCO file, which labelling tools import as suggestions."""

from pathlib import Path
from typing import Any

from edgecount.runtime.drawing import points_as_lists
from edgecount.runtime.results import Result

DESCRIPTION = "Model-labelled suggestions from edgecount"
# The tools import boxes, so each point gets a small one. As a share of the longer side.
_HALF_BOX = 0.006


class Suggestions:
    def __init__(self, classes: list[str], folder: Path) -> None:
        """Pictures are named relative to `folder`, which is absolute."""
        self._classes, self._folder = {name: n for n, name in enumerate(classes, 1)}, folder
        self._images: dict[str, dict[str, Any]] = {}
        self._annotations: list[dict[str, Any]] = []
        self._added: set[tuple[str, str]] = set()

    def add(self, picture: Path, result: Result) -> None:
        """`picture` is absolute. One that is given twice gets its points once."""
        name, width, height = (
            picture.relative_to(self._folder).as_posix(),
            result.width,
            result.height,
        )
        if (name, result.class_name) in self._added:
            return
        self._added.add((name, result.class_name))
        image = self._images.setdefault(
            name, {"id": len(self._images) + 1, "file_name": name, "width": width, "height": height}
        )
        for x, y, score in points_as_lists(result.locate()):
            # A box that a tool cuts off at the edge would have another centre.
            half = max(min(_HALF_BOX * max(width, height), x, y, width - x, height - y), 0.5)
            self._annotations.append(
                {
                    "id": len(self._annotations) + 1,
                    "image_id": image["id"],
                    "category_id": self._classes[result.class_name],
                    "bbox": [round(value, 2) for value in (x - half, y - half, 2 * half, 2 * half)],
                    "area": round(4 * half**2, 2),
                    "segmentation": [],
                    "iscrowd": 0,
                    "score": score,
                }
            )

    def to_dict(self) -> dict[str, Any]:
        return {
            "info": {"description": DESCRIPTION},
            "licenses": [],
            "categories": [{"id": number, "name": name} for name, number in self._classes.items()],
            "images": list(self._images.values()),
            "annotations": self._annotations,
        }
