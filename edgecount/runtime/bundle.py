"""A bundle on disk: the folder that is all a device needs."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

from edgecount.runtime.errors import BundleError, UnknownClassError, UsageError, first_line
from edgecount.runtime.families.base import Tensors
from edgecount.runtime.files import file_sha256, write_atomically
from edgecount.runtime.manifest import (
    FORMAT,
    MAX_CLASSES,
    Graph,
    Manifest,
    StoredFile,
    TextClass,
    class_key,
)

MANIFEST = "manifest.json"
REFERENCE = "reference.safetensors"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reference:
    """Inputs that differ in every row, and what PyTorch made of them on a CPU."""

    inputs: Tensors
    outputs: Tensors

    def write(self, path: Path) -> StoredFile:
        tensors = {
            f"{side}.{k}": v for side, arrays in vars(self).items() for k, v in arrays.items()
        }
        path.write_bytes(save(tensors))
        return stored_file(path)


class _Version(msgspec.Struct):
    format: int


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Bundle":
        """Read the manifest. Every other file is checked against its hash when it is used."""
        file = Path(path) / MANIFEST
        try:
            text = file.read_text(encoding="utf-8-sig")
            if (found := msgspec.json.decode(text, type=_Version).format) > FORMAT:
                raise BundleError(
                    f"{path}: has bundle format {found}, and this edgecount reads up to {FORMAT}; "
                    "upgrade edgecount"
                )
            return cls(Path(path), msgspec.json.decode(text, type=Manifest))
        except (FileNotFoundError, NotADirectoryError):
            problem = (
                f"not a bundle: it has no {MANIFEST}" if Path(path).exists() else "no such bundle"
            )
            raise BundleError(f"{path}: {problem}; 'edgecount export' makes one") from None
        except OSError as error:
            raise BundleError(f"{file}: {first_line(error)}") from error
        except (msgspec.MsgspecError, UnicodeDecodeError) as error:
            raise BundleError(f"{file}: damaged ({first_line(error)})") from error

    @property
    def precisions(self) -> list[str]:
        """Of the graphs that take no shortcut."""
        return list(dict.fromkeys(g.precision for g in self.manifest.graphs if not g.shortcuts))

    @property
    def classes(self) -> list[str]:
        fixed = self.manifest.pipeline.fixed_class
        return [fixed] if fixed else [entry.name for entry in self.manifest.classes]

    def graph(self, precision: str, target: str) -> Graph:
        """The one that takes no shortcut. `target` is "cpu" or "gpu"."""
        unmeasured = self.unmeasured_graphs(target)
        for graph in (*self.manifest.graphs, *unmeasured):
            if graph.precision == precision and target in graph.targets and not graph.shortcuts:
                if graph in unmeasured:
                    _log.warning(
                        "%s: the drift of %s is not known at the calibrated settings; "
                        "'edgecount calibrate' on this device measures it",
                        *(self.path, graph),
                    )
                return graph
        raise BundleError(
            f"{self.path}: has no {precision} graph for a {target.upper()}; "
            f"export it again with --precision {precision}"
        )

    def approximate_graphs(self, target: str) -> list[Graph]:
        return [g for g in self.manifest.graphs if g.is_approximate and target in g.targets]

    def unmeasured_graphs(self, target: str) -> list[Graph]:
        return [graph for graph in self.manifest.unmeasured_graphs if target in graph.targets]

    def exact(self) -> "Bundle":
        """Without the approximate graphs, whose drift holds for the bundle's own settings only."""
        graphs = [graph for graph in self.manifest.graphs if not graph.is_approximate]
        return Bundle(self.path, msgspec.structs.replace(self.manifest, graphs=graphs))

    def checked(self, file: StoredFile) -> Path:
        """The file's path, once its contents are known to be what export wrote."""
        path = self.path / file.name
        try:
            intact = file_sha256(path) == file.sha256
        except OSError as error:
            raise BundleError(
                f"{path}: {first_line(error)}; copy the whole bundle again"
            ) from error
        if not intact:
            raise BundleError(
                f"{path}: damaged (its hash differs); copy or export the bundle again"
            )
        return path

    def reference(self, graph: Graph | None = None) -> Reference:
        file = (graph and graph.reference) or self.manifest.reference
        sides: dict[str, Tensors] = {"inputs": {}, "outputs": {}}
        for key, values in load_file(self.checked(file)).items():
            side, _, name = key.partition(".")
            sides[side][name] = values
        return Reference(**sides)

    def find_class(self, name: str | None) -> tuple[str, NDArray[np.float32] | None]:
        """A class's own name, and its embedding if the model takes one. None is the only class."""
        known = ", ".join(self.classes)
        if name is None:
            if len(self.classes) != 1:
                raise UsageError(f"{self.path}: has several classes; name one of: {known}")
            name = self.classes[0]
        fixed = self.manifest.pipeline.fixed_class
        if class_key(name) == fixed:
            return fixed, None
        if entry := matching_class(self.manifest.classes, name):
            return entry.name, entry.vector
        advice = "" if fixed else "; 'edgecount classes --add' adds one"
        raise UnknownClassError(f"{self.path}: has no class '{name}', only: {known}{advice}")

    def count_scale(self, name: str) -> float:
        entry = matching_class(self.manifest.classes, name)
        return entry.count_scale if entry else 1.0

    def changed(self, change: Callable[[Manifest], dict[str, Any]]) -> "Bundle":
        """Rewrite the manifest in one step. `change` gives new fields for the present one."""
        with FileLock(self.path / "manifest.lock"):
            manifest = Bundle.open(self.path).manifest
            if manifest.source != self.manifest.source:
                raise BundleError(f"{self.path}: was exported again meanwhile; repeat the command")
            manifest = msgspec.structs.replace(manifest, format=FORMAT, **change(manifest))
            if not manifest.classes and not manifest.pipeline.fixed_class:
                raise UsageError(f"{self.path}: a bundle must keep at least one class")
            write_manifest(self.path, manifest)
        return Bundle(self.path, manifest)


def matching_class(classes: list[TextClass], name: str) -> TextClass | None:
    key = class_key(name)
    by_name = (entry for entry in classes if entry.name == key)
    return next(by_name, None) or next((entry for entry in classes if key in entry.aliases), None)


def merged_classes(present: list[TextClass], new: list[TextClass]) -> list[TextClass]:
    """Both lists without repeats: "Apple" and "apples" are one class, and the first one stays."""
    by_phrase: dict[str, TextClass] = {}
    for entry in (*present, *new):
        by_phrase.setdefault(entry.phrase, entry)
    check_class_count(len(by_phrase))
    return list(by_phrase.values())


def check_class_count(count: int) -> None:
    if count > MAX_CLASSES:
        raise UsageError(f"{count} classes are more than the limit of {MAX_CLASSES}")


def stored_file(path: Path) -> StoredFile:
    return StoredFile(path.name, file_sha256(path))


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_atomically(folder / MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
