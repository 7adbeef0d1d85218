"""Writing a model repository for NVIDIA's Triton Inference Server."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from edgecount.runtime.bundle import MANIFEST, Bundle
from edgecount.runtime.errors import BundleError, UsageError
from edgecount.runtime.files import new_folder, write_atomically
from edgecount.runtime.manifest import StoredFile
from edgecount.service.triton_model import BUNDLE_FOLDER

_MARK = "# Written by 'edgecount triton'.\n"
_MODEL = f"""{_MARK}from edgecount.service.triton_model import CountingModel


class TritonPythonModel(CountingModel):
    pass
"""
# The instances are of the kind CPU because the model chooses its device itself.
_CONFIG = (
    _MARK
    + """backend: "python"
max_batch_size: 8
input [
  { name: "picture", data_type: TYPE_STRING, dims: [1] },
  { name: "classes", data_type: TYPE_STRING, dims: [-1], optional: true, allow_ragged_batch: true }
]
output [
  { name: "class_names", data_type: TYPE_STRING, dims: [-1] },
  { name: "counts", data_type: TYPE_FP64, dims: [-1] },
  { name: "may_be_low", data_type: TYPE_BOOL, dims: [-1] },
  { name: "doubt", data_type: TYPE_STRING, dims: [-1] },
  { name: "points", data_type: TYPE_FP32, dims: [-1, 4] }
]
dynamic_batching { default_queue_policy { max_queue_size: 256 } }
instance_group [{ kind: KIND_CPU, count: 1 }]
"""
)


@dataclass(frozen=True)
class Written:
    name: str
    version: int
    is_new: bool


def write_repository(
    bundles: dict[str, Bundle], repository: Path, instances: int | None, batch: int | None
) -> list[Written]:
    """A bundle that differs from its model's latest version becomes the next one.

    Of a configuration that is there, only `instances` and `batch` change, if they are given.
    """
    for name, bundle in bundles.items():
        _check_model(repository / name)
        for file in _files(bundle):
            bundle.checked(file)
    return [
        _write_model(bundle, repository / name, instances, batch)
        for name, bundle in bundles.items()
    ]


def _files(bundle: Bundle) -> list[StoredFile]:
    graphs = (*bundle.manifest.graphs, *bundle.manifest.unmeasured_graphs)
    files = (file for graph in graphs for file in (graph.file, graph.reference) if file)
    return list({bundle.manifest.reference, *files})


def _engines(bundle: Bundle) -> set[str]:
    """The names of what a GPU of the same kind need not build and time again."""
    return {path.name for kind in ("*.engine", "*.winner") for path in bundle.path.glob(kind)}


def _check_model(model: Path) -> None:
    config = model / "config.pbtxt"
    is_ours = (
        config.read_bytes().startswith(_MARK.encode()) if config.exists() else _is_unused(model)
    )
    if not is_ours:
        raise UsageError(f"{model}: holds something else than a model of edgecount")


def _is_unused(model: Path) -> bool:
    return not any(model.glob("[!.]*"))


def _write_model(bundle: Bundle, model: Path, instances: int | None, batch: int | None) -> Written:
    config = model / "config.pbtxt"
    before = config.read_text("utf-8") if config.exists() else None
    text = before or _CONFIG
    for key, value in (("count", instances), ("max_batch_size", batch)):
        text = re.sub(rf"\b{key}: *\d+", f"{key}: {value}", text) if value else text
    if text != before:
        write_atomically(config, text.encode())
    latest = max((int(path.name) for path in model.iterdir() if path.name.isdecimal()), default=0)
    if _holds(model / str(latest) / BUNDLE_FOLDER, bundle):
        return Written(model.name, latest, is_new=False)
    with new_folder(model / str(latest + 1)) as version:
        (version / "model.py").write_text(_MODEL)
        # A file in place of Python's folder: Triton would take a new file in it for a new model.
        (version / "__pycache__").touch()
        (version / BUNDLE_FOLDER).mkdir()
        for name in (MANIFEST, *(file.name for file in _files(bundle)), *_engines(bundle)):
            shutil.copyfile(bundle.path / name, version / BUNDLE_FOLDER / name)
        if not _holds(version / BUNDLE_FOLDER, bundle):
            raise BundleError(f"{bundle.path}: was changed meanwhile; repeat the command")
    return Written(model.name, latest + 1, is_new=True)


def _holds(folder: Path, bundle: Bundle) -> bool:
    """Whether a whole copy of the bundle is there."""
    try:
        copy = Bundle.open(folder)
        is_same = copy.identifier == bundle.identifier and _engines(copy) >= _engines(bundle)
        return is_same and all(map(copy.checked, _files(copy)))
    except BundleError:
        return False
