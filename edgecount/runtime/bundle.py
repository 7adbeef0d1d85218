"""A bundle on disk: the folder that is all a device needs."""

import hashlib
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock
from safetensors.numpy import load_file, save

from edgecount.runtime.errors import BundleError, UnknownClassError, UsageError, first_line
from edgecount.runtime.families import PIPELINES
from edgecount.runtime.families.base import MAX_CLASSES, Tensors
from edgecount.runtime.files import file_sha256, is_there, write_atomically
from edgecount.runtime.manifest import (
    FORMAT,
    CountedClass,
    Graph,
    Manifest,
    StoredFile,
    class_key,
    fixed_classes,
)

MANIFEST = "manifest.json"
REFERENCE = "reference.safetensors"
READY = Path(__file__).parent / "ready"
"""The bundles that come with the package."""

_NAMES_SHOWN, _IDENTIFIER_LENGTH = 20, 12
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


class _Family(msgspec.Struct):
    family: str


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: Manifest
    identifier: str = field(default="", compare=False)
    """The beginning of the manifest's SHA-256, which covers all other files by theirs."""
    is_read_only: bool = field(default=False, compare=False)
    """Nothing is to be written into its folder, even if that is allowed."""

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Bundle":
        """Read the manifest. Every other file is checked against its hash when it is used.

        Only a `str` can name a ready bundle, since a `Path` does not tell "people" from "./people".
        """
        if isinstance(path, str):
            path = ready_bundle(path, Path()) or path
        file = Path(path) / MANIFEST
        try:
            text = file.read_text(encoding="utf-8-sig")
            if (found := msgspec.json.decode(text, type=_Version).format) > FORMAT:
                raise BundleError(
                    f"{path}: has bundle format {found}, and this edgecount reads up to {FORMAT}; "
                    "upgrade edgecount"
                )
            manifest = _typed(msgspec.json.decode(text, type=Manifest), path)
            return cls(Path(path), manifest, short_digest(text)[:_IDENTIFIER_LENGTH])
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
        return [entry.name for entry in self.manifest.classes]

    @property
    def cache_folder(self) -> Path:
        """For what a device makes of the bundle: the bundle itself, unless that is read-only."""
        if os.access(self.path, os.W_OK) and self.path.parent != READY and not self.is_read_only:
            return self.path
        return user_cache() or self.path

    @property
    def storage_advice(self) -> str:
        """For when nothing can be written into `cache_folder`."""
        if self.cache_folder == self.path:
            return "keep the bundle in a folder that this account can write to"
        return "set XDG_CACHE_HOME to a folder that this account can write to"

    def device_file(self, key: str, suffix: str, to_write: bool = False) -> Path:
        """Such a file. A read-only bundle may hold one from before it was made so."""
        cached, own = (f / (short_digest(key) + suffix) for f in (self.cache_folder, self.path))
        return own if is_there(own) and not (to_write or is_there(cached)) else cached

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

    def without_approximate_graphs(self) -> "Bundle":
        """Their drift holds for the bundle's own settings only."""
        graphs = [graph for graph in self.manifest.graphs if not graph.is_approximate]
        return replace(self, manifest=msgspec.structs.replace(self.manifest, graphs=graphs))

    def exact(self) -> "Bundle":
        """One that counts in FP32 or FP16, whatever else would be faster."""
        manifest = self.without_approximate_graphs().manifest
        return replace(self, manifest=msgspec.structs.replace(manifest, tunes_itself=False))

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

    def find_class(self, name: str | None) -> CountedClass:
        """By its name as a user types it. None stands for the only class."""
        classes = self.manifest.classes
        if name is None and len(classes) == 1:
            return classes[0]
        if isinstance(name, str) and (entry := matching_class(classes, name)):
            return entry
        known = ", ".join(self.classes[:_NAMES_SHOWN]) + ", ..." * (len(classes) > _NAMES_SHOWN)
        if name is None:
            raise UsageError(f"{self.path}: has several classes; name one of: {known}")
        advice = (
            "" if self.manifest.pipeline.fixed_classes else "; 'edgecount classes --add' adds one"
        )
        raise UnknownClassError(f"{self.path}: has no class '{name!s:.80}', only: {known}{advice}")

    def with_classes(
        self, add: list[str], remove: list[str], embed: Callable[[list[str]], list[CountedClass]]
    ) -> "Bundle":
        """Store the change. `embed` is called only for classes to add, since it needs torch."""
        if fixed := ", ".join(self.manifest.pipeline.fixed_classes):
            raise UsageError(f"{self.path}: this model counts {fixed} and nothing else")
        removed = {self.find_class(name).name for name in remove}
        graphs = (*self.manifest.graphs, *self.manifest.unmeasured_graphs)
        changes_counts = add or self.manifest.pipeline.classes_compete
        if changes_counts and any(graph.is_approximate for graph in graphs):
            raise UsageError(
                f"{self.path}: its drift was measured for its present classes only; "
                "export it again with the classes that you want, and with pictures of each"
            )
        added, manifest = embed(add) if add else [], self.manifest
        if manifest.pipeline.classes_compete and any(c.count_scale != 1 for c in manifest.classes):
            _log.warning("%s: its fit was made among other classes; calibrate it again", self.path)
        return self.changed(
            lambda now: {
                "classes": merged_classes([c for c in now.classes if c.name not in removed], added)
            }
        )

    def check_changeable(self) -> None:
        if self.path.parent == READY:
            raise UsageError(f"{self.path}: is part of edgecount; change a copy of this folder")

    def changed(self, change: Callable[[Manifest], dict[str, Any]]) -> "Bundle":
        """Rewrite the manifest in one step. `change` gives new fields for the present one."""
        self.check_changeable()
        with FileLock(self.path / "manifest.lock"):
            manifest = Bundle.open(self.path).manifest
            if manifest.source != self.manifest.source:
                raise BundleError(f"{self.path}: was exported again meanwhile; repeat the command")
            manifest = msgspec.structs.replace(manifest, format=FORMAT, **change(manifest))
            if not manifest.classes:
                raise UsageError(f"{self.path}: a bundle must keep at least one class")
            write_manifest(self.path, manifest)
        return Bundle.open(self.path)


def user_cache() -> Path | None:
    # Unlike pathlib, os.path does not raise for a service's account that has no home.
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(cache) / "edgecount" if Path(cache).is_absolute() else None


def ready_bundle(name: str, folder: Path) -> Path | None:
    """The one of this name, unless the user has a bundle of their own by that name in `folder`."""
    is_ready = name in (path.name for path in READY.iterdir())
    return READY / name if is_ready and not is_there(folder / name / MANIFEST) else None


def _typed(manifest: Manifest, path: str | os.PathLike[str]) -> Manifest:
    """With the pipeline as its family's type, and the fixed classes that formats 1 and 2 imply."""
    family = msgspec.convert(manifest.pipeline, _Family).family
    if family not in PIPELINES:
        raise BundleError(f"{path}: is of the unknown family '{family}'; upgrade edgecount")
    pipeline = msgspec.convert(manifest.pipeline, PIPELINES[family])
    classes = manifest.classes or fixed_classes(pipeline.fixed_classes)
    width = 0 if pipeline.fixed_classes else 2048
    if not classes or any(len(entry.embedding) != width for entry in classes):
        raise msgspec.ValidationError("its classes do not suit its family")
    return msgspec.structs.replace(manifest, pipeline=pipeline, classes=classes)


def matching_class(classes: list[CountedClass], name: str) -> CountedClass | None:
    key = class_key(name)
    by_name = (entry for entry in classes if entry.name == key)
    return next(by_name, None) or next((entry for entry in classes if key in entry.aliases), None)


def merged_classes(present: list[CountedClass], new: list[CountedClass]) -> list[CountedClass]:
    """Both lists without repeats: "Apple" and "apples" are one class, and the first one stays."""
    by_phrase: dict[str, CountedClass] = {}
    for entry in (*present, *new):
        by_phrase.setdefault(entry.phrase, entry)
    check_class_count(len(by_phrase))
    return list(by_phrase.values())


def check_class_count(count: int) -> None:
    if count > MAX_CLASSES:
        raise UsageError(f"{count} classes are more than the limit of {MAX_CLASSES}")


def short_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def stored_file(path: Path) -> StoredFile:
    return StoredFile(path.name, file_sha256(path))


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_atomically(folder / MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
