import json
from contextlib import ExitStack
from pathlib import Path

import pytest
from PIL import Image

from edgecount import Counter
from edgecount.labelling.folder import LabelFolder
from edgecount.labelling.server import make_app
from edgecount.labelling.suggester import Suggester
from edgecount.labels.layouts import read_dataset
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.errors import DataError
from edgecount.web.settings import WebSettings
from harness.web_client import client_of
from tests.labels.test_layouts import COCO, POINTS, write
from tests.support import run_in_process_of_its_own

SHAPES = [
    {"label": "Head", "shape_type": "rectangle", "points": [[0, 0], [9, 9]], "group_id": 4, "x": 1},
    {"label": "Head", "shape_type": "points", "points": [[30, 30], [40, 40]]},
    {"label": "Head", "shape_type": "polygon", "points": [[9, 9], [20, 9], [9, 20]], "group_id": 4},
]


@pytest.fixture
def serve(own_cache):
    """Returns a function that gives a client for a folder, and its pictures' addresses."""
    with Counter("people") as counter, ExitStack() as servers:

        def client(root, *classes):
            folder = LabelFolder(root)
            suggester = Suggester(counter, list(classes), folder.classes)
            client = servers.enter_context(client_of(make_app(WebSettings(), folder, suggester)))
            return client, [f"/labels/{p['key']}" for p in client.get("/folder").json["pictures"]]

        yield client


def test_labels_that_are_there_are_shown_and_keep_their_shapes(serve, tmp_path):
    document = {"imagePath": "../a.jpg", "shapes": SHAPES, "flags": {"night": True}}
    write(tmp_path, {"a.jpg": None, "labels/x.json": document})
    generated_scene((256, 256), 1).save(tmp_path / "b.png")
    client, (first, second) = serve(tmp_path)
    shown = client.get(first).json
    assert [(m["x"], m["y"]) for m in shown["marks"]] == [(10, 10), (30, 30), (40, 40)]
    assert {mark["name"] for mark in client.get(second).json["marks"]} == {"head"}
    assert client.get("/folder").json["classes"] == ["head"]
    assert sorted(path.name for path in tmp_path.rglob("*.json")) == ["x.json"]

    marks = [
        *shown["marks"][:2],
        {"x": 5, "y": 50, "name": "Dogs"},
        {"x": 7, "y": 7, "name": "Person"},
    ]
    assert client.put(first, json={"marks": marks, "version": shown["version"]}).status_code == 200
    saved = json.loads((tmp_path / "labels/x.json").read_text())
    assert saved["flags"] == {"night": True} and saved["shapes"][:2] == [SHAPES[0], SHAPES[2]]
    found = {s.name: s.points.tolist() for s in read_dataset(tmp_path).splits["all"]}
    assert found == {"head": [[10, 10], [30, 30], [7, 7]], "dogs": [[5, 50]]}
    for version in (None, shown["version"]):
        assert client.put(first, json={"marks": [], "version": version}).status_code == 409
    assert json.loads((tmp_path / "labels/x.json").read_text()) == saved


def test_a_turned_picture_is_labelled_upright_and_may_hold_nothing(serve, tmp_path):
    (exif := Image.Exif())[274] = 6
    Image.new("RGB", (100, 60)).save(tmp_path / "a.jpg", exif=exif)
    client, (address,) = serve(tmp_path, "nuts")
    assert client.get(address).json | {"contents": ""} == {
        **{"origin": "suggested", "marks": [], "version": None, "size": [60, 100], "contents": ""}
    }
    for mark in ({"x": 70, "y": 5, "name": "a"}, {"x": 5, "y": 5, "name": " "}, {"x": "?"}):
        assert client.put(address, json={"marks": [mark], "version": None}).status_code == 422
    assert not (tmp_path / "a.json").exists()
    assert client.put(address, json={"marks": [], "version": None}).json["origin"] == "accepted"
    assert read_dataset(tmp_path).splits["all"][0].count == 0


def test_a_full_disk_is_said_and_leaves_no_label(serve, tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    client, (address,) = serve(write(tmp_path, {"a.jpg": None}))
    monkeypatch.setattr("os.fsync", fail)
    assert "No space" in client.put(address, json={"marks": [], "version": None}).json["error"]
    assert [path.name for path in tmp_path.iterdir()] == ["a.jpg"]


def test_labels_in_another_layout_come_before_suggestions(serve, tmp_path, caplog):
    client, (address,) = serve(write(tmp_path, {"a.jpg": None, "c.json": COCO}))
    shown = client.get(address).json
    assert (shown["origin"], [[m["x"], m["y"]] for m in shown["marks"]]) == ("imported", POINTS)
    assert "as COCO too" in caplog.text


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.jpg": None, "a.png": None}, "would share a.json"),
        ({"a.jpg": None, "a.json": {"taken": "today"}}, "is in the way"),
        ({"x/y/a.jpg": None}, "one folder down"),
    ],
)
def test_a_folder_in_which_labels_would_be_lost_is_refused(tmp_path, files, cause):
    with pytest.raises(DataError, match=cause):
        LabelFolder(write(tmp_path, files))


def test_only_loopback_needs_no_token(tmp_path, own_cache):
    arguments = (
        "label",
        "people",
        Path(write(tmp_path, {"a.jpg": None})),
        "--address",
        "192.0.2.1",
    )
    outcome = run_in_process_of_its_own(*arguments, without=["torch", "scipy", "yaml"])
    outcome.assert_refused("needs a token in EDGECOUNT_TOKEN")
