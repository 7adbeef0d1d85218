"""A live source that repeats its picture is marked, and a still scene is not."""

import json

import av
import numpy as np
import pytest
from PIL import ImageDraw

from edgecount.cameras.frames import Frame
from edgecount.cameras.thumbnails import Thumbnailer
from edgecount.live import freezing
from edgecount.live.freezing import FROZEN, FreezeCheck
from harness.clips import SCENE, write_site
from harness.services import eventually
from harness.spoiled_views import filmed, light_of
from tests.live.test_turned import watching

LIGHT = light_of(SCENE.resize((320, 180)))


def take(seed: int) -> av.VideoFrame:
    return filmed(LIGHT, np.random.default_rng(seed), noise=0.5, codec="h264")


@pytest.mark.parametrize(
    ("seeds", "expected"),
    [
        ([0] * 7 + [1], [5, 6]),
        ([0, 1, 2] * 3, [7, 8]),
        ([0] * 4 + [1] * 4 + [2] * 4, []),
    ],
    ids=["one picture, then a new one", "a loop", "a still scene with rare key frames"],
)
def test_five_minutes_without_a_new_picture_are_a_freeze(seeds, expected):
    check = FreezeCheck()
    thumbnails = [Thumbnailer().of(Frame(take(seed))) for seed in seeds]
    assert [n for n, each in enumerate(thumbnails) if check.is_frozen(each, 60 * n)] == expected


def test_a_recorders_running_clock_does_not_hide_a_freeze():
    check = FreezeCheck()
    marks = []
    for minute in range(7):
        picture = take(0).to_image()
        ImageDraw.Draw(picture).text((10, 6), f"12:0{minute}:00", "white", font_size=12)
        thumbnail = Thumbnailer().of(Frame(av.VideoFrame.from_image(picture)))
        marks.append(check.is_frozen(thumbnail, 60 * minute))
    assert marks == [False] * 5 + [True] * 2


def test_the_readings_say_so(mjpeg, people, tmp_path, no_greeting, monkeypatch):
    monkeypatch.setattr(freezing, "_FROZEN_AFTER_S", 0.2)
    camera = {"name": "a", "source": mjpeg.url}
    output = tmp_path / "a.jsonl"
    with watching(write_site(tmp_path, people, [camera], outputs={"jsonl": output.name})):
        eventually(lambda: output.exists() and FROZEN in output.read_text(), 30)
    readings = [json.loads(line) for line in output.read_text().splitlines()]
    assert next(each for each in readings if each["status"] == "ok")["doubt"] is None
