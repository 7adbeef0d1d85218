"""The frames of one camera that wait to be counted."""

from collections import deque

from edgecount.cameras.frames import Frame

_LONGEST_BURST = 8
# Frames of a burst arrive in less than this share of the time that lies between them.
_BURST_PACE = 0.5


class WaitingFrames:
    """Only the newest waits, so that delay cannot build up.

    Some decoders and networks hand frames over in bursts, of which the newest alone would be too
    little to follow anyone. With `keeps_bursts`, the latest burst waits as a whole.
    """

    def __init__(self) -> None:
        self.keeps_bursts = False
        self.dropped = 0
        self._frames: deque[Frame] = deque()
        self._latest: tuple[float, float] | None = None

    def __bool__(self) -> bool:
        return bool(self._frames)

    def add(self, frame: Frame, rate: float | None = None) -> None:
        """Of a burst, no more are kept than `rate` a second."""
        if not (self.keeps_bursts and self._follows_in_burst(frame)):
            self.clear()
        self._latest = (frame.arrived, frame.own_time)
        if self._frames and rate and frame.own_time - self._frames[-1].own_time < 1 / rate - 1e-6:
            self.dropped += 1
            return
        self._frames.append(frame)
        if len(self._frames) > _LONGEST_BURST:
            self._frames.popleft()
            self.dropped += 1

    def take(self) -> Frame | None:
        return self._frames.popleft() if self._frames else None

    def clear(self) -> None:
        self.dropped += len(self._frames)
        self._frames.clear()

    def _follows_in_burst(self, frame: Frame) -> bool:
        if self._latest is None:
            return False
        arrived, own_time = self._latest
        return frame.arrived - arrived < _BURST_PACE * (frame.own_time - own_time)
