"""Putting a site's cameras, engines and outputs together, and taking them apart again."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from edgecount.live import systemd
from edgecount.live.camera_counter import CameraCounter, Plan
from edgecount.live.cameras import Camera
from edgecount.live.loop import Loop
from edgecount.live.outputs.base import Output
from edgecount.live.outputs.fault_log import logging_faults
from edgecount.live.outputs.lines import CsvFile, JsonLinesFile, StreamOutput
from edgecount.live.outputs.mqtt import MqttOutput
from edgecount.live.outputs.video import VideoOutput
from edgecount.live.site import Site
from edgecount.live.sources.source import check_source
from edgecount.live.web.access import serving
from edgecount.live.web.board import Board
from edgecount.live.web.metrics import Metrics
from edgecount.live.web.server import make_app
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.errors import EdgecountError, SiteError
from edgecount.runtime.progress import SILENT, Progress
from edgecount.runtime.selection import graphs_for, open_backend

# What is left of the 2 seconds after SIGTERM is for noticing it and for leaving.
_FLUSH_S, _JOIN_S = 1.0, 0.2
_log = logging.getLogger(__name__)


class Watch:
    """Checks a site and opens its engines. Close it after `run`."""

    def __init__(self, site: Site, progress: Progress = SILENT) -> None:
        self._site = site
        self._changed = threading.Condition()
        self._loop: Loop | None = None
        used = dict.fromkeys(map(site.bundle_of, site.cameras))
        bundles = {name: Bundle.open(site.bundles[name].path) for name in used}
        plans = []
        for camera in site.cameras:
            with _blaming(f"camera '{camera.name}'"):
                check_source(camera)
                plans.append(Plan.of(camera, bundles[site.bundle_of(camera)]))
        with ExitStack() as opened:
            self.backends: dict[str, Backend] = {}
            for name, bundle in bundles.items():
                wanted = site.bundles[name]
                pipelines = [plan.pipeline for plan in plans if plan.bundle is bundle]
                usable = graphs_for(bundle, pipelines, wanted.precision)
                backend = open_backend(usable, wanted.backend, wanted.precision, progress)
                self.backends[name] = opened.enter_context(backend)
            self.counters = [
                CameraCounter(
                    Camera(camera, self._changed),
                    plan,
                    self.backends[site.bundle_of(camera)],
                )
                for camera, plan in zip(site.cameras, plans, strict=True)
            ]
            self._opened = opened.pop_all()

    def run(self, should_stop: Callable[[], bool], *others: Output) -> bool:
        """Returns whether all went well: every file was read, and every reading written."""
        site, board = self._site, Board(self.counters)
        outputs = [*others, *self._configured_outputs(), *([board] if site.web else [])]
        for output in others:
            if isinstance(output, StreamOutput):
                output.may_close = not site.has_outputs
        metrics = Metrics(board, outputs)
        with ExitStack() as running:
            if site.web:
                app = make_app(site.web, board, metrics, outputs)
                _log.info("the live page is at %s", running.enter_context(serving(app, site.web)))
            running.enter_context(logging_faults(outputs))
            for output in outputs:
                output.start()
            running.callback(self._flush, outputs, should_stop)
            systemd.notify("READY=1")
            self._loop = Loop(self.counters, outputs, self._changed, metrics.observe)
            self._loop.run(should_stop, systemd.Watchdog().beat)
            systemd.notify("STOPPING=1")
        files = [counter.camera for counter in self.counters if not counter.camera.is_live]
        has_lost = any(output.dropped or output.fault for output in outputs)
        return not has_lost and not any(file.error for file in files)

    def close(self) -> bool:
        """Returns False, and frees nothing, if an engine is still busy with a frame."""
        if self._loop and not self._loop.join(_JOIN_S):
            return False
        self._opened.close()
        return True

    def _configured_outputs(self) -> Iterator[Output]:
        wanted = self._site.outputs
        if wanted.jsonl:
            yield JsonLinesFile(Path(wanted.jsonl), wanted.points)
        if wanted.csv:
            yield CsvFile(Path(wanted.csv))
        if wanted.video:
            yield VideoOutput(Path(wanted.video))
        if self._site.mqtt:
            yield MqttOutput(self._site.mqtt, self.counters)

    def _flush(self, outputs: list[Output], should_stop: Callable[[], bool]) -> None:
        """At the end of files this takes as long as it takes; otherwise it is in a hurry."""
        for output in outputs:
            output.finish()
        is_patient = not any(counter.camera.is_live for counter in self.counters)
        while is_patient and not should_stop() and not all(o.wait(0.1) for o in outputs):
            pass
        deadline = time.monotonic() + _FLUSH_S
        for output in outputs:
            if not output.wait(max(deadline - time.monotonic(), 0)):
                output.abandon()


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except EdgecountError as error:
        raise SiteError(f"{place}: {error}") from None
