"""The times at which frames were taken."""

import av
import numpy as np
import pytest

from edgecount.cameras.frames import Frame, Orientation
from edgecount.cameras.sources.timing import LiveTimes, positioned
from edgecount.cameras.thumbnails import Thumbnailer
from harness.clips import MOVING, ffmpeg, frames_from, write_clip

EVEN = np.arange(30) / 10


def changed(times, places, by):
    times = times.copy()
    times[places] += by
    return times


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    pictures = [picture.resize((64, 64)) for picture in MOVING]
    return write_clip(tmp_path_factory.mktemp("timing") / "a.mp4", pictures, bf="3")


def test_b_frames_in_an_avi_have_their_own_times(clip, tmp_path):
    avi = ffmpeg("-i", clip, "-bf", 3, "-b_strategy", 0, "-c:v", "libx264", tmp_path / "a.avi")
    frames, error = frames_from(avi)
    assert np.diff([frame.video.pts for frame in frames]).min() < 0
    assert ([frame.position for frame in frames], error) == (pytest.approx(EVEN), None)


@pytest.mark.parametrize(
    ("stamps", "expected"),
    [
        (changed(EVEN, [5, 12, 20], 37_600), EVEN),
        (changed(EVEN, [5, 12], -37_600), EVEN),
        (changed(EVEN, [0], 37_600), EVEN),
        (changed(EVEN, [29], -37_600), EVEN),
        (changed(EVEN, slice(10, None), -500), EVEN),
        (changed(EVEN, slice(10, None), 60), changed(EVEN, slice(10, None), 60)),
    ],
    ids=["ahead", "behind", "the first", "the last", "a restart", "a real pause"],
)
def test_a_recordings_stray_timestamps_are_mended(stamps, expected):
    frames = positioned([(Frame(av.VideoFrame()), 900 + stamp) for stamp in stamps], 0.1, 8)
    assert [frame.position for frame in frames] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("timing", "options", "step_s"),
    [(1, {}, 0.1), (0, {}, None), (0, {"framerate": 5}, 0.2)],
)
def test_a_bare_stream_is_timed_only_if_its_rate_is_known(clip, tmp_path, timing, options, step_s):
    params = f"log-level=none:pools=none:vui-timing-info={timing}"
    bare = ffmpeg("-i", clip, "-frames", 3, "-x265-params", params, tmp_path / "a.hevc")
    frames, _ = frames_from(bare, options=options)
    assert frames[1].is_timed == bool(step_s)
    assert frames[1].position == pytest.approx(step_s or 0.04)


def live_steps(stamps, arrivals):
    times = LiveTimes()
    return np.diff([times.taken(*pair) for pair in zip(stamps, arrivals, strict=True)])


def test_a_live_stream_goes_by_its_timestamps_while_they_can_be_believed():
    true = np.arange(900) / 10
    for burst_s in (0.5, 6):
        assert live_steps(true, np.ceil(true / burst_s) * burst_s) == pytest.approx(0.1)
    assert live_steps(changed(true, slice(10, None, 20), 37_600), true) == pytest.approx(0.1)
    assert live_steps(changed(true, slice(50, None), -500), true) == pytest.approx(0.1)
    assert live_steps(true * 0.4, true)[110:] == pytest.approx(0.1)


def test_a_thumbnail_is_upright():
    pixels = np.zeros((200, 400, 3), np.uint8)
    pixels[:, :200] = 255
    frame = Frame(av.VideoFrame.from_ndarray(pixels), orientation=Orientation(swaps_axes=True))
    thumbnail = Thumbnailer().of(frame)
    assert thumbnail.shape == (200, 100)
    assert thumbnail[:90].min() > 230 and thumbnail[100:].max() < 20
