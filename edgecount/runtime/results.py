"""What a model found in a picture, and what can be done with that."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgecount.runtime.drawing import Layer, draw_layers, format_count, points_as_lists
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
    """The density's sum if there is one, else the number of points."""
    points: NDArray[np.float32] | None = None
    """(points, 3): x, y and score, in pixels of the upright original picture."""
    make_density: Callable[[], Map] | None = field(default=None, repr=False)
    """A map takes a megabyte and a millisecond, so it is made only for those who ask."""
    full_boxes: tuple[Box, ...] = ()
    """The parts of the original picture in which the model found as many as it is able to."""
    count_in: Callable[[Region], float] | None = field(default=None, repr=False)
    """The density's sum over a region, where a family can tell it without making the map."""

    @cached_property
    def density(self) -> Map | None:
        """(rows, columns): covers the whole picture, and sums to the count."""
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
        if self.make_density is None or factor == 1:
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

    def to_dict(self) -> dict[str, Any]:
        """What `count --format jsonl` prints, without the `source`."""
        return {
            "class": self.class_name,
            "count": self.count,
            "may_be_low": self.may_be_low,
            "width": self.width,
            "height": self.height,
            **({} if self.points is None else {"points": points_as_lists(self.points)}),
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
        density = None if self.count_in or not self.make_density else self.make_density()
        return [self._part(region, density) for region in regions]

    def points_in(self, region: Region) -> NDArray[np.float32]:
        points, size = self.require_points(), (self.width, self.height)
        return points[region.contains(*(points[:, :2] / size).clip(0, 1 - 1e-9).T)]

    def _part(self: _Self, region: Region, density: Map | None) -> _Self:
        size, count, points = (self.width, self.height), self.count, self.points
        if points is not None:
            points = self.points_in(region)
            count = len(points)
        if self.count_in:
            count = self.count_in(region)
        elif density is not None:
            count = float(density.sum(where=region.mask(*density.shape[::-1]), dtype=np.float64))
        return replace(
            self,
            count=count,
            points=points,
            make_density=self.make_density and partial(_masked, self.make_density, region),
            full_boxes=tuple(box for box in self.full_boxes if region.touches(box, size)),
            count_in=None,
        )


class Drawing:
    """One picture's results, gathered so that those of many classes need not be held at once."""

    def __init__(self) -> None:
        self._layers: list[Layer] = []
        self._make_density: Callable[[], Map] | None = None

    def add(self, result: Result) -> None:
        label = (
            f"{result.class_name}: {format_count(result.count)}" + " or more" * result.may_be_low
        )
        # A heat map can show one class only.
        self._make_density = None if self._layers else result.make_density
        self._layers.append(Layer(label, result.count, result.locate()))

    def over(self, image: Image.Image) -> Image.Image:
        return draw_layers(
            image, self._layers, self._make_density() if self._make_density else None
        )


def _times(function: Callable[..., Any], factor: Any, *arguments: Any) -> Any:
    return function(*arguments) * factor


def _masked(make_density: Callable[[], Map], region: Region) -> Map:
    density = make_density()
    return density * region.mask(*density.shape[::-1])
