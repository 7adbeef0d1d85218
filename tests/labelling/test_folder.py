import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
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
        **{"origin": "suggested", "marks": [], "version": None, "size": [60, 100], "contents": ""},
        "state": "open",
    }
    for mark in ({"x": 70, "y": 5, "name": "a"}, {"x": 5, "y": 5, "name": " "}, {"x": "?"}):
        assert client.put(address, json={"marks": [mark], "version": None}).status_code == 422
    assert not (tmp_path / "a.json").exists()
    assert client.put(address, json={"marks": [], "version": None}).json["state"] == "accepted"
    assert read_dataset(tmp_path).splits["all"][0].count == 0


def test_a_full_disk_is_said_and_leaves_no_label(serve, tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    client, (address,) = serve(write(tmp_path, {"a.jpg": None}))
    monkeypatch.setattr("os.fsync", fail)
    assert "No space" in client.put(address, json={"marks": [], "version": None}).json["error"]
    assert [path.name for path in tmp_path.iterdir() if path.suffix != ".lock"] == ["a.jpg"]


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


def change(client, address, action, marks=None):
    """As the page does it. Without `marks`, with those that it shows. Returns the new state."""
    shown = client.get(address).json
    marks = shown.get("draft", shown["marks"]) if marks is None else marks
    answer = client.put(address, {"marks": marks, "version": shown["version"], "action": action})
    assert answer.status_code == 200, answer.json
    return answer.json["state"]


def dots(name, *places):
    return [{"x": place, "y": place, "name": name} for place in places]


def truth(root):
    samples = read_dataset(root).splits["all"]
    return {(s.path.name, s.name): s.points[:, 0].tolist() for s in samples if s.count}


def test_only_what_is_accepted_is_truth(serve, tmp_path, caplog):
    write(tmp_path, dict.fromkeys(["a.jpg", "b.jpg", "c.jpg", "d.jpg", "e.jpg"]))
    client, addresses = serve(tmp_path, "nuts")
    corrected, drafted, taken_back, left_out, undone = addresses
    for address in (corrected, taken_back, left_out, undone):
        assert change(client, address, "accept", dots("nuts", 1)) == "accepted"
    assert change(client, corrected, "draft", dots("nuts", 1, 2)) == "corrected"
    assert change(client, drafted, "draft", dots("bolts", 3)) == "draft"
    assert change(client, taken_back, "take back") == "draft"
    assert change(client, left_out, "leave out") == "left out"
    assert change(client, undone, "draft", []) == "corrected"
    assert change(client, undone, "draft", dots("nuts", 1)) == "accepted"
    assert truth(tmp_path) == {("a.jpg", "nuts"): [1], ("e.jpg", "nuts"): [1]}
    assert len(read_dataset(tmp_path).splits["all"]) == 2
    assert "a.jpg: corrected in `edgecount label` but not accepted" in caplog.text

    later, _ = serve(tmp_path, "nuts")
    assert later.get("/folder").json["classes"] == ["nuts", "bolts"]
    assert change(later, left_out, "take back") == "draft"
    for address in addresses:
        change(later, address, "accept")
    assert list(truth(tmp_path).values()) == [[1, 2], [3], [1], [1], [1]]
    assert {path.suffix for path in tmp_path.glob("?.*")} == {".jpg", ".json"}


def test_a_picture_that_is_left_out_is_no_truth_in_another_layout(serve, tmp_path):
    client, (address,) = serve(write(tmp_path, {"a.jpg": None, "c.json": COCO}))
    change(client, address, "leave out")
    with pytest.raises(DataError, match="were left out"):
        read_dataset(tmp_path)


def test_shapes_follow_their_point_and_outlast_being_taken_back(serve, tmp_path):
    document = {"imagePath": "a.jpg", "shapes": SHAPES, "flags": {"night": True}}
    client, (address,) = serve(write(tmp_path, {"a.jpg": None, "a.json": document}))
    change(client, address, "leave out")
    change(client, address, "take back")
    marks = client.get(address).json["draft"]
    marks[0] |= {"x": 15, "name": "dogs"}
    change(client, address, "draft", marks)
    change(client, address, "accept")
    saved = json.loads((tmp_path / "a.json").read_text())
    assert saved["flags"] == {"night": True}
    assert saved["shapes"][0] == SHAPES[0] | {"label": "dogs", "points": [[5, 0], [14, 9]]}
    assert truth(tmp_path) == {("a.jpg", "dogs"): [15], ("a.jpg", "head"): [30, 40]}


def test_a_draft_does_not_hide_what_was_drawn_elsewhere_since(serve, tmp_path):
    client, (address,) = serve(write(tmp_path, {"a.jpg": None}), "nuts")
    change(client, address, "draft", dots("nuts", 1))
    write(tmp_path, {"a.json": {"imagePath": "a.jpg", "shapes": SHAPES}})
    shown = client.get(address).json
    assert len(shown["marks"]) == 3 and shown["outdated"] == dots("nuts", 1)
    assert "draft" not in shown and shown["state"] == "corrected"


def test_classes_change_in_labels_drafts_and_suggestions(serve, tmp_path):
    boxes = [SHAPES[0], SHAPES[0] | {"label": "cars", "points": [[20, 20], [30, 30]]}]
    write(
        tmp_path, {"a.jpg": None, "b.jpg": None, "a.json": {"imagePath": "a.jpg", "shapes": boxes}}
    )
    generated_scene((256, 256), 1).save(tmp_path / "c.png")
    client, (accepted, left_out, suggested) = serve(tmp_path)
    change(client, accepted, "draft", dots("cars", 1) + dots("dogs", 2))
    change(client, left_out, "leave out", dots("head", 3) + dots("dogs", 4))
    assert client.put("/classes", {"new": "Person"}).json == {"name": "head"}
    assert client.put("/classes", {"new": " "}).status_code == 422
    for old, new in (("head", "walkers"), ("cars", "walkers"), ("dogs", None), (None, "cats")):
        assert client.put("/classes", {"old": old, "new": new}).json == {"name": new}
    # The two boxes had one group's number, and are still two objects.
    assert truth(tmp_path) == {("a.jpg", "walkers"): [4.5, 25]}
    for server in (client, serve(tmp_path)[0]):
        assert server.get("/folder").json["classes"] == ["walkers", "cats"]
        assert server.get(accepted).json["draft"] == dots("walkers", 1)
        assert server.get(left_out).json["draft"] == dots("walkers", 3)
        assert {mark["name"] for mark in server.get(suggested).json["marks"]} == {"walkers"}


def test_deleted_and_damaged_pictures_do_not_stop_the_rest(serve, tmp_path, caplog):
    write(tmp_path, dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"]))
    client, addresses = serve(tmp_path)
    for address in addresses:
        change(client, address, "accept", dots("people", 1))
    write(tmp_path, {"coco.json": COCO})
    (tmp_path / "a.jpg").unlink()
    (tmp_path / "b.jpg").write_text("no picture")
    assert client.get("/folder").json["pictures"][0]["state"] == "missing"
    later, (damaged, whole) = serve(tmp_path)
    assert "a.json: the picture 'a.jpg'" in caplog.text and "COCO are not shown" in caplog.text
    assert "b.jpg" in later.get(damaged).json["problem"]
    assert change(later, damaged, "leave out") == "left out"
    assert later.get(whole).json["state"] == "accepted"


@pytest.mark.parametrize("by_an_earlier_release", [False, True])
def test_a_name_in_latin_1_gives_a_readable_file(serve, tmp_path, by_an_earlier_release):
    name = os.fsdecode(b"caf\xe9\xe9.jpg")
    write(tmp_path, {name: None})
    labels = (tmp_path / name).with_suffix(".json")
    if by_an_earlier_release:
        labels.write_text(json.dumps({"imagePath": name, "shapes": []}))
    client, (address,) = serve(tmp_path)
    change(client, address, "accept", dots("\N{ROCKET}", 5))
    assert truth(tmp_path) == {(name, "\N{ROCKET}"): [5]}
    assert json.loads(labels.read_text())["imagePath"].encode() == "caf\ufffd\ufffd.jpg".encode()
    assert serve(tmp_path)[0].get(address).json["state"] == "accepted"


def test_of_two_servers_that_save_at_once_one_is_refused(serve, tmp_path, monkeypatch):
    first, (address,) = serve(write(tmp_path, {"a.jpg": None}))
    second, _ = serve(tmp_path)
    both_are_writing = threading.Barrier(2)

    def wait_for_the_other(_):
        # It comes only if nothing keeps it out.
        with suppress(threading.BrokenBarrierError):
            both_are_writing.wait(0.5)

    def save(client, place):
        return client.put(address, {"marks": dots("people", place), "version": None}).status_code

    monkeypatch.setattr("os.fsync", wait_for_the_other)
    with ThreadPoolExecutor() as threads:
        statuses = list(threads.map(save, (first, second), (0, 1)))
    assert sorted(statuses) == [200, 409]
    assert truth(tmp_path) == {("a.jpg", "people"): [statuses.index(200)]}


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
