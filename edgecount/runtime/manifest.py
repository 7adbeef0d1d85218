"""The schema of a bundle's `manifest.json`."""

import unicodedata
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from edgecount.runtime.families.base import Pipeline
else:
    # `Bundle.open` reads it as the type that is registered for its family.
    Pipeline = Any

FORMAT = 3
MAX_BATCH = 64
FLOAT_PRECISIONS = ("fp32", "fp16")
PRECISIONS = (*FLOAT_PRECISIONS, "int8")
BF16 = "bf16"
"""No graph is written in it: OpenVINO computes the FP32 graph so."""
FP32_SCOPE = "/fp32_"
"""Graph nodes with this in their name compute in FP32 at every precision."""

_Pixels = Annotated[int, msgspec.Meta(ge=1, le=1 << 16)]


class StoredFile(msgspec.Struct, frozen=True):
    name: Annotated[str, msgspec.Meta(pattern=r"^\w[\w.-]*$")]
    """A plain file name, so that a manifest cannot point outside its folder."""
    sha256: str


class Shortcuts(msgspec.Struct, frozen=True, omit_defaults=True):
    """Ways of doing less work, each of which changes the count a little."""

    tiling: dict[str, int | float] = {}
    """One of the pipeline's `tiling_shortcuts`."""
    network: dict[str, int] = {}
    """What is left out of the graph."""

    def __bool__(self) -> bool:
        return bool(self.tiling or self.network)

    def __str__(self) -> str:
        return ", ".join(f"{name} {value}" for name, value in (self.tiling | self.network).items())


class Graph(msgspec.Struct, frozen=True, omit_defaults=True):
    file: StoredFile
    precision: str
    targets: list[str]
    """Where it is meant to run: "cpu", "gpu" or both."""
    parity: dict[str, float]
    """The largest differences from PyTorch that export measured."""
    shortcuts: Shortcuts = msgspec.field(default_factory=Shortcuts)
    drift: float | None = None
    """The mean absolute change in count over the mean count, on pictures kept from calibration."""
    reference: StoredFile | None = None
    """What the checks compare with, if the network's shortcuts make that differ."""
    excused: dict[str, float] = {}
    """The largest differences past a tolerance that PyTorch's own unsteadiness excused."""
    scene_drift: float | None = None
    """An approximate graph's drift on the generated scenes with which a device checks it."""

    @property
    def is_approximate(self) -> bool:
        return self.precision == "int8" or bool(self.shortcuts)

    def __str__(self) -> str:
        return self.precision + (f" with {self.shortcuts}" if self.shortcuts else "")

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise ValueError(f"unknown precision '{self.precision}'")


class Source(msgspec.Struct, frozen=True):
    model: str
    """A starter's name, or the checkpoint's file name. Up to 0.3.0 it was the whole path."""
    sha256: str


class TextTower(msgspec.Struct, frozen=True):
    origin: str
    """Either "checkpoint" or open_clip's name for the hub's weights."""
    sha256: str


class CountedClass(msgspec.Struct, frozen=True):
    name: str
    """As results report it."""
    phrase: str
    """As CLIP saw it."""
    aliases: list[str] = []
    embedding: Annotated[bytes, msgspec.Meta(max_length=2048)] = b""
    """512 little-endian float32 values of unit length, as base64; none for a fixed class."""
    count_scale: Annotated[float, msgspec.Meta(gt=0, le=100)] = 1.0
    """The factor on the density that `calibrate` fitted."""
    named_at_export: bool = False
    """It came from `--classes`, so a later export that does not name it leaves it out."""
    same_as: str | None = None
    """The name of an earlier class that means the same, and with which it does not compete."""

    @property
    def group(self) -> str:
        return self.same_as or self.name

    @property
    def vector(self) -> NDArray[np.float32]:
        return np.frombuffer(self.embedding, "<f4")

    def __post_init__(self) -> None:
        if self.embedding and not abs(np.linalg.norm(self.vector.astype(np.float64)) - 1) < 1e-5:
            raise ValueError(f"the embedding of '{self.name}' is not of unit length")


class BeforeFit(msgspec.Struct, frozen=True, kw_only=True):
    """What one run of `calibrate` replaced, so that it can be undone."""

    settings: dict[str, float]
    count_scales: dict[str, float]
    """By class."""
    graphs: list[Graph] = []
    unmeasured_graphs: list[Graph] = []
    """Both are empty once the bundle has been exported again."""
    fitted_on: bytes = b""
    """The fingerprints of that run's pictures."""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int
    edgecount: str
    pipeline: Pipeline
    max_batch: Annotated[int, msgspec.Meta(ge=1, le=MAX_BATCH)]
    source: Source
    graphs: Annotated[list[Graph], msgspec.Meta(min_length=1)]
    unmeasured_graphs: list[Graph] = []
    """Approximate graphs whose drift is not known at the pipeline's present settings.

    They are apart from `graphs` so that no reader, of any version, takes one unasked.
    """
    reference: StoredFile
    text_tower: TextTower | None = None
    pluralise: bool = True
    may_compete: bool = True
    """False after `--no-compete`, which a later export into the same folder keeps to."""
    classes: list[CountedClass] = []
    max_drift: float | None = None
    """The budget that the approximate graphs keep."""
    tunes_itself: bool = False
    """A first run times all backends and precisions, and later runs take the fastest that holds."""
    frame: tuple[_Pixels, _Pixels] = (1920, 1080)
    """(width, height) of the frame on which they are timed: the usual size of export's pictures."""
    trained_on: bytes = b""
    """The fingerprints of the pictures that `train` or `distill` learnt from."""
    before_fits: list[BeforeFit] = []
    """The latest comes last."""


def fixed_classes(names: tuple[str, ...]) -> list[CountedClass]:
    return [CountedClass(name, name) for name in names]


def class_key(name: str) -> str:
    """The form in which class names are stored and compared."""
    return " ".join(unicodedata.normalize("NFKC", name).lower().split())
