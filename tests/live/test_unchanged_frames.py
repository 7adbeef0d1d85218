"""A frame that shows nothing new keeps the last count."""

import av
import numpy as np
import pytest
from PIL import ImageFilter

from edgecount.cameras.camera import Camera
from edgecount.cameras.frames import Frame, Orientation
from edgecount.cameras.steadiness import Steadiness
from edgecount.cameras.thumbnails import Thumbnailer
from edgecount.live.camera_counter import CameraCounter, CameraPlan
from edgecount.live.site import CameraSettings
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.changes import shows_news
from edgecount.runtime.choice.selection import open_backend
from edgecount.runtime.scheduler import Scheduler
from harness.clips import BLACK, MOVING, SCENE
from harness.crowds import crowd_of


def noisy(picture, deviation, seed):
    pixels = np.asarray(picture, np.float32)
    pixels = pixels + deviation * np.random.default_rng(seed).standard_normal(
        pixels.shape, np.float32
    )
    return pixels.round().clip(0, 255).astype(np.uint8)


def thumbnail(grey):
    return Thumbnailer().of(Frame(av.VideoFrame.from_ndarray(grey, "gray")))


@pytest.mark.parametrize(("deviation", "contrast"), [(0, 12), (4, 15), (12, 40)])
def test_noise_is_no_news_but_one_far_walkers_step_is(deviation, contrast):
    view = np.asarray(crowd_of((1920, 1080), near=3).convert("L"), np.float32)

    def with_walker(x, seed):
        picture = view.copy()
        picture[300:330, x : x + 8] -= contrast
        return thumbnail(noisy(picture, deviation, seed))

    before = with_walker(500, 0)
    assert not shows_news(before, with_walker(500, 1))
    assert shows_news(before, with_walker(504, 2))


@pytest.mark.parametrize(("change", "is_news"), [(6, False), (8, True)])
def test_an_encoders_faint_refresh_of_one_block_is_no_news(change, is_news):
    before = np.full((135, 240), 100, np.uint8)
    after = before.copy()
    after[10:12, 20:22] += change
    assert shows_news(before, after) == is_news


def test_a_large_faint_object_is_news():
    before = np.full((135, 240), 100, np.uint8)
    after = before.copy()
    after[:60, :100] += 8
    assert shows_news(before, after)


@pytest.mark.parametrize("orientation", [Orientation(), Orientation(True, True, False)])
def test_thumbnails_are_alike_in_any_format(orientation):
    video = av.VideoFrame.from_image(crowd_of((960, 540), near=3))
    first, *others = (
        Thumbnailer().of(Frame(video.reformat(format=name), orientation=orientation)).astype(int)
        for name in ("yuv420p", "nv12", "yuvj420p", "rgb24", "yuv420p10le", "yuyv422")
    )
    assert first.shape == ((240, 135) if orientation.swaps_axes else (135, 240))
    assert all(np.abs(other - first).mean() < 1.5 for other in others)


def judged(pictures, pixel_format="yuv420p"):
    """The numbers of those whose view is judged, at ten a second."""
    steadiness = Steadiness()
    videos = (av.VideoFrame.from_ndarray(each).reformat(format=pixel_format) for each in pictures)
    frames = (Frame(video, position=index / 10) for index, video in enumerate(videos))
    return [index for index, frame in enumerate(frames) if steadiness.needs_judging(frame)]


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv420p10le", "uyvy422", "bgr24"])
def test_a_steady_view_is_judged_less_often_but_any_fault_at_once(pixel_format):
    good = [noisy(picture, 2, index) for index, picture in enumerate(MOVING[:6] * 2)]
    assert judged(good, pixel_format) == [0, 9]
    half_covered = good[1] * (np.arange(SCENE.height) < SCENE.height // 2)[:, None, None]
    blurred = noisy(SCENE.filter(ImageFilter.GaussianBlur(1)), 2, 0)
    for poor in (half_covered, blurred, noisy(SCENE, 5, 0), good[1] // 2, good[1] // 2 + 128):
        assert judged([good[0], poor, good[2]], pixel_format) == [0, 1, 2]


@pytest.fixture
def counted_at(own_cache):
    """Takes pictures, four a second. Gives the times of those that were counted or refused."""
    bundle = Bundle.open("people")

    def play(pictures, damaged=(), **settings):
        settings = CameraSettings(name="a", source="clip.mp4", scale=1, **settings)
        counter = CameraCounter(Camera(settings), CameraPlan.of(settings, bundle), scheduler)
        times, last = [], None
        for index, picture in enumerate(pictures):
            video = av.VideoFrame.from_ndarray(noisy(picture, 2, index)).reformat(format="yuv420p")
            found = counter.prepare(Frame(video, position=index / 4, is_damaged=index in damaged))
            if not isinstance(found, str):
                (found,) = counter.count(found, *counter.passes)
            if found is not last:
                times.append(index / 4)
            last = found
        return times

    with Scheduler(open_backend(bundle, None, None)) as scheduler:
        yield play


def test_a_still_view_is_counted_once_a_second_and_any_change_at_once(counted_at):
    assert counted_at([SCENE] * 9) == [0, 1, 2]
    assert counted_at([SCENE] * 2 + [MOVING[1]] * 5) == [0, 0.5, 1.5]
    assert counted_at([SCENE, BLACK, SCENE, SCENE]) == [0, 0.25, 0.5]
    assert counted_at([SCENE] * 2, damaged=[1]) == [0, 0.25]


def test_reuse_shortens_that_or_turns_it_off(counted_at):
    assert counted_at([SCENE] * 3, reuse=0) == [0, 0.25, 0.5]
    assert counted_at([SCENE] * 3, reuse=0.5) == [0, 0.5]
