import dataclasses
from pathlib import Path

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from scipy import ndimage

from edgecount import Counter
from edgecount.labels.layouts import read_dataset
from edgecount.labels.samples import Sample, with_points
from edgecount.models.checkpoint import load_checkpoint
from edgecount.models.student.network import network_input
from edgecount.runtime.checks.scenes import generated_scene, scene_with_heads
from edgecount.runtime.errors import DataError
from edgecount.runtime.families.student import PADDING_GREY, StudentPipeline
from edgecount.runtime.families.student_objects import USUAL_THRESHOLD
from edgecount.runtime.poor_views import NO_COLOUR
from edgecount.training.student.crops import Augmentation, Crop, CropSource
from edgecount.training.student.examples import Example, Source, labelled_classes, labelled_examples
from edgecount.training.student.labelled import labelled_material
from edgecount.training.student.loss import _peak_count_loss
from edgecount.training.student.marks import Marks
from edgecount.training.student.material import Material
from edgecount.training.student.recipes import PRESETS
from edgecount.training.student.shortcuts import quick_input, take_shortcuts
from edgecount.training.student.start import new_student
from edgecount.training.student.targets import crop_targets
from edgecount.training.student.task import StudentTask
from edgecount.training.student.validation import heights_that_show_objects, validate
from edgecount.training.student.worth import held_out_worth
from edgecount.training.task import TrainingData
from scripts.label_files import write_points

A_DOT = Example(Path("dot.png"), Marks.at([(1, 1)]))


@pytest.mark.parametrize(("height", "turned"), [(None, 0), (300, 0), (None, 1)])
def test_a_crops_marks_stay_on_their_objects(dotted, height, turned):
    path, points = dotted
    settings = Augmentation(far=0.5, far_scale=1.6, colour=0, soften=0)
    examples = [Example(path, Marks.at(points, 1), outlines=np.c_[points - 6, points + 6])]
    source = CropSource([Source(examples, turned=turned)], [], settings, [height])
    for seed in range(20):
        crop = source.draw(np.random.default_rng(seed))
        x, y = crop.marks.places.astype(int).T
        assert len(x) > 3 and crop.pixels[y, x].min() > 200
        assert crop.covered[y // 4, x // 4].all() and crop.covered.mean() < 0.2
        sums = [crop_targets(crop, number, None, None).density.sum() for number in (0, 1)]
        assert sums == pytest.approx([0, len(x)], abs=1e-3)


def test_a_small_picture_is_laid_on_another_and_both_keep_their_marks(dotted):
    path, points = dotted
    examples = [Example(path, Marks.at(points))]
    sources = [Source(examples, scales=scales) for scales in ((0.4, 0.4), (1, 1))]
    padded = {}
    for fill in (0, 1):
        settings = Augmentation(side=320, least_spacing_px=1, colour=0, soften=0, fill=fill)
        source = CropSource(sources, [], settings, [None])
        crops = [source.draw(np.random.default_rng(seed)) for seed in range(20)]
        padded[fill] = np.mean([crop.pixels == PADDING_GREY for crop in crops])
        for crop in crops:
            x, y = crop.marks.places.astype(int).T
            assert crop.pixels[y, x].min() > 130
            dots = ndimage.label(crop.pixels[..., 0] > 130)[1]
            assert len(x) == pytest.approx(dots, rel=0.25)
    assert padded[1] < 0.75 * padded[0]


def test_the_decoy_that_is_learnt_has_the_most_false_objects_not_the_most_objects():
    network = load_checkpoint("people").network
    task = StudentTask(PRESETS["polish"], network, Material(("people",), [Source([A_DOT])]), [None])
    crowd, other = (np.asarray(generated_scene((256, 256), seed)) for seed in (0, 1))
    few = Crop.of_nothing(np.where(np.arange(256)[:, None] < 90, other, 114).astype(np.uint8))
    many = Crop.of_nothing(crowd)
    for other, expected in (
        (many, many),
        (dataclasses.replace(many, covered=many.covered + 1), few),
        (dataclasses.replace(many, trust=many.trust * 0), few),
    ):
        (hardest,) = task._hardest([few, other])
        assert hardest is expected


@pytest.mark.parametrize(("marked", "change"), [(0, -1), (3, -1), (9, 1), (12, 1)])
def test_unsure_peaks_are_moved_towards_the_true_count(marked, change):
    """Of 12 peaks, 6 are just above the threshold and 6 just below."""
    rows, columns = np.mgrid[4:28:8, 4:32:8].reshape(2, -1)
    scores = torch.full((1, 1, 32, 32), -20.0)
    scores[0, 0, rows, columns] = torch.tensor([0.38, 0.42] * 6).logit()
    scores.requires_grad_()
    objects = torch.zeros_like(scores)
    objects[0, 0, rows[:marked], columns[:marked]] = 1
    targets = {"peaks": scores.detach() > -20, "objects": objects, "trust": torch.ones_like(scores)}
    _peak_count_loss(scores, targets).sum().backward()
    assert (-scores.grad[0, 0, rows, columns].sign() == change).all()
    assert scores.grad.count_nonzero() == 12


def test_a_threshold_is_judged_at_the_size_at_which_the_bundle_counts(tmp_path, own_cache):
    scene, _ = scene_with_heads((384, 320), 3)
    scene.resize((1536, 1280)).save(path := tmp_path / "enlarged.png")
    counts = []
    for scale in (None, 1):
        with Counter("people", precision="fp32", scale=scale) as counter:
            counts.append(counter.count(path).count)
    people = load_checkpoint("people")
    judged = validate(people.network, {"": [Example(path)]}, None, people.description.threshold)
    assert judged.figures["MAE"] == counts[0] != counts[1]


def test_a_site_is_not_shrunk_until_its_heads_are_too_small(tmp_path):
    scene, heads = scene_with_heads((384, 320), 3)
    scene.save(path := tmp_path / "scene.png")
    head_px = 2.2 * np.median(heads[:, 2])
    small, large = (round(320 * wanted_px / head_px) for wanted_px in (6, 24))
    network, examples = load_checkpoint("people").network, [Example(path)]
    assert heights_that_show_objects(network, examples, [small, large, 2000]) == [large, 2000]
    assert heights_that_show_objects(network, examples, [small // 2, small]) == [small]


def test_what_is_found_or_marked_in_an_ignored_box_is_no_error(tmp_path):
    scene_with_heads((384, 320), 3)[0].save(path := tmp_path / "scene.png")
    people = load_checkpoint("people")
    model = people.network, people.description.threshold

    def errors(ignored):
        sets = {"": [Example(path, Marks.at([(5, 5), (379, 5)]), ignored=ignored)]}
        (worth,) = held_out_worth(model, None, Material(("people",), [], sets))
        return validate(model[0], sets, None, model[1]).figures["MAE"], worth.errors.mae

    assert min(errors(None)) > 5
    assert errors(np.array([[0, 10, 384, 320], [200, 0, 384, 10]])) == (1, 1)


def test_the_labels_name_the_classes():
    def classes(*names):
        return labelled_classes([with_points(None, name, [(1, 1)]) for name in names])

    assert classes("Head", "person", "") == ("people",)
    assert classes("nuts", "bolts") == ("bolts", "nuts")
    with pytest.raises(DataError, match="33 classes"):
        classes(*map(str, range(33)))


def test_a_new_student_keeps_the_classes_that_its_start_knows():
    start, pixels = load_checkpoint("people").network, torch.randn(1, 3, 65, 65)
    config = replace(start.config, classes=("cars", "people"), finds_objects=True)
    logits = new_student(config, start).eval()(pixels).density
    assert torch.allclose(logits[:, 1], start(pixels).density[:, 0], atol=1e-4)
    assert not torch.allclose(logits[:, 0], logits[:, 1], atol=1)


def test_a_size_that_was_never_taught_is_the_same_small_one_everywhere():
    start = load_checkpoint("people").network
    network = new_student(replace(start.config, classes=("nuts", "people")), start).eval()
    nuts, people = network(torch.randn(1, 3, 65, 65)).log_sizes[0].exp()
    assert torch.allclose(nuts, torch.tensor(16.0)) and people.std() > 0.1


def test_fine_tuning_learns_other_classes_and_remembers_the_size(edgecount, collages, tmp_path):
    output = tmp_path / "parts.safetensors"
    arguments = ("--init", "people", "--output", output, "--steps", 30, "--batch", 3)
    outcome = edgecount("train", "student", collages, *arguments)
    assert outcome.status == 0, outcome.err
    checkpoint = load_checkpoint(output)
    pipeline, training = checkpoint.pipeline(), checkpoint.description.training
    assert len(pipeline.taught) == 2 and all(fewest < most for fewest, most in pipeline.taught)
    assert pipeline.classes == ("blue squares", "red discs") and training["step"] == 30
    assert f"working at {pipeline.working_height} rows" in outcome.err
    assert all(name in outcome.out for name in pipeline.classes)


def test_bare_counts_teach_and_eval_knows_what_was_trained_on(edgecount, tmp_path, own_cache):
    rows = ["image,count"]
    with Counter("people") as counter:
        for seed in range(8):
            generated_scene((192, 160), seed).save(path := tmp_path / f"{seed}.png")
            rows.append(f"{path.name},{round(2 * counter.count(path).count)}")
    (tmp_path / "first.csv").write_text("\n".join(rows[:6]))
    (tmp_path / "all.csv").write_text("\n".join(rows))
    model, bundle = tmp_path / "a.safetensors", tmp_path / "bundle"
    arguments = ("--init", "people", "--output", model, "--steps", 40, "--batch", 1)
    training = edgecount("train", "student", tmp_path / "first.csv", *arguments)
    assert "Too few pictures to tell the error well: 1 held out" in training.out
    edgecount("export", model, "--output", bundle, "--precision", "fp32")
    outcome = edgecount("eval", bundle, tmp_path / "all.csv", "--format=json")
    assert "trained on 4 of these 8 pictures" in outcome.err
    (report,) = outcome.lines
    seen = {Path(entry["source"]).stem for entry in report["pictures"] if entry["seen_in"]}
    assert seen == set("0134") and report["unseen"]["counts"] == 4
    # The figure that `train` gave is that of the weights which it wrote.
    (held_out,) = (entry for entry in report["pictures"] if entry["source"].endswith("2.png"))
    (row,) = (line.split() for line in training.out.splitlines() if line.startswith("people"))
    assert float(row[3]) == pytest.approx(abs(held_out["predicted"] - held_out["true"]), abs=0.02)
    # `people` itself counts half of it.
    assert report["mean_predicted"] > 0.7 * report["mean_true"]


def test_bare_counts_teach_no_new_class(edgecount, tmp_path):
    for number in range(5):
        generated_scene((64, 64), number).save(tmp_path / f"{number}.png")
    rows = "".join(f"{number}.png,bolts,{number + 1}\n" for number in range(5))
    (tmp_path / "counts.csv").write_text("image,class,count\n" + rows)
    arguments = ("--init", "people", "--output", tmp_path / "a.safetensors")
    outcome = edgecount("train", "student", tmp_path, *arguments)
    outcome.assert_refused("bare counts cannot teach the new class 'bolts'")


def test_a_class_that_only_held_out_pictures_show_is_refused():
    early, late = (with_points(Path(f"{name}.jpg"), name, [(5, 5)]) for name in ("bolts", "nuts"))
    with pytest.raises(DataError, match="'nuts' is labelled only in the pictures that are held"):
        labelled_material(TrainingData([[early]], [late], [], is_split_here=True))


def write_scenes(folder, seeds, kept=None, grey=()):
    """With the first `kept` heads labelled. The seeds in `grey` have no colour."""
    folder.mkdir()
    for seed in seeds:
        image, heads = scene_with_heads((192, 160), seed)
        image.convert("L" if seed in grey else "RGB").save(path := folder / f"{seed}.png")
        places = heads[:kept, :2].tolist()
        write_points(path, ["people"] * len(places), places)


@pytest.mark.parametrize(("grey", "expected"), [((), (NO_COLOUR,)), ((1,), ())])
def test_a_student_marks_grey_unless_it_was_taught_some(edgecount, tmp_path, grey, expected):
    write_scenes(tmp_path / "frames", range(5), grey=grey)
    model = tmp_path / "a.safetensors"
    arguments = ("--init", "people", "--output", model, "--steps", 2, "--batch", 1)
    assert edgecount("train", "student", tmp_path / "frames", *arguments).status == 0
    pipeline = load_checkpoint(model).pipeline()
    night = pipeline.cut(generated_scene((192, 160), 9).convert("L").convert("RGB"))
    assert pipeline.view_limits.doubts(night.view) == expected


def test_a_few_frames_do_not_raise_the_threshold(edgecount, tmp_path):
    """Only one person in each is labelled, which the highest threshold would fit best."""
    write_scenes(tmp_path / "frames", range(5), kept=1)
    model = tmp_path / "a.safetensors"
    arguments = ("--init", "people", "--output", model, "--steps", 2, "--batch", 1)
    assert edgecount("train", "student", tmp_path / "frames", *arguments).status == 0
    assert load_checkpoint(model).description.threshold == USUAL_THRESHOLD


def test_a_model_is_better_or_worse_than_its_start_only_beyond_chance(tmp_path):
    write_scenes(tmp_path / "frames", range(10))
    examples = labelled_examples(read_dataset(tmp_path / "frames").splits["all"], ("people",))
    people = load_checkpoint("people")
    good, strict = (people.network, people.description.threshold), (people.network, 0.99)

    def worth(trained, start, pictures=10):
        material = Material(("people",), [], {"": examples[:pictures]})
        return held_out_worth(trained, start, material)[0]

    assert (worth(good, strict).change, worth(strict, good).change) == ("better", "worse")
    assert worth(good, good).change is None and worth(good, strict, pictures=2).change is None
    assert worth(good, strict).start_error == pytest.approx(worth(strict, good).errors.mae)


def test_a_student_that_is_clearly_worse_than_its_start_is_not_written(edgecount, tmp_path):
    """Its labels leave out most people, and the val split's are right."""
    write_scenes(tmp_path / "train", range(5), kept=1)
    write_scenes(tmp_path / "val", range(5, 15))
    model = tmp_path / "a.safetensors"
    arguments = ("--init", "people", "--output", model, "--steps", 10, "--batch", 2)
    outcome = edgecount("train", "student", tmp_path, *arguments)
    assert outcome.status == 1 and "its error for 'people' rose" in outcome.err
    assert not model.exists()


def test_the_shortcuts_of_training_change_neither_outputs_nor_gradients():
    plain, quick = (load_checkpoint("people").network for _ in range(2))
    take_shortcuts(quick)
    tiles = torch.from_numpy(np.array(generated_scene((96, 64), 0)))[None]
    for follows_batches in (False, True):
        expected = plain.train(follows_batches)(network_input(tiles, StudentPipeline())).scores
        actual = quick.train(follows_batches)(quick_input(tiles)).scores
        assert torch.allclose(actual, expected, atol=1e-2)
        (wanted,) = torch.autograd.grad(expected.sigmoid().sum(), plain.from_middle[1].weight)
        (given,) = torch.autograd.grad(actual.sigmoid().sum(), quick.from_middle[1].weight)
        assert (given - wanted).norm() < 1e-2 * wanted.norm()


def test_a_table_must_count_every_class_in_every_picture():
    samples = [Sample(Path(path), name, 1) for path, name in ("ax", "ay", "bx")]
    with pytest.raises(DataError, match="b: has no count of 'y'"):
        labelled_examples(samples, ("x", "y"))


def test_heads_and_bodies_are_not_added_up_as_people():
    samples = [with_points(Path("a.jpg"), name, [(5, 5)]) for name in ("head", "person")]
    with pytest.raises(DataError, match="head, person"):
        labelled_examples(samples, ("people",))
