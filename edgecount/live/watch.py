"""Running a site, changing it while it runs, and taking it apart again."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack

from edgecount.live import systemd
from edgecount.live.loop import SiteLoop
from edgecount.live.open_site import OpenSite
from edgecount.live.outputs.base import Output
from edgecount.live.outputs.fault_log import log_losses, logging_faults
from edgecount.live.outputs.lines import StreamOutput
from edgecount.live.outputs.webhook import Webhook
from edgecount.live.reload import Reloader
from edgecount.live.removed import removed_parts
from edgecount.live.site import Site
from edgecount.live.web.metrics import Metrics
from edgecount.live.web.server import make_app
from edgecount.live.web.status import SiteStatus
from edgecount.memory import release_memory
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.errors import SiteError, first_line
from edgecount.runtime.progress import SILENT, Progress
from edgecount.web.access import serving
from edgecount.web.settings import WebSettings

# What is left of the 2 seconds after SIGTERM is for noticing it and for leaving.
_FLUSH_S = 1.0
_JOIN_S = 0.2
_TICK_S = 0.1
# No frame is taken from the end of one loop to the start of the next.
_DRAINING_TICK_S = 0.01
_log = logging.getLogger(__name__)


class Watch:
    """Checks a site and opens its engines. Close it after `run`."""

    def __init__(self, site: Site, progress: Progress = SILENT) -> None:
        self._present = OpenSite(site, progress)
        self._next: OpenSite | None = None
        self._reloader = Reloader(progress)
        self._loop: SiteLoop | None = None
        self._status = SiteStatus()
        self._metrics = Metrics(self._status)
        self._web = ExitStack()
        self._others: tuple[Output, ...] = ()
        self._outputs: list[Output] = []
        self._leaving: list[Output] = []
        """Webhooks that a reload has removed. They finish on their own, while counting goes on."""
        self._has_lost = False

    @property
    def site(self) -> Site:
        return self._present.site

    @property
    def backends(self) -> dict[str, Backend]:
        return {name: scheduler.backend for name, scheduler in self._present.schedulers.items()}

    @property
    def _all_outputs(self) -> list[Output]:
        return [*self._outputs, *self._leaving]

    def reload(self, read: Callable[[], Site]) -> None:
        """Change to the site that `read` gives, if all of it works. For a signal handler."""
        self._reloader.request(read)

    def run(self, should_stop: Callable[[], bool], *others: Output) -> bool:
        """Returns whether all went well: every file was read, and every reading written."""
        self._others = others
        watchdog = systemd.Watchdog()
        with ExitStack() as running:
            running.enter_context(self._web)
            self._serve(self.site.web)
            running.enter_context(logging_faults(lambda: self._all_outputs))
            for output in others:
                output.start()
            self._start(None)
            running.callback(self._stop, should_stop)
            systemd.notify("READY=1")
            while self._count(should_stop, watchdog) and self._next:
                self._change_to(self._next)
                self._next = None
            systemd.notify("STOPPING=1")
        files = [camera for camera in self._present.cameras if not camera.is_live]
        has_lost = any(output.dropped or output.fault for output in self._all_outputs)
        return not (has_lost or self._has_lost or any(file.error for file in files))

    def close(self) -> bool:
        """Returns False, and frees nothing, if an engine is still busy or being built."""
        if self._reloader.is_busy or (self._loop and not self._loop.join(_JOIN_S)):
            return False
        if self._next:
            self._next.discard(self._present)
        self._present.close_schedulers(None)
        return True

    def _count(self, should_stop: Callable[[], bool], watchdog: systemd.Watchdog) -> bool:
        """Until the files end or the next site is open. Returns False if told to stop."""
        reporters = list(self._present.reporters.values())
        loop = SiteLoop(reporters, self._outputs, self._metrics.observe)
        self._loop = loop
        try:
            while not loop.is_done:
                if should_stop():
                    return False
                # Before Python 3.11, an event's timeout goes by the wall clock, which may be set.
                time.sleep(_DRAINING_TICK_S if loop.is_draining else _TICK_S)
                if loop.supervise():
                    watchdog.beat()
                self._attend_to_reload(loop)
            loop.finish()
            while not loop.has_reported(_TICK_S):
                if should_stop():
                    return False
            loop.raise_failure()
            return True
        finally:
            loop.end()

    def _attend_to_reload(self, loop: SiteLoop) -> None:
        try:
            self._next = self._next or self._reloader.poll(self._present)
        except Exception as error:
            self._refuse(error)
        if self._next:
            loop.drain()

    def _refuse(self, error: Exception) -> None:
        why = first_line(error)
        if isinstance(error, OSError) and error.filename:
            why = f"{error.filename}: {why}"
        _log.warning("the reload is refused, and the old configuration goes on: %s", why)
        systemd.notify("STATUS=The last reload was refused; see the log.")
        self._status.is_reload_refused = True

    def _change_to(self, new: OpenSite) -> None:
        old = self._present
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
        gone = []
        for output in old.retire(new):
            if isinstance(output, Webhook):
                output.name += " (removed)"
                output.finish()
                self._leaving.append(output)
            else:
                gone.append(output)
        self._flush(gone)
        log_losses(gone)
        self._has_lost |= any(output.dropped for output in gone)
        self._present = new
        self._start(old)
        old.close_schedulers(new)
        if set(old.schedulers.values()) - set(new.schedulers.values()):
            release_memory()
        self._status.is_reload_refused = False
        systemd.notify("STATUS=")
        models = ", ".join(dict.fromkeys(counter.model for counter in new.counters))
        cameras = "1 camera" if len(new.cameras) == 1 else f"{len(new.cameras)} cameras"
        said = f"reloaded: {cameras}, counting with model {models}"
        removed = ", ".join(removed_parts(old.site, new.site))
        if removed:
            _log.warning("%s, but without %s; is the site file whole?", said, removed)
        else:
            _log.info("%s", said)

    def _start(self, earlier: OpenSite | None) -> None:
        self._present.start(earlier)
        for output in self._others:
            if isinstance(output, StreamOutput):
                output.may_close = not self.site.has_outputs
        outputs = [*self._others, *self._present.outputs]
        if self.site.web:
            outputs.append(self._status)
        self._outputs = outputs
        self._status.follow(self._present, outputs)

    def _serve(self, web: WebSettings | None) -> None:
        self._web.close()
        if web:
            page = self._web.enter_context(serving(make_app(web, self._status, self._metrics), web))
            _log.info("the live page is at %s", page)

    def _stop(self, should_stop: Callable[[], bool]) -> None:
        for camera in self._present.cameras:
            camera.stop()
        if self._loop:
            self._loop.has_reported(_JOIN_S)
        is_patient = not any(camera.is_live for camera in self._present.cameras)
        self._flush(self._all_outputs, lambda: is_patient and not should_stop())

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
