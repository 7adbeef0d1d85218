"""The runtime's public face: open a bundle, count pictures."""

import os
import weakref
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from edgecount.runtime.bundle import Bundle
from edgecount.runtime.choice.selection import graphs_for, open_backend
from edgecount.runtime.counting import Counting, ScheduledPredictor, started_ahead
from edgecount.runtime.errors import PictureError
from edgecount.runtime.families.base import Overrides
from edgecount.runtime.images import Picture, is_picture
from edgecount.runtime.progress import SILENT, Progress
from edgecount.runtime.results import Result
from edgecount.runtime.scheduler import Scheduler


class Counter:
    """Counts with one bundle on one backend. Threads may share it, but processes may not.

    `backend` is "tensorrt", "onnxruntime-cuda", "onnxruntime-cpu" or "openvino", and `precision`
    "fp32", "fp16", "bf16" or "int8"; by default the fastest that keeps the counts is taken.
    `threshold` (a score between 0 and 1), `max_side` (pixels) and `scale` (a factor on the
    picture's size) override the bundle's own.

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
        scheduler = Scheduler(open_backend(usable, backend, precision, progress))
        self._backend = scheduler.backend
        self.predictor = ScheduledPredictor(pipeline, self.bundle.manifest.classes, scheduler)
        """For edgecount's own commands; not part of the documented interface."""
        # The scheduler's threads would keep a forgotten counter's memory for ever.
        weakref.finalize(self, scheduler.abandon).atexit = False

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
        (result,) = self.predictor.start(picture, [name], bgr).results()
        return result

    def count_all(self, picture: Picture, *, bgr: bool = False) -> dict[str, Result]:
        """Every class of the bundle, by its name."""
        return self._by_name(self.predictor.start(picture, bgr=bgr))

    def count_many(
        self, pictures: Iterable[Picture], *, bgr: bool = False
    ) -> Iterator[dict[str, Result]]:
        """`count_all` for each, in order. The next picture is read while one is counted."""
        if is_picture(pictures) or not isinstance(pictures, Iterable):
            raise PictureError("count_many takes a list or another iterable of pictures")
        # A camera's loop may fill the same array again while this one is counted.
        own = (each.copy() if isinstance(each, np.ndarray) else each for each in pictures)
        started = started_ahead(partial(self.predictor.start, bgr=bgr), own)
        return (self._by_name(counting.result()) for counting in started)

    def close(self) -> None:
        self.predictor.scheduler.close()

    def _by_name(self, counting: Counting) -> dict[str, Result]:
        return {result.class_name: result for result in counting.results()}

    def __str__(self) -> str:
        return str(self._backend)

    def __enter__(self) -> "Counter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
