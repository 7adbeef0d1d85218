"""Offering readings to the outputs."""

import threading
import time

from edgecount.live.outputs.base import Output, View
from edgecount.live.readings import Reading

_POLL_S = 0.01


class Publisher:
    """A live camera never waits. A recording waits for a slow output, and so loses nothing."""

    def __init__(self, outputs: list[Output]) -> None:
        self.waits_for_failing_outputs = True
        self._outputs = outputs
        self._has_ended = False
        # Or many recordings could all see the same free place in a queue.
        self._one_recording = threading.Lock()

    def publish(self, reading: Reading, view: View | None) -> None:
        if reading.position is None:
            self._offer(reading, view)
            return
        with self._one_recording:
            while not self._has_ended and any(map(self._needs_time, self._outputs)):
                time.sleep(_POLL_S)
            self._offer(reading, view)

    def end(self) -> None:
        """Nobody waits any longer."""
        self._has_ended = True

    def _needs_time(self, output: Output) -> bool:
        return output.is_behind and (self.waits_for_failing_outputs or not output.fault)

    def _offer(self, reading: Reading, view: View | None) -> None:
        for output in self._outputs:
            output.offer(reading, view)
