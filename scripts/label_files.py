"""Labels for the pictures that the scoring scripts make."""

import json
from collections.abc import Iterable
from pathlib import Path


def write_points(picture: Path, names: Iterable[str], places: Iterable[list[float]]) -> None:
    """Beside the picture, in LabelMe's layout. A place is x and y in pixels."""
    shapes = [
        {"label": name, "shape_type": "point", "points": [place]}
        for name, place in zip(names, places, strict=True)
    ]
    labels = {"imagePath": picture.name, "shapes": shapes}
    picture.with_suffix(".json").write_text(json.dumps(labels))
