"""From a checkpoint to a verified bundle, which is written whole or not at all."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgecount import __version__
from edgecount.export.classes import embed_classes
from edgecount.export.graphs import trace, write_graph
from edgecount.export.half_precision import to_fp16
from edgecount.export.verification import Embeddings, make_reference, verify
from edgecount.models.checkpoint import Checkpoint, load_checkpoint
from edgecount.models.text import TextEncoder
from edgecount.models.torch_backend import TorchBackend
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.backends.onnx_runtime import OnnxRuntimeBackend, probe_cpu
from edgecount.runtime.bundle import MANIFEST, REFERENCE, Bundle, stored_file, write_manifest
from edgecount.runtime.errors import BundleError, NonFiniteError, ParityError, UsageError
from edgecount.runtime.families.base import Pipeline
from edgecount.runtime.files import new_folder
from edgecount.runtime.images import require_pictures
from edgecount.runtime.manifest import (
    FORMAT,
    PRECISIONS,
    Graph,
    Manifest,
    TextClass,
    TextTower,
    class_key,
)
from edgecount.runtime.progress import SILENT, Progress

# Texts for the reference cases, which must differ from row to row however few the classes are.
_REFERENCE_PHRASES = ("balls", "people", "toys", "leaves")
_WRITTEN_BY_EXPORT = (MANIFEST, REFERENCE, *(f"model.{precision}.onnx" for precision in PRECISIONS))
_WRITTEN_LATER = ("*.engine", "*.rejected", "*.timing", "*.lock", ".*.partial", ".DS_Store")


@dataclass(frozen=True)
class ExportOptions:
    classes: list[str] = field(default_factory=list)
    precisions: tuple[str, ...] = PRECISIONS
    images: Path | None = None
    """Pictures to compare on as well. They do not go into the bundle."""
    protocol: str | None = None
    pluralise: bool = True


@dataclass(frozen=True)
class _Texts:
    tower: TextTower | None = None
    classes: list[TextClass] = field(default_factory=list)
    for_reference: Embeddings = ()


def export_bundle(
    model: str | Path, output: Path, options: ExportOptions, progress: Progress = SILENT
) -> Bundle:
    if not options.precisions or not set(options.precisions) <= set(PRECISIONS):
        raise UsageError(f"--precision takes one or more of {', '.join(PRECISIONS)}")
    _check_replaceable(output)
    probe_cpu()
    pictures = require_pictures(options.images) if options.images else []
    with progress.bar("Reading the checkpoint"):
        checkpoint = load_checkpoint(model)
        pipeline: Any = _pipeline(checkpoint, options.protocol)
        texts = _embed(checkpoint, pipeline, options)
    batch = pipeline.default_batch
    pytorch = TorchBackend(checkpoint.family, checkpoint.network, pipeline, batch)

    with new_folder(output) as folder, ExitStack() as opened:
        paths = {p: folder / f"model.{p}.onnx" for p in PRECISIONS if p in options.precisions}
        try:
            with progress.bar("Writing ONNX"):
                reference = make_reference(pytorch, pipeline, texts.for_reference)
                traced = trace(checkpoint, pipeline, reference)
                for precision, path in paths.items():
                    write_graph(to_fp16(traced) if precision == "fp16" else traced, path)
            backends: list[Backend] = [
                opened.enter_context(OnnxRuntimeBackend(path, precision, batch))
                for precision, path in paths.items()
            ]
            embeddings = [entry.vector for entry in texts.classes]
            parities = verify(
                backends, pytorch, pipeline, reference, embeddings, pictures, progress
            )
        except (ParityError, NonFiniteError) as error:
            raise ParityError(f"{model}: nothing was written: {error}") from error
        manifest = Manifest(
            format=FORMAT,
            edgecount=__version__,
            pipeline=pipeline,
            max_batch=batch,
            source=checkpoint.source,
            graphs=[
                Graph(stored_file(path), precision, ["cpu", "gpu"], parity)
                for (precision, path), parity in zip(paths.items(), parities, strict=True)
            ],
            reference=reference.write(folder),
            text_tower=texts.tower,
            pluralise=options.pluralise,
            classes=texts.classes,
        )
        write_manifest(folder, manifest)
        _check_replaceable(output)
    return Bundle.open(output)


def _pipeline(checkpoint: Checkpoint, protocol: str | None) -> Pipeline:
    family = checkpoint.family
    if protocol is None:
        return family.pipeline(checkpoint.description.threshold)
    if protocol not in family.protocols:
        known = ", ".join(family.protocols)
        raise UsageError(f"unknown protocol '{protocol}'; {family.name} has {known}")
    return family.protocols[protocol]


def _embed(checkpoint: Checkpoint, pipeline: Pipeline, options: ExportOptions) -> _Texts:
    if pipeline.fixed_class:
        if {class_key(name) for name in options.classes} - {pipeline.fixed_class}:
            raise UsageError(
                f"{pipeline.family} counts only {pipeline.fixed_class}; drop --classes"
            )
        return _Texts()
    if not options.classes:
        raise UsageError("this model counts by name: say what with --classes, as in apples,bottles")
    encoder = TextEncoder(checkpoint.text_weights)
    classes = embed_classes(encoder, options.classes, options.pluralise)
    # Half of the rows are the user's own classes, where there are that many.
    own = {entry.phrase: entry.vector for entry in classes[: pipeline.default_batch // 2]}
    others = [encoder.embed(phrase) for phrase in _REFERENCE_PHRASES if phrase not in own]
    return _Texts(encoder.identity(), classes, [*own.values(), *others])


def _check_replaceable(output: Path) -> None:
    """Only an empty folder or a bundle may be replaced, and only if nothing else is in it."""
    if not output.exists():
        return
    if not output.is_dir():
        raise BundleError(f"{output}: is a file; a bundle is a folder")
    entries = sorted(output.iterdir())
    # Two files, so that a damaged bundle counts as one, but a stranger's manifest.json does not.
    is_bundle = sum(entry.name in _WRITTEN_BY_EXPORT for entry in entries) >= 2
    ours = (*_WRITTEN_BY_EXPORT, *_WRITTEN_LATER) if is_bundle else (".DS_Store",)
    for entry in entries:
        if entry.is_dir() or not any(map(entry.match, ours)):
            raise BundleError(
                f"{output}: holds '{entry.name}', which is no part of a bundle; use a new folder"
            )
    if output.resolve() == Path.cwd():
        raise BundleError(f"{output}: is the current folder, which cannot be replaced")
