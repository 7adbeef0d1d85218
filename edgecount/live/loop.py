"""All cameras' loops under one configuration, and what only an observer can see of them."""

import time

from edgecount.live.camera_loop import CameraLoop, Observe
from edgecount.live.outputs.base import Output
from edgecount.live.publisher import Publisher
from edgecount.live.reporter import Reporter
from edgecount.live.turns import Turns


class SiteLoop:
    def __init__(self, reporters: list[Reporter], outputs: list[Output], observe: Observe) -> None:
        self._turns = {each.counter.scheduler: Turns(each.counter.backend) for each in reporters}
        self._publisher = Publisher(outputs)
        self._loops = [
            CameraLoop(each, self._turns[each.counter.scheduler], self._publisher, observe)
            for each in reporters
        ]
        self.is_draining = False
        for loop in self._loops:
            loop.start()

    def supervise(self) -> bool:
        """Report cameras that give no counts, and raise what has ended one's loop.

        Returns whether all engines still answer.
        """
        self.raise_failure()
        stalled = {scheduler for scheduler in self._turns if scheduler.has_stalled}
        for loop in self._loops:
            # A reload waits for every engine.
            is_held_up = bool(stalled) if self.is_draining else loop.counter.scheduler in stalled
            problem = self._problem(loop, is_held_up)
            if problem:
                loop.report_unavailable(problem)
        return not stalled

    def raise_failure(self) -> None:
        for loop in self._loops:
            if loop.failure:
                raise loop.failure

    @property
    def is_done(self) -> bool:
        """After `drain`, or when all sources were files that have ended."""
        if self.is_draining:
            return all(loop.is_drained for loop in self._loops)
        return all(loop.has_played_all for loop in self._loops)

    def drain(self) -> None:
        """Count the frames in hand, and take no more. The cameras stay connected."""
        self.is_draining = True
        # The reload may be meant to replace it.
        self._publisher.waits_for_failing_outputs = False
        for loop in self._loops:
            loop.drain()

    def finish(self) -> None:
        """Once it `is_done`."""
        for loop in self._loops:
            if loop.camera.has_ended and loop.camera.error:
                loop.report_unavailable(loop.camera.error)
        self.end()

    def end(self) -> None:
        self._publisher.end()
        for loop in self._loops:
            loop.end()

    def has_reported(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        return all(loop.has_reported(_left(deadline)) for loop in self._loops)

    def join(self, timeout: float) -> bool:
        """Whether the engines are no longer in use. The cameras must have been stopped."""
        deadline = time.monotonic() + timeout
        is_idle = all(loop.has_counted(_left(deadline)) for loop in self._loops)
        for loop in self._loops:
            loop.camera.join(_left(deadline))
        return is_idle

    def _problem(self, loop: CameraLoop, is_held_up: bool) -> str | None:
        camera = loop.camera
        if camera.is_live:
            stall = "the engine has stalled" if is_held_up else None
            return camera.problem(time.monotonic()) or stall
        # Among live cameras the loop goes on, and the file's last count must not stay on show.
        if loop.has_played_all and any(other.camera.is_live for other in self._loops):
            return camera.error or "the file has ended"
        return None


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0)
