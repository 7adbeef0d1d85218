"""Running a site, changing it while it runs, and taking it apart again."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack

from edgecount.live import systemd
from edgecount.live.assembly import Assembly
from edgecount.live.loop import Loop
from edgecount.live.outputs.base import Output
from edgecount.live.outputs.fault_log import logging_faults
from edgecount.live.outputs.lines import StreamOutput
from edgecount.live.outputs.mqtt import MqttOutput
from edgecount.live.reporter import Reporter
from edgecount.live.site import Site
from edgecount.live.web.board import Board
from edgecount.live.web.metrics import Metrics
from edgecount.live.web.server import make_app
from edgecount.memory import release_memory
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.errors import SiteError, first_line
from edgecount.runtime.progress import SILENT, Progress
from edgecount.web.access import serving
from edgecount.web.settings import WebSettings

# What is left of the 2 seconds after SIGTERM is for noticing it and for leaving.
_FLUSH_S, _JOIN_S = 1.0, 0.2
_log = logging.getLogger(__name__)


class Watch:
    """Checks a site and opens its engines. Close it after `run`."""

    def __init__(self, site: Site, progress: Progress = SILENT) -> None:
        self._changed, self._progress = threading.Condition(), progress
        self._present = Assembly(site, self._changed, progress)
        self._loop: Loop | None = None
        self._board, self._reporter = Board(), Reporter()
        self._metrics = Metrics(self._board)
        self._web = ExitStack()
        self._others: tuple[Output, ...] = ()
        self._read_again: Callable[[], Site] | None = None
        self._next: Future[Assembly] | None = None
        self._has_lost = False

    @property
    def site(self) -> Site:
        return self._present.site

    @property
    def backends(self) -> dict[str, Backend]:
        return self._present.backends

    def reload(self, read: Callable[[], Site]) -> None:
        """Change to the site that `read` gives, if all of it works. For a signal handler."""
        self._read_again = read

    def run(self, should_stop: Callable[[], bool], *others: Output) -> bool:
        """Returns whether all went well: every file was read, and every reading written."""
        self._others, watchdog = others, systemd.Watchdog()
        with ExitStack() as running:
            running.enter_context(self._web)
            self._serve(self.site.web)
            running.enter_context(logging_faults(lambda: self._reporter.outputs))
            for output in others:
                output.start()
            self._start(None)
            running.callback(self._stop, should_stop)
            systemd.notify("READY=1")
            while True:
                counters, observe = self._present.counters, self._metrics.observe
                self._loop = Loop(counters, self._reporter, self._changed, observe)
                self._loop.run(lambda: self._attend_to_reloads() or should_stop(), watchdog.beat)
                if should_stop() or not self._loop.is_handing_over:
                    break
                self._change()
            systemd.notify("STOPPING=1")
        files = [camera for camera in self._present.cameras if not camera.is_live]
        has_lost = any(output.dropped or output.fault for output in self._reporter.outputs)
        return not (has_lost or self._has_lost or any(file.error for file in files))

    def close(self) -> bool:
        """Returns False, and frees nothing, if an engine is still busy or being built."""
        if self._next or (self._loop and not self._loop.join(_JOIN_S)):
            return False
        self._present.close_backends(None)
        return True

    def _attend_to_reloads(self) -> bool:
        """The old site goes on counting while the new one is made, which can take minutes."""
        if self._next is None and (read := self._read_again):
            self._read_again, self._next = None, Future()
            threading.Thread(
                target=self._make, args=(read, self._next), name="reload", daemon=True
            ).start()
        elif self._next and self._next.done() and self._loop:
            if error := self._next.exception():
                self._next = None
                self._refuse(error)
            else:
                self._loop.hand_over()
        return False

    def _make(self, read: Callable[[], Site], made: Future[Assembly]) -> None:
        try:
            made.set_result(Assembly(read(), self._changed, self._progress, self._present))
        except Exception as error:  # Whatever is wrong with the new site, the old one counts on.
            made.set_exception(error)

    def _refuse(self, error: BaseException) -> None:
        why = first_line(error)
        if isinstance(error, OSError) and error.filename:
            why = f"{error.filename}: {why}"
        _log.warning("the reload is refused, and the old configuration goes on: %s", why)
        systemd.notify("STATUS=The last reload was refused; see the log.")
        self._board.is_reload_refused = True

    def _change(self) -> None:
        assert self._next is not None
        old, new, self._next = self._present, self._next.result(), None
        if new.site.web != old.site.web:
            try:
                self._serve(new.site.web)
            except SiteError as error:
                self._serve(old.site.web)
                new.discard(old)
                self._refuse(error)
                return
        for camera in set(old.cameras) - set(new.cameras):
            camera.stop()
        self._flush(gone := [output for output in old.outputs if output not in new.outputs])
        self._has_lost |= any(output.dropped for output in gone)
        self._present = new
        self._start(old)
        old.close_backends(new)
        if set(old.backends.values()) - set(new.backends.values()):
            release_memory()
        self._board.is_reload_refused = False
        systemd.notify("STATUS=")
        models = ", ".join(dict.fromkeys(counter.model for counter in new.counters))
        _log.info("reloaded: %d cameras, counting with model %s", len(new.cameras), models)

    def _start(self, old: Assembly | None) -> None:
        """What the present assembly does not share with the old one."""
        new, before = self._present, {c.camera.name: c for c in old.counters} if old else {}
        for counter in new.counters:
            earlier = before.get(counter.camera.name)
            counter.camera.settings = counter.settings
            if earlier and earlier is not counter:
                counter.go_on_from(earlier)
            if not earlier or earlier.camera is not counter.camera:
                counter.camera.start()
        for output in new.outputs:
            if not old or output not in old.outputs:
                output.start()
            elif isinstance(output, MqttOutput):
                output.follow(new.counters)
        for output in self._others:
            if isinstance(output, StreamOutput):
                output.may_close = not new.site.has_outputs
        self._reporter.outputs = [*self._others, *new.outputs, *[self._board] * bool(new.site.web)]
        self._board.follow(new.counters, self._reporter.outputs, new.site.outputs.history)

    def _serve(self, web: WebSettings | None) -> None:
        self._web.close()
        if web:
            page = self._web.enter_context(serving(make_app(web, self._board, self._metrics), web))
            _log.info("the live page is at %s", page)

    def _stop(self, should_stop: Callable[[], bool]) -> None:
        for camera in self._present.cameras:
            camera.stop()
        is_patient = not any(camera.is_live for camera in self._present.cameras)
        self._flush(self._reporter.outputs, lambda: is_patient and not should_stop())

    def _flush(self, outputs: list[Output], has_time: Callable[[], bool] = lambda: False) -> None:
        """At the end of files this takes as long as it takes; otherwise it is in a hurry."""
        for output in outputs:
            output.finish()
        while has_time() and not all(output.wait(0.1) for output in outputs):
            pass
        deadline = time.monotonic() + _FLUSH_S
        for output in outputs:
            if not output.wait(max(deadline - time.monotonic(), 0)):
                output.abandon()
