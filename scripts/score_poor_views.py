"""Measure "Poor views" in docs/cameras.md. Run it from the repository.

python -m scripts.score_poor_views faults DATA REPORT BUNDLE...
python -m scripts.score_poor_views good DATA REPORT BUNDLE...
python -m scripts.score_poor_views sizes DATA BUNDLE

Each BUNDLE has the name of its starter: people, vehicles, crowd or objects. The last needs the
classes of unseen-objects/, with --no-compete. DATA holds ShanghaiTech/, bus-platform/ and video/,
and REPORT the sets that nothing is trained on, with train/ beside it. None of the pictures that
are scored chose a limit.
"""

import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TypeVar

import av
import numpy as np
import typer
from PIL import Image, ImageOps

from edgecount import Counter
from edgecount.labels.layouts import read_dataset
from edgecount.runtime.families.vlcounter import INDISTINCT, TOO_SMALL
from edgecount.runtime.images import read_picture, require_pictures
from edgecount.runtime.results import cause_of
from harness import spoiled_views as views

STREETS = "ShanghaiTech/part_B_final/test_data/images"
PLATFORM = "bus-platform/later-day"
CAMPUS = "video/campus-walkers.avi"
TOLERANCE = 0.15
# Each has what it does to the light, and the sensor's noise in levels.
FAULTS = {
    "None": (lambda light: light, 2),
    "Grey": (lambda light: views.light_of(views.picture_of(light).convert("L")), 2),
    **{f"{s:.0%} of the light": (lambda light, s=s: s * light, 4) for s in (0.5, 0.3, 0.2)},
    "Noise of 10 levels": (lambda light: 0.7 * light, 10),
    **{
        f"Blur of {size} px": (lambda light, size=size: views.gaussian_blur(light, size), 2)
        for size in (1, 1.5, 2, 3)
    },
    **{
        f"Veil, {s:.0%} of the contrast": (lambda light, s=s: views.veiled(light, s), 2)
        for s in (0.8, 0.6, 0.4)
    },
    **{f"{gain} times the light": (lambda light, g=gain: g * light, 2) for gain in (2, 3, 5)},
}

Case = tuple[Image.Image, str | None]
"""A picture, and the class to count if the bundle has several."""
_Item = TypeVar("_Item")

app = typer.Typer(add_completion=False)


def spread(items: Sequence[_Item], count: int) -> Sequence[_Item]:
    step = len(items) // count
    return items[step // 2 :: step][:count]


def photos(folder: Path, count: int | None = None) -> Iterator[Image.Image]:
    paths = require_pictures(folder)
    return map(read_picture, spread(paths, count) if count else paths)


def frames(path: Path, step: int) -> Iterator[Image.Image]:
    with av.open(str(path)) as video:
        for frame in islice(video.decode(video=0), 0, None, step):
            yield frame.to_image()


def things(data: Path, count: int) -> list[tuple[Image.Image, str, float]]:
    samples = read_dataset(data / "unseen-objects").split("test", "all")[1]
    return [(read_picture(each.path), each.name, each.count) for each in spread(samples, count)]


def cases_of(starter: str, data: Path, report: Path) -> list[Case]:
    """The slow starters get few and small ones."""
    if starter == "objects":
        return [(picture, name) for picture, name, _ in things(data, 16)]
    if starter == "vehicles":
        roads = photos(report / "vehicles-overpass/images", 16)
        pictures = [ImageOps.contain(each, (min(each.width, 768),) * 2) for each in roads]
    elif starter == "crowd":
        streets = [street.crop((256, 0, 768, 512)) for street in photos(data / STREETS, 4)]
        pictures = [*streets, *photos(data / PLATFORM, 6)]
    else:
        # Crops, so that the streets' many heads do not hide the cameras' few.
        streets = [street.crop((192, 0, 832, 480)) for street in photos(data / STREETS, 4)]
        pictures = [*streets, *photos(data / PLATFORM, 12), *frames(data / CAMPUS, 100)]
    return [(picture, None) for picture in pictures]


@app.command()
def faults(data: Path, report: Path, bundles: list[str]) -> None:
    """For each fault, the sum of the counts as a share of that of the same frames without it.

    In brackets is the share in the unmarked frames alone. It is bold if it is past the tolerance.
    """
    rows = zip(["fault", *FAULTS], *(column(each, data, report) for each in bundles), strict=True)
    lines = [f"| {' | '.join(row)} |" for row in rows]
    print(lines[0], "|---" * (len(bundles) + 1) + "|", *lines[1:], sep="\n")


def column(bundle: str, data: Path, report: Path) -> list[str]:
    starter = Path(bundle).name
    cases = cases_of(starter, data, report)
    cells = [f"`{starter}`, {len(cases)} frames"]
    clean = None
    with Counter(bundle) as counter:
        for title, (fault, noise) in FAULTS.items():
            results = []
            for number, (picture, name) in enumerate(cases):
                light = fault(views.light_of(picture))
                frame = views.filmed(light, np.random.default_rng(number), noise, codec="h264")
                results.append(counter.count(frame.to_image(), name))
            counts = np.array([result.count for result in results])
            clean = counts if clean is None else clean
            cells.append(cell(counts, clean, np.array([bool(each.doubts) for each in results])))
            print(f"{starter}, {title}: {cells[-1]}", file=sys.stderr)
    return cells


def cell(counts: np.ndarray, clean: np.ndarray, is_marked: np.ndarray) -> str:
    whole = f"{counts.sum() / clean.sum():.0%}"
    if is_marked.all():
        return f"{whole}, all marked"
    share = counts[~is_marked].sum() / max(clean[~is_marked].sum(), 1)
    unmarked = f"**{share:.0%}**" if abs(share - 1) > TOLERANCE else f"{share:.0%}"
    return f"{whole}, {is_marked.sum()} marked ({unmarked})" if is_marked.any() else unmarked


def good_pictures(starter: str, data: Path, report: Path) -> dict[Path, Iterator[Image.Image]]:
    clips = report / "clips"
    if starter == "objects":
        folders = [data / "unseen-objects"]
        videos = [data / "video/bottle-detection.mp4", clips / "conveyor.mp4"]
    elif starter == "vehicles":
        # The overpasses are no good pictures: most have been brightened, and given noise.
        folders = [report.with_name("train") / "vehicles-dhaka/images"]
        videos = [clips / "cars.mp4", clips / "road-from-above.avi"]
    else:
        folders = [data / name for name in (STREETS, PLATFORM, "near-heads/val", "no-people/val")]
        videos = [data / CAMPUS, data / "video/one-by-one-person-detection.mp4", clips / "hall.avi"]
    sets = {folder: photos(folder, 299 if starter == "vehicles" else None) for folder in folders}
    return sets | {video: frames(video, 20) for video in videos}


@app.command()
def good(data: Path, report: Path, bundles: list[str]) -> None:
    """Good pictures whose view is marked, at the size of the first look. No network is run."""
    for bundle in bundles:
        starter = Path(bundle).name
        marked = total = 0
        with Counter(bundle) as counter:
            limits = counter.predictor.pipeline.view_limits
            for path, pictures in good_pictures(starter, data, report).items():
                found = [limits.doubts(counter.predictor.first_look(p).view) for p in pictures]
                causes = [cause_of(doubts[0]) for doubts in found if doubts]
                by_cause = {cause: causes.count(cause) for cause in set(causes)}
                print(f"{path}: {len(causes)} of {len(found)}", by_cause, file=sys.stderr)
                marked += len(causes)
                total += len(found)
        print(f"`{starter}` marks {marked} of {total} good pictures", flush=True)


@app.command()
def sizes(data: Path, bundle: str, count: int = 28) -> None:
    """How wrong `objects` is where it doubts the objects' size, and where it does not."""
    errors: dict[str, list[float]] = {}
    with Counter(bundle) as counter:
        for picture, name, true in things(data, count):
            result = counter.count(picture, name)
            mark = next((d for d in result.doubts if d in (TOO_SMALL, INDISTINCT)), "neither")
            errors.setdefault(cause_of(mark), []).append(abs(result.count / true - 1))
    for cause, own in errors.items():
        print(
            f"{cause}: {len(own)} photos, mean error {np.mean(own):.0%},",
            f"{np.less_equal(own, TOLERANCE).sum()} within {TOLERANCE:.0%}",
        )


if __name__ == "__main__":
    app()
