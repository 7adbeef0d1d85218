"""A family with two fixed classes, points and density, that is added by registration alone."""

import json

import pytest

from edgecount import Counter
from harness.clips import write_site
from tests.toy_family import register, squares


@pytest.fixture
def bundle(edgecount, monkeypatch, tmp_path):
    model = register(monkeypatch, tmp_path / "toy")
    outcome = edgecount("export", model, "--output", tmp_path / "bundle")
    assert outcome.status == 0 and "toy, counting red, blue" in outcome.out, outcome.err
    return tmp_path / "bundle"


def test_it_exports_and_counts(edgecount, bundle, tmp_path):
    squares(5, 9).save(path := tmp_path / "a.png")
    lines = edgecount("count", bundle, path, "--format", "jsonl").lines
    found = [(line["class"], round(line["count"], 3), len(line["points"])) for line in lines]
    assert found == [("red", 5, 5), ("blue", 9, 9)]
    edgecount("count", bundle, path, "--threshold", 0.5).assert_refused("no threshold", status=2)
    edgecount("classes", bundle, "--add", "green").assert_refused("red, blue", status=2)
    assert edgecount("bench", bundle, "--runs", 1, "--no-footprint", "--image", path).status == 0


def test_it_runs_as_an_engine(bundle, install_stand_ins):
    install_stand_ins("10.3")
    with Counter(bundle) as counter:
        assert (counter.backend, round(counter.count(squares(5, 9), "blue").count)) == (
            "tensorrt",
            9,
        )


def test_it_watches_with_zones(edgecount, bundle, tmp_path):
    squares(16, 12).save(path := tmp_path / "a.png")
    zone = {"name": "left", "polygon": [[0, 0], [0.5, 0], [0.5, 1], [0, 1]]}
    camera = {"name": "a", "source": path, "zones": [zone], "plain_view": True}
    outcome = edgecount(
        "watch", "--config", write_site(tmp_path, bundle, [camera]), "--format=jsonl"
    )
    found = [(n["class"], round(n["zones"]["left"], 3), len(n["points"])) for n in outcome.lines]
    assert found == [("red", 8, 8), ("blue", 8, 8)]


def test_it_calibrates_each_class_and_is_scored(edgecount, bundle, tmp_path):
    (site := tmp_path / "site").mkdir()
    rows = ["image,class,count"]
    for n in range(1, 11):
        squares(n, n + 1).save(site / f"{n}.png")
        # Each red square stands for two things.
        rows += [f"{n}.png,red,{2 * n}", f"{n}.png,blue,{n + 1}"]
    (site / "counts.csv").write_text("\n".join(rows))
    assert edgecount("calibrate", bundle, site).status == 0
    with Counter(bundle) as counter:
        red, blue = counter.count_all(squares(5, 9)).values()
    assert (red.count, blue.count) == pytest.approx((10, 9), rel=0.01) and len(red.points) == 5
    assert json.loads(edgecount("eval", bundle, site, "--format", "json").out)["mae"] < 0.1
