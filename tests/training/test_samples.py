"""Whatever happens to a training picture, its labels stay on its objects."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from edgecount.labels.layouts import read_dataset
from edgecount.labels.samples import with_points
from edgecount.training.cltr.crops import Augmentation, CropSource
from edgecount.training.cltr.task import PRESETS
from edgecount.training.collage import make_collage, read_cutouts
from edgecount.training.data import read_training_data
from edgecount.training.vlcounter.aligned_start import Appearance
from edgecount.training.vlcounter.examples import made_recognisable
from edgecount.training.vlcounter.paper_augmentation import paper_view
from edgecount.training.vlcounter.views import cropped_view, mosaic_view, varied


def assert_on_the_dots(pixels, points):
    grey = np.asarray(pixels).mean(axis=-1)
    assert (grey[points[:, 1].astype(int), points[:, 0].astype(int)] > grey.max() / 2).all()


@pytest.mark.parametrize("preset", ["starter", "paper"])
def test_cltr_crops(dotted, preset):
    augmentation = replace(PRESETS[preset].augmentation, empty=0, pad=0.3)
    source = CropSource([with_points(dotted[0], "people", dotted[1])], [], augmentation, queries=25)
    crops = [source.draw(np.random.default_rng(seed)) for seed in range(60)]
    for crop in crops:
        assert crop.pixels.shape == (256, 256, 3) and len(crop.points) < 25
        assert (crop.points >= crop.padding[::-1]).all()
        assert_on_the_dots(crop.pixels, crop.points)
    assert any(any(crop.padding) for crop in crops) and np.mean([len(c.points) for c in crops]) > 8


@pytest.mark.parametrize(
    "make",
    [
        paper_view,
        lambda random, picture: varied(random, cropped_view(random, picture, zoom=1.7)),
        lambda random, picture: varied(random, mosaic_view(random, [picture])),
    ],
)
def test_vlcounter_views(dotted, make):
    for seed in range(12):
        view = make(np.random.default_rng(seed), [with_points(dotted[0], "dots", dotted[1])])
        assert view.image.size == (384, 384) and len(view.points["dots"]) > 5
        assert_on_the_dots(view.image, view.points["dots"])


def test_a_text_is_moved_towards_its_own_class_and_away_from_the_other():
    looks = {"own": [8.0, 0, 0], "other": [2.0, 8, 0]}
    seen = {k: Appearance(torch.tensor(v), torch.eye(3), torch.zeros(3)) for k, v in looks.items()}
    text = made_recognisable(np.random.default_rng(0), torch.tensor([0, 0.3, 0.7]), "own", seen)
    assert seen["own"].likeness(text) > 1 > seen["other"].likeness(text) and text[2] == 0.7


def test_every_collage_label_is_of_a_visible_object(cutouts, tmp_path):
    Image.new("RGB", (400, 400)).save(black := tmp_path / "black.png")
    classes = []
    for seed in range(15):
        picture, objects = make_collage(np.random.default_rng(seed), read_cutouts(cutouts), [black])
        owner = Image.new("I", picture.size, -1)
        for number, placed in enumerate(objects):
            owner.paste(
                number, placed.box, placed.sprite.getchannel("A").point(lambda a: 255 * (a > 127))
            )
        for number, placed in enumerate(objects):
            shown = np.asarray(owner) == number
            # The shaded lower layer of a heap counts from 30%.
            assert shown.sum() > 0.3 * placed.shape.sum()
        classes.append(len({placed.name for placed in objects}))
    assert {1, 2} <= set(classes)


def test_the_collage_command_is_seeded_and_overwrites_nothing(
    edgecount, cutouts, collages, tmp_path
):
    outcome = edgecount("collage", cutouts, "--output", tmp_path / "c", "--pictures", 2)
    samples = read_dataset(tmp_path / "c").splits["all"]
    assert f"with {sum(sample.count for sample in samples)} objects" in outcome.out
    assert {sample.name for sample in samples} <= {"red discs", "blue squares"}
    assert (tmp_path / "c/00001.jpg").read_bytes() == (collages / "00001.jpg").read_bytes()
    edgecount("collage", cutouts, "--output", tmp_path / "c").assert_refused("already holds files")


def test_validation_pictures_are_never_trained_on(collages, discs):
    data = read_training_data([collages, discs], None)
    held_out = {sample.path for sample in data.validation}
    assert held_out == {collages / "00004.jpg", collages / "00005.jpg"}
    assert (
        len({sample.path for sample in data.train} - held_out)
        == len({s.path for s in data.train})
        == 18
    )


def test_of_a_few_frames_each_cameras_middle_ones_validate(tmp_path):
    sizes = {f"door/{n}.png": (9, 9) for n in range(1, 11)} | {
        f"hall/{n}.png": (9, 9) for n in range(5)
    }
    sizes |= {f"door/photo{n}.png": (20 + n, 9) for n in range(7)}
    for name, size in sizes.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", size).save(tmp_path / name)
    rows = "".join(f"{name},1\n" for name in sorted(sizes))
    (tmp_path / "counts.csv").write_text(f"image,count\n{rows}")
    held_out = {
        s.path.relative_to(tmp_path).as_posix()
        for s in read_training_data([tmp_path], None).validation
    }
    assert held_out == {"door/5.png", "door/6.png", "hall/2.png", "door/photo4.png"}


def test_of_many_frames_the_latest_validate(tmp_path):
    for number in range(100):
        Image.new("RGB", (9, 9)).save(tmp_path / f"{number}.png")
    rows = "".join(f"{number}.png,1\n" for number in range(100))
    (tmp_path / "counts.csv").write_text(f"image,count\n{rows}")
    held_out = read_training_data([tmp_path], None).validation
    assert sorted(int(sample.path.stem) for sample in held_out) == [*range(90, 100)]


def test_to_a_crowd_model_other_classes_are_background(dotted, tmp_path):
    shapes = [{"label": name, "points": [[9, 9]]} for name in ("car", "person", "car")]
    for number in range(5):
        shutil.copy(dotted[0], tmp_path / f"{number}.png")
        labels = {"imagePath": f"{number}.png", "shapes": shapes}
        (tmp_path / f"{number}.json").write_text(json.dumps(labels))
    data = read_training_data([tmp_path], None, only_class="people")
    assert [sample.count for sample in data.train + data.validation] == [1] * 5


def test_large_photos_are_trained_at_the_size_at_which_they_are_counted(tmp_path):
    Image.new("RGB", (4096, 600)).save(path := tmp_path / "wide.png")
    row = with_points(path, "people", [(x, 300) for x in range(32, 4096, 64)])
    source = CropSource([row], [], Augmentation(rescale=0), queries=100)
    assert len(source.draw(np.random.default_rng(0)).points) == 256 // 32
