"""Writing a model repository for NVIDIA's Triton Inference Server."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from edgecount.runtime.bundle import MANIFEST, Bundle
from edgecount.runtime.errors import BundleError, UsageError
from edgecount.runtime.files import new_folder, write_atomically
from edgecount.runtime.manifest import StoredFile
from edgecount.service.triton_model import BUNDLE_FOLDER

_MARK = "# Written by 'edgecount triton'.\n"
_MODEL = f"""{_MARK}from edgecount.runtime.manifest import StoredFile
from edgecount.service.triton_model import CountingModel


class TritonPythonModel(CountingModel):
    pass
"""
# The instances are of the kind CPU because the model chooses its device itself.
_CONFIG = (
    _MARK
    + """backend: "python"
max_batch_size: %(batch)d
input [
  { name: "picture", data_type: TYPE_STRING, dims: [1] },
  { name: "classes", data_type: TYPE_STRING, dims: [-1], optional: true, allow_ragged_batch: true }
]
output [
  { name: "class_names", data_type: TYPE_STRING, dims: [-1] },
  { name: "counts", data_type: TYPE_FP64, dims: [-1] },
  { name: "may_be_low", data_type: TYPE_BOOL, dims: [-1] },
  { name: "points", data_type: TYPE_FP32, dims: [-1, 4] }
]
dynamic_batching { default_queue_policy { max_queue_size: 256 } }
instance_group [{ kind: KIND_CPU, count: %(instances)d }]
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

    A model's configuration is written if it has none, or if `instances` or `batch` is given.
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
    if instances or batch or not (model / "config.pbtxt").exists():
        config = _CONFIG % {"instances": instances or 1, "batch": batch or 8}
        write_atomically(model / "config.pbtxt", config.encode())
    latest = max((int(path.name) for path in model.iterdir() if path.name.isdecimal()), default=0)
    if _holds(model / str(latest) / BUNDLE_FOLDER, bundle):
        return Written(model.name, latest, is_new=False)
    with new_folder(model / str(latest + 1)) as version:
        (version / "model.py").write_text(_MODEL)
        (version / BUNDLE_FOLDER).mkdir()
        # With its engines, which a GPU of the same kind need not build again.
        made = [path.name for kind in ("*.engine", "*.winner") for path in bundle.path.glob(kind)]
        for name in (MANIFEST, *(file.name for file in _files(bundle)), *made):
            shutil.copyfile(bundle.path / name, version / BUNDLE_FOLDER / name)
        if not _holds(version / BUNDLE_FOLDER, bundle):
            raise BundleError(f"{bundle.path}: was changed meanwhile; repeat the command")
    return Written(model.name, latest + 1, is_new=True)


def _holds(folder: Path, bundle: Bundle) -> bool:
    """Whether a whole copy of the bundle is there."""
    try:
        copy = Bundle.open(folder)
        return copy.identifier == bundle.identifier and all(map(copy.checked, _files(copy)))
    except BundleError:
        return False
