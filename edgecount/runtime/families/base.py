"""What the runtime needs to know about a model family."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgecount.runtime.errors import PictureError
from edgecount.runtime.images import Pixels

Tensors = dict[str, NDArray[Any]]
"""A graph's inputs or outputs by name. The first axis of each is the batch."""

Run = Callable[[Tensors], Tensors]
"""A graph, with the class already chosen."""

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""

MAX_TILES = 2048
MAY_BE_LOW = "the count may be low: part of the picture is too crowded for the model"


@dataclass(frozen=True)
class Tiles:
    """A picture cut up for a graph. Sizes are (width, height) in pixels."""

    inputs: Tensors
    origins: NDArray[np.int64]
    """(tiles, 2): each tile's top left corner as (x, y) in the resized picture."""
    original_size: tuple[int, int]
    resized_size: tuple[int, int]


@dataclass(frozen=True)
class Found:
    """What a model found in one picture for one class."""

    count: float
    """A whole number for point models; not rounded for density models."""
    points: NDArray[np.float32] | None = None
    """(count, 3): x, y and score, in pixels of the upright original picture."""
    density: NDArray[np.float32] | None = None
    """(rows, columns): covers the whole picture at the model's resolution; sums to the count."""
    full_boxes: tuple[Box, ...] = ()
    """The parts of the original picture in which the model found as many as it is able to."""

    @property
    def may_be_low(self) -> bool:
        return bool(self.full_boxes)

    def require_points(self) -> NDArray[np.float32]:
        if self.points is None:
            raise TypeError("a density model gives no points")
        return self.points

    def scaled(self, factor: float) -> "Found":
        """With a density model's count scale applied."""
        if self.density is None or factor == 1:
            return self
        return replace(self, count=self.count * factor, density=self.density * np.float32(factor))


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
    fixed_class: ClassVar[str | None] = None
    """The one thing this family counts; None if the graph takes a class embedding as `text`."""
    default_batch: ClassVar[int]
    tiling_shortcuts: ClassVar[tuple[dict[str, int | float], ...]] = ()
    """Cheaper tilings that `--max-drift` may try."""
    empty_outputs: ClassVar[dict[str, float]] = {}
    """The value that means "nothing here", for the outputs where that is not 0."""

    tile: int
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    protocol: str | None = None

    @property
    def family(self) -> str:
        return str(self.__struct_config__.tag)

    def adjusted(self, overrides: Overrides) -> "Pipeline":
        """Return a copy with the user's overrides, or refuse those that do not apply."""
        raise NotImplementedError

    def with_tiling(self, shortcut: dict[str, int | float]) -> "Pipeline":
        return msgspec.convert(msgspec.to_builtins(self) | shortcut, type(self))

    def tile_count(self, size: tuple[int, int]) -> int:
        """For a picture of (width, height) pixels."""
        raise NotImplementedError

    def cut(self, image: Pixels) -> Tiles:
        """Resize an RGB picture and cut it into the graph's inputs, `text` aside."""
        raise NotImplementedError

    def decode(self, tiles: Tiles, outputs: Tensors) -> Found:
        """Join the graph's outputs for all of a picture's tiles."""
        raise NotImplementedError

    def complete(self, image: Pixels, tiles: Tiles, outputs: Tensors, run: Run) -> Found:
        """`decode`, for a family that may need a second look at the picture."""
        return self.decode(tiles, outputs)

    def count(self, image: Pixels, run: Run) -> Found:
        tiles = self.cut(image)
        return self.complete(image, tiles, run(tiles.inputs), run)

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


def check_tile_count(pipeline: Pipeline, size: tuple[int, int]) -> None:
    if (count := pipeline.tile_count(size)) > MAX_TILES:
        raise PictureError(
            f"{size[0]}x{size[1]} pixels would make {count} tiles; the limit is {MAX_TILES}"
        )


def count_differences(expected: Any, actual: Any, floor: float) -> dict[str, float]:
    """The worst change in count: as it is, and as a share of the count or of `floor` if larger."""
    change = np.abs(np.subtract(actual, expected, dtype=np.float64))
    return {
        "count": float(change.max()),
        "count_share": float((change / np.maximum(np.abs(expected), floor)).max()),
    }
