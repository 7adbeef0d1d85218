"""From a checkpoint to a verified bundle, which is written whole or not at all."""

import statistics
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import msgspec

from edgecount import __version__
from edgecount.calibration.cases import Cases, make_cases
from edgecount.calibration.drift import INT8_LIMIT, calibration_rows
from edgecount.calibration.half_precision import to_fp16
from edgecount.calibration.interpreter import Interpreter
from edgecount.export.approximation import search_int8, search_less_work, store_graphs
from edgecount.export.destination import check_replaceable
from edgecount.export.forms import DEPLOYMENT_FORMS
from edgecount.export.graphs import Network, trace, write_graph
from edgecount.export.inheritance import Inheritance
from edgecount.export.options import ExportOptions, checked_pictures
from edgecount.export.search import Search, Trial
from edgecount.export.steadiness import pytorch_movements
from edgecount.export.texts import Texts, embed_texts
from edgecount.export.verification import Verdict, Verifier, make_reference
from edgecount.models.checkpoint import Checkpoint, load_checkpoint
from edgecount.models.places import remember
from edgecount.models.torch_backend import TorchBackend
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.backends.onnx_runtime import CPU, OnnxRuntimeBackend, probe_cpu
from edgecount.runtime.bundle import REFERENCE, Bundle, Reference, stored_file, write_manifest
from edgecount.runtime.checks.parity import LEAST_OBJECTS, self_check
from edgecount.runtime.choice.candidates import plain_candidates, remember_cpu_check
from edgecount.runtime.errors import DataError, NonFiniteError, ParityError, UsageError
from edgecount.runtime.families.base import Pipeline
from edgecount.runtime.files import new_folder
from edgecount.runtime.manifest import (
    FLOAT_PRECISIONS,
    FORMAT,
    Graph,
    Manifest,
)
from edgecount.runtime.predictor import Predictor
from edgecount.runtime.progress import SILENT, Progress


@dataclass
class Report:
    """What export measured, beyond what the manifest holds."""

    without_headroom: int = 0
    held_out: int = 0
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    """Of the exact graphs, by precision."""
    trials: list[Trial] = field(default_factory=list)
    kept: list[Trial] = field(default_factory=list)
    inheritance: list[str] = field(default_factory=list)
    """Sentences on what was kept of the bundle that was replaced, and what was dropped."""


def export_bundle(
    model: str | Path, output: Path, options: ExportOptions, progress: Progress = SILENT
) -> tuple[Bundle, Report]:
    pictures = checked_pictures(options)
    check_replaceable(output)
    probe_cpu()
    remember(Path(model))
    try:
        checkpoint = load_checkpoint(model)
        inheritance = Inheritance(output, checkpoint, options)
        job = _prepare(checkpoint, options, pictures, inheritance, progress)
        with new_folder(output) as folder:
            manifest, report = job.write(folder)
            write_manifest(folder, manifest)
            _check_whole_batches(Bundle.open(folder))
            check_replaceable(output)
            inheritance.check_unchanged()
    except (ParityError, NonFiniteError) as error:
        raise ParityError(f"{model}: nothing was written: {error}") from error
    return Bundle.open(output), replace(report, inheritance=inheritance.account(manifest))


def _prepare(
    checkpoint: Checkpoint,
    options: ExportOptions,
    pictures: list[Path],
    inheritance: Inheritance,
    progress: Progress,
) -> "_Job":
    """Settle the pipeline and the classes, and get PyTorch's answers."""
    earlier = inheritance.earlier
    may_compete = options.compete
    if may_compete is None:
        may_compete = earlier.may_compete if earlier else True
    pipeline = inheritance.pipeline(_pipeline(checkpoint, options))
    if not may_compete:
        pipeline = pipeline.without_competition()
    network = TorchBackend(checkpoint.family, checkpoint.network, pipeline, max_batch=1)
    with progress.bar("Running PyTorch"):
        texts = embed_texts(checkpoint, pipeline, options, earlier)
        reference = make_reference(network, pipeline, texts.for_reference)
    pytorch = Predictor(pipeline, texts.classes, network)
    cases = Cases.parted(make_cases(pictures, pytorch, progress))
    return _Job(
        checkpoint,
        options,
        inheritance,
        may_compete,
        pipeline,
        texts,
        reference,
        pytorch,
        cases,
        progress,
    )


@dataclass(frozen=True)
class _FloatGraphs:
    graphs: list[Graph]
    verdicts: dict[str, Verdict]
    """By precision."""
    reference: Reference
    """Without the rows on which a sound engine might fail its check."""
    counts: list[float]
    """PyTorch's, of the held-out pictures."""


@dataclass(frozen=True)
class _Job:
    checkpoint: Checkpoint
    options: ExportOptions
    inheritance: Inheritance
    may_compete: bool
    pipeline: Pipeline
    texts: Texts
    first_reference: Reference
    pytorch: Predictor
    cases: Cases
    progress: Progress

    def write(self, folder: Path) -> tuple[Manifest, Report]:
        options, pipeline = self.options, self.pipeline
        exact = self._trace(self.first_reference, {})
        floats = self._write_exact(exact, folder)
        graphs = floats.graphs
        held_out = len({case.path for case in self.cases.held_out})
        report = Report(exact.without_headroom, held_out, floats.verdicts)
        manifest = Manifest(
            format=FORMAT,
            edgecount=__version__,
            pipeline=pipeline,
            max_batch=pipeline.default_batch,
            source=self.checkpoint.source,
            graphs=graphs,
            reference=floats.reference.write(folder / REFERENCE),
            text_tower=self.texts.tower,
            pluralise=self.texts.pluralise,
            may_compete=self.may_compete,
            classes=self.inheritance.with_count_scales(
                self.texts.classes, pipeline, self.texts.tower
            ),
            # A protocol is for the authors' very numbers.
            tunes_itself=options.protocol is None,
            trained_on=self.checkpoint.description.trained_on,
            before_fits=self.inheritance.before_fits(pipeline, self.texts.tower),
        )
        if not options.approximates:
            return manifest, report
        budget = options.max_drift or INT8_LIMIT
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            exact = replace(exact, reference=floats.reference)
            trials, kept = self._search(exact, floats.counts, budget, Path(scratch))
            graphs = graphs + store_graphs(kept, graphs, folder)
        frame = statistics.mode(self.cases.held_out_sizes)
        manifest = msgspec.structs.replace(manifest, graphs=graphs, max_drift=budget, frame=frame)
        return manifest, replace(report, trials=trials, kept=list(kept))

    def _trace(self, reference: Reference, shortcut: dict[str, int]) -> Network:
        own_rows = calibration_rows(self.pytorch, self.cases.calibration)
        with self.progress.bar("Writing ONNX and auditing its ranges"):
            return trace(self.checkpoint, self.pipeline, reference, own_rows, shortcut)

    def _write_exact(self, exact: Network, folder: Path) -> _FloatGraphs:
        # INT8 is used only where it beats a float graph, so it never comes alone.
        wanted = [p for p in FLOAT_PRECISIONS if p in self.options.precisions] or FLOAT_PRECISIONS
        paths = {precision: folder / f"model.{precision}.onnx" for precision in wanted}
        with ExitStack() as opened:
            backends: list[Backend] = []
            for precision, path in paths.items():
                graph = to_fp16(exact.graph) if precision == "fp16" else exact.graph
                write_graph(graph, path)
                if precision == "fp16":
                    backends.append(opened.enter_context(Interpreter(graph, precision)))
                else:
                    backends.append(
                        opened.enter_context(OnnxRuntimeBackend(path, "fp32", max_batch=1))
                    )
            movements = partial(pytorch_movements, self.checkpoint, self.pipeline)
            verifier = Verifier(backends, self.pytorch, movements)
            reference = verifier.steady_reference(exact.reference)
            verifier.compare_pictures(self.cases, self.progress)
        graphs = []
        verdicts = dict(zip(paths, verifier.verdicts(), strict=True))
        for precision, verdict in verdicts.items():
            drift = verdict.drift.share if verdict.drift else None
            graphs.append(
                Graph(
                    stored_file(paths[precision]),
                    precision,
                    ["cpu", "gpu"],
                    verdict.parity,
                    drift=drift,
                    excused=verdict.excused,
                )
            )
        return _FloatGraphs(graphs, verdicts, reference, verifier.counts)

    def _check_enough_objects(self, counts: list[float]) -> None:
        """An approximate graph serves every class, so each has to be measured."""
        for entry in self.texts.classes:
            own = zip(self.cases.held_out, counts, strict=True)
            found = sum(count for case, count in own if case.class_name == entry.name)
            if found < LEAST_OBJECTS:
                is_inherited = entry.embedding and not (
                    entry.named_at_export and self.options.classes
                )
                advice = "; add pictures, or take it out with 'edgecount classes --remove'"
                raise DataError(
                    f"{self.options.images}: the model finds only {found:.0f} "
                    f"{entry.name} in the held-out pictures, "
                    f"and drift cannot be measured on fewer than {LEAST_OBJECTS}"
                    + (advice if is_inherited else "")
                )

    def _search(
        self, exact: Network, counts: list[float], budget: float, scratch: Path
    ) -> tuple[list[Trial], dict[Trial, float]]:
        """All trials, and those to keep, each with its drift on the generated scenes."""
        options, checkpoint = self.options, self.checkpoint
        self._check_enough_objects(counts)
        search = Search(exact, self.pytorch, self.cases, counts, budget, scratch, self.progress)
        kept = []
        if options.max_drift is not None:
            shortcuts = DEPLOYMENT_FORMS[checkpoint.family.name].shortcuts(checkpoint.network)
            kept = search_less_work(search, exact, shortcuts, partial(self._trace, exact.reference))
        if "int8" in options.precisions:
            kept += [trial for trial in search_int8(search, exact) if trial not in kept]
        return search.trials, search.scene_drifts(kept)


def _check_whole_batches(bundle: Bundle) -> None:
    """So far the graphs have run one tile at a time."""
    candidate = plain_candidates(bundle, CPU)[0]
    path = bundle.checked(candidate.graph.file)
    with OnnxRuntimeBackend(path, candidate.precision, bundle.manifest.max_batch) as backend:
        self_check(backend, bundle, candidate.graph)
    remember_cpu_check(bundle, candidate)


def _pipeline(checkpoint: Checkpoint, options: ExportOptions) -> Pipeline:
    family, protocol = checkpoint.family, options.protocol
    if options.compete and (protocol or not checkpoint.pipeline().classes_compete):
        raise UsageError(
            "classes compete only in objects and models trained from it, with no protocol"
        )
    if protocol is None:
        return checkpoint.pipeline()
    if protocol not in family.protocols:
        known = ", ".join(family.protocols)
        raise UsageError(f"unknown protocol '{protocol}'; {family.name} has {known}")
    return family.protocols[protocol]
