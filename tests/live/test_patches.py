"""On a CPU, only what has changed in a camera's frame is counted anew."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import av
import numpy as np
import pytest
from PIL import ImageDraw, ImageFilter

from edgecount.cameras.camera import Camera
from edgecount.cameras.frames import Frame
from edgecount.live.camera_counter import CameraCounter, CameraPlan
from edgecount.live.site import CameraSettings
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.changes import places_of_news
from edgecount.runtime.checks.scenes import _figure
from edgecount.runtime.choice.selection import open_backend
from edgecount.runtime.errors import OutOfMemoryError
from edgecount.runtime.families.base import Patching
from edgecount.runtime.families.sizing import Sightings
from edgecount.runtime.patches import Patches, changed_boxes
from edgecount.runtime.scheduler import Scheduler
from harness.crowds import crowd_of

PATCHING = Patching(cell=4, context_px=24, widest=2048, padding_grey=114)
NOBODY = Sightings(np.zeros((0, 2)), np.zeros(0), np.zeros(0))
SIZE = (800, 448)


def cell_means(pixels):
    """Stands for a network."""
    rows, columns = (side // 4 for side in pixels.shape[:2])
    return {"map": pixels[..., 0].reshape(1, 1, rows, 4, columns, 4).mean(axis=(3, 5))}


@pytest.mark.parametrize("seed", range(30))
def test_every_change_lands_in_its_place_also_at_the_edges(seed):
    random = np.random.default_rng(seed)
    width, height = random.integers((900, 500), (1300, 800))
    before = random.integers(256, size=(height + -height % 32, width + -width % 32, 3), dtype="u1")
    after = before.copy()
    changed = np.zeros((135, 240), bool)
    cell = np.divide((width, height), (240, 135))
    for x, y in random.integers(-30, (270, 165), (random.integers(1, 5), 2)).clip(0, (236, 129)):
        changed[y : y + 6, x : x + 4] = True
        (left, top), (right, bottom) = (np.array([(x, y), (x + 4, y + 6)]) * cell).astype(int)
        after[top:bottom, left:right] = 0
    boxes = changed_boxes(changed, NOBODY, (width, height), PATCHING)
    patches = Patches.around(boxes, before.shape[1::-1], PATCHING)
    strip = patches.strip_of(after)
    assert strip.size < before.size / 4
    kept = cell_means(before)
    pasted = patches.pasted(kept, cell_means(strip))
    assert np.array_equal(pasted["map"], cell_means(after)["map"])
    assert np.array_equal(kept["map"], cell_means(before)["map"])


def test_a_large_object_is_renewed_whole_when_its_edge_changes():
    changed = np.zeros((100, 200), bool)
    changed[48:52, 111:113] = True
    known = Sightings(np.array([(0.5, 0.5), (0.1, 0.2)]), np.ones(2), np.array([60.0, 60.0]))
    (box,) = changed_boxes(changed, known, (800, 400), PATCHING)
    assert box.left <= 340 and box.right >= 460 and box.top <= 140 and box.bottom >= 260


def test_a_flickering_cell_is_left_to_the_next_whole_count_but_a_far_or_dim_walker_is_not():
    before = np.full((135, 240), 100, np.uint8)
    after = before.copy()
    after[10, 10] += 12
    after[50, 50] += 60
    after[90:96, 90:93] += 5
    changed = places_of_news(before, after)
    assert not changed[10, 10] and changed[50, 50] and changed[91:95, 91].all()


def view_with_walker(step):
    """Three stand, and at step 0 nobody else is there."""
    picture = crowd_of(SIZE)
    places = [(230, 300), (420, 300), (610, 300)] + [(100 + 12 * step, 60)] * bool(step)
    for x, y in places:
        _figure(ImageDraw.Draw(picture), x, y, 6, (60, 90, 170))
    return picture.filter(ImageFilter.GaussianBlur(0.7))


@pytest.fixture
def scheduler(own_cache):
    with Scheduler(open_backend(Bundle.open("people"), None, None)) as scheduler:
        yield scheduler


def counter_on(scheduler, **settings):
    settings = CameraSettings(name="a", source="clip.mp4", scale=1, **settings)
    plan = CameraPlan.of(settings, Bundle.open("people"))
    return CameraCounter(Camera(settings), plan, scheduler)


def counted(counter, picture, index):
    """At four frames a second: the points from left to right, and whether it was counted whole."""
    video = av.VideoFrame.from_image(picture).reformat(format="yuv420p")
    prepared = counter.prepare(Frame(video, position=index / 4))
    (zoned,) = counter.count(prepared, *counter.passes)
    points = zoned.result.points[:, :2]
    return points[points[:, 0].argsort()], prepared.patches is None


def test_whoever_comes_walks_and_leaves_is_counted_as_in_whole_frames(scheduler):
    patched, whole = counter_on(scheduler), counter_on(scheduler, reuse=0)
    wholes = []
    for index, step in enumerate([0, 1, 2, 3, 4, 5, 0]):
        expected, was_whole = counted(whole, view_with_walker(step), index)
        assert was_whole and len(expected) == 3 + bool(step)
        points, was_whole = counted(patched, view_with_walker(step), index)
        assert points == pytest.approx(expected, abs=4)
        wholes += [index] * was_whole
    assert wholes == [0, 4]


def test_a_frame_is_counted_whole_if_much_has_changed_or_on_a_gpu(scheduler):
    counter = counter_on(scheduler)
    counted(counter, view_with_walker(0), 0)
    assert counted(counter, view_with_walker(0).point(lambda level: level - 30), 1)[1]
    scheduler.backend.is_on_cpu = False
    assert all(counted(counter, view_with_walker(step), step + 1)[1] for step in (1, 2))


def test_nothing_is_patched_onto_a_count_that_failed(scheduler, monkeypatch):
    def fail(inputs):
        raise OutOfMemoryError("no room")

    counter = counter_on(scheduler)
    with monkeypatch.context() as patch:
        patch.setattr(scheduler.backend, "run_batch", fail)
        with pytest.raises(OutOfMemoryError):
            counted(counter, view_with_walker(0), 0)
    points, was_whole = counted(counter, view_with_walker(1), 1)
    assert was_whole and len(points) == 4


def test_a_camera_that_waits_for_its_whole_count_holds_up_no_other(scheduler):
    video = av.VideoFrame.from_image(view_with_walker(0)).reformat(format="yuv420p")
    whole = counter_on(scheduler).prepare(Frame(video, position=0)).whole
    outputs = whole.submitted.result()
    slow = replace(whole, submitted=Future())
    with ThreadPoolExecutor(2) as cameras:
        try:
            cameras.submit(slow.patches_for, whole.tiles, whole.thumbnail)
            time.sleep(0.2)
            assert cameras.submit(whole.patches_for, whole.tiles, whole.thumbnail).result(10)
        finally:
            slow.submitted.set_result(outputs)
