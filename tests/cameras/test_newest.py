"""Which frames of a live stream are believed."""

import itertools
import time
from fractions import Fraction
from types import SimpleNamespace

import av
import pytest

from edgecount.cameras.sources.decoder import Decoder, video_packets
from edgecount.cameras.sources.newest import new_frames
from edgecount.runtime.errors import SourceError
from harness.clips import SCENE, damaged_copy, jpeg_of, write_clip


def stream_of(timestamps, decode_s=0.0):
    """MJPEG packets, 100 a second, and their decoder. None stands for a sound's packet."""
    jpeg = jpeg_of(SCENE)
    decoder = Decoder(av.CodecContext.create("mjpeg", "r"), is_live=True)
    slow = SimpleNamespace(decode=lambda packet: time.sleep(decode_s) or decoder.decode(packet))

    def packets():
        for timestamp in timestamps:
            packet = av.Packet(jpeg)
            packet.pts, packet.time_base, packet.is_keyframe = timestamp, Fraction(1, 100), True
            time.sleep(0.01)
            yield None if timestamp is None else packet

    return packets(), slow


@pytest.mark.parametrize("moving", [0, 5])
def test_timestamps_that_stand_still_give_no_frames(moving, no_greeting):
    seen = []
    with pytest.raises(SourceError, match="stand still"):
        for frame in new_frames(*stream_of([*range(moving), *[moving] * 500]), timeout=0.2):
            seen.append(frame.video.pts)
    assert len(seen) == len(set(seen)) <= moving and seen[-1:] == [moving] * bool(moving)


def test_the_frame_that_a_timeout_flushes_out_is_not_new(no_greeting):
    def timestamps():
        yield from range(5)
        time.sleep(0.3)
        yield 5
        time.sleep(0.3)

    seen = []
    with pytest.raises(SourceError, match="no new frames"):
        # A slow decoder is still busy when the read times out, as on a loaded machine.
        for frame in new_frames(*stream_of(timestamps(), decode_s=0.1), timeout=0.3):
            seen.append(frame.video.pts)
    assert seen and 5 not in seen


def test_a_slow_decoder_builds_up_no_delay(no_greeting):
    ages = []
    with pytest.raises(SourceError, match="ended"):
        for frame in new_frames(*stream_of(range(150), decode_s=0.1), timeout=1):
            ages.append(time.monotonic() - frame.arrived)
    assert len(ages) > 5 and max(ages) < 0.5


@pytest.mark.parametrize("cached", [1, 30])
def test_frames_that_a_relay_has_cached_are_not_new(cached):
    def timestamps():
        yield from range(cached)
        time.sleep(0.3)

    with pytest.raises(SourceError):
        next(new_frames(*stream_of(timestamps()), timeout=0.2))


def test_a_stream_of_which_only_the_sound_goes_on_is_given_up(no_greeting):
    started = time.monotonic()
    with pytest.raises(SourceError, match="no new frames"):
        list(new_frames(*stream_of(itertools.chain(range(5), [None] * 500)), timeout=0.2))
    assert time.monotonic() - started < 2


def test_no_frame_that_builds_on_a_damaged_one_is_given(tmp_path, no_greeting):
    clip, seen = write_clip(tmp_path / "whole.mp4", [SCENE] * 30), set()
    with av.open(str(damaged_copy(clip, tmp_path / "hit.mp4", 1))) as video:
        packets = (time.sleep(0.02) or packet for packet in video_packets(video))
        with pytest.raises(SourceError, match="ended"):
            for frame in new_frames(packets, Decoder.of(video, is_live=True), 5):
                seen.add(int(frame.video.time))
    assert seen == {0, 2}
