"""Reading the authors' `.pth` files and our `.safetensors`, strictly; and writing ours."""

import os
import pickle
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import nn

from edgecount.models.cltr.family import CltrFamily
from edgecount.models.family import Family, Weights, renamed
from edgecount.models.places import remembered
from edgecount.models.student.family import StudentFamily
from edgecount.models.vlcounter.family import VLCounterFamily
from edgecount.runtime.bundle import MANIFEST, Bundle
from edgecount.runtime.errors import CheckpointError, first_line
from edgecount.runtime.families.base import Pipeline
from edgecount.runtime.files import file_sha256, write_atomically
from edgecount.runtime.manifest import Source

FAMILIES: dict[str, Family] = {
    family.name: family for family in (CltrFamily(), VLCounterFamily(), StudentFamily())
}
STARTERS = {path.stem: path for path in (Path(__file__).parent / "starters").glob("*.safetensors")}

FORMAT = 1
_METADATA_KEY = "edgecount"
# What DataParallel, torch.compile and Lightning put before every name.
_WRAPPERS = ("module.", "_orig_mod.", "model.")
_TEXT_PREFIX = "t_enc."
_ZIP_SIGNATURE = b"PK\x03\x04"


class Description(msgspec.Struct, kw_only=True):
    """What our checkpoints say about themselves, as JSON in the safetensors metadata."""

    format: int = FORMAT
    family: str
    config: dict[str, Any]
    threshold: Annotated[float, msgspec.Meta(gt=0, lt=1)] | None = None
    needs_hub: bool = False
    """The file holds only what was trained; the frozen rest comes from the model hub."""
    training: dict[str, Any] = {}
    trained_on: bytes = b""
    """The fingerprints of the pictures that it, or what it started from, has learnt from."""


@dataclass(frozen=True)
class Checkpoint:
    family: Family
    network: nn.Module
    """In evaluation mode, in float32, on the CPU."""
    description: Description
    text_weights: Weights
    """The file's own text tower; empty if it has none."""
    source: Source

    def pipeline(self) -> Pipeline:
        """The processing that a bundle of it gets by default."""
        return self.family.pipeline(self.network.config, self.description.threshold)


def load_checkpoint(model: str | os.PathLike[str]) -> Checkpoint:
    """Load a starter by name or a checkpoint by path. No pickled code is ever run."""
    starter = STARTERS.get(model) if isinstance(model, str) else None
    path = starter or Path(model)
    if (path / MANIFEST).exists():
        raise CheckpointError(
            f"{model}: is a bundle, which holds no weights for PyTorch; give what it was "
            f"exported from: {Bundle.open(path).manifest.source.model}"
        )
    try:
        description, weights = _read(path)
        text_keys = [key for key in weights if key.startswith(_TEXT_PREFIX)]
        text_weights = {
            key.removeprefix(_TEXT_PREFIX): weights.pop(key).float() for key in text_keys
        }
        if description is None:
            family = _recognise(weights)
            config, weights = _translate(family, weights)
            description = Description(family=family.name, config=msgspec.to_builtins(config))
        else:
            family = _known_family(description)
        network = _assemble(family, description, weights)
    except FileNotFoundError:
        raise CheckpointError(
            f"{model}: no such file, and no starter of that name ({', '.join(sorted(STARTERS))})"
        ) from None
    except (OSError, CheckpointError, msgspec.MsgspecError) as error:
        raise CheckpointError(f"{model}: {first_line(error)}") from error
    # A bundle is handed on, and a path would name the workstation's user and projects.
    source = Source(str(model) if starter else path.name, file_sha256(path))
    return Checkpoint(family, network, description, text_weights, source)


def load_source(source: Source, model: str | None) -> Checkpoint:
    """Load the checkpoint that a bundle came from: from `model`, or from where it is found."""
    checkpoint = load_checkpoint(model or _find_source(source))
    if checkpoint.source.sha256 != source.sha256:
        raise CheckpointError(
            f"{model or source.model}: is not the checkpoint that the bundle was exported from"
        )
    return checkpoint


def _find_source(source: Source) -> str | Path:
    """In the working folder, at an older bundle's path, or where it was exported from."""
    for path in (Path(source.model), *remembered(source.model)):
        if path.is_file() and file_sha256(path) == source.sha256:
            return path
    if source.model in STARTERS:
        return source.model
    raise CheckpointError(
        f"{source.model}: the bundle's checkpoint has moved or changed, or is on another machine; "
        "use --model"
    )


def save_checkpoint(
    path: Path, description: Description, weights: Weights, text_weights: Weights
) -> None:
    tensors = weights | renamed(text_weights, {"": _TEXT_PREFIX})
    tensors = {key: tensor.contiguous() for key, tensor in _without_counters(tensors).items()}
    metadata = {_METADATA_KEY: msgspec.json.encode(description).decode()}
    write_atomically(path, save(tensors, metadata))


def _read(path: Path) -> tuple[Description | None, Weights]:
    with path.open("rb") as file:
        start = file.read(9)
    if start.startswith(_ZIP_SIGNATURE):
        return None, _read_pth(path)
    if start[8:] != b"{":
        raise CheckpointError("not a checkpoint: expected torch.save's zip format or safetensors")
    try:
        with safe_open(path, "pt") as tensors:
            text = (tensors.metadata() or {}).get(_METADATA_KEY)
        return msgspec.json.decode(text, type=Description) if text else None, load_file(path)
    except SafetensorError as error:
        raise CheckpointError(f"truncated or damaged ({first_line(error)})") from error


def _read_pth(path: Path) -> Weights:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            contents = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise CheckpointError(
            "holds pickled objects other than tensors, which could run code; "
            "save only the state_dict"
        ) from error
    except Exception as error:  # What torch raises depends on where the damage is.
        raise CheckpointError("truncated, damaged or not written by torch.save") from error
    weights = contents
    if isinstance(contents, dict):
        weights = contents.get("state_dict", contents.get("model", contents))
    if (
        not isinstance(weights, dict)
        or not weights
        or not all(
            isinstance(key, str) and torch.is_tensor(value) for key, value in weights.items()
        )
    ):
        raise CheckpointError("holds no state_dict")
    while prefix := next((p for p in _WRAPPERS if all(k.startswith(p) for k in weights)), None):
        weights = renamed(weights, {prefix: ""})
    return renamed(weights, {"module.": ""})


def _recognise(weights: Weights) -> Family:
    for family in FAMILIES.values():
        if family.recognises(weights):
            return family
    raise CheckpointError(
        f"holds another model than {' or '.join(FAMILIES)} "
        f"(its first tensor is {next(iter(weights), None)!r})"
    )


def _translate(family: Family, weights: Weights) -> tuple[msgspec.Struct, Weights]:
    try:
        return family.from_authors(weights)
    except KeyError as error:
        raise CheckpointError(f"does not fit {family.name}: it lacks {error}") from error
    except (ValueError, IndexError, RuntimeError) as error:
        raise CheckpointError(f"does not fit {family.name}: {first_line(error)}") from error


def _known_family(description: Description) -> Family:
    if description.format > FORMAT or description.family not in FAMILIES:
        raise CheckpointError("was written by a newer edgecount; upgrade to read it")
    return FAMILIES[description.family]


def _assemble(family: Family, description: Description, weights: Weights) -> nn.Module:
    config = msgspec.convert(description.config, family.config_type)
    if description.needs_hub:
        weights = family.hub_weights(config) | weights
    with torch.device("meta"):
        network = family.build(config)
    weights = _without_counters(weights)
    check_fit(weights, _without_counters(network.state_dict()), family.name)
    network.load_state_dict({k: v.float().contiguous() for k, v in weights.items()}, assign=True)
    return network.eval()


def check_fit(weights: Weights, expected: Weights, model: str) -> None:
    """Refuse missing, unknown, misshapen and non-finite tensors, naming the first."""
    shared = [key for key in expected if key in weights]
    faults = {
        "missing": [key for key in expected if key not in weights],
        "unknown": [key for key in weights if key not in expected],
        "of another shape": [key for key in shared if weights[key].shape != expected[key].shape],
        "not finite": [key for key in shared if not weights[key].sum(dtype=torch.float).isfinite()],
    }
    for fault, keys in faults.items():
        if keys:
            others = f" and {len(keys) - 1} more are" if len(keys) > 1 else " is"
            raise CheckpointError(f"does not fit {model}: tensor '{keys[0]}'{others} {fault}")


def _without_counters(weights: Weights) -> Weights:
    return {k: tensor for k, tensor in weights.items() if not k.endswith("num_batches_tracked")}
