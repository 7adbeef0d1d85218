"""Decoding a live stream so that delay cannot build up, however slow the decoder is."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace

from edgecount.cameras.frames import Frame
from edgecount.cameras.sources.decoder import Decoder, Packet
from edgecount.cameras.sources.thinning import LiveThinner
from edgecount.cameras.sources.timing import LiveTimes
from edgecount.runtime.errors import SourceError

_LONGEST_BACKLOG_S = 2.0
_MOST_PACKETS = 500
_TIMED_OUT_SHARE = 0.98
# A frozen camera, or a relay whose camera is dead, greets each new connection with old frames.
_GREETING_S = 1.0


class Clock:
    """The time in seconds, and waiting by it."""

    def now(self) -> float:
        return time.monotonic()

    def wait_until(
        self, changed: threading.Condition, is_ready: Callable[[], object], deadline: float
    ) -> None:
        changed.wait_for(is_ready, deadline - self.now())


_MONOTONIC = Clock()


class _Backlog:
    """Packets that wait for the decoder. A key frame makes all before it needless."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._packets: deque[tuple[Packet, float]] = deque()
        self._changed = threading.Condition()
        self._awaits_key_frame = False
        self._ending: Exception | None = None

    def add(self, packet: Packet) -> None:
        now = self._clock.now()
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

    def take(self, deadline: float) -> tuple[Packet, float] | None:
        """The oldest packet and when it arrived; None once the deadline has passed."""
        with self._changed:
            self._clock.wait_until(self._changed, lambda: self._packets or self._ending, deadline)
            if self._clock.now() >= deadline:
                return None
            if self._ending:
                raise self._ending
            return self._packets.popleft() if self._packets else None


def new_frames(
    packets: Iterator[Packet | None],
    decoder: Decoder | LiveThinner,
    timeout: float,
    clock: Clock = _MONOTONIC,
) -> Generator[Frame, None, None]:
    """Whole frames whose timestamps move. Raises once there has been none for too long."""
    backlog = _Backlog(clock)
    closing = threading.Event()

    def receive() -> None:
        cause: Exception = SourceError("the stream ended")
        try:
            asked = clock.now()
            for packet in packets:
                # When a read times out, FFmpeg hands over the frame that its parser still held.
                if closing.is_set() or clock.now() - asked >= _TIMED_OUT_SHARE * timeout:
                    raise SourceError("no new frames")
                if packet and packet.size:
                    backlog.add(packet)
                asked = clock.now()
        except Exception as error:
            cause = error
        backlog.end(cause)

    receiver = threading.Thread(target=receive, daemon=True)
    receiver.start()
    # The first whole frame needs a key frame, which some cameras send only rarely.
    deadline = clock.now() + _GREETING_S + 3 * timeout
    fault = "no frames"
    greeting_ends: float | None = None
    last: Frame | None = None
    times = LiveTimes()
    try:
        while taken := backlog.take(deadline):
            packet, arrived = taken
            greeting_ends = greeting_ends or arrived + _GREETING_S
            for frame in decoder.decode(packet):
                before = last
                last = frame
                pts = frame.video.pts
                if frame.is_damaged:
                    fault = "no whole frames"
                elif before and pts is not None and pts == before.video.pts:
                    fault = "its timestamps stand still"
                elif before and arrived > greeting_ends:
                    deadline = clock.now() + timeout
                    fault = "no new frames"
                    stamp = frame.video.time if pts is not None and frame.video.time_base else None
                    yield replace(frame, arrived=arrived, taken=times.taken(stamp, arrived))
        raise SourceError(fault)
    finally:
        closing.set()
        receiver.join()
