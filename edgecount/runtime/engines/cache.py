"""Where a bundle's engines are kept, and under which names."""

import hashlib
import os
import re
from pathlib import Path

from edgecount.runtime.backends.cuda import Gpu
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.engines.compiler import BuildSettings
from edgecount.runtime.engines.library import Library
from edgecount.runtime.manifest import Graph


class EngineCache:
    """The engines of one bundle for one TensorRT and one GPU. Others' files are left alone."""

    def __init__(self, bundle: Bundle, library: Library, gpu: Gpu) -> None:
        self._bundle = bundle
        # TensorRT times its kernels on one model of GPU; TensorRT-RTX compiles for a generation.
        self._platform = f"{library}|{gpu.compute_capability}|{'' if library.is_rtx else gpu.name}"
        self.folder = bundle.path if os.access(bundle.path, os.W_OK) else user_cache()

    @property
    def timing_cache(self) -> Path:
        return self.folder / f"{_digest(self._platform)}.timing"

    def path(self, graph: Graph, settings: BuildSettings) -> Path:
        """Where the engine built with exactly these settings belongs."""
        stem = self._stem(graph, settings.weakly_typed)
        return (
            self.folder / f"{stem}-batch{settings.max_batch}-{settings.workspace >> 20}mib.engine"
        )

    def find(self, graph: Graph, settings: BuildSettings) -> Path | None:
        """A read-only bundle may hold engines from before it was made so."""
        name = self.path(graph, settings).name
        return next(filter(Path.exists, (self.folder / name, self._bundle.path / name)), None)

    def last_settings(self, graph: Graph, weakly_typed: bool) -> BuildSettings | None:
        """The batch and workspace of the engine that was built last."""
        pattern = re.compile(rf"{self._stem(graph, weakly_typed)}-batch(\d+)-(\d+)mib\.engine")
        engines = [*self.folder.glob("*.engine"), *self._bundle.path.glob("*.engine")]
        for path in sorted(engines, key=lambda path: -path.stat().st_mtime_ns):
            if named := pattern.fullmatch(path.name):
                return BuildSettings(int(named[1]), int(named[2]) << 20, weakly_typed)
        return None

    def rejection(self, graph: Graph, weakly_typed: bool) -> Path:
        """The file that says why such an engine is not used."""
        return self.folder / f"{self._stem(graph, weakly_typed)}.rejected"

    def _stem(self, graph: Graph, weakly_typed: bool) -> str:
        kind = "weak-fp16" if weakly_typed else graph.precision
        return f"{kind}-{_digest(f'{graph.file.sha256}|{self._platform}')}"


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "edgecount"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
