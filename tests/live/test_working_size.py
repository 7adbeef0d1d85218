"""The size at which a camera is counted."""

import av
import numpy as np
import pytest

from edgecount.analytics.settings import Mask
from edgecount.cameras.camera import Camera
from edgecount.cameras.frames import Frame
from edgecount.live.camera_counter import CameraCounter, CameraPlan
from edgecount.live.site import CameraSettings
from edgecount.live.working_size import WorkingSize
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.choice.selection import open_backend
from edgecount.runtime.families.sizing import Ladder, Sightings
from edgecount.runtime.scheduler import Scheduler
from harness.clips import write_clip, write_site
from harness.crowds import crowd_of
from harness.walkers import DOOR

pytestmark = pytest.mark.usefixtures("own_cache")
LADDER = Ladder.of((1920, 1080), 2048, 12)
NEAR, FAR = [60] * 4, [11] * 30
SIZE = (1280, 720)


def play(size, view, seconds, start=0, is_moving=True):
    """The rows after each tenth of a second, and the looks' scales. `view(t)` gives heads' sizes.

    Heads of under 4 pixels are not seen.
    """
    rows, looks = [], []
    for clock in start + np.arange(10 * seconds) / 10:

        def look(scale, clock=clock):
            looks.append(scale)
            sizes = np.array([head * scale for head in view(clock) if head * scale >= 4])
            return Sightings(np.zeros((len(sizes), 2)), np.full(len(sizes), 0.9), sizes)

        size.check(clock, is_moving, look)
        rows.append(round(1080 * size.scale))
    return rows, looks


@pytest.mark.parametrize("crowd", [FAR, [6] * 30], ids=["seen at half", "seen only in full"])
@pytest.mark.parametrize("arrival", [20.1, 21.5, 22.1, 23.9])
def test_it_rises_within_5_seconds_and_falls_a_minute_after_the_crowd_has_left(crowd, arrival):
    rows, _ = play(WorkingSize(LADDER), lambda t: NEAR + crowd * bool(arrival <= t < 40), 120)
    assert rows[round(10 * arrival) - 1] == rows[-1] == 382
    assert set(rows[round(10 * (arrival + 4.5)) : 980]) == {1080}


@pytest.mark.parametrize(("phase", "second"), [(0, 4), (0.25, 3), (0.625, 1.5), (0.875, 0.5)])
def test_a_phase_moves_the_looks_at_the_full_size_and_keeps_them_4_seconds_apart(phase, second):
    size = WorkingSize(LADDER, phase=phase)
    times = [t / 10 for t in range(120) if 1 in play(size, lambda _: NEAR, 0.1, t / 10)[1]]
    assert times[:3] == [0, second, second + 4]


def test_heads_of_a_size_between_two_rungs_do_not_make_it_flap():
    random = np.random.default_rng(0)
    for head in (17, 19, 21, 22.5, 24, 28.5, 40):
        view = lambda _: head * random.lognormal(0.1, 0.15) * random.lognormal(0, 0.1, 12)  # noqa: B023, E731
        rows, _ = play(WorkingSize(LADDER), view, 600)
        assert np.count_nonzero(np.diff(rows)) <= 10, head


def test_an_empty_view_keeps_its_size_and_a_still_one_is_not_checked():
    assert set(play(WorkingSize(LADDER), lambda _: [], 100)[0]) == {540}
    rows, looks = play(WorkingSize(LADDER), lambda t: NEAR * bool(t < 20), 200)
    assert set(rows[100:]) == {382}
    assert sum(scale**2 for scale in looks) / 200 < 0.4, "whole frames a second"
    assert len(play(WorkingSize(LADDER), lambda _: NEAR, 100, is_moving=False)[1]) == 3


def test_it_is_remembered_and_a_file_that_cannot_be_used_does_no_harm(tmp_path, caplog):
    file = tmp_path / "scale"
    play(WorkingSize(LADDER, file), lambda _: FAR, 1)
    assert set(play(WorkingSize(LADDER, file), lambda _: NEAR, 30)[0]) == {1080}
    for contents in (b"", b"\xff\0", b"nan", b"0.123"):
        file.write_bytes(contents)
        assert WorkingSize(LADDER, file).scale == 0.5
    assert play(WorkingSize(LADDER, file / "below a file"), lambda _: FAR, 1)[0][-1] == 1080
    assert "will not outlast a restart" in caplog.text


def test_a_far_crowd_that_appears_is_counted_within_5_seconds_and_breaks_no_track(
    edgecount, tmp_path
):
    fps, arrival = 5, 0.2
    # One of the near two crosses the line as the size changes, after 4 seconds.
    pictures = [
        crowd_of(SIZE, near=2, shift=8 * (index - 19), has_far_crowd=index >= arrival * fps)
        for index in range(26)
    ]
    clip = write_clip(tmp_path / "a.mp4", pictures, fps, preset="ultrafast")
    site = write_site(tmp_path, "people", [{"name": "a", "source": clip, "lines": [DOOR]}])
    outcome = edgecount("watch", "--config", site, "--format=jsonl")
    first, *_, last = outcome.lines
    pictures[-1].save(tmp_path / "last.bmp")
    (full,) = edgecount(
        "watch", "people", tmp_path / "last.bmp", "--scale=1", "--format=jsonl"
    ).lines
    assert (first["count"], first["working_height"], full["working_height"]) == (2, 360, 720)
    assert last["position"] <= arrival + 5
    assert last["count"] == pytest.approx(full["count"], rel=0.2) and last["count"] > 20
    assert last["lines"] == {"door": {"in": 1, "out": 0}}


def test_a_live_camera_remembers_its_size_and_masked_objects_have_no_say(caplog):
    bundle = Bundle.open("people")

    def rows_of_first_frame(has_far_crowd, **settings):
        settings = CameraSettings(source="rtsp://127.0.0.1/never-opened", **settings)
        counter = CameraCounter(Camera(settings), CameraPlan.of(settings, bundle), scheduler)
        picture = crowd_of(SIZE, near=2, has_far_crowd=has_far_crowd)
        return counter.prepare(Frame(av.VideoFrame.from_image(picture))).tiles.resized_size[1]

    caplog.set_level("INFO", "edgecount")
    with Scheduler(open_backend(bundle, None, None)) as scheduler:
        chosen = rows_of_first_frame(True, name="a")
        assert chosen > 360 and f"x{chosen}" in caplog.text
        assert rows_of_first_frame(False, name="a") == chosen
        above = Mask(polygon=[(0, 0), (1, 0), (1, 0.4), (0, 0.4)])
        assert rows_of_first_frame(True, name="b", masks=[above]) == 360
