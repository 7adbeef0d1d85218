"""Around VLCounter's graph: sliding windows in, a blended density map out.

The graph takes `tiles`, uint8 RGB (batch, 384, 384, 3), and comes in two forms.

One class per pass: `text` (batch, 512) in; `density` (batch, 384, 384), which sums to 60 times the
count, and `counting_map` (batch, 24, 24), which says where the name applies, out.

Several, where the image tower does not see the text: `text` (batch, classes, 512) and `rivals`
(batch, any, 512) in. The outputs have the classes as their second axis, `density` is not yet
enlarged to the window, and `lead` is each class's smoothed counting map less the best rival's.
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import lru_cache, partial
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgecount.runtime.errors import UsageError
from edgecount.runtime.families.base import (
    MAX_CLASSES,
    Overrides,
    Pass,
    Pipeline,
    Run,
    Settings,
    Tensors,
    Tiles,
    check_tile_count,
    count_differences,
    take_rows,
)
from edgecount.runtime.families.scaling import checked_scale
from edgecount.runtime.families.windows import WINDOW, Windows, enlarged, enlarging
from edgecount.runtime.images import Pixels, as_image, size_of
from edgecount.runtime.peaks import Map
from edgecount.runtime.polygons import WHOLE
from edgecount.runtime.poor_views import ViewLimits
from edgecount.runtime.results import Found

PATCH = 16
GRID = WINDOW // PATCH
DENSITY_SCALE = 60
DENSITY_SIGMA = 3

TOO_SMALL = "the objects are too small for the model, which misses many: raise the scale"
INDISTINCT = "the objects are too large or too unfamiliar for the model: train a student on them"
_LEAST_PEAKEDNESS = 3.8
# Objects in a window. Fewer than the first are not judged, and from the second on it is packed.
_FEW, _PACKED = 2, 20
# A packed window's middle is counted again at twice the size. It should not give this much more.
_MOST_GROWTH = 1.9
_MUCH_LOST = 0.15

# The FP32 tolerance holds for maps that peak at this value, and grows with those that peak higher.
_TOLERANCE_PEAK = 0.19
# An empty map has no length to compare with, so errors are at least relative to one object's.
_ONE_OBJECT_L2 = DENSITY_SCALE / (2 * math.sqrt(math.pi) * DENSITY_SIGMA)

_SCALE_RANGE, _SITE_SCALES = (1.0, 4.0), (1.0, 1.5, 2.0, 3.0)
# In two directions, steps of 128 would take each pixel through the network nine times.
_LEAST_SCALED_STRIDE = 256

_CAR_PARK_SIZE = (683, WINDOW)
_CAR_PARK_CELL_LIMIT = 1.224
_PER_CLASS = ("text", "density", "counting_map", "lead")
_MAP = (-2, -1)


class Competition(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A class keeps its density where enough of it, nearby, is not behind another class.

    All changes are gradual: with a step, rounding could change a count.
    """

    losing_lead: Annotated[float, msgspec.Meta(gt=0)]
    """How far behind the best class a cell is wholly lost, in the counting map's units."""
    nearby_cells: Annotated[float, msgspec.Meta(gt=0)]
    """The deviation of the Gaussian that says what is nearby."""
    shares: tuple[float, float]
    """With the first share of its nearby density won, a class keeps none; with the second, all."""
    allowance: tuple[int, float]
    """Among many classes, some win by chance. From this many on, leads get this per factor of e."""
    classes: int = 1
    """How many compete. It is set for counting, from the bundle's present classes."""

    def kept(self, density: Map, lead: Map) -> Map:
        """What is left of `density` (windows, side, side), given `lead` (windows, 24, 24)."""
        bonus = self.allowance[1] * max(math.log(self.classes / self.allowance[0]), 0)
        won = np.clip(1 + (lead + bonus) / self.losing_lead, 0, 1)
        cells = density.reshape(len(lead), GRID, density.shape[1] // GRID, GRID, -1)
        counts, blur = cells.clip(0).sum(axis=(2, 4)) + 1e-6, gaussian_blur(self.nearby_cells)
        share = (blur @ (won * counts) @ blur.T) / (blur @ counts @ blur.T)
        keeps = np.interp(share, self.shares, (0, 1)).astype(np.float32)
        return (cells * keeps[:, :, None, :, None]).reshape(density.shape)


class VLCounterPipeline(Pipeline, frozen=True, kw_only=True, tag="vlcounter"):
    tolerances: ClassVar = {
        "fp32": {"density": 2e-5, "counting_map_l2": 1e-4, "count": 0.01},
        "fp16": {"density_l2": 0.02, "counting_map_l2": 0.02, "count_share": 0.02},
        "int8": {"density_l2": 0.35, "counting_map_l2": 0.15, "count_share": 0.2},
    }
    gives: ClassVar = ("density",)
    default_batch: ClassVar = 4
    tiling_shortcuts: ClassVar = ({"least_step": 64}, {"stride": 256}, {"stride": WINDOW})
    # Things on a table are often pale, and photographed with little depth of field.
    view_limits: ClassVar = ViewLimits(least_highlights=90, least_sharpness=0.33, most_shadows=125)

    tile: int = WINDOW
    mean: tuple[float, float, float] = (0.48145466, 0.4578275, 0.40821073)
    std: tuple[float, float, float] = (0.26862954, 0.26130258, 0.27577711)
    stride: Annotated[int, msgspec.Meta(gt=0, le=WINDOW)] = 128
    least_step: Annotated[int, msgspec.Meta(ge=0, le=WINDOW // 2)] = 0
    """A window nearer than this to the last one, which it nearly repeats, is left out."""
    scale: Annotated[float, msgspec.Meta(ge=_SCALE_RANGE[0], le=_SCALE_RANGE[1])] = 1.0
    """The length of the picture's shorter side, in windows."""
    car_park_rules: bool = False
    """The CARPK and PUCPR+ benchmarks' fixed size, aliased resize and correction per cell."""
    classes_per_pass: Annotated[int, msgspec.Meta(ge=1, le=64)] = 1
    """Above 1, the graph has the form that takes several."""
    competition: Competition | None = None

    @property
    def classes_compete(self) -> bool:
        return self.competition is not None

    def among(self, classes: int) -> Pipeline:
        competition = self.competition and msgspec.structs.replace(
            self.competition, classes=classes
        )
        return msgspec.structs.replace(self, competition=competition)

    def without_competition(self) -> Pipeline:
        return msgspec.structs.replace(self, competition=None)

    @property
    def longest_lists(self) -> dict[str, int]:
        several = {"text": self.classes_per_pass, "rivals": MAX_CLASSES}
        return several if self.classes_per_pass > 1 else {}

    def passes(
        self, wanted: list[int], embeddings: NDArray[np.float32], groups: Sequence[str] = ()
    ) -> list[Pass]:
        most = self.classes_per_pass
        if most == 1:
            return [Pass({number: 0}, {"text": embeddings[number]}) for number in wanted]
        if self.competition:
            contests = _contests(wanted, groups or range(len(embeddings)))
        else:
            contests = [(wanted, [0])]
        passes = []
        for counted, rivals in contests:
            rival_texts = embeddings[rivals]
            for start in range(0, len(counted), most):
                some = counted[start : start + most]
                slots = {number: slot for slot, number in enumerate(some)}
                passes.append(Pass(slots, {"text": embeddings[some], "rivals": rival_texts}))
        return passes

    def take_slots(self, tensors: Tensors, slots: list[int]) -> Tensors:
        if self.classes_per_pass == 1:
            return tensors
        return {
            k: v.take(slots, 1, mode="wrap") if k in _PER_CLASS else v for k, v in tensors.items()
        }

    def true_count(self, points: NDArray[Any], size: tuple[int, int]) -> int | None:
        """FSC-147's authors sum a map of the resized picture, on which repeats are lost."""
        if self.protocol != "fsc147":
            return None
        resized = np.array(self.resized_size(size))
        return len(
            np.unique(np.minimum((points * resized / size).astype(int), resized - 1), axis=0)
        )

    def adjusted(self, overrides: Overrides) -> Pipeline:
        super().adjusted(dataclasses.replace(overrides, scale=None))
        if (scale := overrides.scale) is None:
            return self
        if self.protocol:
            raise UsageError(f"the protocol {self.protocol} fixes the scale")
        return msgspec.structs.replace(self, scale=checked_scale(scale, _SCALE_RANGE))

    def site_settings(self, longest_side: int) -> list[list[Settings]]:
        scales = [s for s in _SITE_SCALES if s == 1 or s * self.tile <= longest_side]
        return [[{"scale": scale}] for scale in dict.fromkeys((self.scale, *scales))]

    def resized_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """(width, height) in multiples of 16, with the shorter side `scale` windows long."""
        if self.car_park_rules:
            return _CAR_PARK_SIZE
        shorter = PATCH * round(self.scale * self.tile / PATCH)
        longer = PATCH * math.floor(max(size) / min(size) * shorter / PATCH)
        return (longer, shorter) if size[0] >= size[1] else (shorter, longer)

    def tile_count(self, size: tuple[int, int]) -> int:
        return math.prod(len(self._starts(side)) + 1 for side in self.resized_size(size))

    def _starts(self, length: int) -> range:
        """Of all windows but the last, along one side."""
        last = length - self.tile
        stride = max(self.stride, _LEAST_SCALED_STRIDE) if self.scale > 1 else self.stride
        return range(0, max(last - self.least_step, min(last, 1)), stride)

    def cut(self, image: Pixels) -> Tiles:
        size = self.resized_size(size_of(image))
        check_tile_count(self, size_of(image))
        if self.car_park_rules:
            pixels = _resize_without_antialiasing(np.asarray(image), size)
        else:
            pixels = np.asarray(as_image(image).resize(size, Image.Resampling.BILINEAR))
        lefts, tops = ((*self._starts(side), side - self.tile) for side in size)
        origins = Windows(tops, lefts).origins()
        tiles = np.stack([pixels[y : y + self.tile, x : x + self.tile] for x, y in origins])
        return Tiles({"tiles": tiles}, origins, image, size)

    def decode(
        self, tiles: Tiles, outputs: Tensors, slot: int = 0, run: Run | None = None
    ) -> Found:
        maps = _by_class(outputs["density"])[:, slot] / np.float32(DENSITY_SCALE)
        alone = maps
        if self.competition:
            maps = self.competition.kept(maps, outputs["lead"][:, slot])
        windows = Windows.at(tiles.origins)
        blend = partial(windows.blend, maps)
        if self.classes_per_pass > 1 and not self.car_park_rules:
            count_in = partial(windows.count_in, maps)
            count = count_in(WHOLE)
            lost = windows.count_in(alone, WHOLE) - count
            return Found(
                count,
                make_density=blend,
                count_in=count_in,
                doubts=self._doubts_of_size(tiles, maps, alone, slot, run),
                has_lost_to_rivals=lost > max(_MUCH_LOST * (count + lost), 1),
            )
        density = _corrected_cells(blend()) if self.car_park_rules else blend()
        return Found(
            float(density.sum(dtype=np.float64)), make_density=partial(np.asarray, density)
        )

    def _doubts_of_size(
        self, tiles: Tiles, maps: Map, alone: Map, slot: int, run: Run | None
    ) -> tuple[str, ...]:
        """Judged in the fullest window. `alone` are the `maps` before any competition."""
        fullest = int(maps.sum(axis=_MAP).argmax())
        objects = _window_count(maps[fullest])
        if objects < _FEW or not _is_indistinct(maps[fullest]):
            return ()
        if objects < _PACKED:
            return (INDISTINCT,)
        # The peaks of a heap merge also where it is counted well.
        if run and self._grows_when_enlarged(tiles, fullest, alone[fullest], slot, run):
            return (TOO_SMALL,)
        return ()

    def _grows_when_enlarged(
        self, tiles: Tiles, window: int, density: Map, slot: int, run: Run
    ) -> bool:
        middle = (WINDOW / 4, WINDOW / 4, 3 * WINDOW / 4, 3 * WINDOW / 4)
        pixels = Image.fromarray(tiles.inputs["tiles"][window])
        closer = pixels.resize((WINDOW, WINDOW), Image.Resampling.BICUBIC, middle)
        again = run({"tiles": np.asarray(closer)[None]})["density"][0, slot] / DENSITY_SCALE
        before = _window_count(density, slice(len(density) // 4, 3 * len(density) // 4))
        return _window_count(again) > _MOST_GROWTH * max(before, _PACKED / 4)

    def count_slopes(self, outputs: Tensors) -> Tensors:
        density = outputs["density"]
        return {"density": np.full_like(density, (WINDOW / density.shape[-1]) ** 2 / DENSITY_SCALE)}

    def differences(self, expected: Tensors, actual: Tensors) -> dict[str, float]:
        # Row by row, since a row of 32 classes is enlarged to 19 MB.
        rows = [
            self._row_differences(take_rows(expected, [row]), take_rows(actual, [row]))
            for row in range(len(expected["density"]))
        ]
        return {name: float(np.max([row[name] for row in rows])) for name in rows[0]}

    def _row_differences(self, expected: Tensors, actual: Tensors) -> dict[str, float]:
        reference, density = (enlarged(_by_class(side["density"])) for side in (expected, actual))
        peaks = np.abs(reference).max(axis=_MAP, keepdims=True)
        # A lead is the difference of two counting maps, and so may be as far off as one.
        maps = [
            actual[name] - expected[name] for name in ("counting_map", "lead") if name in actual
        ]
        return {
            "density": float(
                (np.abs(density - reference) / np.maximum(peaks / _TOLERANCE_PEAK, 1)).max()
            ),
            "density_l2": _relative_l2(density - reference, reference, floor=_ONE_OBJECT_L2),
            "counting_map_l2": max(_relative_l2(e, expected["counting_map"], 1) for e in maps),
            **self.count_differences(self._row_counts(expected), self._row_counts(actual)),
        }

    def _row_counts(self, row: Tensors) -> NDArray[np.float64]:
        """Of each class on its own, and then of what the competition leaves of each."""
        maps = _by_class(row["density"])[0] / np.float32(DENSITY_SCALE)
        if self.competition:
            maps = np.concatenate([maps, self.competition.kept(maps, row["lead"][0])])
        weights = enlarging(maps.shape[-1]).sum(axis=0, dtype=np.float64)
        return np.asarray(maps @ weights @ weights)

    def count_differences(self, expected: Any, actual: Any) -> dict[str, float]:
        return count_differences(expected, actual, floor=10)


PROTOCOLS = {
    "fsc147": VLCounterPipeline(protocol="fsc147"),
    "carpk": VLCounterPipeline(protocol="carpk", car_park_rules=True),
    "pucpr": VLCounterPipeline(
        protocol="pucpr", car_park_rules=True, mean=(0.0, 0.0, 0.0), std=(1.0, 1.0, 1.0)
    ),
}


def _is_indistinct(density: Map) -> bool:
    """Each object that the network tells apart is one narrow peak, which a blur flattens.

    The limit is known only for the decoder of `objects`, whose maps have 48 x 48 cells.
    """
    side = len(density)
    if side != 2 * GRID:
        return False
    blur = gaussian_blur(2, side)
    flattened = blur @ density @ blur.T
    return bool(np.square(density).sum() < _LEAST_PEAKEDNESS * np.square(flattened).sum())


def _window_count(density: Map, part: slice = slice(None)) -> float:
    return float(density[part, part].sum()) * (WINDOW / len(density)) ** 2


@lru_cache
def gaussian_blur(deviation: float, side: int = GRID) -> Map:
    """(side, side): `blur @ maps @ blur.T` gives weighted means, at the edges too."""
    weights = np.exp(-((np.subtract.outer(range(side), range(side)) / deviation) ** 2) / 2)
    # Denormal numbers would slow a processor down.
    weights[weights < 1e-9] = 0
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _contests(wanted: list[int], groups: Sequence[Hashable]) -> list[tuple[list[int], list[int]]]:
    """The classes to count together, and their rivals, among which each group has one name.

    The first names make one contest. In the next, the second names take their places, and so on.
    """
    members = defaultdict(list)
    for number, group in enumerate(groups):
        members[group].append(number)
    by_rank = defaultdict(list)
    for number in wanted:
        by_rank[members[groups[number]].index(number)].append(number)
    return [
        (counted, [own[rank] if rank < len(own) else own[0] for own in members.values()])
        for rank, counted in by_rank.items()
    ]


def _by_class(maps: Map) -> Map:
    """(batch, classes, rows, columns), whichever form the graph has."""
    return maps.reshape(len(maps), -1, *maps.shape[-2:])


def _relative_l2(error: Map, expected: Map, floor: float) -> float:
    size = np.maximum(np.linalg.norm(expected, axis=_MAP), floor)
    return float((np.linalg.norm(error, axis=_MAP) / size).max())


def _resize_without_antialiasing(pixels: NDArray[Any], size: tuple[int, int]) -> NDArray[np.uint8]:
    """Bilinear resize to (width, height) as torch does it; Pillow always antialiases."""
    for axis, length in ((1, size[0]), (0, size[1])):
        last = pixels.shape[axis] - 1
        source = np.clip((np.arange(length) + 0.5) * (last + 1) / length - 0.5, 0, last)
        before = source.astype(np.int64)
        weight = np.expand_dims(source - before, (1 - axis, 2))
        after = np.minimum(before + 1, last)
        pixels = pixels.take(before, axis) * (1 - weight) + pixels.take(after, axis) * weight
    return pixels.round().astype(np.uint8)


def _corrected_cells(density: NDArray[np.float32]) -> NDArray[np.float32]:
    """Sum whole 16x16 cells and take 1 from each that is above the benchmark's limit."""
    rows, columns = density.shape[0] // PATCH, density.shape[1] // PATCH
    whole_cells = density[: rows * PATCH, : columns * PATCH].reshape(rows, PATCH, columns, PATCH)
    cells: NDArray[np.float32] = whole_cells.sum(axis=(1, 3))
    cells[cells > _CAR_PARK_CELL_LIMIT] -= 1
    return cells
