"""Frames that `rate` leaves uncounted are not decoded, where others do not build on them."""

import av
import numpy as np
import pytest
from av.video.frame import PictureType

from edgecount.cameras.sources.decoder import Decoder
from edgecount.cameras.sources.thinning import LiveThinner, tick_of
from edgecount.live.camera_loop import next_due
from harness.clips import MOVING, damaged_copy, frames_from, write_clip

PICTURES = [picture.resize((96, 96)) for picture in MOVING] * 3


class Counted(Decoder):
    packets = 0

    def decode(self, packet):
        self.packets += 1
        return super().decode(packet)


def counted(frames, rate):
    """By position, the pixels of the first frame in each interval."""
    firsts = {tick_of(frame.position, rate): frame for frame in reversed(frames)}
    return {frame.position: frame.video.to_ndarray().tobytes() for frame in firsts.values()}


def live(clip, rate, longest_wait_s=2):
    """The times of the frames that come out, and the number of packets that were decoded."""
    with av.open(str(clip)) as container:
        decoder = Counted.of(container, is_live=True)
        thinner = LiveThinner(decoder, lambda: rate, longest_wait_s)
        frames = [frame for packet in container.demux() for frame in thinner.decode(packet)]
    assert not any(frame.is_damaged for frame in frames)
    return np.round([frame.video.time for frame in frames], 3), decoder.packets


@pytest.mark.parametrize(
    ("options", "is_thinned"),
    [
        ({}, True),
        ({"g": "7"}, True),
        ({"g": "1"}, True),
        ({"codec": "libx265"}, True),
        ({"bf": "2"}, False),
        ({"intra-refresh": "1", "sc_threshold": "0"}, False),
    ],
    ids=str,
)
def test_a_recording_gives_the_very_same_frames_to_count(tmp_path, options, is_thinned):
    clip = write_clip(tmp_path / "a.mp4", PICTURES, **options)
    every, _ = frames_from(clip)
    for rate in (0.4, 1, 3):
        fewer, error = frames_from(clip, rate=rate)
        assert error is None and counted(fewer, rate) == counted(every, rate)
    assert (live(clip, 1)[1] < len(PICTURES) * 0.6) == is_thinned


def test_a_recording_whose_times_start_anew_keeps_its_positions(tmp_path):
    part = write_clip(tmp_path / "a.ts", PICTURES[:47]).read_bytes()
    (clip := tmp_path / "b.ts").write_bytes(2 * part)
    every, _ = frames_from(clip)
    assert every[-1].position == pytest.approx(9.3)
    assert counted(frames_from(clip, rate=0.5)[0], 0.5) == counted(every, 0.5)


def test_a_damaged_key_frame_is_still_found(tmp_path):
    clip = damaged_copy(write_clip(tmp_path / "a.mp4", PICTURES), tmp_path / "b.mp4", 5)
    frames, error = frames_from(clip, rate=2)
    assert "damaged" in error
    assert {5, 5.5} <= {frame.position for frame in frames if frame.is_damaged}


def test_a_live_stream_gives_key_frames_alone_only_while_they_are_enough(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", PICTURES, sc_threshold="0")
    times, packets = live(clip, rate=1)
    assert times[times > 1].tolist()[:7] == [2, 3, 4, 5, 6, 7, 8] and packets < 30
    assert len(live(clip, rate=2)[0]) == len(live(clip, None)[0]) == len(PICTURES)
    assert len(live(clip, rate=1, longest_wait_s=0.5)[0]) == len(PICTURES)


def test_a_key_frame_that_stays_away_delays_no_count(tmp_path):
    keys = {"x264-params": "keyint=1000:scenecut=0", "forced-idr": "1"}
    with av.open(str(clip := tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", 10, options=keys | {"bf": "0"})
        stream.codec_context.width, stream.codec_context.height = PICTURES[0].size
        for index, picture in enumerate(PICTURES):
            frame = av.VideoFrame.from_image(picture).reformat(format="yuv420p")
            frame.pict_type = PictureType.I if index in (0, 10, 20, 30) else PictureType.NONE
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    times, _ = live(clip, rate=1)
    assert 1 <= np.diff(times).max() <= 1.25 and times[-1] == 8.9


def test_key_frames_are_counted_as_they_come_and_others_no_more_often_than_the_rate():
    due = -np.inf
    waits = []
    for arrival in [0, 1.5, *range(2, 30)]:
        started = max(due, arrival) + 0.01
        waits.append(started - arrival)
        due = next_due(arrival, started, rate=1, has_dropped=False)
    assert waits[2] > 0.5 and max(waits[16:]) < 0.02
    assert next_due(6.9, 7, rate=2, has_dropped=True) == 7.5
