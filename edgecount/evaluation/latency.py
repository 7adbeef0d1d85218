"""The latency comparison: every backend and eager PyTorch, taking turns on one frame."""

import copy
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgecount.runtime.backends.base import Backend
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.diagnosis import describe_machine, installed_versions
from edgecount.runtime.errors import (
    BackendError,
    CheckpointError,
    NonFiniteError,
    ParityError,
    first_line,
)
from edgecount.runtime.families.base import Pipeline, Run, Tensors
from edgecount.runtime.images import read_picture
from edgecount.runtime.progress import SILENT, Progress
from edgecount.runtime.selection import automatic_backends, open_backend, survey

WARM_UP_RUNS = 2
BASELINE = "pytorch"


class Row(msgspec.Struct):
    backend: str
    precision: str
    device: str
    batch: int
    p50_ms: float
    p95_ms: float
    fps: float
    speedup: float | None
    """PyTorch FP32's median time over this row's; None without that baseline."""
    stages_ms: dict[str, float]
    """Medians: "prepare" (resize and tile), "network" (with copies to and from a GPU), "decode"."""
    count: float


class Comparison(msgspec.Struct, rename={"class_name": "class"}):
    rows: list[Row]
    family: str
    class_name: str
    width: int
    height: int
    tiles: int
    runs: int
    machine: str
    versions: dict[str, str]
    skipped: list[str]


@dataclass(frozen=True)
class _Timing:
    prepare: float
    network: float
    total: float
    count: float


def compare_latency(
    bundle: Bundle,
    frame: NDArray[np.uint8],
    runs: int,
    model: str | None = None,
    class_name: str | None = None,
    progress: Progress = SILENT,
) -> Comparison:
    """Time a decoded RGB frame (height, width, 3) to its count."""
    pipeline = bundle.manifest.pipeline
    name, embedding = bundle.find_class(class_name or bundle.classes[0])
    tiles = len(pipeline.cut(read_picture(frame)).origins)
    skipped: list[str] = []
    with ExitStack() as opened:
        deployed = _open_deployed(bundle, opened, skipped.append, progress)
        backends = [
            *_open_baselines(bundle, model, deployed[0].max_batch, skipped.append),
            *deployed,
        ]
        timings: dict[Backend, list[_Timing]] = {backend: [] for backend in backends}
        for run in progress.track("Timing", range(WARM_UP_RUNS + runs)):
            # Who goes first changes, so that no row always follows the same other one.
            order = list(timings)
            for backend in order[run % len(order) :] + order[: run % len(order)]:
                try:
                    timings[backend].append(_time(pipeline, backend.for_class(embedding), frame))
                except NonFiniteError as error:
                    if backend.precision == "fp32" or len(timings) == 1:
                        raise
                    skipped.append(f"{backend.name} {backend.precision}: {error}")
                    del timings[backend]
    rows = [_row(backend, taken[WARM_UP_RUNS:]) for backend, taken in timings.items()]
    if rows[0].backend == BASELINE:
        for row in rows:
            row.speedup = rows[0].p50_ms / row.p50_ms
    height, width = frame.shape[:2]
    return Comparison(
        rows, pipeline.family, name, width, height, tiles, runs,
        describe_machine(), installed_versions(), skipped,
    )  # fmt: skip


def _open_deployed(
    bundle: Bundle, opened: ExitStack, skip: Callable[[str], None], progress: Progress
) -> list[Backend]:
    found = survey()
    automatic_backends(found)
    backends = []
    for name in (name for name, device in found.items() if isinstance(device, str)):
        for precision in bundle.precisions:
            try:
                backends.append(
                    opened.enter_context(open_backend(bundle, name, precision, progress))
                )
            except (BackendError, ParityError) as error:
                skip(f"{name} {precision}: {error}")
                failure = error
    if not backends:
        raise failure
    return backends


def _open_baselines(
    bundle: Bundle, model: str | None, batch: int, skip: Callable[[str], None]
) -> list[Backend]:
    try:
        import torch

        from edgecount.models.checkpoint import load_source
        from edgecount.models.torch_backend import TorchBackend

        checkpoint = load_source(bundle.manifest.source, model)
    except (CheckpointError, ImportError, OSError) as error:
        if model is not None and isinstance(error, CheckpointError):
            raise
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        skip(f"{BASELINE}: " + (f"{missing} is not installed" if missing else first_line(error)))
        return []
    networks = [checkpoint.network]
    if torch.cuda.is_available():
        networks = [checkpoint.network.cuda(), copy.deepcopy(checkpoint.network).half()]
    return [TorchBackend(checkpoint.family, n, bundle.manifest.pipeline, batch) for n in networks]


def _time(pipeline: Pipeline, run: Run, frame: NDArray[np.uint8]) -> _Timing:
    calls: list[tuple[float, float]] = []

    def timed_run(inputs: Tensors) -> Tensors:
        began = time.perf_counter()
        outputs = run(inputs)
        calls.append((began, time.perf_counter()))
        return outputs

    start = time.perf_counter()
    count = pipeline.count(read_picture(frame), timed_run).count
    total = time.perf_counter() - start
    return _Timing(calls[0][0] - start, sum(end - began for began, end in calls), total, count)


def _row(backend: Backend, timings: list[_Timing]) -> Row:
    milliseconds = 1000 * np.array([(t.prepare, t.network, t.total) for t in timings])
    prepare, network, total = milliseconds.T
    stages = {"prepare": prepare, "network": network, "decode": total - prepare - network}
    p50, p95 = np.percentile(total, [50, 95]).tolist()
    return Row(
        backend=backend.name,
        precision=backend.precision,
        device=backend.device,
        batch=backend.max_batch,
        p50_ms=p50,
        p95_ms=p95,
        fps=1000 / p50,
        speedup=None,
        stages_ms={stage: float(np.median(values)) for stage, values in stages.items()},
        count=timings[-1].count,
    )
