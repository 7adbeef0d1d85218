"""The runtime's public face: open a bundle, count pictures."""

import logging
import os
import threading
from dataclasses import dataclass

from edgecount.runtime.bundle import Bundle
from edgecount.runtime.errors import BackendError
from edgecount.runtime.families.base import MAY_BE_LOW, Found, Overrides
from edgecount.runtime.images import Picture, read_pixels, size_of
from edgecount.runtime.progress import SILENT, Progress
from edgecount.runtime.selection import graphs_for, open_backend

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Result(Found):
    """One class in one picture. It owns its arrays."""

    class_name: str
    width: int
    height: int
    """Of the upright picture, in pixels."""


class Counter:
    """Counts with one bundle on one backend. Threads may share it; they take turns.

    `backend` is "tensorrt", "onnxruntime-cuda" or "onnxruntime-cpu", and `precision` "fp32", "fp16"
    or "int8"; by default the best that works is taken. `threshold` (a score between 0 and 1),
    `max_side` (pixels) and `scale` (a factor on the picture's size) override a CLTR bundle's own.
    """

    def __init__(
        self,
        bundle: str | os.PathLike[str] | Bundle,
        *,
        backend: str | None = None,
        precision: str | None = None,
        threshold: float | None = None,
        max_side: int | None = None,
        scale: float | None = None,
        progress: Progress = SILENT,
    ) -> None:
        self.bundle = bundle if isinstance(bundle, Bundle) else Bundle.open(bundle)
        pipeline = self.bundle.manifest.pipeline.adjusted(Overrides(threshold, max_side, scale))
        usable = graphs_for(self.bundle, [pipeline], precision)
        self._backend = open_backend(usable, backend, precision, progress)
        self._pipeline = pipeline.with_tiling(self._backend.shortcuts.tiling)
        self._turn = threading.Lock()
        self._closed = False

    @property
    def classes(self) -> list[str]:
        return self.bundle.classes

    @property
    def backend(self) -> str:
        return self._backend.name

    @property
    def precision(self) -> str:
        return self._backend.precision

    @property
    def shortcuts(self) -> str:
        """How it does less work, in words; empty unless exported with `--max-drift`."""
        return str(self._backend.shortcuts)

    @property
    def device(self) -> str:
        return self._backend.device

    def count(self, picture: Picture, class_name: str | None = None) -> Result:
        """Count in a file, a Pillow image or a uint8 RGB array (height, width, 3).

        `class_name` may be left out if the bundle has one class.
        """
        name, embedding = self.bundle.find_class(class_name)
        image = read_pixels(picture)
        with self._turn:
            if self._closed:
                raise BackendError("this Counter is closed")
            found = self._pipeline.count(image, self._backend.for_class(embedding))
        found = found.scaled(self.bundle.count_scale(name))
        if found.may_be_low:
            _log.warning(MAY_BE_LOW)
        width, height = size_of(image)
        return Result(**vars(found), class_name=name, width=width, height=height)

    def __str__(self) -> str:
        return str(self._backend)

    def close(self) -> None:
        with self._turn:
            self._closed = True
            self._backend.close()

    def __enter__(self) -> "Counter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
