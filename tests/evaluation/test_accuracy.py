import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgecount import Counter
from edgecount.evaluation.accuracy import true_count
from edgecount.evaluation.metrics import Localisation, count_hits
from edgecount.labels.samples import Sample, for_single_class, with_points
from edgecount.runtime.errors import DataError
from edgecount.runtime.families import cltr, vlcounter
from tests.support import run_in_process_of_its_own


def test_matching_is_one_to_one_and_as_good_as_can_be():
    true = np.array([[0, 0], [6, 0]])
    assert count_hits(np.array([[1, 0], [-1, 0], [0, 1]]), true, 4) == 1
    # Taking the nearest pair first would leave the second point without a partner.
    assert count_hits(np.array([[2.5, 0], [-3.5, 0]]), true, 4) == 2
    assert count_hits(np.array([[0, 5], [6, 5]]), true, np.array([4.9, 5])) == 1
    assert count_hits(np.zeros((0, 2)), true, 4) == 0
    assert Localisation.of(hits=3, predicted=4, true=6) == Localisation(0.75, 0.5, 0.6)


def test_protocols_take_the_true_count_as_the_authors_do():
    sample = with_points(Path("a.jpg"), "x", [[10.1, 10.1], [10.4, 10.4], [11.5, 10], [768.5, 5]])
    pipelines = cltr.PROTOCOLS | vlcounter.PROTOCOLS | {"none": cltr.CltrPipeline()}
    counts = {
        name: true_count(pipeline, sample, (768, 768)) for name, pipeline in pipelines.items()
    }
    assert counts == {
        "jhu": 3,
        "nwpu": 2,
        "nwpu-test": 2,
        "fsc147": 2,
        "carpk": 4,
        "pucpr": 4,
        "none": 4,
    }


def test_a_crowd_model_takes_the_people_among_several_classes():
    def labels(*rows):
        return [with_points(Path(path), name, [[1, 1]] * count) for path, name, count in rows]

    chosen = for_single_class(
        labels(("a", "person", 2), ("a", "dog", 1), ("b", "dog", 3)), "people", Path()
    )
    assert [(str(s.path), s.name, s.count) for s in chosen] == [
        ("a", "people", 2),
        ("b", "people", 0),
    ]
    with pytest.raises(DataError, match="head, person"):
        for_single_class(labels(("a", "person", 2), ("a", "head", 2)), "people", Path())
    with pytest.raises(DataError, match="'people' and 'peple'"):
        for_single_class(labels(("a", "people", 2), ("b", "peple", 2)), "people", Path())
    with pytest.raises(DataError, match="'head' and 'haed'"):
        for_single_class(labels(("a", "head", 2), ("b", "haed", 2)), "people", Path())
    counted = [Sample(Path("a"), "people", 2), Sample(Path("b"), "dog", 2)]
    with pytest.raises(DataError, match="b: has a count of 'dog', but none of people"):
        for_single_class(counted, "people", Path())


def test_eval_of_points_without_torch(crowd, photo, tmp_path):
    with Counter(crowd) as counter:
        found = counter.count(photo).points[:, :2]
    (data := tmp_path / "data").mkdir()
    shutil.copy(photo, data)
    missed = [[-100, -100], [-200, -100], [-300, -100]]
    for name, points in (("exact", found), ("more", np.vstack([found, missed]))):
        shutil.copy(photo, data / f"{name}.png")
        shapes = [{"label": "head", "points": [point]} for point in points.tolist()]
        (data / f"{name}.json").write_text(
            json.dumps({"imagePath": f"{name}.png", "shapes": shapes})
        )
    plot = tmp_path / "plot.png"
    outcome = run_in_process_of_its_own(
        "eval", crowd, data, "--format", "json", "--plot", plot, without=["torch"]
    )
    report = json.loads(outcome.out)
    assert (report["mae"], report["rmse"]) == pytest.approx((1.5, 4.5**0.5))
    recall = 2 * len(found) / (2 * len(found) + 3)
    assert report["localisation"]["4 px"] == pytest.approx(
        {"precision": 1, "recall": recall, "f1": 2 * recall / (1 + recall)}
    )
    assert report["pictures"][0]["source"].endswith("more.png") and Image.open(plot).size == (
        750,
        750,
    )


def test_eval_of_bare_counts(edgecount, small, photo, tmp_path):
    shutil.copy(photo, tmp_path)
    (labels := tmp_path / "counts.csv").write_text("image,class,count\nphoto.png,Car,5000\n")
    with Counter(small) as counter:
        error = 5000 - counter.count(photo, "cars").count
    outcome = edgecount("eval", small, labels)
    assert f"{error:.2f}" in outcome.out and "F1" not in outcome.out
    edgecount("eval", small, labels, "--split", "test").assert_refused("no split 'test'", "all")
    labels.write_text("image,class,count\nphoto.png,tree logs,5\nphoto.png,skis,1\n")
    edgecount("eval", small, labels).assert_refused(f"classes {small} --add 'skis,tree logs'")
    (line,) = edgecount(
        "eval", small, labels.parent / "counts.csv", "--format=json", "--class=cars"
    ).err.splitlines()
    assert "has no labels of 'cars'" in line


def test_each_class_has_its_figures_and_one_can_be_chosen(edgecount, small, photo, tmp_path):
    shutil.copy(photo, tmp_path)
    with Counter(small) as counter:
        cars = counter.count(photo, "cars").count
    rows = f"image,class,count\nphoto.png,cars,{2 * cars:.2f}\nphoto.png,apple,0\n"
    (tmp_path / "counts.csv").write_text(rows)
    (report,) = edgecount("eval", small, tmp_path, "--format=json", "--tolerance=51%").lines
    assert list(report["classes"]) == ["apples", "cars"] and report["unseen"] is None
    (tmp_path / "counts.csv").write_text(rows + "photo.png,skis,1\n")
    (only,) = edgecount(
        "eval", small, tmp_path, "--format=json", "--tolerance=51%", "--class=car"
    ).lines
    assert list(only["classes"]) == ["cars"]
    assert only["mae"] == pytest.approx(report["classes"]["cars"]["mae"], rel=1e-5)
    assert (only["percent"], only["bias"]) == pytest.approx((50, -cars), rel=0.01)
    assert only["within_tolerance"] == 1
    (tmp_path / "counts.csv").write_text(rows + "photo.png,crars,1\n")
    edgecount("eval", small, tmp_path, "--class=car").assert_refused("'cars' and 'crars'")


def test_class_says_whether_heads_or_persons_are_meant(edgecount, crowd, photo, tmp_path):
    shutil.copy(photo, tmp_path)
    (tmp_path / "counts.csv").write_text("image,class,count\nphoto.png,head,7\nphoto.png,person,9")
    edgecount("eval", crowd, tmp_path).assert_refused("head, person")
    assert (
        edgecount("eval", crowd, tmp_path, "--class=head", "--format=json").lines[0]["mean_true"]
        == 7
    )
