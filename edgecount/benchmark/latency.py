"""The latency comparison: every backend and eager PyTorch, taking turns on one frame."""

import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from edgecount.benchmark.contenders import (
    BASELINE,
    Contender,
    default_candidate,
    load_baseline,
    open_deployed,
)
from edgecount.benchmark.footprint import Job, measure_footprint
from edgecount.calibration.drift import Drift
from edgecount.diagnosis import describe_machine, installed_versions
from edgecount.runtime.backends.onnx_runtime import CPU
from edgecount.runtime.bundle import Bundle, Reference
from edgecount.runtime.choice.candidates import BACKENDS
from edgecount.runtime.choice.selection import open_backend
from edgecount.runtime.errors import BackendError, NonFiniteError, first_line
from edgecount.runtime.families.base import take_rows
from edgecount.runtime.hardware import power_mode
from edgecount.runtime.images import read_picture, size_of
from edgecount.runtime.predictor import Predictor
from edgecount.runtime.progress import SILENT, Progress

if TYPE_CHECKING:
    from edgecount.models.checkpoint import Checkpoint

WARM_UP_RUNS = 2
_RESIZED_ROWS = 384


class Row(msgspec.Struct, kw_only=True):
    backend: str
    precision: str
    shortcuts: str
    """Empty if the row does the same work as the baseline."""
    device: str
    batch: int
    tiles: int
    p50_ms: float
    p95_ms: float
    fps: float
    speedup: float | None = None
    """PyTorch FP32's median time over this row's; None without that baseline."""
    stages_ms: dict[str, float]
    """Medians: "prepare" (resize and tile), "network" (with copies to and from a GPU), "decode"."""
    count: float
    drift: float | None
    """As export measured it."""
    drift_here: float | None = None
    """From PyTorch FP32, on the timed frame and any other pictures; None without that baseline."""
    is_default: bool = False
    """It is what counts on this device when nothing is named."""
    startup_s: float | None = None
    peak_mb: float | None = None

    @property
    def is_deployed(self) -> bool:
        return self.backend in BACKENDS

    @property
    def is_peer(self) -> bool:
        return not self.is_deployed and not self.backend.startswith(BASELINE)


class Comparison(msgspec.Struct, kw_only=True, rename={"class_name": "class"}):
    rows: list[Row]
    family: str
    class_name: str
    width: int
    height: int
    tiles: int
    runs: int
    bare_resize_ms: float
    """Pillow's bilinear resize of the frame to 384 rows: to compare the host's stages with."""
    machine: str
    power_mode: str | None
    versions: dict[str, str]
    skipped: list[str]
    teacher_rows: list[Row]
    """Of the bundle that it was set against. Their speed-ups are over that bundle's PyTorch."""


@dataclass(frozen=True)
class BenchOptions:
    runs: int = 20
    model: str | None = None
    class_name: str | None = None
    peers: bool = False
    footprints: bool = True
    baselines: bool = True
    against: Bundle | None = None
    compiles: bool = True
    """Whether the peers include torch.compile."""
    pictures: tuple[Path, ...] = ()
    """To measure drift on, besides the frame."""


@dataclass(frozen=True)
class _Timing:
    prepare: float
    network: float
    total: float
    count: float


def compare_latency(
    bundle: Bundle, frame: NDArray[np.uint8], options: BenchOptions, progress: Progress = SILENT
) -> Comparison:
    """Time a decoded RGB frame (height, width, 3) to its count."""
    with tempfile.TemporaryDirectory() as scratch:
        return _Bench(bundle, frame, options, progress, Path(scratch)).run()


class _Bench:
    def __init__(
        self,
        bundle: Bundle,
        frame: NDArray[np.uint8],
        options: BenchOptions,
        progress: Progress,
        scratch: Path,
    ) -> None:
        self._bundle, self._frame, self._options = bundle, frame, options
        self._progress, self._scratch = progress, scratch
        self._pipeline = bundle.manifest.pipeline
        self._name = bundle.find_class(options.class_name or bundle.classes[0]).name
        self._predictors: dict[Contender, Predictor] = {}
        self._names: dict[Contender, str] = {}
        if options.against:
            options.against.find_class(self._name)
        self._skipped: list[str] = []
        self._resizes: list[float] = []

    def run(self) -> Comparison:
        default = default_candidate(self._bundle, self._progress)
        with ExitStack() as opened:
            deployed = open_deployed(self._bundle, opened, self._skipped.append, self._progress)
            others = self._open_others(deployed[0], opened)
            self._enter(self._bundle, others + deployed)
            teachers = self._open_teacher(opened)
            timings = self._take_turns(others + deployed + teachers)
            rows = {contender: self._row(contender, taken) for contender, taken in timings.items()}
            teacher_rows = [rows.pop(contender) for contender in teachers if contender in rows]
            self._add_drifts(rows)
        for contender, row in rows.items():
            row.is_default = contender.candidate == default
        for same_network in (list(rows.values()), teacher_rows):
            if same_network and (first := same_network[0]).backend == BASELINE:
                for row in same_network:
                    row.speedup = first.p50_ms / row.p50_ms
        if self._options.footprints:
            self._add_footprints(rows)
        width, height = size_of(self._frame)
        return Comparison(
            rows=list(rows.values()),
            family=self._pipeline.family,
            class_name=self._name,
            width=width,
            height=height,
            tiles=self._pipeline.tile_count((width, height)),
            runs=self._options.runs,
            bare_resize_ms=1000 * float(np.median(self._resizes)),
            machine=describe_machine(),
            power_mode=power_mode(),
            versions=installed_versions(),
            skipped=self._skipped,
            teacher_rows=teacher_rows,
        )

    def _enter(self, bundle: Bundle, contenders: list[Contender]) -> None:
        manifest, name = bundle.manifest, bundle.find_class(self._name).name
        for each in contenders:
            self._predictors[each] = Predictor(manifest.pipeline, manifest.classes, each.backend)
            self._names[each] = name

    def _open_teacher(self, opened: ExitStack) -> list[Contender]:
        """In PyTorch, and as `count` would run it."""
        if (teacher := self._options.against) is None:
            return []
        backends = [opened.enter_context(open_backend(teacher, None, None, self._progress))]
        if checkpoint := self._checkpoint(teacher, None):
            from edgecount.benchmark.baselines import eager_baseline

            eager = eager_baseline(checkpoint, teacher.manifest.pipeline, backends[0].max_batch)
            backends.insert(0, opened.enter_context(eager))
        self._enter(teacher, contenders := [Contender(backend) for backend in backends])
        return contenders

    def _checkpoint(self, bundle: Bundle, model: str | None) -> "Checkpoint | None":
        return (
            load_baseline(bundle, model, self._skipped.append) if self._options.baselines else None
        )

    def _open_others(self, best: Contender, opened: ExitStack) -> list[Contender]:
        checkpoint = self._checkpoint(self._bundle, self._options.model)
        if checkpoint is None:
            return []
        import torch

        from edgecount.benchmark.baselines import eager_baseline, gpu_baselines
        from edgecount.benchmark.peers import compiling_peers, exporting_peers

        pipeline, stored = self._pipeline, self._bundle.reference()
        # With the very tiles and texts that are timed, since peers fix their shapes.
        predictor = Predictor(pipeline, self._bundle.manifest.classes, best.backend)
        (one_pass,), tiles = predictor.passes([self._name]), predictor.prepare(self._frame)
        reference = Reference(one_pass.joined_with(tiles.inputs), stored.outputs)
        batch = best.backend.max_batch
        if best.backend.name == CPU and torch.cuda.is_available():
            batch = self._bundle.manifest.max_batch
        backends = [eager_baseline(checkpoint, pipeline, batch)]
        example = take_rows(reference.inputs, [0])
        try:
            backends += gpu_baselines(checkpoint, pipeline, batch, example)
        except RuntimeError as error:
            self._skipped.append(f"{BASELINE} fp16: {first_line(error)}")
        makers = compiling_peers(checkpoint, pipeline, batch) if self._options.compiles else {}
        makers |= exporting_peers(checkpoint, pipeline, reference, self._scratch)
        for name, make in makers.items() if self._options.peers else ():
            try:
                with self._progress.bar(f"Preparing {name}"):
                    (peer := make()).name = name
                    peer.run(example)
                backends.append(peer)
            except ModuleNotFoundError as error:
                self._skipped.append(f"{name}: {error.name} is not installed; it is in [peers]")
            except Exception as error:  # Other people's compilers fail in their own ways.
                self._skipped.append(f"{name}: {first_line(error)}")
        return [Contender(opened.enter_context(backend)) for backend in backends]

    def _take_turns(self, contenders: list[Contender]) -> dict[Contender, list[_Timing]]:
        timings: dict[Contender, list[_Timing]] = {contender: [] for contender in contenders}
        for run in self._progress.track("Timing", range(WARM_UP_RUNS + self._options.runs)):
            # Who goes first changes, so that no row always follows the same other one.
            order = list(timings)
            for contender in order[run % len(order) :] + order[: run % len(order)]:
                try:
                    timings[contender].append(self._time(contender))
                except NonFiniteError as error:
                    if contender.backend.precision == "fp32" or len(timings) == 1:
                        raise
                    self._skipped.append(f"{contender}: {error}")
                    del timings[contender]
                self._time_bare_resize()
        return {contender: taken[WARM_UP_RUNS:] for contender, taken in timings.items()}

    def _time(self, contender: Contender) -> _Timing:
        predictor = self._predictors[contender]
        (one_pass,) = predictor.passes([self._names[contender]])
        start = time.perf_counter()
        tiles = predictor.prepare(self._frame)
        prepared = time.perf_counter()
        outputs = predictor.infer(one_pass, tiles.inputs)
        inferred = time.perf_counter()
        (result,) = predictor.decode(one_pass, tiles, outputs)
        return _Timing(
            prepared - start, inferred - prepared, time.perf_counter() - start, result.count
        )

    def _time_bare_resize(self) -> None:
        image = Image.fromarray(self._frame)
        size = (max(1, image.width * _RESIZED_ROWS // image.height), _RESIZED_ROWS)
        start = time.perf_counter()
        image.resize(size, Image.Resampling.BILINEAR)
        self._resizes.append(time.perf_counter() - start)

    def _row(self, contender: Contender, timings: list[_Timing]) -> Row:
        backend = contender.backend
        milliseconds = 1000 * np.array([(t.prepare, t.network, t.total) for t in timings])
        prepare, network, total = milliseconds.T
        stages = {"prepare": prepare, "network": network, "decode": total - prepare - network}
        p50, p95 = np.percentile(total, [50, 95]).tolist()
        return Row(
            backend=backend.name,
            precision=backend.precision,
            shortcuts=str(backend.shortcuts),
            device=backend.device,
            batch=backend.max_batch,
            tiles=self._predictors[contender].pipeline.tile_count(size_of(self._frame)),
            p50_ms=p50,
            p95_ms=p95,
            fps=1000 / p50,
            stages_ms={stage: float(np.median(values)) for stage, values in stages.items()},
            count=timings[-1].count,
            drift=contender.candidate.drift if contender.candidate else None,
        )

    def _add_drifts(self, rows: dict[Contender, Row]) -> None:
        if next(iter(rows.values())).backend != BASELINE:
            return
        counts = {contender: [row.count] for contender, row in rows.items()}
        for path in self._progress.track("Measuring drift", self._options.pictures):
            # The peers take one size only.
            picture = ImageOps.fit(read_picture(path), size_of(self._frame))
            for contender, found in counts.items():
                (result,) = self._predictors[contender].count(picture, [self._name])
                found.append(result.count)
        exact = next(iter(counts.values()))
        for contender, row in rows.items():
            row.drift_here = Drift.between(exact, counts[contender]).share

    def _add_footprints(self, rows: dict[Contender, Row]) -> None:
        np.save(frame := self._scratch / "frame.npy", self._frame)
        wanted = [
            (contender, row)
            for contender, row in rows.items()
            if row.is_deployed or (row.backend, row.precision) == (BASELINE, "fp32")
        ]
        for contender, row in self._progress.track("Starting each anew", wanted):
            job = Job(
                *(str(self._bundle.path), str(frame), self._name),
                *(contender.candidate, self._options.model, row.batch),
            )
            try:
                footprint = measure_footprint(job)
                row.startup_s, row.peak_mb = footprint.startup_s, footprint.peak_mb
            except BackendError as error:
                self._skipped.append(f"the start-up of {contender}: {error}")
