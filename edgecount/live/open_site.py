"""All that a site's settings make: schedulers, cameras, counters and outputs."""

import logging
import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from edgecount.cameras.camera import Camera
from edgecount.cameras.sources.source import check_source, is_file
from edgecount.live.camera_counter import CameraCounter, CameraPlan
from edgecount.live.history.recorder import HistoryOutput
from edgecount.live.ledger import Key, Ledger
from edgecount.live.outputs.base import Output
from edgecount.live.outputs.events import EventsFile
from edgecount.live.outputs.lines import CsvFile, JsonLinesFile
from edgecount.live.outputs.mqtt import MqttOutput
from edgecount.live.outputs.video import VideoOutput
from edgecount.live.outputs.webhook import Webhook
from edgecount.live.reporter import Reporter
from edgecount.live.site import Site, SpaceSettings
from edgecount.live.spaces import Space, SpacePlan
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.choice.candidates import BACKENDS
from edgecount.runtime.choice.selection import graphs_for, open_backend
from edgecount.runtime.engines.loader import BuildOptions
from edgecount.runtime.errors import EdgecountError, SiteError
from edgecount.runtime.files import is_there
from edgecount.runtime.progress import Progress
from edgecount.runtime.scheduler import Scheduler

_log = logging.getLogger(__name__)


class OpenSite:
    """It shares with an `earlier` one whatever is unchanged, and disturbs nothing until `start`."""

    def __init__(self, site: Site, progress: Progress, earlier: "OpenSite | None" = None) -> None:
        self.site = site
        self.schedulers: dict[str, Scheduler] = {}
        """By the bundle's name in the site."""
        self.reporters: dict[str, Reporter] = {}
        """By the camera's name, once started."""
        self.spaces: list[Space] = []
        """Once started."""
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
        self._space_plans = [self._space_plan(space, plans) for space in site.spaces]
        with ExitStack() as on_failure:
            on_failure.callback(self.discard, earlier)
            for name, bundle in bundles.items():
                self.schedulers[name] = self._scheduler(name, bundle, plans, progress, earlier)
                if earlier:
                    _check_files(bundle, self.schedulers[name].backend.precision)
            running = earlier.reporters if earlier else {}
            self.counters: list[CameraCounter] = [
                self._counter(plan, running.get(plan.settings.name)) for plan in plans
            ]
            self._open_ledger()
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

    @property
    def _mqtt(self) -> MqttOutput | None:
        return next((each for each in self.outputs if isinstance(each, MqttOutput)), None)

    def start(self, earlier: "OpenSite | None" = None) -> None:
        """Start what is new, and take over the rest. No frame of `earlier` may be in hand."""
        self._start_spaces(earlier)
        for counter in self.counters:
            camera = counter.camera
            if counter.settings.why_too_slow:
                _log.warning("%s: %s", camera.name, counter.settings.why_too_slow)
            reporter = earlier.reporters.get(camera.name) if earlier else None
            if reporter and reporter.counter is not counter:
                reporter.configure(counter, self.ledger)
            self.reporters[camera.name] = reporter or Reporter(counter, self.ledger)
            self.reporters[camera.name].guard_view(self.site.outputs.totals)
            own_spaces = [space for space in self.spaces if camera.name in space.plan.doors]
            self.reporters[camera.name].spaces = own_spaces
            camera.configure(counter.settings, keeps_bursts=bool(counter.settings.lines))
            if not (earlier and camera in earlier.cameras):
                camera.start()
        for number, hook in enumerate(self.site.webhooks, 1):
            kept = self._outputs[Webhook, hook.url, hook.ca_file]
            assert isinstance(kept, Webhook)
            kept.follow(number, hook)
        for output in self.outputs:
            if not (earlier and output in earlier.outputs):
                output.start()
            elif isinstance(output, MqttOutput):
                output.follow(self.counters, self._space_plans)
            elif isinstance(output, HistoryOutput):
                output.limit(self.site.outputs.history_days, self.site.outputs.history_mb)
        if self.ledger:
            self.ledger.tell_of_new_lines(self._stored_lines())

    def retire(self, successor: "OpenSite") -> list[Output]:
        """Returns the outputs that `successor` has no use for, which are ready to be finished."""
        if self._mqtt and self._mqtt is not successor._mqtt:
            self._mqtt.give_way(successor._mqtt)
        return [output for output in self.outputs if output not in successor.outputs]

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

    def _space_plan(self, space: SpaceSettings, plans: list[CameraPlan]) -> SpacePlan:
        classes = {plan.settings.name: list(plan.alerts) for plan in plans}
        with _blaming(f"space '{space.name}'"):
            return SpacePlan.of(space, self.site, classes)

    def _start_spaces(self, earlier: "OpenSite | None") -> None:
        running = {space.plan.identity: space for space in earlier.spaces} if earlier else {}
        for plan in self._space_plans:
            space = running.get(plan.identity) or Space(
                plan, None if plan.has_files else self.ledger
            )
            space.configure(plan, self.cameras)
            self.spaces.append(space)

    def _open_ledger(self) -> None:
        path = Path(self.site.outputs.totals or "totals.json")
        if self.ledger and self.ledger.path != path:
            raise SiteError("outputs, totals: another file needs a restart")
        if not self.ledger and self._stored_lines():
            self.ledger = Ledger(path)

    def _stored_lines(self) -> list[Key]:
        """A video file's totals are its own."""
        return [
            (counter.settings.name, class_name, line.name)
            for counter in self.counters
            if not is_file(counter.settings.source)
            for class_name in counter.classes
            for line in counter.settings.lines
        ]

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
        columns = {
            "lines": any(camera.lines for camera in self.site.cameras),
            "spaces": bool(self.site.spaces),
            "dwell": any(zone.dwell for camera in self.site.cameras for zone in camera.zones),
        }
        files: list[tuple[Callable[..., Output], str | None, tuple[object, ...]]] = [
            (JsonLinesFile, wanted.jsonl, (wanted.points,)),
            (CsvFile, wanted.csv, (tuple(name for name in columns if columns[name]),)),
            (EventsFile, wanted.events, ()),
            (VideoOutput, wanted.video, ()),
        ]
        for kind, path, settings in files:
            # Or the video of a camera that has left would stay open.
            shown = {(c.camera.name, *c.classes) for c in self.counters if kind is VideoOutput}
            if path:
                yield (kind, path, settings, frozenset(shown)), partial(kind, Path(path), *settings)
        if self.site.history:
            # By its file alone, since a second one could not lock that.
            file = Path(os.path.realpath(self.site.history))
            limits = (wanted.history_days, wanted.history_mb)
            yield (HistoryOutput, file), partial(HistoryOutput, file, *limits)
        if mqtt := self.site.mqtt:
            plays = self.site.plays_files
            yield (mqtt, plays), partial(MqttOutput, mqtt, self.counters, self._space_plans, plays)
        for number, hook in enumerate(self.site.webhooks, 1):
            # Whatever else changes, the events that wait for a receiver stay.
            yield (Webhook, hook.url, hook.ca_file), partial(Webhook, number, hook)


def _check_files(bundle: Bundle, precision: str) -> None:
    """An engine that stays open would hide a half-copied bundle until the next start fails."""
    manifest = bundle.manifest
    bundle.checked(manifest.reference)
    for graph in (*manifest.graphs, *manifest.unmeasured_graphs):
        # A device may do without the graphs that it does not run.
        is_needed = graph.precision == precision and not graph.is_approximate
        for file in filter(None, (graph.file, graph.reference)):
            if is_needed or is_there(bundle.path / file.name):
                bundle.checked(file)


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except EdgecountError as error:
        raise SiteError(f"{place}: {error}") from None
