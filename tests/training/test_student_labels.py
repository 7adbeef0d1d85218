"""From users' boxes and mixes of data sets to what a student is taught."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from edgecount.labels.layouts import read_dataset
from edgecount.labels.samples import with_boxes
from edgecount.models.checkpoint import load_checkpoint
from edgecount.models.student.family import StudentFamily
from edgecount.models.student.network import Maps
from edgecount.runtime.errors import DataError
from edgecount.training.muon import Muon
from edgecount.training.student.crops import Augmentation, Crop, CropSource
from edgecount.training.student.examples import Example, Source, labelled_examples
from edgecount.training.student.labelled import train_on_labels
from edgecount.training.student.loss import KNOWN_CLASSES, student_loss
from edgecount.training.student.marks import Marks
from edgecount.training.student.material import Material
from edgecount.training.student.mix import read_mix
from edgecount.training.student.recipes import PRESETS
from edgecount.training.student.start import student_config
from edgecount.training.student.targets import crop_targets
from scripts.label_files import write_points

BODY = (40, 20, 76, 120)
MIX = """
[[sets]]
path = "road"
validate = true
classes = { vehicles = ["car", "bus"] }
ignore = ["rickshaw"]

[[sets]]
path = "hall"
share = 3
"""


def write_yolo(folder, names, rows, description=""):
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True)
    (folder / "data.yaml").write_text(f"names: {names}\n{description}")
    for number in range(5):
        noise = np.random.default_rng(number).integers(0, 50 * number + 1, (128, 128, 3), np.uint8)
        Image.fromarray(noise).save(folder / f"images/{number}.png")
        np.savetxt(folder / f"labels/{number}.txt", rows)


@pytest.fixture
def mix(tmp_path):
    rows = [(number, 0.125 + number / 4, 0.5, 0.2, 0.2) for number in range(4)]
    write_yolo(tmp_path / "road", ["car", "bus", "rickshaw", "bicycle"], rows)
    write_yolo(tmp_path / "hall", ["person"], [(0, 0.5, 0.5, 0.2, 0.7)])
    (tmp_path / "mix.toml").write_text(MIX)
    return tmp_path / "mix.toml"


def marks_for(name, box):
    sample = with_boxes(Path("a.jpg"), name, [box])
    return labelled_examples([sample], ("bottles", "people"))[0].marks


def test_only_peoples_tall_boxes_are_taken_for_bodies():
    assert marks_for("bottles", BODY).places.tolist() == [[58, 70]]
    head = marks_for("person", (40, 20, 60, 45))
    assert head.places.tolist() == [[50, 32.5]] and head.sizes == pytest.approx([500**0.5])
    body = marks_for("person", BODY)
    assert 20 < body.places[0, 1] < 35 and 10 < body.sizes[0] < 25


@pytest.mark.parametrize(("peak", "is_taught"), [((8, 16), True), ((17, 14), False)])
def test_a_head_is_taught_where_the_network_finds_it_but_never_on_the_torso(peak, is_taught):
    empty = Crop.of_nothing(np.zeros((128, 128, 3), np.uint8))
    crop = replace(empty, marks=marks_for("person", BODY))
    scores = np.full((32, 32), -6, np.float32)
    scores[peak] = 2
    targets = crop_targets(crop, 1, scores, np.zeros_like(scores))
    assert targets.objects.sum() == 1 and targets.objects[peak] == is_taught
    assert targets.density.argmax() == targets.objects.argmax()
    assert targets.trust.flat[targets.objects.argmax()] == pytest.approx(1 if is_taught else 0.3)


def test_a_pose_gives_the_head(tmp_path):
    pose = np.zeros((17, 3))
    pose[[1, 2, 15]] = (0.25, 0.5, 2), (0.25, 0.75, 1), (0.9, 0.6, 2)
    rows = [(0, 0.5, 0.6, 0.8, 0.4, *pose.ravel()), (0, 0.5, 0.5, 0.2, 0.8, *np.zeros(51))]
    write_yolo(tmp_path, ["person"], rows, "kpt_shape: [17, 3]")
    marks = labelled_examples(read_dataset(tmp_path).splits["all"], ("people",))[0].marks
    assert marks.places[0].tolist() == [32, 80]
    assert marks.slack.any(axis=1).tolist() == [False, True]


def test_a_mix_cannot_ignore_points(tmp_path):
    Image.new("RGB", (64, 64)).save(picture := tmp_path / "a.png")
    write_points(picture, ["people", "unsure"], [(5, 5), (40, 40)])
    (mix := tmp_path / "mix.toml").write_text(
        '[[sets]]\npath = "."\nvalidate = true\nignore = ["unsure"]'
    )
    with pytest.raises(DataError, match="`ignore` takes boxes, and 'unsure' has none"):
        read_mix(mix)


def test_a_mix_joins_labels_and_teaches_nothing_that_a_set_does_not_label(mix):
    material = read_mix(mix)
    road, hall = material.sources
    assert material.classes == ("people", "vehicles") and hall.share == 3
    assert len(road.examples) == 4 and len(material.validation["road"]) == 1
    assert road.examples[0].marks.counts(2).tolist() == [0, 2]

    settings = Augmentation(side=128, near_scale=1)
    crop = CropSource([road], [], settings, [None]).draw(np.random.default_rng(0))
    maps = Maps(*(torch.zeros(1, 2, 32, 32, requires_grad=True) for _ in range(3)))
    student_loss(maps, [crop], KNOWN_CLASSES).backward()
    assert not any(each.grad[0, 0].any() for each in maps)
    # The rickshaw's box, and nothing else.
    untaught = maps.density.grad[0, 1] == 0
    assert untaught.sum() == pytest.approx((0.2 * 32) ** 2, rel=0.6) and untaught[16].any()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"bus"', '"buss"', "no label 'buss'"),
        ("share", "shares", "unknown field `shares`"),
        ("validate = true", "", "at least one set"),
        ('"hall"', '"hall', "mix.toml"),
    ],
)
def test_mistakes_in_a_mix_are_named(mix, old, new, message):
    mix.write_text(MIX.replace(old, new))
    with pytest.raises(DataError, match=message):
        read_mix(mix)


def test_the_general_preset_trains_on_a_mix(edgecount, mix, tmp_path):
    output = tmp_path / "model.safetensors"
    arguments = ("--preset", "general", "--init", "people", "--steps", 2, "--batch", 2)
    outcome = edgecount("train", "student", mix, "--output", output, *arguments)
    assert outcome.status == 0, outcome.err
    before, after = (load_checkpoint(model).network for model in ("people", output))
    assert after.config.classes == ("people", "vehicles") and after.config.finds_objects
    assert torch.equal(after.backbone.conv_stem.weight, before.backbone.conv_stem.weight)
    assert not torch.equal(after.from_fine[0].weight, before.from_fine[0].weight)
    edgecount("train", "cltr", mix, "--output", output).assert_refused("a mix", status=2)


@pytest.mark.parametrize(("classes", "kept"), [(("people",), 0.5), (("people", "vehicles"), 1)])
def test_a_general_student_that_is_trained_further_ends_half_way_back(classes, kept):
    class MovesOneBias:
        def run(self, task, validate_first):
            task.network.from_fine[1].bias.data += 1
            return task.trained_weights()

    start = load_checkpoint("people").network
    marks = Marks.at([(5, 5)] * len(classes), range(len(classes)))
    material = Material(classes, [Source([Example(Path("a.jpg"), marks)])])
    _, stored = train_on_labels(PRESETS["general"], material, start, MovesOneBias())
    moved = stored["from_fine.1.bias"] - start.from_fine[1].bias.detach()
    assert moved.numpy() == pytest.approx(kept, abs=1e-5)


def test_a_class_has_sizes_once_some_labels_have_shown_them():
    classes = ("boxed", "people", "pointed")
    marks = replace(Marks.at([(5, 5)] * 3, range(3)), sizes=np.array([20, np.nan, np.nan]))
    material = Material(classes, [Source([Example(Path("a.jpg"), marks)])])
    assert student_config(None, material).unsized == ("people", "pointed")
    start = load_checkpoint("people").network
    start.config = student_config(start, material)
    assert StudentFamily().pipeline(start.config, None).unsized == ("pointed",)

    points = Example(Path("a.jpg"), Marks.at([(5, 5)] * 3, range(3)))
    assert student_config(start, Material(classes, [Source([points])])).unsized == ("pointed",)


def test_muon_turns_a_kernel_towards_its_target_and_keeps_its_length():
    weight = torch.nn.Parameter(torch.randn(8, 4, 3, 3))
    target = weight.detach().flip(0)
    optimiser = Muon([{"params": [weight], "lr": 0.02}])
    for _ in range(150):
        optimiser.zero_grad()
        (weight - target).square().sum().backward()
        optimiser.step()
    assert weight.norm().item() == pytest.approx(target.norm().item(), rel=1e-4)
    assert (weight - target).norm() < 0.2 * target.norm()
