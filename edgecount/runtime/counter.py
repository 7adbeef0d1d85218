"""The runtime's public face: open a bundle, count pictures."""

import ctypes
import logging
import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait

import numpy as np

from edgecount.runtime.bundle import Bundle
from edgecount.runtime.choice.selection import graphs_for, open_backend
from edgecount.runtime.errors import BackendError, PictureError
from edgecount.runtime.families.base import Overrides, Pipeline, Tiles
from edgecount.runtime.images import Picture, is_picture, read_pixels
from edgecount.runtime.predictor import Predictor
from edgecount.runtime.progress import SILENT, Progress
from edgecount.runtime.results import MAY_BE_LOW, Result

_log = logging.getLogger(__name__)


class Counter:
    """Counts with one bundle on one backend. Threads may share it, but processes may not.

    `backend` is "tensorrt", "onnxruntime-cuda" or "onnxruntime-cpu", and `precision` "fp32", "fp16"
    or "int8"; by default the best that works is taken. `threshold` (a score between 0 and 1),
    `max_side` (pixels) and `scale` (a factor on the picture's size) override the bundle's own.

    A picture is a path, a file's bytes, an open file, a Pillow image, or a uint8 array of shape
    (height, width) or (height, width, 3 or 4). `bgr` says that an array has OpenCV's order.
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
        self._predictor = Predictor(pipeline, self.bundle.manifest.classes, self._backend)
        self._turn = threading.Lock()
        self._refusal: str | None = None
        _OPEN.add(self)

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

    def count(
        self, picture: Picture, class_name: str | None = None, *, bgr: bool = False
    ) -> Result:
        """`class_name` may be left out if the bundle has one class."""
        name = self.bundle.find_class(class_name).name
        (result,) = self.results(self.prepare(picture, bgr), [name])
        return result

    def count_all(self, picture: Picture, *, bgr: bool = False) -> dict[str, Result]:
        """Every class of the bundle, by its name."""
        return self._by_name(self.prepare(picture, bgr))

    def count_many(
        self, pictures: Iterable[Picture], *, bgr: bool = False
    ) -> Iterator[dict[str, Result]]:
        """`count_all` for each, in order. The next picture is read while one is counted."""
        if is_picture(pictures) or not isinstance(pictures, Iterable):
            raise PictureError("count_many takes a list or another iterable of pictures")
        return (self._by_name(tiles.result()) for tiles in self.prepare_ahead(pictures, bgr))

    @property
    def pipeline(self) -> Pipeline:
        """As it counts: with the overrides and any shortcuts."""
        return self._predictor.pipeline

    def prepare(self, picture: Picture, bgr: bool = False) -> Tiles:
        """For `results`."""
        return self._predictor.prepare(read_pixels(picture, bgr=bgr))

    def prepare_ahead(
        self, pictures: Iterable[Picture], bgr: bool = False
    ) -> Iterator[Future[Tiles]]:
        """For `results`: each picture's tiles or its error. A thread works on the next one."""
        with ThreadPoolExecutor(1, "prepare") as worker:
            ahead: Future[Tiles] | None = None
            try:
                for picture in pictures:
                    # A camera's loop may fill the same array again while this one is counted.
                    own = picture.copy() if isinstance(picture, np.ndarray) else picture
                    current, ahead = ahead, worker.submit(self.prepare, own, bgr)
                    if current:
                        yield current
                    # The caller may close this file when it is asked for the next.
                    wait([ahead])
            except Exception:
                # What the source gave before it failed still counts.
                if ahead:
                    yield ahead
                raise
            if ahead:
                yield ahead

    def results(self, tiles: Tiles, names: Iterable[str] | None = None) -> Iterator[Result]:
        """Pass by pass, so that the results of many classes need not be held at once."""
        own = None if names is None else [self.bundle.find_class(name).name for name in names]
        for one_pass in self._predictor.passes(own):
            with self._turn:
                if self._refusal:
                    raise BackendError(self._refusal)
                results = self._predictor.results(one_pass, tiles)
            if any(result.may_be_low for result in results):
                _log.warning(MAY_BE_LOW)
            yield from results

    def close(self) -> None:
        with self._turn:
            if not self._refusal:
                self._refusal = "this Counter is closed"
                self._backend.close()

    def _by_name(self, tiles: Tiles) -> dict[str, Result]:
        return {result.class_name: result for result in self.results(tiles)}

    def _disown(self) -> None:
        """After a fork the backend's threads and its GPU are gone: even freeing it would hang."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._backend))
        self._turn = threading.Lock()
        self._refusal = "a Counter does not work after a fork; create one in each process"

    def __str__(self) -> str:
        return str(self._backend)

    def __enter__(self) -> "Counter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


_OPEN: "weakref.WeakSet[Counter]" = weakref.WeakSet()


def _disown_all() -> None:
    for counter in _OPEN:
        counter._disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
