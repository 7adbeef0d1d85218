"""Getting a checked engine for a graph, from the cache or from the compiler."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from edgecount.runtime.backends.cuda import Gpu, find_gpu
from edgecount.runtime.backends.tensorrt import TensorRtBackend
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.parity import Differences, self_check
from edgecount.runtime.engines.cache import EngineCache
from edgecount.runtime.engines.compiler import DEFAULT_WORKSPACE, BuildSettings, compile_engine
from edgecount.runtime.engines.library import Library, find_rtx, find_tensorrt, tensorrt_errors
from edgecount.runtime.errors import BackendError, ParityError, UsageError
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
    library, gpu = find_tensorrt(), find_gpu()
    cache, name = EngineCache(bundle, library, gpu), engine_name(graph, weakly_typed)
    is_chosen = bool(options.max_batch or options.workspace)
    settings = (not is_chosen and cache.last_settings(graph, weakly_typed)) or options.settings(
        bundle
    )
    settings = replace(settings, weakly_typed=weakly_typed)

    def checked(path: Path, plan: bytes) -> CheckedEngine:
        logger = library.polygraphy().get_trt_logger()
        precision = "fp16" if weakly_typed else graph.precision
        with tensorrt_errors(BackendError), ExitStack() as on_failure:
            engine = CheckedEngine(library.trt, logger, plan, precision, gpu.name)
            on_failure.callback(engine.close)
            engine.label, engine.path, engine.shortcuts = name, path, graph.shortcuts
            engine.parity = self_check(engine, bundle, graph)
            on_failure.pop_all()
        return engine

    def cached(path: Path | None) -> CheckedEngine | None:
        try:
            return checked(path, path.read_bytes()) if path else None
        except (BackendError, ParityError) as error:
            _log.warning("%s: not used (%s)", path, error)
            return None

    if engine := cached(tried := cache.find(graph, settings)):
        if is_chosen and engine.path.parent == cache.folder:
            # Asked for by its settings, it becomes the one that plain runs use.
            os.utime(engine.path)
        return engine
    cache.folder.mkdir(parents=True, exist_ok=True)
    with FileLock(cache.folder / "engines.lock"), ExitStack() as on_failure:
        # Another process may have built it while this one waited.
        if not tried and (engine := cached(cache.find(graph, settings))):
            return engine
        if (rejection := cache.rejection(graph, weakly_typed)) and not options.retry_rejected:
            raise ParityError(f"{rejection} ('edgecount build' tries again)")
        path = cache.path(graph, settings)
        try:
            plan = _compile(bundle, library, graph, settings, cache, progress)
            engine = on_failure.enter_context(checked(path, plan))
        except ParityError as error:
            cache.reject(graph, weakly_typed, f"{bundle.path}: {name} is rejected: it {error}")
            path.unlink(missing_ok=True)
            raise ParityError(cache.rejection(graph, weakly_typed)) from error
        except BackendError as error:
            # Not remembered, since the cause may pass, as a lack of memory does.
            raise type(error)(f"{bundle.path}: {name} failed: {error}") from error
        cache.store(graph, settings, plan)
        on_failure.pop_all()
    return engine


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
        write_atomically(path, _compile(bundle, library, graph, settings, cache, progress))
        yield path


def _compile(
    bundle: Bundle,
    library: Library,
    graph: Graph,
    settings: BuildSettings,
    cache: EngineCache,
    progress: Progress,
) -> bytes:
    path, name = bundle.checked(graph.file), engine_name(graph, settings.weakly_typed)
    _log.info("building %s with %s; on a Jetson this can take minutes", name, library)
    lengths = bundle.manifest.pipeline.free_axes
    with progress.bar(f"Building {name}") as bar:
        return compile_engine(library, path, settings, lengths, cache.timing_cache, bar)
