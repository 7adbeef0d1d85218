from pathlib import Path

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from edgecount import Counter
from edgecount.labels.samples import Sample, with_points
from edgecount.models.checkpoint import load_checkpoint
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.errors import DataError
from edgecount.training.student.crops import Augmentation, CropSource
from edgecount.training.student.examples import Example, Source, labelled_classes, labelled_examples
from edgecount.training.student.marks import Marks
from edgecount.training.student.start import new_student
from edgecount.training.student.targets import crop_targets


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
    assert "18 more steps on all pictures" in outcome.out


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
    assert edgecount("train", "student", tmp_path / "first.csv", *arguments).status == 0
    edgecount("export", model, "--output", bundle, "--precision", "fp32")
    outcome = edgecount("eval", bundle, tmp_path / "all.csv", "--format=json")
    assert "trained on 5 of these 8 pictures" in outcome.err
    (report,) = outcome.lines
    seen = {Path(entry["source"]).stem for entry in report["pictures"] if entry["seen_in"]}
    assert seen == set("01234") and report["unseen"]["counts"] == 3
    # `people` itself counts half of it.
    assert report["mean_predicted"] > 0.7 * report["mean_true"]


def test_a_table_must_count_every_class_in_every_picture():
    samples = [Sample(Path(path), name, 1) for path, name in ("ax", "ay", "bx")]
    with pytest.raises(DataError, match="b: has no count of 'y'"):
        labelled_examples(samples, ("x", "y"))


def test_heads_and_bodies_are_not_added_up_as_people():
    samples = [with_points(Path("a.jpg"), name, [(5, 5)]) for name in ("head", "person")]
    with pytest.raises(DataError, match="head, person"):
        labelled_examples(samples, ("people",))
