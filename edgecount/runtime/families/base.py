"""What the runtime needs to know about a model family."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgecount.runtime.errors import PictureError, UsageError
from edgecount.runtime.families.sizing import Ladder, Sightings
from edgecount.runtime.images import Pixels, Prescaled, as_image, size_of
from edgecount.runtime.poor_views import ViewLimits, ViewQuality, measure_view
from edgecount.runtime.results import Found

Tensors = dict[str, NDArray[Any]]
"""A graph's inputs or outputs by name. The first axis of each is the batch."""

Run = Callable[[Tensors], Tensors]
"""A graph, with the classes already chosen."""

Settings = dict[str, float]
"""Values for some of a pipeline's fields."""

MAX_CLASSES = 2000
MAX_TILES = 2048
_USUAL_CLASSES = 4


class Lengths(NamedTuple):
    """What an axis may have. TensorRT chooses its kernels for the usual length."""

    least: int
    usual: int
    most: int


class Patching(NamedTuple):
    """How parts of a tile may be run on their own. Lengths are pixels."""

    cell: int
    """The side of what one value of the outputs' maps covers."""
    context_px: int
    """How much the network must see around a part."""
    widest: int
    padding_grey: int


@dataclass(frozen=True)
class Tiles:
    """A picture cut up for a graph. Sizes are (width, height) in pixels."""

    inputs: Tensors
    origins: NDArray[np.int64]
    """(tiles, 2): each tile's top left corner as (x, y) in the resized picture."""
    picture: Pixels
    resized_size: tuple[int, int]
    known_view: ViewQuality | None = None
    """That of an earlier frame which looks the same. It saves measuring this one's."""

    @property
    def original_size(self) -> tuple[int, int]:
        return size_of(self.picture)

    @property
    def scale(self) -> float:
        """The factor from the original's lengths to the resized picture's."""
        return math.sqrt(math.prod(self.resized_size) / math.prod(self.original_size))

    def as_scaled(self) -> Pixels:
        """The picture. A single tile holds it all, and is quicker to shrink than the original."""
        if len(self.origins) > 1:
            return self.picture
        width, height = self.resized_size
        scaled = self.inputs["tiles"][0, :height, :width]
        return Prescaled(scaled, self.original_size, lambda: np.asarray(as_image(self.picture)))

    @cached_property
    def view(self) -> ViewQuality | None:
        if self.known_view:
            return self.known_view
        enlargement = max(self.resized_size[0] / self.original_size[0], 1)
        return measure_view(self.inputs["tiles"], self.origins, self.resized_size, enlargement)


@dataclass(frozen=True, eq=False)
class Pass:
    """One run of the graph over a picture's tiles, which gives one class or several."""

    slots: dict[int, int]
    """For each class, by its number in the bundle: its place in the graph's outputs."""
    inputs: Tensors = field(default_factory=dict)
    """What the graph takes besides the tiles, without the batch axis."""

    def joined_with(self, tile_inputs: Tensors) -> Tensors:
        rows = len(tile_inputs["tiles"])
        repeated = {name: np.broadcast_to(v, (rows, *v.shape)) for name, v in self.inputs.items()}
        return tile_inputs | repeated


@dataclass(frozen=True)
class Overrides:
    """What a user may set in place of the bundle's own values."""

    threshold: float | None = None
    max_side: int | None = None
    scale: float | None = None


class Pipeline(
    msgspec.Struct, frozen=True, kw_only=True, tag_field="family", forbid_unknown_fields=True
):
    """Everything around a family's graph: resizing, tiling, decoding, and what "the same" means.

    The fields are stored in the bundle's manifest.
    """

    tolerances: ClassVar[dict[str, dict[str, float]]]
    """Per precision, the largest value allowed for each quantity of `differences`."""
    gives: ClassVar[tuple[Literal["points", "density"], ...]]
    default_batch: ClassVar[int]
    tiling_shortcuts: ClassVar[tuple[dict[str, int | float], ...]] = ()
    """Cheaper tilings that `--max-drift` may try."""
    empty_outputs: ClassVar[dict[str, float]] = {}
    """The value that means "nothing here", for the outputs where that is not 0."""
    tiles_can_fill: ClassVar[bool] = False
    """Whether a tile holds only so many objects, and is then looked at more closely."""

    tile: int = 256
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    """By default ImageNet's."""
    protocol: str | None = None

    @property
    def family(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def view_limits(self) -> ViewLimits:
        return ViewLimits()

    @property
    def reach(self) -> int:
        """Where tiles may have any size: no output depends on a pixel that is further away."""
        return 0

    @property
    def patching(self) -> Patching | None:
        """None unless a part of a tile counts as well as the whole. It needs `sightings`."""
        return None

    @property
    def sums_density(self) -> bool:
        """Whether that is the count, on which `calibrate` then fits a factor for each class."""
        return "density" in self.gives

    @property
    def fixed_classes(self) -> tuple[str, ...]:
        """Those that the weights were trained for; none if the graph takes text embeddings."""
        return ()

    @property
    def classes_compete(self) -> bool:
        """Whether a class's count depends on which others the bundle has."""
        return False

    def among(self, classes: int) -> "Pipeline":
        """For counting with a bundle that has this many."""
        return self

    def without_competition(self) -> "Pipeline":
        return self

    @property
    def longest_lists(self) -> dict[str, int]:
        """For the inputs whose second axis may have any length, the greatest."""
        return {}

    @property
    def free_axes(self) -> dict[str, dict[int, Lengths]]:
        """By input: the axes, apart from the batch, whose length may change from run to run."""
        lists = self.longest_lists.items()
        return {name: {1: Lengths(1, min(most, _USUAL_CLASSES), most)} for name, most in lists}

    def adjusted(self, overrides: Overrides) -> "Pipeline":
        """A copy with the user's overrides. Those that the family lacks are refused."""
        if given := [name for name, value in vars(overrides).items() if value is not None]:
            raise UsageError(f"a {self.family} model has no {given[0].replace('_', ' ')} to set")
        return self

    def site_settings(self, longest_side: int) -> list[list[Settings]]:
        """What `calibrate` tries, the present values first. Each list cuts the same tiles."""
        return [[{}]]

    @property
    def fitted(self) -> Settings:
        """The present values of all that `calibrate` can change."""
        return self.site_settings(longest_side=1)[0][0]

    def true_count(self, points: NDArray[Any], size: tuple[int, int]) -> int | None:
        """Labelled points (x, y) as a protocol's authors count them, if they have their own way."""
        return None

    def passes(
        self, wanted: list[int], embeddings: NDArray[np.float32], groups: Sequence[str] = ()
    ) -> list[Pass]:
        """`wanted` are classes' numbers, and `embeddings` (classes, width) those of all classes.

        `groups` has each class's group of synonyms; by default there are none.
        """
        return [Pass({number: number for number in wanted})]

    def take_slots(self, tensors: Tensors, slots: list[int]) -> Tensors:
        """A run's inputs or outputs as if it had been for these slots, where `text` is a list."""
        return tensors

    def with_tiling(self, shortcut: dict[str, int | float]) -> "Pipeline":
        return msgspec.convert(msgspec.to_builtins(self) | shortcut, type(self))

    def working_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """The (width, height) to which a source may scale a picture of this size before `cut`."""
        return size

    @property
    def longest_side_needed(self) -> int | None:
        """In pixels, if a larger JPEG may be decoded at less than its size."""
        return None

    def ladder(self, size: tuple[int, int]) -> Ladder | None:
        """The scales to choose from for a picture of (width, height); None if there is just one."""
        return None

    def at_scale(self, scale: float) -> "Pipeline":
        """One that cuts at this scale of its `ladder`."""
        raise NotImplementedError

    def sightings(self, tiles: Tiles, outputs: Tensors) -> Sightings:
        """The objects of all classes, by which a `ladder` chooses."""
        raise NotImplementedError

    def tile_count(self, size: tuple[int, int]) -> int:
        """For a picture of (width, height) pixels."""
        raise NotImplementedError

    def cut(self, image: Pixels) -> Tiles:
        """Resize an RGB picture and cut it into the graph's inputs, those of a `Pass` aside."""
        raise NotImplementedError

    def decode(
        self, tiles: Tiles, outputs: Tensors, slot: int = 0, run: Run | None = None
    ) -> Found:
        """Join one class's outputs for all of a picture's tiles. `run` allows a closer look."""
        raise NotImplementedError

    def doubts(self, tiles: Tiles, count: float, slot: int) -> tuple[str, ...]:
        """Those about a class's final count that `decode` has not found."""
        return self.view_limits.doubts(tiles.view)

    def count_slopes(self, outputs: Tensors) -> Tensors:
        """How a smooth version of the count changes with each value that it depends on."""
        raise NotImplementedError

    def differences(self, expected: Tensors, actual: Tensors) -> dict[str, float]:
        """Measure how far two sets of outputs are apart in their worst row."""
        raise NotImplementedError

    def count_differences(self, expected: Any, actual: Any) -> dict[str, float]:
        """The part of `differences` that is about counts, for two counts or arrays of them."""
        raise NotImplementedError


def take_rows(tensors: Tensors, rows: Any) -> Tensors:
    """`rows` is anything that can index an array's first axis."""
    return {name: values[rows] for name, values in tensors.items()}


def join_rows(parts: list[Tensors]) -> Tensors:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def check_tile_count(pipeline: Pipeline, size: tuple[int, int], most: int = MAX_TILES) -> None:
    if (count := pipeline.tile_count(size)) > most:
        raise PictureError(
            f"{size[0]}x{size[1]} pixels would make {count} tiles; the limit is {most}"
        )


def count_differences(expected: Any, actual: Any, floor: float) -> dict[str, float]:
    """The worst change in count: as it is, and as a share of the count or of `floor` if larger."""
    change = np.abs(np.subtract(actual, expected, dtype=np.float64))
    return {
        "count": float(change.max()),
        "count_share": float((change / np.maximum(np.abs(expected), floor)).max()),
    }
