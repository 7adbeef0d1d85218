"""Getting a checked engine: from the cache or the compiler, and the next kind if one is wrong."""

import logging
import os
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from filelock import FileLock

from edgecount.runtime.backends.cuda import Gpu, find_gpu
from edgecount.runtime.backends.tensorrt import TensorRtBackend
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.engines.cache import EngineCache
from edgecount.runtime.engines.compiler import DEFAULT_WORKSPACE, BuildSettings, compile_engine
from edgecount.runtime.engines.library import Library, find_rtx, find_tensorrt, tensorrt_errors
from edgecount.runtime.errors import BackendError, ParityError, UsageError
from edgecount.runtime.files import write_atomically
from edgecount.runtime.manifest import Graph
from edgecount.runtime.parity import Differences, self_check
from edgecount.runtime.progress import SILENT, Progress

_JETSON_CAPABILITIES = ((8, 7), (11, 0))
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EngineRequest:
    """What is left as None is up to the cache, or else takes its default."""

    precision: str | None = None
    max_batch: int | None = None
    workspace: int | None = None
    retry_rejected: bool = False
    graph: Graph | None = None
    """This very graph, whatever the precision."""


@dataclass(frozen=True)
class Kind:
    precision: str
    graph: Graph
    weakly_typed: bool = False

    def __str__(self) -> str:
        name = f"{'weakly typed ' if self.weakly_typed else ''}{self.precision.upper()} engine"
        return f"{name} with {self.graph.shortcuts}" if self.graph.shortcuts else name


@dataclass(frozen=True)
class CheckedEngine:
    backend: TensorRtBackend
    kind: Kind
    path: Path
    parity: Differences


def probe() -> str:
    """The GPU's name; raises if engines cannot run here."""
    library, gpu = find_tensorrt(), find_gpu()
    library.polygraphy()
    return gpu.name


class EngineSupply:
    def __init__(self, bundle: Bundle, request: EngineRequest, progress: Progress = SILENT) -> None:
        self._bundle, self._request, self._progress = bundle, request, progress
        self._library = find_tensorrt()
        self._gpu = find_gpu()
        self._cache = EngineCache(bundle, self._library, self._gpu)
        self._kinds = _kinds(bundle, self._library, request)

    def open(self) -> CheckedEngine:
        """The first kind of engine that compiles and passes its check. The caller closes it."""
        missed = []
        for kind, following in pairwise(self._kinds):
            try:
                engine = self._open(kind)
                break
            except (BackendError, ParityError) as error:
                _log.warning("%s; falling back to the %s", error, following)
                if isinstance(error, BackendError):
                    missed.append(f"the {kind}")
        else:
            engine = self._open(self._kinds[-1])
        engine.backend.stands_in_for = tuple(missed)
        return engine

    def _open(self, kind: Kind) -> CheckedEngine:
        request = self._request
        chosen = bool(request.max_batch or request.workspace)
        settings = _settings(self._bundle, request, kind)
        if not chosen:
            settings = self._settings_in_force(kind) or settings
        if (tried := self._cache.find(kind.graph, settings)) and (
            engine := self._load_cached(kind, tried)
        ):
            if chosen and tried.parent == self._cache.folder:
                # Asked for by its settings, it becomes the one that plain runs use.
                os.utime(tried)
            return engine
        self._cache.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self._cache.folder / "engines.lock"):
            # Another process may have built it while this one waited.
            built = None if tried else self._cache.find(kind.graph, settings)
            return (built and self._load_cached(kind, built)) or self._build(kind, settings)

    def _settings_in_force(self, kind: Kind) -> BuildSettings | None:
        """Those of its last engine, else of another kind's: they may be what fits into memory."""
        for other in (kind, *self._kinds):
            if last := self._cache.last_settings(other.graph, other.weakly_typed):
                return replace(last, weakly_typed=kind.weakly_typed)
        return None

    def _build(self, kind: Kind, settings: BuildSettings) -> CheckedEngine:
        path = self._cache.path(kind.graph, settings)
        rejection = self._cache.rejection(kind.graph, kind.weakly_typed)
        if rejection is not None and not self._request.retry_rejected:
            raise ParityError(f"{rejection} ('edgecount build' tries again)")
        try:
            plan = _compile(
                self._bundle, self._library, kind, settings, self._cache, self._progress
            )
            engine = self._check(kind, path, plan)
        except ParityError as error:
            reason = f"{self._bundle.path}: the {kind} is rejected: it {error}"
            self._cache.reject(kind.graph, kind.weakly_typed, reason)
            path.unlink(missing_ok=True)
            raise ParityError(reason) from error
        except BackendError as error:
            # Not remembered, since the cause may pass, as a lack of memory does.
            raise type(error)(f"{self._bundle.path}: the {kind} failed: {error}") from error
        try:
            self._cache.store(kind.graph, settings, plan)
        except BaseException:
            engine.backend.close()
            raise
        return engine

    def _load_cached(self, kind: Kind, path: Path) -> CheckedEngine | None:
        try:
            return self._check(kind, path, path.read_bytes())
        except (BackendError, ParityError) as error:
            _log.warning("%s: not used (%s)", path, error)
            return None

    def _check(self, kind: Kind, path: Path, plan: bytes) -> CheckedEngine:
        reference = self._bundle.reference(kind.graph)
        logger = self._library.polygraphy().get_trt_logger()
        with tensorrt_errors(BackendError), ExitStack() as on_failure:
            backend = TensorRtBackend(
                self._library.trt, logger, plan, kind.precision, self._gpu.name
            )
            on_failure.callback(backend.close)
            parity = self_check(backend, self._bundle.manifest.pipeline, reference)
            on_failure.pop_all()
        return CheckedEngine(backend, kind, path, parity)


def compile_for(
    bundle: Bundle, capability: tuple[int, int], request: EngineRequest, progress: Progress = SILENT
) -> Path:
    """Compile with TensorRT-RTX, which needs no GPU. The engine is checked where it first runs."""
    if capability in _JETSON_CAPABILITIES:
        raise UsageError(
            "an engine for a Jetson must be built on the device: copy the bundle there and run "
            "'edgecount build' without --compute-capability"
        )
    library = find_rtx()
    kind = _kinds(bundle, library, request)[0]
    settings = _settings(bundle, request, kind, capability)
    cache = EngineCache(bundle, library, Gpu("", capability))
    path = cache.path(kind.graph, settings)
    write_atomically(path, _compile(bundle, library, kind, settings, cache, progress))
    return path


def _kinds(bundle: Bundle, library: Library, request: EngineRequest) -> list[Kind]:
    """The kinds of engine to try, best first."""
    if request.graph:
        return [Kind(request.graph.precision, request.graph)]
    precision = request.precision
    wanted = [precision] if precision else [p for p in ("fp16", "fp32") if p in bundle.precisions]
    kinds = []
    for name in wanted:
        kinds.append(Kind(name, bundle.graph(name, "gpu")))
        if name == "fp16" and library.has_weak_typing and "fp32" in bundle.precisions:
            kinds.append(Kind(name, bundle.graph("fp32", "gpu"), weakly_typed=True))
    return kinds


def _settings(
    bundle: Bundle, request: EngineRequest, kind: Kind, capability: tuple[int, int] | None = None
) -> BuildSettings:
    return BuildSettings(
        request.max_batch or bundle.manifest.max_batch,
        request.workspace or DEFAULT_WORKSPACE,
        kind.weakly_typed,
        capability,
    )


def _compile(
    bundle: Bundle,
    library: Library,
    kind: Kind,
    settings: BuildSettings,
    cache: EngineCache,
    progress: Progress,
) -> bytes:
    graph = bundle.checked(kind.graph.file)
    _log.info("building the %s with %s; on a Jetson this can take minutes", kind, library)
    with progress.bar(f"Building the {kind}") as bar:
        return compile_engine(library, graph, settings, cache.timing_cache, bar)
