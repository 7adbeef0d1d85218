"""The Python API."""

import io
import os
import pickle
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from PIL import Image

from edgecount import Counter, EdgecountError, __version__
from edgecount.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.choice import candidates
from edgecount.runtime.families.base import MAX_CLASSES
from edgecount.runtime.families.cltr import CltrPipeline
from edgecount.runtime.manifest import CountedClass
from harness import ROOT

SCENE = generated_scene((400, 300), seed=7).crop((0, 44, 256, 300))
RGB = np.asarray(SCENE)
LEFT, RIGHT = ([(x, 0), (x + 0.5, 0), (x + 0.5, 1), (x, 1)] for x in (0, 0.5))


def encoded(image, kind="PNG"):
    image.save(file := io.BytesIO(), kind)
    return file.getvalue()


@pytest.fixture(scope="module")
def counter(exported_crowd):
    with Counter(exported_crowd, backend="onnxruntime-cpu") as counter:
        yield counter


@pytest.fixture
def passes(monkeypatch):
    """The number of classes in each run of a graph."""
    seen, split = [], OnnxRuntimeBackend.split

    def spy(self, inputs):
        seen.append(inputs["text"][0].size // 512)
        return split(self, inputs)

    monkeypatch.setattr(OnnxRuntimeBackend, "split", spy)
    return seen


def test_every_form_of_a_picture_counts_the_same(counter, tmp_path):
    (path := tmp_path / "a.png").write_bytes(png := encoded(SCENE))
    opaque, padded = (np.dstack([RGB, np.full(SCENE.size, n, np.uint8)]) for n in (255, 0))
    expected = counter.count(SCENE).to_dict()
    with path.open("rb") as file:
        for picture in (png, bytearray(png), memoryview(png), file, RGB, opaque, padded):
            assert counter.count(picture).to_dict() == expected
    for array in (RGB[..., ::-1], opaque[..., [2, 1, 0, 3]], padded[..., [2, 1, 0, 3]]):
        assert counter.count(array, bgr=True).to_dict() == expected
    assert counter.count(RGB[..., ::-1]).to_dict() != expected and expected["count"] > 5

    grey = np.asarray(SCENE.convert("L"))
    for array in (grey, grey[..., None]):
        assert counter.count(array).to_dict() == counter.count(SCENE.convert("L")).to_dict()


@pytest.mark.parametrize(
    "make",
    [
        lambda: None,
        RGB.tolist,
        lambda: torch.tensor(RGB),
        lambda: RGB / 255,
        lambda: RGB[None],
        lambda: 3,
        lambda: encoded(SCENE).hex(),
        lambda: io.StringIO("text"),
    ],
    ids="None list tensor floats batch number text text-file".split(),
)
def test_anything_else_gets_a_short_error_that_says_what_is_accepted(counter, make):
    with pytest.raises(EdgecountError, match="a picture is a path, a file's bytes") as raised:
        counter.count(make())
    assert len(str(raised.value)) < 250


@pytest.mark.parametrize("form", [bytes, io.BytesIO, lambda cut: Image.open(io.BytesIO(cut))])
def test_a_picture_that_is_cut_short_is_not_quoted(counter, form):
    with pytest.raises(EdgecountError, match="truncated") as raised:
        counter.count(form(encoded(SCENE, "JPEG")[:-3000]))
    assert len(str(raised.value)) < 100


def test_a_result_is_what_the_command_prints_and_draws(edgecount, counter, tmp_path):
    SCENE.save(path := tmp_path / "a.png")
    arguments = (counter.bundle.path, path, "--format", "jsonl", "--draw", tmp_path / "drawn")
    result, (line,) = counter.count(path), edgecount("count", *arguments).lines
    assert line == {"source": str(path), **result.to_dict()}
    drawn = result.draw(RGB[..., ::-1], bgr=True)
    assert drawn.getpixel(result.points[-1, :2].round().astype(int).tolist()) == (255, 45, 85)
    written = np.asarray(Image.open(tmp_path / "drawn" / "a.people.jpg"), int)
    assert np.abs(written - drawn).mean() < 4
    with pytest.raises(EdgecountError, match="the counted one had 256x256"):
        result.draw(RGB[:99])


def test_within_takes_a_part_of_points_or_of_a_density(counter, competing):
    result = counter.count(SCENE)
    assert 0 < result.within(LEFT).count == (result.points[:, 0] < 128).sum() < result.count
    with Counter(competing) as other:
        result = pickle.loads(pickle.dumps(other.count(SCENE, "cars")))
    left, right = result.within(LEFT), result.within(np.array(RIGHT))
    assert left.count == pytest.approx(result.density[:, :192].sum()) and left.density.any()
    assert left.count + right.count == pytest.approx(result.count, rel=1e-5)
    for polygon, words in (([(0, 0), (99, 0), (0, 99)], "not pixels"), (None, "3 to 100 corners")):
        with pytest.raises(EdgecountError, match=words):
            result.within(polygon)


def test_count_many_keeps_the_order_though_the_caller_reuses_its_array(counter):
    pictures = [SCENE, SCENE.rotate(20), SCENE.rotate(180)]

    def camera(frame):
        for picture in pictures:
            frame[:] = picture
            yield frame
        yield None

    results = counter.count_many(camera(np.empty_like(RGB)))
    for picture in pictures:
        assert next(results)["people"].to_dict() == counter.count(picture).to_dict()
    with pytest.raises(EdgecountError, match="found NoneType"):
        next(results)
    for one in ("photo.jpg", RGB, None):
        with pytest.raises(EdgecountError, match="iterable of pictures"):
            counter.count_many(one)


def test_count_many_gives_what_came_before_its_source_failed(counter):
    def camera():
        yield from (SCENE, SCENE)
        raise ConnectionError

    results = []
    with pytest.raises(ConnectionError):
        results.extend(counter.count_many(camera()))
    assert len(results) == 2


def test_a_file_in_an_array_is_not_taken_for_a_grey_picture(counter):
    with pytest.raises(EdgecountError, match="as bytes"):
        counter.count(np.frombuffer(encoded(SCENE), np.uint8)[:, None])


@pytest.mark.parametrize("size", [(640, 400), (300, 520)])
def test_a_zones_count_is_its_part_of_the_density(competing, size):
    triangle = [(0.1, 0.05), (0.9, 0.3), (0.3, 0.95)]
    Bundle.open(competing).changed(
        lambda now: {"classes": [replace(entry, count_scale=1.5) for entry in now.classes]}
    )
    with Counter(competing) as counter:
        part = counter.count(generated_scene(size, 3), "cars").within(triangle)
    assert 0 < part.count == pytest.approx(part.density.sum(), rel=1e-4)
    assert part.within(LEFT).count + part.within(RIGHT).count == pytest.approx(part.count, rel=1e-4)


def test_a_lead_that_costs_a_class_its_count_fails_the_check(competing):
    bundle = Bundle.open(competing)
    outputs = bundle.reference().outputs
    # Against counting maps as large as these, the change in the lead is next to nothing.
    won = outputs | {"lead": 0 * outputs["lead"], "counting_map": 0 * outputs["lead"] + 99}
    differences = bundle.manifest.pipeline.differences(won, won | {"lead": won["lead"] - 0.05})
    assert differences["counting_map_l2"] < 0.001 and differences["count_share"] > 0.2


@pytest.mark.parametrize("home", ["missing", "unreadable"])
def test_a_read_only_bundle_counts_for_an_account_without_a_home(crowd, monkeypatch, home):
    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(os, "access", lambda *_: False)
    if home == "missing":
        monkeypatch.setattr(os.path, "expanduser", str)
    else:
        monkeypatch.setenv("HOME", str(crowd / "manifest.json"))
    monkeypatch.setattr(candidates, "write_atomically", refuse)
    with Counter(crowd) as counter:
        assert counter.count(SCENE).count > 5


@pytest.mark.parametrize("caller", ["count_many", "count"])
def test_the_next_picture_is_prepared_while_one_is_counted(
    edgecount, counter, tmp_path, monkeypatch, caller
):
    cuts, cut, run = threading.Semaphore(0), CltrPipeline.cut, OnnxRuntimeBackend.run_batch
    waited = []

    def run_after_two_cuts(self, inputs):
        waited.extend(cuts.acquire(timeout=10) for _ in range(0 if waited else 2))
        return run(self, inputs)

    monkeypatch.setattr(CltrPipeline, "cut", lambda *a: cuts.release() or cut(*a))
    monkeypatch.setattr(OnnxRuntimeBackend, "run_batch", run_after_two_cuts)
    for name in "ab":
        SCENE.save(tmp_path / f"{name}.png")
    if caller == "count":
        edgecount("count", counter.bundle.path, tmp_path)
    else:
        list(counter.count_many(tmp_path.glob("*.png")))
    assert waited == [True, True]


def test_threads_prepare_their_pictures_side_by_side(counter, monkeypatch):
    both, cut = threading.Barrier(2, timeout=10), CltrPipeline.cut
    pictures = [SCENE, SCENE.rotate(180)]
    expected = [counter.count(picture).to_dict() for picture in pictures]
    monkeypatch.setattr(CltrPipeline, "cut", lambda *a: (both.wait(), cut(*a))[1])
    with ThreadPoolExecutor(2) as pool:
        assert [result.to_dict() for result in pool.map(counter.count, pictures)] == expected


FORKING = """
import os, sys
from edgecount import Counter, EdgecountError

os.sched_setaffinity(0, range(os.cpu_count()))
counter = Counter(sys.argv[1])
before = counter.count(sys.argv[2]).count
if not os.fork():
    try:
        counter.count(sys.argv[2])
    except EdgecountError as error:
        print(error, flush=True)
    counter.close()
    del counter
    print(Counter(sys.argv[1]).count(sys.argv[2]).count == before, flush=True)
    sys.exit()
print(os.wait()[1], counter.count(sys.argv[2]).count == before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_after_a_fork_a_counter_fails_at_once_and_a_new_one_works(crowd, photo):
    command = [sys.executable, "-c", FORKING, crowd, photo]
    refusal, *rest = subprocess.check_output(command, text=True, cwd=ROOT, timeout=90).splitlines()
    assert "after a fork" in refusal and rest == ["True", "0 True"]


@pytest.mark.parametrize(("name", "expected"), [("competing", [3]), ("small", [1, 1])])
def test_classes_share_a_pass_unless_the_tower_sees_the_text(
    request, edgecount, photo, passes, name, expected
):
    bundle = request.getfixturevalue(name)
    with Counter(bundle) as counter:
        single = {name: counter.count(photo, name).count for name in counter.classes}
        passes.clear()
        found = {name: result.count for name, result in counter.count_all(photo).items()}
    assert found == pytest.approx(single, rel=1e-5) and len(set(found.values())) == len(found)
    for command in ("count", "watch"):
        lines = edgecount(command, bundle, photo, "--format", "jsonl").lines
        assert {line["class"]: line["count"] for line in lines} == found
    assert passes == expected * 3


def test_classes_compete_whichever_is_asked_for(edgecount, competing, photo):
    def cars():
        with Counter(competing) as counter:
            return counter.count(photo, "cars").count

    among_three = cars()
    edgecount("classes", competing, "--remove", "apples,toys")
    alone = cars()
    Bundle.open(competing).changed(lambda now: {"pipeline": now.pipeline.without_competition()})
    assert 0 < among_three < 0.99 * alone and alone == pytest.approx(cars(), rel=1e-5)


def test_the_most_classes_stay_in_bounded_memory(competing, passes):
    vectors = np.random.default_rng(0).normal(size=(MAX_CLASSES, 512)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    classes = [CountedClass(f"c{n}", f"c{n}", [], v.tobytes()) for n, v in enumerate(vectors)]
    with Counter(Bundle.open(competing).changed(lambda _: {"classes": classes})) as counter:
        passes.clear()
        counter.count(SCENE, "c1999")
        assert passes == [1]
        tracemalloc.start()
        results = counter.count_all(SCENE)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        with pytest.raises(EdgecountError, match="no class") as raised:
            counter.count(SCENE, "unknown")
    # Their density maps would take 1,180 MB.
    assert len(results) == MAX_CLASSES and peak < 50e6 and len(str(raised.value)) < 400


def test_a_video_is_pointed_to_watch(edgecount, crowd, tmp_path):
    (videos := tmp_path / "videos").mkdir()
    (videos / "a.MP4").write_bytes(b"\0\0\0\x18ftypmp42")
    for given in (videos, videos / "a.MP4"):
        outcome = edgecount("count", crowd, given)
        assert (outcome.status, outcome.out) == (1, "") and "'edgecount watch'" in outcome.err


def test_the_version(edgecount):
    outcome = edgecount("--version")
    assert (outcome.status, outcome.out) == (0, f"edgecount {__version__}\n")
