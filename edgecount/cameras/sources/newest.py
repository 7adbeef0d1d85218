"""Decoding a live stream so that delay cannot build up, however slow the decoder is."""

import threading
import time
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import replace

from edgecount.cameras.frames import Frame
from edgecount.cameras.sources.decoder import Decoder, Packet
from edgecount.runtime.errors import SourceError

_LONGEST_BACKLOG_S = 2.0
_MOST_PACKETS = 500
_TIMED_OUT_SHARE = 0.98
# A frozen camera, or a relay whose camera is dead, greets each new connection with old frames.
_GREETING_S = 1.0


class _Backlog:
    """Packets that wait for the decoder. A key frame makes all before it needless."""

    def __init__(self) -> None:
        self._packets: deque[tuple[Packet, float]] = deque()
        self._changed = threading.Condition()
        self._awaits_key_frame = False
        self._ending: Exception | None = None

    def add(self, packet: Packet) -> None:
        now = time.monotonic()
        with self._changed:
            is_late = bool(self._packets) and now - self._packets[0][1] > _LONGEST_BACKLOG_S
            if packet.is_keyframe or is_late or len(self._packets) >= _MOST_PACKETS:
                # The flag may be meant for this packet, as the decoder knows.
                packet.is_corrupt |= bool(self._packets) and self._packets[-1][0].is_corrupt
                self._packets.clear()
                self._awaits_key_frame = not packet.is_keyframe
            if not self._awaits_key_frame:
                self._packets.append((packet, now))
                self._changed.notify()

    def end(self, cause: Exception) -> None:
        with self._changed:
            self._ending = cause
            self._changed.notify()

    def take(self, timeout: float) -> tuple[Packet, float] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._packets or self._ending, timeout)
            if self._ending:
                raise self._ending
            return self._packets.popleft() if self._packets else None


def new_frames(
    packets: Iterator[Packet | None], decoder: Decoder, timeout: float
) -> Generator[Frame, None, None]:
    """Whole frames whose timestamps move. Raises once there has been none for too long."""
    backlog, closing = _Backlog(), threading.Event()

    def receive() -> None:
        cause: Exception = SourceError("the stream ended")
        try:
            asked = time.monotonic()
            for packet in packets:
                # When a read times out, FFmpeg hands over the frame that its parser still held.
                if closing.is_set() or time.monotonic() - asked >= _TIMED_OUT_SHARE * timeout:
                    raise SourceError("no new frames")
                if packet and packet.size:
                    backlog.add(packet)
                asked = time.monotonic()
        except Exception as error:
            cause = error
        backlog.end(cause)

    receiver = threading.Thread(target=receive, daemon=True)
    receiver.start()
    # The first whole frame needs a key frame, which some cameras send only rarely.
    deadline, fault = time.monotonic() + _GREETING_S + 3 * timeout, "no frames"
    greeting_ends: float | None = None
    last: Frame | None = None
    try:
        while (left := deadline - time.monotonic()) > 0 and (taken := backlog.take(left)):
            packet, arrived = taken
            greeting_ends = greeting_ends or arrived + _GREETING_S
            for frame in decoder.decode(packet):
                before, last, pts = last, frame, frame.video.pts
                if frame.is_damaged:
                    fault = "no whole frames"
                elif before and pts is not None and pts == before.video.pts:
                    fault = "its timestamps stand still"
                elif before and arrived > greeting_ends:
                    deadline, fault = time.monotonic() + timeout, "no new frames"
                    yield replace(frame, arrived=arrived)
        raise SourceError(fault)
    finally:
        closing.set()
        receiver.join()
