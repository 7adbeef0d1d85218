"""Score the choice of a working size.

python -m scripts.score_sizes BUNDLE DATA_SET...    # labelled pictures, as for `edgecount eval`

Each set is counted as it is, enlarged to 1080 rows and shrunk to 240, at the chosen size and at
the full size. CPU time is given as a factor on that at the full size.
"""

import time
from pathlib import Path

import numpy as np
import typer
from PIL import Image

from edgecount import Counter
from edgecount.labels.layouts import read_dataset
from edgecount.runtime.images import read_picture


def with_rows(picture, rows):
    size = (round(picture.width * rows / picture.height), rows)
    return picture.resize(size, Image.Resampling.BICUBIC)


def timed_count(counter, pixels):
    start = time.process_time()
    return counter.count(pixels).count, time.process_time() - start


def main(bundle: str, data_sets: list[Path], pictures: int = 30) -> None:
    with Counter(bundle) as chosen, Counter(bundle, scale=1, precision=chosen.precision) as full:
        print(f"{chosen}\n| set | rows | mean count | MAE, chosen | MAE, full | time |")
        for root in data_sets:
            samples = read_dataset(root).split("val", "train", "all")[1]
            samples = samples[:: max(len(samples) // pictures, 1)][:pictures]
            truth = np.array([sample.count for sample in samples])
            for rows in (None, 1080, 240):
                found = []
                for sample in samples:
                    picture = read_picture(sample.path)
                    pixels = np.asarray(with_rows(picture, rows) if rows else picture)
                    found.append([timed_count(counter, pixels) for counter in (chosen, full)])
                counts, seconds = np.transpose(found)
                errors = np.abs(counts - truth).mean(axis=1)
                print(
                    f"| {root.name} | {rows or 'own'} | {truth.mean():.1f} | {errors[0]:.2f} "
                    f"| {errors[1]:.2f} | {seconds[0].sum() / seconds[1].sum():.2f} |"
                )


if __name__ == "__main__":
    typer.run(main)
