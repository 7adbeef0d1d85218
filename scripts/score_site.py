"""Make the data and measure the figures of "One camera's own labels" in docs/benchmarks.md.

python -m scripts.score_site frames LABELLED FOLDER        # 20 of them, evenly spaced
python -m scripts.score_site belt DATA FOLDER              # DATA holds cutouts/ and backgrounds/
python -m scripts.score_site draws BUNDLE FIRST LATER      # how often a stored fit does harm
"""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import typer

from edgecount.calibration.fitting import best_fits, corrections_to_store
from edgecount.calibration.site import tabulate
from edgecount.evaluation.accuracy import select
from edgecount.labelling.variety import evenly
from edgecount.labels.layouts import read_dataset
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.choice.selection import open_backend
from edgecount.runtime.images import upright_size
from edgecount.runtime.predictor import Predictor
from edgecount.training.collage import read_cutouts
from scripts.label_files import write_points
from scripts.score_students import belt_frame

app = typer.Typer(add_completion=False)


@app.command()
def frames(labelled: Path, folder: Path, count: int = 20) -> None:
    folder.mkdir(parents=True)
    for labels in evenly(sorted(labelled.glob("*.json")), count):
        for file in labelled.glob(f"{labels.stem}.*"):
            shutil.copy(file, folder)


@app.command()
def belt(data: Path, folder: Path, classes: str = "coins,tomatoes") -> None:
    """Write `first` with 10 frames and `later` with 50, all with their points."""
    cutouts = {name: read_cutouts(data / "cutouts" / name)[name] for name in classes.split(",")}
    for part, seeds in (("first", range(10)), ("later", range(10, 60))):
        (folder / part).mkdir(parents=True)
        for seed in seeds:
            picture, names, places = belt_frame(np.random.default_rng(seed), cutouts)
            picture.save(path := folder / part / f"{seed}.jpg", quality=90)
            write_points(path, names, places.tolist())


@app.command()
def draws(bundle: str, first: Path, later: Path, draws: int = 20, pictures: int = 15) -> None:
    """For a bundle of one class. Each picture is counted once, and `calibrate`'s rule applied."""
    opened = Bundle.open(bundle)
    days = [select(opened, read_dataset(day), None).samples for day in (first, later)]
    truth = {sample.path: {opened.classes[0]: sample.count} for day in days for sample in day}
    pipeline = opened.manifest.pipeline
    groups = pipeline.site_settings(max(upright_size(days[0][0].path)))
    with open_backend(opened.exact(), None, None) as backend:
        predictor = Predictor(pipeline, opened.manifest.classes, backend)
        settings, (counted,), _ = tabulate(predictor, groups, truth)

    def later_error(row, factor):
        return np.abs(counted.found[row] * factor - counted.true)[len(days[0]) :].mean()

    after = []
    for seed in range(draws):
        drawn = np.sort(np.random.default_rng(seed).choice(len(days[0]), pictures, replace=False))
        own = replace(
            counted,
            pictures=np.arange(pictures),
            true=counted.true[drawn],
            found=counted.found[:, drawn],
        )
        for fit in corrections_to_store(best_fits([own], settings)):
            factor = fit.count_scales.get(own.name, 1) / (own.count_scale or 1)
            after.append(later_error(settings.index(fit.settings) if fit.settings else 0, factor))
    before = later_error(0, 1)
    print(f"later MAE {before:.2f}; with the {len(after)} stored fits {np.round(sorted(after), 2)}")
    print(f"worse in {sum(error > before for error in after)} of {draws} draws")


if __name__ == "__main__":
    app()
