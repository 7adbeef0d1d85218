"""What a model found in a picture, and what can be done with that."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgecount.runtime.drawing import (
    Layer,
    draw_layers,
    format_count,
    points_as_lists,
    sizes_as_list,
)
from edgecount.runtime.errors import PictureError
from edgecount.runtime.images import Picture, read_picture
from edgecount.runtime.peaks import Map, highest_peaks, pooled, smoothed
from edgecount.runtime.polygons import Box, Corners, Region, checked_polygon

MAY_BE_LOW = "the count may be low: part of the picture is too crowded for the model"

# A map with a cell for each pixel has more ripples than objects.
_FINE_MAP_SIDE, _FINE_MAP_POOLING = 384, 4
_Self = TypeVar("_Self", bound="Result")


@dataclass(frozen=True)
class Found:
    """One class in one picture, as a family decodes it: with points, a density map or both."""

    count: float
    """The number of points, as an `int`; or the sum of a density in which no objects are found."""
    points: NDArray[np.float32] | None = None
    """(points, 3): x, y and score, in pixels of the upright original picture."""
    make_density: Callable[[], Map] | None = field(default=None, repr=False)
    """A map takes a megabyte and a millisecond, so it is made only for those who ask."""
    full_boxes: tuple[Box, ...] = ()
    """The parts of the original picture in which the model found as many as it is able to."""
    count_in: Callable[[Region], float] | None = field(default=None, repr=False)
    """The density's sum over a region, where a family can tell it without making the map."""
    sizes: NDArray[np.float32] | None = None
    """(points,): in pixels, the side of a square with the area of each object's box.

    Only a student that has learnt them gives them. A person's is that of the head.
    """
    are_objects: bool = field(default=False, repr=False)
    """Whether the points are a student's objects, which it counts in place of its density."""
    faint: NDArray[np.float32] | None = field(default=None, repr=False)
    """(peaks, 4): x, y, score and size of the peaks that are too low to count, for tracking."""
    doubts: tuple[str, ...] = ()
    """Why the count may be wrong. Each is a cause, a colon and a remedy."""
    has_lost_to_rivals: bool = field(default=False, repr=False)
    """Whether much of what it would count on its own has gone to competing classes."""

    @cached_property
    def density(self) -> Map | None:
        """(rows, columns): covers the whole picture. For objects, it sums only near the count."""
        return self.make_density() if self.make_density else None

    @property
    def may_be_low(self) -> bool:
        return bool(self.full_boxes)

    def require_points(self) -> NDArray[np.float32]:
        if self.points is None:
            raise TypeError("this model gives no points")
        return self.points

    def scaled(self, factor: float) -> "Found":
        """With the count scale that `calibrate` fits to a density."""
        if self.make_density is None or self.are_objects or factor == 1:
            return self
        return replace(
            self,
            count=self.count * factor,
            make_density=partial(_times, self.make_density, np.float32(factor)),
            count_in=self.count_in and partial(_times, self.count_in, factor),
        )


@dataclass(frozen=True, kw_only=True)
class Result(Found):
    """One class in one picture. It owns its arrays."""

    class_name: str
    width: int
    height: int
    """Of the upright picture, in pixels."""
    backend: str
    precision: str

    @property
    def doubt(self) -> str | None:
        return in_words(self.doubts)

    def doubting(self: _Self, *doubts: str) -> _Self:
        """With these doubts too."""
        return replace(self, doubts=(*self.doubts, *doubts)) if doubts else self

    def to_dict(self) -> dict[str, Any]:
        """What `count --format jsonl` prints, without the `source`."""
        return {
            "class": self.class_name,
            "count": self.count,
            "may_be_low": self.may_be_low,
            "doubt": self.doubt,
            "width": self.width,
            "height": self.height,
            **({} if self.points is None else {"points": points_as_lists(self.points)}),
            **({} if self.sizes is None else {"sizes": sizes_as_list(self.sizes)}),
            "backend": self.backend,
            "precision": self.precision,
        }

    def draw(self, picture: Picture, *, bgr: bool = False) -> Image.Image:
        """A new RGB image of the counted picture, with the points or a heat map, and the count."""
        image = read_picture(picture, bgr=bgr)
        if image.size != (self.width, self.height):
            raise PictureError(
                f"the picture has {image.width}x{image.height} pixels, "
                f"but the counted one had {self.width}x{self.height}"
            )
        (drawing := Drawing()).add(self)
        return drawing.over(image)

    def locate(self) -> NDArray[np.float32]:
        """`points`, or else as many of the density's highest peaks as the count, in that form.

        There are fewer where objects merge into one peak.
        """
        if self.points is not None or self.make_density is None:
            return self.require_points()
        if self.count < 0.5:
            return np.zeros((0, 3), np.float32)
        density = self.make_density()
        factor = _FINE_MAP_POOLING if min(density.shape) >= _FINE_MAP_SIDE else 1
        peaks = highest_peaks(smoothed(pooled(density, factor), self.count), round(self.count))
        peaks[:, :2] *= factor * np.divide((self.width, self.height), density.shape[::-1])
        return peaks

    def within(self: _Self, polygon: Corners) -> _Self:
        """The part inside a polygon. Its corners are (x, y) from (0, 0), top left, to (1, 1)."""
        return self.parts([Region([checked_polygon(polygon)])])[0]

    def parts(self: _Self, regions: list[Region]) -> list[_Self]:
        """What lies in each region."""
        needs_map = not (self.are_objects or self.count_in)
        density = self.make_density() if self.make_density and needs_map else None
        return [self._part(region, density) for region in regions]

    def _part(self: _Self, region: Region, density: Map | None) -> _Self:
        size = (self.width, self.height)
        count = self.count
        points = self.points
        sizes = self.sizes
        if points is not None:
            inside = region.holds(points[:, :2] / size)
            points = points[inside]
            sizes = None if sizes is None else sizes[inside]
            count = len(points)
        if self.count_in:
            count = self.count_in(region)
        elif density is not None:
            count = float(density.sum(where=region.mask(*density.shape[::-1]), dtype=np.float64))
        return replace(
            self,
            count=count,
            points=points,
            sizes=sizes,
            faint=None,
            make_density=self.make_density and partial(_masked, self.make_density, region),
            full_boxes=tuple(box for box in self.full_boxes if region.touches(box, size)),
            count_in=None,
        )


class Drawing:
    """One picture's results, gathered so that those of many classes need not be held at once."""

    def __init__(self) -> None:
        self._layers: list[Layer] = []
        self._causes: dict[str, None] = {}
        self._make_density: Callable[[], Map] | None = None

    def add(self, result: Result) -> None:
        label = f"{result.class_name}: {format_count(result.count)}"
        if result.may_be_low:
            label += " or more"
        if result.doubts:
            label += " (doubtful)"
            self._causes |= dict.fromkeys(map(cause_of, result.doubts))
        # A heat map can show one class only, and objects are shown by their circles.
        is_heat_shown = not (self._layers or result.are_objects)
        self._make_density = result.make_density if is_heat_shown else None
        self._layers.append(Layer(label, result.count, result.locate(), result.sizes))

    def over(self, image: Image.Image) -> Image.Image:
        density = self._make_density() if self._make_density else None
        return draw_layers(image, self._layers, density, list(self._causes))


def in_words(doubts: Iterable[str]) -> str | None:
    return "; ".join(doubts) or None


def cause_of(doubt: str) -> str:
    """Without its remedy."""
    return doubt.partition(": ")[0]


def _times(function: Callable[..., Any], factor: Any, *arguments: Any) -> Any:
    return function(*arguments) * factor


def _masked(make_density: Callable[[], Map], region: Region) -> Map:
    density = make_density()
    return density * region.mask(*density.shape[::-1])
