"""Which frames of a live stream are believed."""

import threading
from fractions import Fraction

import av
import pytest

from edgecount.cameras.sources.decoder import Decoder, video_packets
from edgecount.cameras.sources.newest import Clock, new_frames
from edgecount.runtime.errors import SourceError
from harness.clips import SCENE, damaged_copy, jpeg_of, write_clip

TICK_S = 1 / 8
GREETING = range(-9, 0)
"""Timestamps that fill a connection's first second, which is not counted."""
JPEG = jpeg_of(SCENE.resize((32, 32)))


class CameraClock(Clock):
    """Only the camera moves it, and only once the reader has nothing left to do."""

    def __init__(self):
        self.gave_up_at = None
        self.has_stopped = False
        self._now = 0.0
        self._moves = 0
        self._moves_seen = 0
        self._reader_rests = threading.Condition()

    def now(self):
        return self._now

    def wait_until(self, changed, is_ready, deadline):
        self._rest(changed, lambda: is_ready() or self._now >= deadline)
        if self._now >= deadline:
            with self._reader_rests:
                self.gave_up_at = self._now
                self._reader_rests.notify()

    def work(self, seconds):
        """For the reader."""
        end = self._now + seconds
        nothing = threading.Condition()
        with nothing:
            self._rest(nothing, lambda: self._now >= end or self.has_stopped)

    def _rest(self, changed, is_over):
        while True:
            moves = self._moves
            if is_over():
                return
            with self._reader_rests:
                self._moves_seen = moves
                self._reader_rests.notify()
            changed.wait(0.001)

    def tick(self, ticks=1):
        """For the camera."""
        for _ in range(ticks):
            self._let_the_reader_work()
            self._now += TICK_S
        self._let_the_reader_work()

    def _let_the_reader_work(self):
        with self._reader_rests:
            self._moves += 1
            assert self._reader_rests.wait_for(
                lambda: self._moves_seen == self._moves or self.gave_up_at, timeout=60
            )


class SlowDecoder:
    def __init__(self, clock, seconds):
        self._clock = clock
        self._seconds = seconds
        self._decoder = Decoder(av.CodecContext.create("mjpeg", "r"), is_live=True)

    def decode(self, packet):
        self._clock.work(self._seconds)
        return self._decoder.decode(packet)


@pytest.fixture
def clock():
    return CameraClock()


def frames_of(timestamps, clock, timeout, decode_s=0):
    """From an MJPEG packet at each tick. None stands for a sound's packet."""

    def packets():
        for timestamp in timestamps:
            clock.tick()
            packet = av.Packet(JPEG)
            packet.pts = timestamp
            packet.time_base = Fraction(TICK_S)
            packet.is_keyframe = True
            yield None if timestamp is None else packet
        # The decoder finishes what it has.
        clock.tick(round(2 * decode_s / TICK_S))
        clock.has_stopped = True

    return new_frames(packets(), SlowDecoder(clock, decode_s), timeout, clock)


def timestamps_until(reason, frames):
    seen = []
    with pytest.raises(SourceError, match=reason):
        for frame in frames:
            seen.append(frame.video.pts)
    return seen


@pytest.mark.parametrize(("moving", "expected"), [([], []), ([*GREETING, 0, 1, 2], [0, 1, 2, 3])])
def test_timestamps_that_stand_still_give_no_frames(clock, moving, expected):
    frames = frames_of([*moving, *500 * [3]], clock, timeout=1)
    assert timestamps_until("stand still", frames) == expected


def test_the_frame_that_a_timeout_flushes_out_is_not_new(clock):
    def timestamps():
        yield from (*GREETING, *range(8))
        clock.tick(15)
        yield 99
        clock.tick(16)

    # A slow decoder gives its last frame late, so the reader still waits when the read times out.
    frames = frames_of(timestamps(), clock, timeout=2, decode_s=0.75)
    seen = timestamps_until("no new frames", frames)
    assert seen[-1] == 7 and 99 not in seen


def test_a_slow_decoder_builds_up_no_delay(clock):
    ages = []
    with pytest.raises(SourceError, match="ended"):
        for frame in frames_of(range(100), clock, timeout=5, decode_s=1):
            ages.append(clock.now() - frame.arrived)
    assert len(ages) > 5 and max(ages) < 2


@pytest.mark.parametrize("cached", [1, len(GREETING)])
def test_frames_that_a_relay_has_cached_are_not_new(clock, cached):
    def timestamps():
        yield from range(cached)
        clock.tick(40)

    assert timestamps_until("no frames", frames_of(timestamps(), clock, timeout=1)) == []


def test_a_stream_of_which_only_the_sound_goes_on_is_given_up(clock):
    frames = frames_of([*GREETING, 0, *500 * [None]], clock, timeout=1)
    assert timestamps_until("no new frames", frames) == [0]
    assert clock.gave_up_at == (len(GREETING) + 1) * TICK_S + 1


def test_no_frame_that_builds_on_a_damaged_one_is_given(tmp_path, clock):
    def packets(video):
        for number, packet in enumerate(video_packets(video)):
            yield packet
            clock.tick(len(GREETING) if number == 0 else 1)

    clip = write_clip(tmp_path / "whole.mp4", [SCENE] * 30)
    seen = set()
    with av.open(str(damaged_copy(clip, tmp_path / "hit.mp4", 1))) as video:
        decoder = Decoder.of(video, is_live=True)
        with pytest.raises(SourceError, match="ended"):
            for frame in new_frames(packets(video), decoder, 5, clock):
                seen.add(int(frame.video.time))
    assert seen == {0, 2}
