"""The model that Triton's Python backend runs: a `Counter` on the bundle beside `model.py`."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecount.runtime.bundle import Bundle
from edgecount.runtime.counter import Counter
from edgecount.runtime.counting import Counting, started_ahead
from edgecount.runtime.errors import BackendError, EdgecountError, UsageError
from edgecount.runtime.images import ignore_pillows_warnings
from edgecount.service.admission import admitted_pixels, wanted_classes

BUNDLE_FOLDER = "bundle"

# A batch of up to this many pixels is prepared all at once, so that its tiles can run together.
_MOST_PIXELS_AHEAD = 20_000_000
# Time for the answers that name the failure to leave.
_LAST_ANSWERS_S = 1.0

_Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class _Row:
    picture: bytes
    pixels: int
    classes: list[str]


class CountingModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        """If this raises, as on a damaged bundle or a failed self-check, the model is not ready."""
        # This process is the model's own.
        ignore_pillows_warnings()
        # It exists only inside Triton.
        self._triton = import_module("triton_python_backend_utils")
        self._check_tensors()
        folder = Path(arguments["model_repository"], arguments["model_version"], BUNDLE_FOLDER)
        # Triton would take a new engine there for a new model.
        self._counter = Counter(replace(Bundle.open(folder), is_read_only=True))
        self._scheduler = self._counter.predictor.scheduler

    def execute(self, requests: list[Any]) -> list[Any]:
        """Later pictures of a batch are prepared while one is counted. Each request fails alone."""
        asked = [_attempt(self._read, request) for request in requests]
        good = [row for rows in asked if not isinstance(rows, EdgecountError) for row in rows]
        is_small = sum(row.pixels for row in good) <= _MOST_PIXELS_AHEAD
        started = started_ahead(self._start, good, len(good) if is_small else 1)
        responses = []
        for rows in asked:
            if not isinstance(rows, EdgecountError):
                counted = [_attempt(self._count, next(started), row.classes) for row in rows]
                errors = (row for row in counted if isinstance(row, EdgecountError))
                rows = next(errors, None) or counted
            responses.append(self._response(rows))
        if self._scheduler.failure:
            # Older versions of Triton never ask `is_ready`. Some notice a process that has ended.
            threading.Timer(_LAST_ANSWERS_S, os._exit, [1]).start()
        return responses

    def is_ready(self) -> bool:
        return self._scheduler.is_healthy

    def finalize(self) -> None:
        self._counter.close()

    def _read(self, request: Any) -> list[_Row]:
        pictures = self._triton.get_input_tensor_by_name(request, "picture").as_numpy()[:, 0]
        named = self._triton.get_input_tensor_by_name(request, "classes")
        lists = named.as_numpy() if named else np.zeros((len(pictures), 0))
        rows = []
        for picture, names in zip(pictures, lists, strict=True):
            pixels = admitted_pixels(self._counter, picture)
            texts = [name.decode(errors="replace") for name in names]
            rows.append(_Row(picture, pixels, wanted_classes(self._counter, texts)))
        return rows

    def _start(self, row: _Row) -> Counting:
        return self._counter.predictor.start(row.picture, dict.fromkeys(row.classes))

    def _count(self, counting: "Future[Counting]", names: list[str]) -> _Arrays:
        results = counting.result().results()
        found = {r.class_name: (r.count, r.may_be_low, r.doubt, r.locate()) for r in results}
        counts, may_be_low, doubts, points = zip(*map(found.__getitem__, names), strict=True)
        numbered = [np.c_[own, np.full(len(own), number)] for number, own in enumerate(points)]
        return {
            "class_names": np.array([name.encode() for name in names], object),
            "counts": np.array(counts, np.float64),
            "may_be_low": np.array(may_be_low, bool),
            "doubt": np.array([(doubt or "").encode() for doubt in doubts], object),
            "points": np.concatenate(numbered).astype(np.float32),
        }

    def _response(self, rows: list[_Arrays] | EdgecountError) -> Any:
        triton = self._triton
        if isinstance(rows, EdgecountError):
            code = "INTERNAL" if isinstance(rows, BackendError) else "INVALID_ARG"
            error = triton.TritonError(str(rows), getattr(triton.TritonError, code))
            return triton.InferenceResponse(error=error)
        most = max(len(row["points"]) for row in rows)
        for row in rows:
            missing = ((0, most - len(row["points"])), (0, 0))
            row["points"] = np.pad(row["points"], missing, constant_values=-1)
        tensors = [triton.Tensor(name, np.stack([row[name] for row in rows])) for name in rows[0]]
        return triton.InferenceResponse(tensors)

    def _check_tensors(self) -> None:
        """A Triton that was built for NumPy 1 garbles NumPy 2's arrays without a word."""
        sent = np.arange(6, dtype=np.float32).reshape(2, 3)
        tensor = self._triton.Tensor("check", sent)
        if not np.array_equal(np.from_dlpack(tensor), sent):
            raise UsageError(f"this Triton cannot use NumPy {np.__version__}; install 'numpy<2'")


def _attempt(work: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return work(*arguments)
    except EdgecountError as error:
        return error
    except MemoryError:
        return BackendError("out of memory")
