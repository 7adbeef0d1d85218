"""Measure the figures of the check for views that cannot be counted. Run it from the repository.

python -m scripts.score_visibility good DATA
python -m scripts.score_visibility spoiled DATA
python -m scripts.score_visibility plain
python -m scripts.score_visibility speed

DATA is the folder that EDGECOUNT_DATA names for the tests.
"""

import collections
import json
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import av
import numpy as np
import typer
from PIL import Image

from edgecount.cameras.visibility import PLAIN_VIEW_HINT, VisibilityCheck
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.images import read_picture, require_pictures
from harness import plain_views
from harness import spoiled_views as views

app = typer.Typer(add_completion=False)

STREETS = "ShanghaiTech/part_B_final/test_data/images"
# The thresholds were chosen on these, and on training-objects without its val split.
CHOSEN_ON = (
    "ShanghaiTech/part_A_final/train_data/images",
    "ShanghaiTech/part_B_final/train_data/images",
    "bus-platform/first-day",
    "near-heads/train",
    "no-people/train",
)
HELD_OUT = (STREETS, "bus-platform/later-day", "near-heads/val", "no-people/val", "unseen-objects")
SWATCHES = "training-objects/backgrounds, swatches"
SIZES = ((640, 360), (1024, 576), (1280, 720), (1920, 1080), (2560, 1440))


def enlarged(picture: Image.Image) -> Image.Image:
    return picture.resize((2 * picture.width, 2 * picture.height), Image.Resampling.BICUBIC)


def good_views(data: Path) -> Iterator[tuple[str, str, av.VideoFrame]]:
    """The folder or video, the name within it, and the frame."""
    photos = {name: require_pictures(data / name) for name in CHOSEN_ON + HELD_OUT}
    objects = data / "training-objects/objects"
    splits = json.loads((objects / "Train_Test_Val_FSC_147.json").read_text())
    for split in ("train", "val"):
        paths = [objects / "images_384_VarV2" / name for name in splits[split]]
        photos[f"training-objects/objects, {split}"] = paths
    # Most backgrounds are swatches of fabric, wood or plaster: the plain views of `plain_view`.
    backgrounds = require_pictures(data / "training-objects/backgrounds")
    photos["training-objects/backgrounds, scenes"] = [p for p in backgrounds if "scene" in p.name]
    photos[SWATCHES] = [path for path in backgrounds if "scene" not in path.name]
    for folder, paths in photos.items():
        for path in paths:
            yield folder, path.name, av.VideoFrame.from_image(read_picture(path))
    for path in sorted([*data.glob("video/*.mp4"), *data.glob("video/*.avi")]):
        with av.open(str(path)) as video:
            for index, frame in islice(enumerate(video.decode(video=0)), 0, None, 10):
                yield f"video/{path.name}", str(index), frame


@app.command()
def good(data: Path, names: bool = False) -> None:
    """False alarms on every photo and every tenth frame. With --names, each is listed."""
    check, plain_check = VisibilityCheck(), VisibilityCheck(plain_view=True)
    table: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for folder, name, frame in good_views(data):
        picture = frame.to_image()
        reasons = {
            "as it is": check.problem(frame),
            "half light": check.problem(av.VideoFrame.from_image(picture.point(lambda v: v // 2))),
            "enlarged 2x": check.problem(av.VideoFrame.from_image(enlarged(picture))),
            "plain_view": plain_check.problem(frame),
        }
        table[folder].update({"views": 1} | {way: int(bool(r)) for way, r in reasons.items()})
        if names and any(reasons.values()):
            print(folder, name, {way: short(r) for way, r in reasons.items() if r})
    for folder, row in table.items():
        print(folder, dict(row))
    del table[SWATCHES]
    for kind, is_video in (("all photos but the swatches", False), ("all frames", True)):
        rows = [row for name, row in table.items() if name.startswith("video/") == is_video]
        print(kind, {way: sum(row[way] for row in rows) for way in rows[0]})


def short(reason: str | None) -> str:
    return (reason or "counted").removesuffix(PLAIN_VIEW_HINT)


def scene_of(path: Path, size: tuple[int, int]) -> np.ndarray:
    """Cropped, or mirrored at its edges, to that size. Enlarging it would blur it."""
    light = views.light_of(read_picture(path))[: size[1], : size[0]]
    missing = (0, size[1] - light.shape[0]), (0, size[0] - light.shape[1]), (0, 0)
    return np.pad(light, missing, "symmetric")


@app.command()
def spoiled(data: Path, covers: int = 90, others: int = 30, seed: int = 2) -> None:
    """The reasons for generated faults, with noise, compression and a caption, at five sizes.

    `covers` and `others` are the frames of each kind. Those that pass may be marked by `people`.
    """
    pipeline = Bundle.open("people").manifest.pipeline
    random, check = np.random.default_rng(seed), VisibilityCheck()
    folders = [require_pictures(data / name) for name in HELD_OUT if name != "unseen-objects"]
    # With the most noise, in levels: auto-gain raises it when little light arrives.
    faults: dict[str, tuple[Callable, float]] = {f.__name__: (f, 14) for f in views.COVERS}
    faults |= {fault.__name__: (fault, 4) for fault in views.GLARES}
    for blur, sizes in ((views.gaussian_blur, (2, 3, 5, 12)), (views.disc_blur, (6, 10))):
        for size in sizes:
            faults[f"{blur.__name__} {size}"] = (lambda s, _, b=blur, size=size: b(s, size), 6)
    for share in (0.15, 0.1, 0.05):
        faults[f"light {share}"] = (lambda scene, _, share=share: share * scene, 8)
    faults["no fault"] = (lambda scene, _: scene, 12)
    for name, (fault, noise) in faults.items():
        reasons: collections.Counter[str] = collections.Counter()
        frames = covers if fault in views.COVERS else others
        marked = 0
        for index in range(frames):
            paths = folders[random.integers(len(folders))]
            scene = scene_of(paths[random.integers(len(paths))], SIZES[index % len(SIZES)])
            frame = views.filmed(
                fault(scene, random),
                random,
                noise=random.uniform(0, noise),
                grain=int(random.integers(1, 5)),
                caption=index % 2 == 1,
                codec=(None, "h264", "mjpeg")[index % 3],
            )
            problem = check.problem(frame)
            reasons[short(problem)] += 1
            if not problem:
                marked += bool(pipeline.view_limits.doubts(pipeline.cut(frame.to_image()).view))
        refused = frames - reasons["counted"]
        print(f"{name}: {refused} of {frames} refused, {marked} marked", dict(reasons), flush=True)


@app.command()
def plain(frames: int = 90, seed: int = 2) -> None:
    """False alarms on generated floors and roads, filmed as the faults are but with less noise."""
    random, check = np.random.default_rng(seed), VisibilityCheck()
    for surface in plain_views.SURFACES:
        refused = 0
        for index in range(frames):
            frame = views.filmed(
                surface(SIZES[index % len(SIZES)], random),
                random,
                noise=random.uniform(0, 3),
                caption=index % 2 == 1,
                codec=(None, "h264", "mjpeg")[index % 3],
            )
            refused += bool(check.problem(frame))
        print(f"{surface.__name__}: {refused} of {frames} refused")


@app.command()
def speed() -> None:
    """CPU time per frame. Sixteen frames take turns, so that large ones are not in the cache."""
    check, scene = VisibilityCheck(), generated_scene((1920, 1080), seed=0)
    for size in ((640, 360), (1920, 1080), (3840, 2160)):
        picture = scene.resize(size)
        for name in ("yuv420p", "nv12", "yuyv422", "yuv420p10le", "rgb24"):
            frames = [av.VideoFrame.from_image(picture).reformat(format=name) for _ in range(16)]
            start = time.process_time()
            reasons = [check.problem(frame) for frame in 10 * frames]
            print(size, name, f"{1000 * (time.process_time() - start) / len(reasons):.2f} ms")


if __name__ == "__main__":
    app()
