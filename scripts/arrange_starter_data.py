"""Put the public data sets where recipes/people.toml and recipes/vehicles.toml expect them.

    python scripts/arrange_starter_data.py OUTPUT FOLDER...

Each FOLDER holds some of the sets that docs/starters.md names. OUTPUT gets links to them, the
recipes, COCO's boxes joined with its poses, the empty pictures and some drawn figures.
"""

import argparse
import json
import shutil
from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np
from figures_from_above import draw_scene
from PIL import Image

from edgecount.runtime.checks.scenes import scene_with_heads
from edgecount.runtime.images import require_pictures

RECIPES = Path(__file__).parent.parent / "recipes"
MADE_HERE = {"coco-people", "figures-from-above", "generated-scenes"}
FIGURE_PICTURES = 1400
# The checks of graphs and engines use lower seeds.
SCENE_SEEDS = range(1000, 1100)
POSE_VALUES = 17 * 3
LEAST_OVERLAP = 0.6
HELD_OUT_EVERY = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", type=Path)
    parser.add_argument("folders", type=Path, nargs="+")
    arguments = parser.parse_args()
    output = arguments.output

    def find(name: str) -> Path:
        for folder in arguments.folders:
            if (folder / name).exists():
                return (folder / name).resolve()
        raise SystemExit(f"none of the folders holds {name}")

    output.mkdir(parents=True)
    names = set()
    for recipe in RECIPES.glob("*.toml"):
        shutil.copy(recipe, output)
        names |= {each["path"] for each in msgspec.toml.decode(recipe.read_bytes())["sets"]}
    for name in names - MADE_HERE:
        link(output / name, find(name))
    join_poses(find("coco-people"), output / "coco-people")

    for split in ("train", "val"):
        link_all(output / "empty" / split / "rooms", require_pictures(find(f"no-people/{split}")))
    for name in ("no-people-flowers", "training-objects/backgrounds"):
        pictures = require_pictures(find(name))
        held_out = pictures[HELD_OUT_EVERY - 1 :: HELD_OUT_EVERY]
        link_all(output / "empty/val" / Path(name).name, held_out)
        link_all(output / "empty/train" / Path(name).name, sorted({*pictures} - {*held_out}))
    for name in ("no-people-ground", "no-people-cheetahs"):
        link_all(output / "empty/train" / name, require_pictures(find(name)))
    link_all(output / "empty/train/objects", everyday_objects(find("training-objects/objects")))

    grounds = [output / "empty/train" / name for name in ("no-people-ground", "backgrounds")]
    pictures = [path for folder in grounds for path in require_pictures(folder)]
    figures = (draw_scene(np.random.default_rng(n), pictures) for n in range(FIGURE_PICTURES))
    write_heads(output / "figures-from-above", figures)
    write_heads(output / "generated-scenes", map(generated, SCENE_SEEDS))


def generated(seed: int) -> tuple[Image.Image, np.ndarray]:
    image, heads = scene_with_heads((384, 320), seed)
    return image, heads * (1, 1, 2.2)


def write_heads(folder: Path, scenes: Iterable[tuple[Image.Image, np.ndarray]]) -> None:
    """As a YOLO set. Each scene has (heads, 3): x, y and size in pixels."""
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True)
    (folder / "classes.txt").write_text("head\n")
    for number, (image, heads) in enumerate(scenes):
        image.save(folder / "images" / f"{number}.jpg", quality=88)
        boxes = heads[:, [0, 1, 2, 2]] / (image.size * 2)
        np.savetxt(folder / "labels" / f"{number}.txt", np.c_[np.zeros(len(boxes)), boxes], "%.4f")


def link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def link_all(folder: Path, pictures: list[Path]) -> None:
    for picture in pictures:
        link(folder / picture.name, picture)


def everyday_objects(root: Path) -> list[Path]:
    """The photos of fish, birds, coins and the like, without those of vehicles."""
    training = json.loads((root / "Train_Test_Val_FSC_147.json").read_text())["train"]
    rows = (root / "ImageClasses_FSC147.txt").read_text().splitlines()
    classes = dict(row.split("\t") for row in rows)
    return [root / "images_384_VarV2" / name for name in training if classes[name] != "cars"]


def join_poses(source: Path, output: Path) -> None:
    """As a YOLO set of poses, in which a box without a pose has no marked key points."""
    link(output / "images", source / "images")
    (output / "data.yaml").write_text("names: [person]\nkpt_shape: [17, 3]\n")
    (output / "labels").mkdir()
    for labels in (source / "labels").glob("*.txt"):
        boxes = read_rows(labels, 5)
        rows = np.c_[boxes, np.zeros((len(boxes), POSE_VALUES))]
        for pose in read_rows(source / "pose" / labels.name, 5 + POSE_VALUES):
            shares = overlaps(boxes[:, 1:], pose[1:5])
            if len(shares) and shares.max() > LEAST_OVERLAP:
                rows[shares.argmax(), 5:] = pose[5:]
        np.savetxt(output / "labels" / labels.name, rows, "%.5g")


def read_rows(file: Path, columns: int) -> np.ndarray:
    return np.array(file.read_text().split() if file.exists() else [], float).reshape(-1, columns)


def overlaps(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Intersection over union, of boxes given as their middle's x and y, width and height."""
    first = np.maximum(boxes[:, :2] - boxes[:, 2:] / 2, box[:2] - box[2:] / 2)
    last = np.minimum(boxes[:, :2] + boxes[:, 2:] / 2, box[:2] + box[2:] / 2)
    shared = (last - first).clip(0).prod(axis=1)
    return shared / (boxes[:, 2:].prod(axis=1) + box[2:].prod() - shared)


if __name__ == "__main__":
    main()
