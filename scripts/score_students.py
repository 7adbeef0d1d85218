"""Make a generated conveyor belt, on which to try `distill`.

python -m scripts.score_students DATA FOLDER    # DATA holds cutouts/ and backgrounds/
"""

from pathlib import Path

import numpy as np
import typer
from PIL import Image, ImageDraw

from edgecount.training.collage import read_cutouts

FULL_HD = (1920, 1080)
ON_THE_BELT = ("coins", "lemons", "tomatoes")

app = typer.Typer(add_completion=False)


@app.command()
def belt(data: Path, folder: Path) -> None:
    """Write `first` with 60 frames to learn from, and `later` with 30 and their true counts."""
    cutouts = {name: read_cutouts(data / "cutouts" / name)[name] for name in ON_THE_BELT}
    for part, seeds in (("first", range(60)), ("later", range(60, 90))):
        (folder / part).mkdir(parents=True)
        rows = ["image,class,count"]
        for seed in seeds:
            picture, names, _ = belt_frame(np.random.default_rng(seed), cutouts)
            picture.save(folder / part / f"{seed}.jpg", quality=90)
            rows += [f"{seed}.jpg,{name},{names.count(name)}" for name in cutouts]
        if part == "later":
            (folder / part / "counts.csv").write_text("\n".join(rows))


def belt_frame(random, cutouts):
    """Objects of 70 to 90 pixels that do not overlap, and the class and the centre of each."""
    picture = Image.new("RGB", FULL_HD, (52, 58, 62))
    pen = ImageDraw.Draw(picture)
    for x in range(random.integers(160), FULL_HD[0], 160):
        pen.line((x, 0, x, FULL_HD[1]), (40, 44, 48), 6)
    for top in (0, FULL_HD[1] - 70):
        pen.rectangle((0, top, FULL_HD[0], top + 70), (150, 155, 160))
    shares, places, names = random.dirichlet([2] * len(cutouts)), np.zeros((0, 2)), []
    for place in random.uniform(
        (50, 120), np.subtract(FULL_HD, (50, 120)), (random.integers(20, 160), 2)
    ):
        if (np.linalg.norm(places - place, axis=1) > 85).all():
            names.append(name := str(random.choice(list(cutouts), p=shares)))
            sprite = cutouts[name][random.integers(len(cutouts[name]))]
            size = np.multiply(sprite.size, random.uniform(70, 90) / max(sprite.size))
            sprite = sprite.resize(tuple(size.astype(int))).rotate(
                random.uniform(0, 360), expand=True
            )
            picture.paste(sprite, tuple((place - np.divide(sprite.size, 2)).astype(int)), sprite)
            places = np.vstack([places, place])
    return picture, names, places


if __name__ == "__main__":
    app()
