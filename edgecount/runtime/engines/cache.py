"""Where a bundle's engines are kept, and under which names."""

import re
from contextlib import AbstractContextManager
from itertools import product
from pathlib import Path

from edgecount.runtime.backends.cuda import Gpu
from edgecount.runtime.bundle import Bundle, short_digest
from edgecount.runtime.engines.compiler import BuildSettings
from edgecount.runtime.engines.library import Library
from edgecount.runtime.files import is_there, write_atomically, writing_alone
from edgecount.runtime.manifest import Graph


class EngineCache:
    """The engines of one bundle for one TensorRT and one GPU. Others' files are left alone."""

    def __init__(self, bundle: Bundle, library: Library, gpu: Gpu) -> None:
        self._bundle = bundle
        # TensorRT times its kernels on one model of GPU; TensorRT-RTX compiles for a generation.
        self._platform = f"{library}|{gpu.compute_capability}|{'' if library.is_rtx else gpu.name}"
        self.folder = bundle.cache_folder

    @property
    def timing_cache(self) -> Path:
        return self.folder / f"{short_digest(self._platform)}.timing"

    def locked(self) -> AbstractContextManager[None]:
        """For building. Raises `OSError` if nothing can be stored."""
        return writing_alone(self.folder / "engines.lock")

    def path(self, graph: Graph, settings: BuildSettings) -> Path:
        """Where the engine built with exactly these settings belongs."""
        stem = self._stem(graph, settings.weakly_typed)
        return (
            self.folder / f"{stem}-batch{settings.max_batch}-{settings.workspace >> 20}mib.engine"
        )

    def find(self, graph: Graph, settings: BuildSettings) -> Path | None:
        """A read-only bundle may hold engines from before it was made so."""
        name = self.path(graph, settings).name
        return next(filter(is_there, (self.folder / name, self._bundle.path / name)), None)

    def last_settings(self, graph: Graph, weakly_typed: bool) -> BuildSettings | None:
        """Those of its last engine, else of an exact graph's: they may be what fits into memory."""
        engines = [*self.folder.glob("*.engine"), *self._bundle.path.glob("*.engine")]
        engines.sort(key=lambda path: -path.stat().st_mtime_ns)
        exact = self._bundle.exact().manifest.graphs
        others = "|".join(self._stem(other, weak) for other in exact for weak in (False, True))
        for stems, path in product((self._stem(graph, weakly_typed), others), engines):
            if named := re.fullmatch(rf"(?:{stems})-batch(\d+)-(\d+)mib\.engine", path.name):
                return BuildSettings(int(named[1]), int(named[2]) << 20)
        return None

    def rejection(self, graph: Graph, weakly_typed: bool) -> str | None:
        """Why such an engine is not used, if one has failed its check."""
        path = self._rejection_path(graph, weakly_typed)
        return path.read_text(encoding="utf-8") if is_there(path) else None

    def reject(self, graph: Graph, settings: BuildSettings, reason: str) -> None:
        path = self._rejection_path(graph, settings.weakly_typed)
        write_atomically(path, reason.encode(errors="replace"))
        self.path(graph, settings).unlink(missing_ok=True)

    def store(self, graph: Graph, settings: BuildSettings, plan: bytes) -> None:
        write_atomically(self.path(graph, settings), plan)
        self._rejection_path(graph, settings.weakly_typed).unlink(missing_ok=True)

    def _rejection_path(self, graph: Graph, weakly_typed: bool) -> Path:
        # A plain STEM.rejected, from 0.2.1, may be about a mere lack of memory and does not count.
        return self.folder / f"{self._stem(graph, weakly_typed)}.check.rejected"

    def _stem(self, graph: Graph, weakly_typed: bool) -> str:
        kind = "weak-fp16" if weakly_typed else graph.precision
        return f"{kind}-{short_digest(f'{graph.file.sha256}|{self._platform}')}"
