"""Decoding fewer frames where `rate` asks for few.

A frame builds on all before it, back to a key frame. So packets wait undecoded until a frame is
wanted, and a key frame that comes first makes them needless.
"""

import math
import time
from collections.abc import Callable

from av.video.frame import PictureType

from edgecount.cameras.frames import Frame
from edgecount.cameras.sources.decoder import Decoder, Packet

Rate = Callable[[], float | None]
"""The most counts per second at present, which a reload may change."""

_MOST_WAITING = 500
# With intra refresh, only the first key frame is a whole picture.
_WHOLE_KEYS_TO_TRUST = 2
# Where every frame is a key frame, this many are decoded for each count, so that it is fresh.
_KEYS_PER_COUNT = 4
_KEY_LATENESS = 1.1
# A longer step may be a fault of the timestamps, which is mended from the frames beside it.
_LONGEST_STEP_S = 1.0


def tick_of(seconds: float, rate: float) -> int:
    """The number of the interval of 1 / `rate` in which that time lies."""
    return math.floor(seconds * rate + 1e-6)


class ThinningDecoder:
    """It decodes all of a stream with B-frames, whose decoder hands a frame over only later."""

    def __init__(self, decoder: Decoder, rate: Rate) -> None:
        self._decoder = decoder
        self._rate = rate
        self._waiting: list[Packet] = []
        self._whole_keys = 0
        self._has_partial_keys = False
        self._last_time: float | None = None
        self._has_jumped = False
        self._is_irregular = False
        self._first_frame_s: float | None = None

    def decode(self, packet: Packet) -> list[Frame]:
        seconds = _seconds(packet)
        jumps = self._last_time is not None and not 0 < seconds - self._last_time <= _LONGEST_STEP_S
        self._last_time = seconds
        self._has_jumped |= jumps
        is_regular = bool(packet.size) and not (packet.is_corrupt or jumps)
        may_skip = self._may_skip(packet, is_regular)
        if may_skip and packet.is_keyframe:
            self._waiting.clear()
        self._waiting.append(packet)
        rate = self._rate()
        is_wanted = not rate or self._is_wanted(packet, seconds, rate)
        if is_wanted or not may_skip or len(self._waiting) > _MOST_WAITING:
            return self._decode_waiting(kept=1 if is_regular else 2)
        return []

    def _is_wanted(self, packet: Packet, seconds: float, rate: float) -> bool:
        raise NotImplementedError

    def _may_skip(self, packet: Packet, is_regular: bool) -> bool:
        # After a loss or a jump, the decoder must see every packet up to the next key frame.
        follows_regular = not self._is_irregular
        self._is_irregular = not is_regular or (self._is_irregular and not packet.is_keyframe)
        has_whole_keys = self._whole_keys >= _WHOLE_KEYS_TO_TRUST and not self._has_partial_keys
        return is_regular and follows_regular and has_whole_keys and not self._decoder.reorders

    def _decode_waiting(self, kept: int) -> list[Frame]:
        """The frames of the last `kept` packets, and any damaged ones."""
        frames: list[Frame] = []
        for index, packet in enumerate(self._waiting, -len(self._waiting)):
            decoded = self._decoder.decode(packet)
            if packet.is_keyframe and decoded and not decoded[-1].is_damaged:
                self._whole_keys += 1
                self._has_partial_keys |= decoded[-1].video.pict_type != PictureType.I
            if decoded and self._first_frame_s is None:
                self._first_frame_s = _seconds(packet)
            # Those that were decoded only to be built on would fill the memory.
            frames += [frame for frame in decoded if frame.is_damaged or index >= -kept]
        self._waiting.clear()
        return frames


class RecordingThinner(ThinningDecoder):
    """Gives the first frame of each interval, which is the one that is counted, and some others."""

    _tick: int | None = None

    def _is_wanted(self, packet: Packet, seconds: float, rate: float) -> bool:
        # After a jump, the frames' positions no longer follow from their timestamps alone.
        if self._first_frame_s is None or packet.pts is None or self._has_jumped:
            return True
        before = self._tick
        self._tick = tick_of(seconds - self._first_frame_s, rate)
        return self._tick != before


class LiveThinner(ThinningDecoder):
    """Gives key frames alone while they come often enough, and otherwise every frame."""

    def __init__(self, decoder: Decoder, rate: Rate, longest_wait_s: float) -> None:
        super().__init__(decoder, rate)
        self._longest_wait_s = longest_wait_s
        self._key_s = -math.inf
        self._between_keys_s = math.inf
        self._tick: int | None = None

    def _is_wanted(self, packet: Packet, seconds: float, rate: float) -> bool:
        interval_s = min(1 / rate, self._longest_wait_s)
        if not packet.is_keyframe:
            longest_s = max(self._between_keys_s, seconds - self._key_s)
            return longest_s > _KEY_LATENESS * interval_s
        self._between_keys_s = seconds - self._key_s
        self._key_s = seconds
        before = self._tick
        self._tick = tick_of(seconds, _KEYS_PER_COUNT / interval_s)
        return self._tick != before


def _seconds(packet: Packet) -> float:
    if packet.pts is None or not packet.time_base:
        return time.monotonic()
    return float(packet.pts * packet.time_base)
