import csv
import io
import shutil

import numpy as np
import pytest
from PIL import Image, ImageColor

from edgecount import Counter, diagnosis
from edgecount.labels.layouts import read_dataset
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.drawing import CLASS_COLOURS
from edgecount.runtime.families.base import Overrides
from edgecount.runtime.results import Result
from tests.support import run_in_process_of_its_own

WORKSTATION_ONLY = [
    "torch",
    "open_clip",
    "onnx",
    "polygraphy",
    "scipy",
    "matplotlib",
    "tensorrt_rtx",
]


def test_json_lines_without_any_workstation_library(crowd, photo):
    outcome = run_in_process_of_its_own(
        "count", crowd, photo, "--format", "jsonl", without=WORKSTATION_ONLY
    )
    (line,) = outcome.lines
    with Counter(crowd) as counter:
        result = counter.count(photo)
    assert result.count > 0
    np.testing.assert_allclose(line.pop("points"), result.points, atol=0.006)
    assert line == {
        "source": str(photo),
        "class": "people",
        "count": result.count,
        "may_be_low": False,
        "doubt": None,
        "width": 400,
        "height": 300,
        "backend": "onnxruntime-cpu",
        "precision": "fp32",
    }
    assert "onnxruntime-cpu (fp32)" in outcome.err


def test_density_lines_have_no_points_and_are_not_rounded(edgecount, small, photo):
    lines = edgecount("count", small, photo, "--format", "jsonl").lines
    assert [line["class"] for line in lines] == ["apples", "cars"]
    assert all("points" not in line and line["count"] % 1 for line in lines)


def test_bad_pictures_are_named_and_the_rest_are_counted(edgecount, crowd, photo, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    shutil.copy(photo, folder / "good [red].png")
    (folder / "cut.png").write_bytes(photo.read_bytes()[:5000])
    (folder / "text.jpg").write_text("no picture")
    (empty := tmp_path / "empty").mkdir()
    outcome = edgecount("count", crowd, folder, tmp_path / "absent.jpg", empty)
    errors = [line for line in outcome.err.splitlines() if line.startswith("error")]
    assert outcome.status == 1 and "good [red].png" in outcome.out
    names = (
        "empty: holds no pictures",
        "cut.png: image file is trunc",
        "text.jpg: not a",
        "absent.jpg: No such",
    )
    assert all(name in error for name, error in zip(names, errors, strict=True))


def test_csv_keeps_names_as_text(edgecount, crowd, photo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(photo, '=SUM(1,"2").png')
    (row,) = csv.DictReader(io.StringIO(edgecount("count", crowd, ".", "--format", "csv").out))
    assert (row["source"], row["class"], row["width"]) == ('\'=SUM(1,"2").png', "people", "400")
    assert row["may_be_low"] == "false"


def test_a_count_that_may_be_low_says_so_in_every_format(edgecount, crowd, photo, tmp_path):
    Image.open(photo).resize((64, 64)).save(picture := tmp_path / "a.png")
    assert "low" not in edgecount("count", crowd, picture).out.replace(str(picture), "")
    # Every query finds a head, however far the tile is enlarged.
    Bundle.open(crowd).changed(lambda now: {"pipeline": now.pipeline.adjusted(Overrides(1e-9))})
    table = edgecount("count", crowd, picture)
    assert table.status == 0 and table.out.split("\n")[2].rstrip().endswith("may be low")
    assert edgecount("count", crowd, picture, "--format", "jsonl").lines[0]["may_be_low"] is True
    header, row = edgecount("count", crowd, picture, "--format", "csv").out.splitlines()
    assert header == "source,class,count,width,height,backend,precision,may_be_low,doubt"
    assert row.split(",")[7] == "true"

    (tmp_path / "counts.csv").write_text("image,count\na.png,5000\n")
    scored = edgecount("eval", crowd, tmp_path / "counts.csv").out
    assert "1 of the counts may be low" in scored and scored.rstrip().endswith("may be low")
    report = edgecount("eval", crowd, tmp_path / "counts.csv", "--format", "json").lines[0]
    assert report["pictures"][0]["may_be_low"] is True


def test_threshold_and_max_side(edgecount, crowd, small, photo):
    def points(*options):
        return np.array(
            edgecount("count", crowd, photo, "--format", "jsonl", *options).lines[0]["points"]
        )

    assert 0.1 <= points("--threshold", 0.1)[:, 2].min() < points()[:, 2].min()
    shrunk = points("--threshold", 0.1, "--max-side", 200)
    assert len(shrunk) != len(points("--threshold", 0.1)) and 200 < shrunk[:, 0].max() <= 400
    edgecount("count", crowd, photo, "--threshold", 35).assert_refused("between 0 and 1", status=2)
    edgecount("count", small, photo, "--threshold", 0.5).assert_refused("no threshold", status=2)


def test_drawings_mark_the_points_and_overwrite_no_other(edgecount, crowd, photo, tmp_path):
    for name in ("a", "b"):
        (tmp_path / "in" / name).mkdir(parents=True)
        shutil.copy(photo, tmp_path / "in" / name)
    drawn = tmp_path / "in" / "drawn"
    for _ in range(2):
        lines = edgecount(
            "count", crowd, tmp_path / "in", "--draw", drawn, "--format", "jsonl"
        ).lines
        assert len(lines) == 2
    assert sorted(path.name for path in drawn.iterdir()) == [
        "photo.people.2.jpg",
        "photo.people.jpg",
    ]
    x, y, _ = max(lines[0]["points"], key=lambda point: point[1])
    red, green, _ = Image.open(drawn / "photo.people.jpg").getpixel((int(x), int(y)))
    assert red > green + 40


@pytest.mark.parametrize("model", ["crowd", "small"])
def test_suggestions_come_back_as_the_points(edgecount, model, photo, tmp_path, request):
    bundle, site = request.getfixturevalue(model), tmp_path / "site"
    for name in ("a", "b"):
        (site / name).mkdir(parents=True)
        shutil.copy(photo, site / name)
    outcome = edgecount("count", bundle, site, site / "a" / ".." / "b", "--format", "coco")
    assert [i["file_name"] for i in outcome.lines[0]["images"]] == ["a/photo.png", "b/photo.png"]
    (site / "suggestions.json").write_text(outcome.out)
    assert "no truth until corrected" in edgecount("eval", bundle, site).err
    with Counter(bundle) as counter:
        results = counter.count_all(photo)
    for sample in read_dataset(site).splits["all"]:
        np.testing.assert_allclose(sample.points, results[sample.name].locate()[:, :2], atol=0.02)


def test_a_densitys_peaks_are_its_objects():
    centres, (y, x) = np.array([[50.0, 60], [300, 200.5], [322, 204]]), np.mgrid[:384, :512] + 0.5
    blobs = [np.exp(-((x - cx) ** 2 + (y - cy) ** 2) / 50) for cx, cy in centres]
    density = sum(blob / blob.sum() for blob in blobs).astype(np.float32)
    where = {"class_name": "a", "width": 1024, "height": 768, "backend": "", "precision": ""}
    result = Result(3.2, make_density=lambda: density, **where)
    np.testing.assert_allclose(sorted(result.locate()[:, :2].tolist()), 2 * centres, atol=0.5)
    assert result.points is None and len(result.within([(0, 0), (0.5, 0), (0, 1)]).locate()) == 1


def test_an_object_with_two_summits_gets_one_point():
    y, x = np.mgrid[:384, :384]
    summits = ((94, 100, 1), (110, 100, 0.98), (300, 300, 0.9))
    blobs = (h * np.exp(-((x - cx) ** 2 / 60 + (y - cy) ** 2 / 400)) for cx, cy, h in summits)
    where = {"class_name": "a", "width": 384, "height": 384, "backend": "", "precision": ""}
    density = (sum(blobs) / 700).astype(np.float32)
    points = Result(2, make_density=lambda: density, **where).locate()
    np.testing.assert_allclose(points[:, :2], [(102, 100), (300, 300)], atol=4)


def test_all_classes_share_one_drawing(edgecount, small, photo, tmp_path):
    edgecount("count", small, photo, "--draw", tmp_path / "drawn")
    (drawing,) = (tmp_path / "drawn").iterdir()
    pixels = np.asarray(Image.open(drawing), int)
    assert drawing.name == "photo.all.jpg"
    for colour in map(ImageColor.getrgb, CLASS_COLOURS[:2]):
        near = (
            np.abs(each - colour).sum(axis=2) < 150
            for each in (pixels, np.asarray(Image.open(photo), int))
        )
        assert (next(near) & ~next(near)).sum() > 30


def test_vlcounter_counts_at_a_larger_scale(edgecount, small, photo):
    with Counter(small, scale=1.5) as counter:
        result = counter.count(photo, "cars")
    assert result.density.shape == (576, 768)
    for command in ("count", "watch"):
        line = edgecount(command, small, photo, "--scale=1.5", "--class=cars", "--format=jsonl")
        assert line.lines[0]["count"] == pytest.approx(result.count)
    edgecount("count", small, photo, "--scale", 0.5).assert_refused("from 1.0 to 4.0", status=2)


def test_doctor(edgecount, monkeypatch):
    outcome = edgecount("doctor")
    assert outcome.status == 0 and "Counting will use onnxruntime-cpu" in outcome.out
    assert "tensorrt: unavailable" in outcome.out and "'.[gpu]'" in outcome.out
    both = {"onnxruntime": "1", "onnxruntime-gpu": "1"}
    monkeypatch.setattr(diagnosis, "installed_versions", lambda: both)
    outcome = edgecount("doctor")
    assert (
        outcome.status == 1
        and "overwrite each other" in outcome.out
        and "'.[export]'" in outcome.out
    )


def test_a_missing_extra_is_named(tmp_path):
    outcome = run_in_process_of_its_own(
        "export", "crowd", "--output", tmp_path / "b", without=["torch"]
    )
    outcome.assert_refused("torch", "pip install '.[export]'")
