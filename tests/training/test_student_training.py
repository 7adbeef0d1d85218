from pathlib import Path

import numpy as np
import pytest
import torch

from edgecount.evaluation.samples import with_points
from edgecount.models.checkpoint import load_checkpoint
from edgecount.runtime.errors import DataError
from edgecount.training.student.crops import Augmentation, CropSource
from edgecount.training.student.examples import (
    Example,
    labelled_classes,
    labelled_examples,
    marks_of,
)
from edgecount.training.student.task import new_student


@pytest.mark.parametrize("height", [None, 300])
def test_a_crops_marks_stay_on_their_objects(dotted, height):
    path, points = dotted
    settings = Augmentation(far=0.5, far_scale=1.6, colour=0, soften=0)
    source = CropSource([[Example(path, marks_of(points, 1))]], [], settings, [height])
    for seed in range(20):
        crop = source.draw(np.random.default_rng(seed))
        x, y = crop.marks[:, :2].astype(int).T
        assert len(x) > 3 and crop.pixels[y, x].min() > 200
        assert crop.density(2).sum(axis=(1, 2)) == pytest.approx([0, len(x)], abs=1e-3)


def test_the_labels_name_the_classes():
    def classes(*names):
        return labelled_classes([with_points(None, name, [(1, 1)]) for name in names])

    assert classes("Head", "person", "") == ("people",)
    assert classes("nuts", "bolts") == ("bolts", "nuts")
    with pytest.raises(DataError, match="33 classes"):
        classes(*map(str, range(33)))


def test_a_new_student_keeps_the_classes_that_its_start_knows():
    start, pixels = load_checkpoint("people").network, torch.randn(1, 3, 65, 65)
    logits = new_student(("cars", "people"), None, start).eval()(pixels)
    assert torch.allclose(logits[:, 1], start(pixels)[:, 0], atol=1e-4)
    assert not torch.allclose(logits[:, 0], logits[:, 1], atol=1)


def test_fine_tuning_learns_other_classes_and_remembers_the_size(edgecount, collages, tmp_path):
    output = tmp_path / "parts.safetensors"
    arguments = ("--init", "people", "--output", output, "--steps", 30, "--batch", 3)
    outcome = edgecount("train", "student", collages, *arguments)
    assert outcome.status == 0, outcome.err
    checkpoint = load_checkpoint(output)
    pipeline, training = checkpoint.pipeline(), checkpoint.description.training
    assert (pipeline.classes, pipeline.working_height) == (("blue squares", "red discs"), 384)
    assert training["step"] > 0


def test_heads_and_bodies_are_not_added_up_as_people():
    samples = [with_points(Path("a.jpg"), name, [(5, 5)]) for name in ("head", "person")]
    with pytest.raises(DataError, match="head, person"):
        labelled_examples(samples, ("people",))
