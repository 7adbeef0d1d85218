"""All that a site's settings make: engines, cameras, counters and outputs."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from threading import Condition

from edgecount.cameras.camera import Camera
from edgecount.cameras.sources.source import check_source
from edgecount.live.camera_counter import CameraCounter, Plan
from edgecount.live.history.recorder import HistoryOutput
from edgecount.live.ledger import Ledger
from edgecount.live.outputs.base import Output
from edgecount.live.outputs.lines import CsvFile, JsonLinesFile
from edgecount.live.outputs.mqtt import MqttOutput
from edgecount.live.outputs.video import VideoOutput
from edgecount.live.site import Site
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.choice.selection import graphs_for, open_backend
from edgecount.runtime.errors import EdgecountError, SiteError
from edgecount.runtime.progress import Progress


class Assembly:
    """It shares with an `earlier` one whatever is unchanged. Making it disturbs nothing."""

    def __init__(
        self, site: Site, changed: Condition, progress: Progress, earlier: "Assembly | None" = None
    ) -> None:
        self.site, self._changed = site, changed
        self.backends: dict[str, Backend] = {}
        """By the bundle's name in the site."""
        self._backends: dict[Hashable, Backend] = {}
        self._outputs: dict[Hashable, Output] = {}
        self.ledger: Ledger | None = earlier.ledger if earlier else None
        used = dict.fromkeys(map(site.bundle_of, site.cameras))
        bundles = {name: Bundle.open(site.bundles[name].path) for name in used}
        plans = []
        for camera in site.cameras:
            with _blaming(f"camera '{camera.name}'"):
                check_source(camera)
                plans.append(Plan.of(camera, bundles[site.bundle_of(camera)]))
        with ExitStack() as on_failure:
            on_failure.callback(self.discard, earlier)
            for name, bundle in bundles.items():
                self.backends[name] = self._backend(name, bundle, plans, progress, earlier)
            self._open_ledger()
            before = (
                {counter.camera.name: counter for counter in earlier.counters} if earlier else {}
            )
            self.counters: list[CameraCounter] = [
                self._counter(plan, before.get(plan.settings.name)) for plan in plans
            ]
            for key, make in self._wanted_outputs():
                self._outputs[key] = (earlier._outputs.get(key) if earlier else None) or make()
            on_failure.pop_all()

    @property
    def cameras(self) -> list[Camera]:
        return [counter.camera for counter in self.counters]

    @property
    def outputs(self) -> list[Output]:
        return [*self._outputs.values(), *([self.ledger] if self.ledger else [])]

    def close_backends(self, staying: "Assembly | None") -> None:
        """All but those that it shares."""
        for backend in self._backends.values():
            if not (staying and backend in staying._backends.values()):
                backend.close()

    def discard(self, staying: "Assembly | None") -> None:
        """Let go of one that was never started."""
        self.close_backends(staying)
        for output in self.outputs:
            if not (staying and output in staying.outputs):
                output.discard()

    def _backend(
        self,
        name: str,
        bundle: Bundle,
        plans: list[Plan],
        progress: Progress,
        earlier: "Assembly | None",
    ) -> Backend:
        wanted = self.site.bundles[name]
        pipelines = [plan.pipeline for plan in plans if plan.bundle is bundle]
        usable = graphs_for(bundle, pipelines, wanted.precision)
        key = (name, wanted, bundle.identifier, len(usable.manifest.graphs))
        running = earlier._backends.get(key) if earlier else None
        self._backends[key] = running or open_backend(
            usable, wanted.backend, wanted.precision, progress
        )
        return self._backends[key]

    def _open_ledger(self) -> None:
        path = Path(self.site.outputs.totals or "totals.json")
        if self.ledger and self.ledger.path != path:
            raise SiteError("outputs, totals: another file needs a restart")
        if not self.ledger and any(camera.lines for camera in self.site.cameras):
            self.ledger = Ledger(path)

    def _counter(self, plan: Plan, before: CameraCounter | None) -> CameraCounter:
        settings = plan.settings
        backend = self.backends[self.site.bundle_of(settings)]
        if before and before.settings == settings and before.backend is backend:
            return before
        is_connected = before and before.settings.connection == settings.connection
        camera = before.camera if before and is_connected else Camera(settings, self._changed)
        return CameraCounter(camera, plan, backend, self.ledger)

    def _wanted_outputs(self) -> Iterator[tuple[Hashable, Callable[[], Output]]]:
        """Each with all that it is made from."""
        wanted, has_lines = self.site.outputs, any(camera.lines for camera in self.site.cameras)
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
