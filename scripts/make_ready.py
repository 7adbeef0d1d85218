"""Make a ready bundle anew from its starter's checkpoint, with its INT8 graphs.

    python -m scripts.make_ready people SETS

SETS is the folder that scripts/arrange_starter_data.py has made. INT8 is calibrated on training
pictures, of which the bundle holds none. It is then compared with FP32 on validation pictures.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from edgecount import Counter
from edgecount.calibration.drift import Drift
from edgecount.calibration.schemes import SCHEMES
from edgecount.export.exporter import export_bundle
from edgecount.export.options import ExportOptions
from edgecount.runtime.backends.onnx_runtime import CPU
from edgecount.runtime.bundle import MANIFEST, READY
from edgecount.runtime.files import new_folder
from edgecount.runtime.images import read_picture
from edgecount.runtime.manifest import FLOAT_PRECISIONS, PRECISIONS
from edgecount.training.student.examples import Example
from edgecount.training.student.material import Material
from edgecount.training.student.mix import read_mix

PICTURES = 120
LONGEST_SIDE = 768
CAMERA_FRAME = (1920, 1080)


def write_pictures(material: Material, folder: Path) -> None:
    """From each set by its share of the training. Some are dimmed or grey, as a camera's may be."""
    random = np.random.default_rng(0)
    shares = np.array([source.share for source in material.sources])
    paths = []
    for source, wanted in zip(material.sources, PICTURES * shares / shares.sum(), strict=True):
        numbers = random.permutation(len(source.examples))[: round(wanted)]
        paths += [source.examples[number].path for number in numbers]
    for number, path in enumerate(paths):
        picture = _middle(read_picture(path))
        if random.random() < 0.15:
            picture = ImageOps.grayscale(picture)
        if random.random() < 0.25:
            picture = ImageEnhance.Brightness(picture).enhance(random.uniform(0.25, 0.7))
        picture.save(folder / f"{number:03}.bmp")


def _middle(picture: Image.Image) -> Image.Image:
    left, top = (max(side - LONGEST_SIDE, 0) // 2 for side in picture.size)
    return picture.crop((left, top, picture.width - left, picture.height - top))


def make_ready(name: str, material: Material, with_int8: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        pictures = Path(scratch, "pictures")
        pictures.mkdir()
        write_pictures(material, pictures)
        options = ExportOptions(
            precisions=PRECISIONS if with_int8 else FLOAT_PRECISIONS, images=pictures
        )
        exported, report = export_bundle(name, Path(scratch, name), options)
        for trial in report.trials:
            share = f"up to {trial.float_share:.0%} in float"
            print(f"INT8 for a {trial.target.upper()}, {share}: {trial.drift}, {trial.verdict}")
        lacking = [target for target in SCHEMES if not exported.approximate_graphs(target)]
        if with_int8 and lacking:
            raise SystemExit(f"{name} is unchanged: no INT8 graph holds on a {lacking[0].upper()}")
        manifest = exported.changed(lambda _: {"frame": CAMERA_FRAME}).manifest
        with new_folder(READY / name) as folder:
            for file in (
                MANIFEST,
                manifest.reference.name,
                *(g.file.name for g in manifest.graphs),
            ):
                shutil.copyfile(exported.path / file, folder / file)


def validate(name: str, material: Material, most: int) -> None:
    """Whole counts, as `count` gives them."""
    print("| set | pictures | mean count | INT8's drift | of the sum | error in FP32 | in INT8 |")
    with (
        Counter(READY / name, backend=CPU, precision="fp32") as exact,
        Counter(READY / name, backend=CPU, precision="int8") as rounded,
    ):
        for title, examples in material.validation.items():
            some = examples[:: -(-len(examples) // most)]
            print(f"| {title} | {' | '.join(_figures(some, exact, rounded))} |")


def _figures(examples: list[Example], exact: Counter, rounded: Counter) -> list[str]:
    true = np.array([len(example.marks) for example in examples])
    pictures = (read_picture(example.path) for example in examples)
    counts = np.array([(exact.count(p).count, rounded.count(p).count) for p in pictures]).T
    return [
        str(len(examples)),
        f"{true.mean():.1f}",
        f"{Drift.between(*counts).share:.1%}",
        f"{counts[1].sum() / counts[0].sum() - 1:+.1%}",
        *(f"{np.abs(found - true).mean():.2f}" for found in counts),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", choices=["people", "vehicles"])
    parser.add_argument("sets", type=Path)
    parser.add_argument("--validated", type=int, default=100, help="pictures of each set, or 0")
    parser.add_argument("--int8", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    mix = read_mix(arguments.sets / f"{arguments.name}.toml")
    make_ready(arguments.name, mix, arguments.int8)
    if arguments.int8 and arguments.validated:
        validate(arguments.name, mix, arguments.validated)
