"""Checking a GPU as it will count: by a scheduler, from several threads, at a camera's size."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product

import numpy as np

from edgecount.runtime.backends.base import Backend
from edgecount.runtime.bundle import Bundle, Reference
from edgecount.runtime.checks.parity import Differences, judge, reference_case, refusing_nan
from edgecount.runtime.families.base import Pipeline, Tensors
from edgecount.runtime.manifest import Graph
from edgecount.runtime.scheduler import Scheduler

# `self_check` has used those below, so that its outputs cannot pass for these.
_SHIFT = 4


def camera_check(backend: Backend, bundle: Bundle, graph: Graph) -> None:
    """To follow `self_check`, whose shapes an engine has captured by then."""
    pipeline = bundle.manifest.pipeline
    reference = bundle.reference(graph)
    cases = [
        reference_case(pipeline, reference, backend.max_batch, _SHIFT, all_classes=True),
        reference_case(pipeline, reference, 1, _SHIFT + 1, all_classes=False),
    ]
    with refusing_nan(), Scheduler(_Borrowed(backend)) as scheduler:
        measured = _run_at_once(scheduler, pipeline, cases)
        judge(pipeline, backend.precision, measured)
        if "tiles" in pipeline.free_axes:
            _check_whole_frames(scheduler, bundle, reference)


class _Borrowed(Backend):
    """For a scheduler, which closes its backend. No batches are joined, so each keeps its shape."""

    def __init__(self, backend: Backend) -> None:
        self.name = backend.name
        self.precision = backend.precision
        self.max_batch = backend.max_batch
        self.concurrent_runs = backend.concurrent_runs
        self._backend = backend

    def run_batch(self, inputs: Tensors) -> Tensors:
        return self._backend.run_batch(inputs)

    def close(self) -> None:
        pass


def _run_at_once(
    scheduler: Scheduler, pipeline: Pipeline, cases: list[Reference]
) -> list[Differences]:
    def run(case: Reference) -> Differences:
        return pipeline.differences(case.outputs, scheduler.submit(case.inputs).result())

    with ThreadPoolExecutor(len(cases), "check") as callers:
        return list(callers.map(run, cases))


def _check_whole_frames(scheduler: Scheduler, bundle: Bundle, reference: Reference) -> None:
    """A bundle has no outputs of PyTorch's at this size, so the backend must agree with itself.

    Where a window of the frame sees all that matters, it gives the frame's outputs. Corners of the
    reference's size, at which the backend has matched PyTorch, show that for small parts, and two
    overlapping halves for all of it.
    """
    pipeline = bundle.manifest.pipeline
    width, height = bundle.manifest.frame
    tile = pipeline.cut(np.zeros((height, width, 3), np.uint8)).inputs["tiles"][0]
    rows, columns = tile.shape[:2]
    cases = []
    for shift in range(2):
        inputs = {"tiles": _mosaic(reference.inputs["tiles"], rows, columns, shift)}
        cases.append(Reference(inputs, scheduler.submit(inputs).result()))
    step = pipeline.free_axes["tiles"][2].least
    half = step * math.ceil((columns / 2 + pipeline.reach) / step)
    measured = []
    for window_rows, window_columns in (reference.inputs["tiles"].shape[1:3], (rows, half)):
        down = _spans(rows, window_rows, pipeline.reach)
        across = _spans(columns, window_columns, pipeline.reach)
        measured += [
            _compare_window(scheduler, pipeline, cases[0], *spans)
            for spans in product(down, across)
        ]
    measured += _run_at_once(scheduler, pipeline, cases)
    judge(pipeline, scheduler.backend.precision, measured, f"itself at {columns}x{rows}")


def _mosaic(tiles: np.ndarray, rows: int, columns: int, shift: int) -> np.ndarray:
    """A batch of one frame, laid with these tiles in turn."""
    down = math.ceil(rows / tiles.shape[1])
    across = math.ceil(columns / tiles.shape[2])
    numbers = (shift + np.arange(down * across).reshape(down, across)) % len(tiles)
    frame = np.concatenate([np.concatenate(tiles[row], axis=1) for row in numbers])
    return frame[None, :rows, :columns]


@dataclass(frozen=True)
class _Span:
    """A window's place along one side of a frame, in pixels."""

    window: slice
    settled: slice
    """The part of it that nothing outside the window can reach."""

    def settled_cells(self, cell: int, in_window: bool) -> slice:
        origin = self.window.start if in_window else 0
        return slice((self.settled.start - origin) // cell, (self.settled.stop - origin) // cell)


def _spans(side: int, length: int, reach: int) -> list[_Span]:
    """At both ends of the side."""
    if length >= side or length <= reach:
        return [_Span(slice(0, side), slice(0, side))]
    last = side - length
    return [
        _Span(slice(0, length), slice(0, length - reach)),
        _Span(slice(last, side), slice(last + reach, side)),
    ]


def _compare_window(
    scheduler: Scheduler, pipeline: Pipeline, frame: Reference, down: _Span, across: _Span
) -> Differences:
    pixels = frame.inputs["tiles"][:, down.window, across.window]
    of_window = {}
    of_frame = {}
    for name, maps in scheduler.submit({"tiles": pixels}).result().items():
        cell = pixels.shape[1] // maps.shape[-2]
        rows, columns = (span.settled_cells(cell, in_window=True) for span in (down, across))
        of_window[name] = maps[..., rows, columns]
        rows, columns = (span.settled_cells(cell, in_window=False) for span in (down, across))
        of_frame[name] = frame.outputs[name][..., rows, columns]
    return pipeline.differences(of_window, of_frame)
