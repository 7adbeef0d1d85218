"""Getting a checked engine for a graph, from the cache or from the compiler."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from edgecount.runtime.backends.cuda import Gpu, find_gpu, on_first_gpu
from edgecount.runtime.backends.tensorrt import TensorRtBackend
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.camera_check import camera_check
from edgecount.runtime.checks.parity import Differences, self_check
from edgecount.runtime.engines.cache import EngineCache
from edgecount.runtime.engines.compiler import DEFAULT_WORKSPACE, BuildSettings, compile_engine
from edgecount.runtime.engines.library import Library, find_rtx, find_tensorrt
from edgecount.runtime.errors import BackendError, BundleError, ParityError, UsageError, first_line
from edgecount.runtime.files import write_atomically
from edgecount.runtime.manifest import Graph
from edgecount.runtime.progress import SILENT, Progress

_JETSON_CAPABILITIES = ((8, 7), (11, 0))
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BuildOptions:
    """With neither of the first two given, those of the last engine stay in force."""

    max_batch: int | None = None
    workspace: int | None = None
    retry_rejected: bool = False
    must_store: bool = False
    """By default an engine that cannot be stored counts all the same."""
    is_gpu_busy: bool = False
    """TensorRT would then choose its kernels by disturbed timings, which must not be kept."""

    def settings(self, bundle: Bundle) -> BuildSettings:
        batch = self.max_batch or bundle.manifest.max_batch
        return BuildSettings(batch, self.workspace or DEFAULT_WORKSPACE)


DEFAULT_OPTIONS = BuildOptions()


class CheckedEngine(TensorRtBackend):
    label: str
    path: Path
    parity: Differences


def probe() -> str:
    """The GPU's name; raises if engines cannot run here."""
    library, gpu = find_tensorrt(), find_gpu()
    library.polygraphy()
    return gpu.name


def engine_name(graph: Graph, weakly_typed: bool = False) -> str:
    kind = "weakly typed FP16" if weakly_typed else graph.precision.upper()
    return f"the {kind} engine" + (f" with {graph.shortcuts}" if graph.shortcuts else "")


def open_engine(
    bundle: Bundle, graph: Graph, weakly_typed: bool, options: BuildOptions, progress: Progress
) -> CheckedEngine:
    return _Loader(bundle, graph, weakly_typed, options).open(progress)


class _Loader:
    def __init__(
        self, bundle: Bundle, graph: Graph, weakly_typed: bool, options: BuildOptions
    ) -> None:
        self._bundle = bundle
        self._graph = graph
        self._options = options
        self._name = engine_name(graph, weakly_typed)
        self._library = find_tensorrt()
        self._gpu = find_gpu()
        self._cache = EngineCache(bundle, self._library, self._gpu)
        self._is_chosen = bool(options.max_batch or options.workspace)
        last = None if self._is_chosen else self._cache.last_settings(graph, weakly_typed)
        self._settings = replace(last or options.settings(bundle), weakly_typed=weakly_typed)

    def open(self, progress: Progress) -> CheckedEngine:
        found = self._cache.find(self._graph, self._settings)
        engine = self._cached(found)
        if engine:
            if self._is_chosen and engine.path.parent == self._cache.folder:
                # Asked for by its settings, it becomes the one that plain runs use.
                os.utime(engine.path)
            return engine
        if self._options.is_gpu_busy:
            _log.warning(
                "%s: %s is built while the GPU counts, so it may be slower and is not stored; "
                "run 'edgecount build' on an idle GPU, or restart",
                self._bundle.path,
                self._name,
            )
            return self._built(False, progress)
        with ExitStack() as lock:
            can_store = False
            with self._storing():
                lock.enter_context(self._cache.locked())
                can_store = True
            if not found:
                # Another process may have built it while this one waited.
                engine = self._cached(self._cache.find(self._graph, self._settings))
            return engine or self._built(can_store, progress)

    def _cached(self, path: Path | None) -> CheckedEngine | None:
        try:
            return self._checked(path, path.read_bytes()) if path else None
        except (BackendError, ParityError, OSError) as error:
            _log.warning("%s: not used (%s)", path, first_line(error))
            return None

    def _built(self, can_store: bool, progress: Progress) -> CheckedEngine:
        rejection = self._cache.rejection(self._graph, self._settings.weakly_typed)
        if rejection and not self._options.retry_rejected:
            raise ParityError(f"{rejection} ('edgecount build' tries again)")
        timings = self._cache.timing_cache if can_store else None
        try:
            with on_first_gpu():
                plan = _compile(
                    self._bundle, self._library, self._graph, self._settings, timings, progress
                )
            engine = self._checked(self._cache.path(self._graph, self._settings), plan)
        except ParityError as error:
            rejection = f"{self._bundle.path}: {self._name} is rejected: it {error}"
            if can_store:
                with self._storing():
                    self._cache.reject(self._graph, self._settings, rejection)
            raise ParityError(rejection) from error
        except BackendError as error:
            # Not remembered, since the cause may pass, as a lack of memory does.
            raise type(error)(f"{self._bundle.path}: {self._name} failed: {error}") from error
        if can_store:
            with ExitStack() as on_failure:
                on_failure.callback(engine.close)
                with self._storing():
                    self._cache.store(self._graph, self._settings, plan)
                on_failure.pop_all()
        return engine

    def _checked(self, path: Path, plan: bytes) -> CheckedEngine:
        library = self._library
        logger = library.polygraphy().get_trt_logger()
        precision = "fp16" if self._settings.weakly_typed else self._graph.precision
        engine = CheckedEngine(
            library.trt, logger, plan, precision, self._gpu.name, library.may_capture
        )
        with ExitStack() as on_failure:
            on_failure.callback(engine.close)
            engine.label = self._name
            engine.path = path
            engine.shortcuts = self._graph.shortcuts
            engine.parity = self_check(engine, self._bundle, self._graph)
            camera_check(engine, self._bundle, self._graph)
            on_failure.pop_all()
        return engine

    @contextmanager
    def _storing(self) -> Iterator[None]:
        """A service without a home, or on a full disk, still counts."""
        try:
            yield
        except OSError as error:
            problem = f"{self._cache.folder}: {first_line(error)}, so {self._name}"
            advice = self._bundle.storage_advice
            if self._options.must_store:
                raise BundleError(f"{problem} cannot be stored; {advice}") from error
            _log.warning("%s is not stored, and is built at every start; %s", problem, advice)


def cross_compile(
    bundle: Bundle,
    capability: tuple[int, int],
    precision: str | None,
    options: BuildOptions,
    progress: Progress = SILENT,
) -> Iterator[Path]:
    """With TensorRT-RTX, which needs no GPU. Without a precision, the approximate graphs too."""
    if capability in _JETSON_CAPABILITIES:
        raise UsageError(
            "an engine for a Jetson must be built on the device: copy the bundle there and run "
            "'edgecount build' without --compute-capability"
        )
    library = find_rtx()
    cache = EngineCache(bundle, library, Gpu("", capability))
    settings = replace(options.settings(bundle), compute_capability=capability)
    best = bundle.graph(precision or ("fp16" if "fp16" in bundle.precisions else "fp32"), "gpu")
    # Graphs that differ only in their tiling share an engine.
    others = [] if precision else bundle.approximate_graphs("gpu")
    for graph in {graph.file: graph for graph in (*others, best)}.values():
        path = cache.path(graph, settings)
        write_atomically(path, _compile(bundle, library, graph, settings, None, progress))
        yield path


def _compile(
    bundle: Bundle,
    library: Library,
    graph: Graph,
    settings: BuildSettings,
    timing_cache: Path | None,
    progress: Progress,
) -> bytes:
    path = bundle.checked(graph.file)
    name = engine_name(graph, settings.weakly_typed)
    _log.info("building %s with %s; on a Jetson this can take minutes", name, library)
    lengths = bundle.manifest.pipeline.free_axes
    with progress.bar(f"Building {name}") as bar:
        return compile_engine(library, path, settings, lengths, timing_cache, bar)
