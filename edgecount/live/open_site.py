"""All that a site's settings make: schedulers, cameras, counters and outputs."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from edgecount.cameras.camera import Camera
from edgecount.cameras.sources.source import check_source
from edgecount.live.camera_counter import CameraCounter, CameraPlan
from edgecount.live.history.recorder import HistoryOutput
from edgecount.live.ledger import Ledger
from edgecount.live.outputs.base import Output
from edgecount.live.outputs.lines import CsvFile, JsonLinesFile
from edgecount.live.outputs.mqtt import MqttOutput
from edgecount.live.outputs.video import VideoOutput
from edgecount.live.reporter import Reporter
from edgecount.live.site import Site
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.choice.candidates import BACKENDS
from edgecount.runtime.choice.selection import graphs_for, open_backend
from edgecount.runtime.engines.loader import BuildOptions
from edgecount.runtime.errors import EdgecountError, SiteError
from edgecount.runtime.progress import Progress
from edgecount.runtime.scheduler import Scheduler


class OpenSite:
    """It shares with an `earlier` one whatever is unchanged, and disturbs nothing until `start`."""

    def __init__(self, site: Site, progress: Progress, earlier: "OpenSite | None" = None) -> None:
        self.site = site
        self.schedulers: dict[str, Scheduler] = {}
        """By the bundle's name in the site."""
        self.reporters: dict[str, Reporter] = {}
        """By the camera's name, once started."""
        self.ledger: Ledger | None = earlier.ledger if earlier else None
        self._schedulers_by_origin: dict[Hashable, Scheduler] = {}
        self._outputs: dict[Hashable, Output] = {}
        used = dict.fromkeys(map(site.bundle_of, site.cameras))
        bundles = {name: Bundle.open(site.bundles[name].path) for name in used}
        plans = []
        for camera in site.cameras:
            with _blaming(f"camera '{camera.name}'"):
                check_source(camera)
                plans.append(CameraPlan.of(camera, bundles[site.bundle_of(camera)]))
        with ExitStack() as on_failure:
            on_failure.callback(self.discard, earlier)
            for name, bundle in bundles.items():
                self.schedulers[name] = self._scheduler(name, bundle, plans, progress, earlier)
            self._open_ledger()
            running = earlier.reporters if earlier else {}
            self.counters: list[CameraCounter] = [
                self._counter(plan, running.get(plan.settings.name)) for plan in plans
            ]
            for key, make in self._wanted_outputs():
                self._outputs[key] = (earlier._outputs.get(key) if earlier else None) or make()
            on_failure.pop_all()

    @property
    def cameras(self) -> list[Camera]:
        return [counter.camera for counter in self.counters]

    @property
    def outputs(self) -> list[Output]:
        outputs = list(self._outputs.values())
        return [*outputs, self.ledger] if self.ledger else outputs

    @property
    def uses_gpu(self) -> bool:
        backends = (scheduler.backend for scheduler in self.schedulers.values())
        return any(BACKENDS[backend.name].target == "gpu" for backend in backends)

    def start(self, earlier: "OpenSite | None" = None) -> None:
        """Start what is new, and take over the rest. No frame of `earlier` may be in hand."""
        for counter in self.counters:
            camera = counter.camera
            reporter = earlier.reporters.get(camera.name) if earlier else None
            if reporter and reporter.counter is not counter:
                reporter.configure(counter, self.ledger)
            self.reporters[camera.name] = reporter or Reporter(counter, self.ledger)
            camera.configure(counter.settings, keeps_bursts=bool(counter.settings.lines))
            if not (earlier and camera in earlier.cameras):
                camera.start()
        for output in self.outputs:
            if not (earlier and output in earlier.outputs):
                output.start()
            elif isinstance(output, MqttOutput):
                output.follow(self.counters)

    def close_schedulers(self, staying: "OpenSite | None") -> None:
        """All but those that it shares."""
        for scheduler in self.schedulers.values():
            if not (staying and scheduler in staying.schedulers.values()):
                scheduler.close()

    def discard(self, staying: "OpenSite | None") -> None:
        """Let go of one that was never started."""
        self.close_schedulers(staying)
        for output in self.outputs:
            if not (staying and output in staying.outputs):
                output.discard()

    def _scheduler(
        self,
        name: str,
        bundle: Bundle,
        plans: list[CameraPlan],
        progress: Progress,
        earlier: "OpenSite | None",
    ) -> Scheduler:
        wanted = self.site.bundles[name]
        pipelines = [plan.pipeline for plan in plans if plan.bundle is bundle]
        usable = graphs_for(bundle, pipelines, wanted.precision)
        origin = (name, wanted, bundle.identifier, len(usable.manifest.graphs))
        scheduler = earlier._schedulers_by_origin.get(origin) if earlier else None
        if scheduler is None:
            options = BuildOptions(is_gpu_busy=bool(earlier and earlier.uses_gpu))
            backend = open_backend(usable, wanted.backend, wanted.precision, progress, options)
            scheduler = Scheduler(backend)
        self._schedulers_by_origin[origin] = scheduler
        return scheduler

    def _open_ledger(self) -> None:
        path = Path(self.site.outputs.totals or "totals.json")
        if self.ledger and self.ledger.path != path:
            raise SiteError("outputs, totals: another file needs a restart")
        if not self.ledger and any(camera.lines for camera in self.site.cameras):
            self.ledger = Ledger(path)

    def _counter(self, plan: CameraPlan, running: Reporter | None) -> CameraCounter:
        settings = plan.settings
        scheduler = self.schedulers[self.site.bundle_of(settings)]
        before = running.counter if running else None
        if before and before.settings == settings and before.scheduler is scheduler:
            return before
        if before and before.settings.connection == settings.connection:
            return CameraCounter(before.camera, plan, scheduler)
        return CameraCounter(Camera(settings), plan, scheduler)

    def _wanted_outputs(self) -> Iterator[tuple[Hashable, Callable[[], Output]]]:
        """Each with all that it is made from."""
        wanted = self.site.outputs
        has_lines = any(camera.lines for camera in self.site.cameras)
        files: list[tuple[Callable[..., Output], str | None, tuple[object, ...]]] = [
            (JsonLinesFile, wanted.jsonl, (wanted.points,)),
            (CsvFile, wanted.csv, (has_lines,)),
            (VideoOutput, wanted.video, ()),
            (HistoryOutput, wanted.history, (wanted.history_days, wanted.history_mb)),
        ]
        for kind, path, settings in files:
            # Or the video of a camera that has left would stay open.
            shown = {(c.camera.name, *c.classes) for c in self.counters if kind is VideoOutput}
            if path:
                yield (kind, path, settings, frozenset(shown)), partial(kind, Path(path), *settings)
        if mqtt := self.site.mqtt:
            yield mqtt, partial(MqttOutput, mqtt, self.counters)


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except EdgecountError as error:
        raise SiteError(f"{place}: {error}") from None
