"""Running a graph on the changed parts of a tile alone, laid side by side in one strip.

Lengths are the tile's pixels, in multiples of the outputs' cells.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgecount.runtime.families.base import Patching, Tensors
from edgecount.runtime.families.sizing import Sightings

# A backend prepares kernels for each shape, so the strips have few.
_HEIGHTS = (128, 192, 256, 384)
_WIDTH_STEP = 128
# Of the tile's pixels. Beyond it a whole count is the better buy, since later strips are smaller.
_LARGEST_SHARE = 0.7
# A peak may lie this far outside the change that moved it.
_FRINGE_PX = 8
# Scores change a little with any shift, and less with a multiple of the network's strides.
_SHIFT_STEP = 16

_Flags = NDArray[np.bool_]


class Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


@dataclass(frozen=True)
class Patch:
    box: Box
    """Where the outputs are renewed."""
    shift: tuple[int, int]
    """(x, y): from a place in the tile to the same in the strip."""
    start: int
    end: int
    """Its columns in the strip, with the context on both sides."""


@dataclass(frozen=True)
class Patches:
    patching: Patching
    parts: list[Patch]
    strip_size: tuple[int, int]
    """(width, height)."""

    @classmethod
    def around(
        cls, boxes: list[Box], tile_size: tuple[int, int], patching: Patching
    ) -> "Patches | None":
        """None if they would save too little."""
        width, height = tile_size
        margin = patching.context_px
        windows = [
            Box(_floor(left - margin), _floor(top - margin), right + margin, bottom + margin)
            for left, top, right, bottom in boxes
        ]
        tallest = max((window.bottom - window.top for window in windows), default=0)
        rows = min(next((h for h in _HEIGHTS if h >= tallest), height), height)
        parts = []
        columns = 0
        for box, window in zip(boxes, windows, strict=True):
            spare = rows - (window.bottom - window.top)
            top = min(max(window.top - _floor(spare // 2), 0), height - rows)
            width_taken = -_floor(window.left - window.right)
            parts.append(Patch(box, (columns - window.left, -top), columns, columns + width_taken))
            columns += width_taken
        columns += -columns % _WIDTH_STEP
        if columns > patching.widest or columns * rows > _LARGEST_SHARE * width * height:
            return None
        return cls(patching, parts, (columns, rows))

    def strip_of(self, tile: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Both are (rows, columns, 3)."""
        columns, rows = self.strip_size
        strip = np.full((rows, columns, 3), self.patching.padding_grey, np.uint8)
        for part in self.parts:
            x, y = part.shift
            left = max(part.start - x, 0)
            window = tile[-y : rows - y, left : part.end - x]
            strip[:, left + x : left + x + window.shape[1]] = window
        return strip

    def pasted(self, of_tile: Tensors, of_strip: Tensors) -> Tensors:
        """A copy of the tile's outputs, with the strip's in the boxes."""
        cell = self.patching.cell
        outputs = {name: maps.copy() for name, maps in of_tile.items()}
        for part in self.parts:
            left, top, right, bottom = (edge // cell for edge in part.box)
            x, y = (step // cell for step in part.shift)
            for name, maps in outputs.items():
                renewed = of_strip[name][..., top + y : bottom + y, left + x : right + x]
                maps[..., top:bottom, left:right] = renewed
        return outputs


def _floor(pixels: int) -> int:
    return pixels - pixels % _SHIFT_STEP


def changed_boxes(
    changed: _Flags, known: Sightings, size: tuple[int, int], patching: Patching
) -> list[Box]:
    """In a picture of `size` (width, height), over which the map `changed` lies.

    `known` are the objects from before the change. One that has changed in part is taken whole.
    """
    factors = np.divide(size, changed.shape[::-1])
    cell = patching.cell
    gap = round(patching.context_px / factors[0])
    bounds = _bounds(_with_whole_objects(changed, known, size), gap)
    edges = np.reshape(bounds, (-1, 2, 2)) * factors + ((-_FRINGE_PX,), (_FRINGE_PX,))
    cells = np.rint(edges / cell).clip(0, np.ceil(np.divide(size, cell))).astype(int)
    return [Box(*each) for each in (cell * cells).reshape(-1, 4).tolist()]


def _with_whole_objects(changed: _Flags, known: Sightings, size: tuple[int, int]) -> _Flags:
    """The middle of a near head may show no change, though its peak is there."""
    is_large = known.sizes > 2 * _FRINGE_PX
    reaches = known.sizes[is_large, None] / size
    middles = known.places[is_large]
    corners = np.hstack([middles - reaches, middles + reaches]).clip(0) * (changed.shape[::-1] * 2)
    whole = changed.copy()
    for left, top, right, bottom in np.rint(corners).astype(int).tolist():
        if changed[top:bottom, left:right].any():
            whole[top:bottom, left:right] = True
    return whole


def _bounds(flags: _Flags, gap: int, left: int = 0, top: int = 0) -> list[Box]:
    """An XY cut: a box for each group of flags. Over `gap` empty rows or columns part two."""
    rows = _runs(flags.any(axis=1), gap)
    columns = _runs(flags.any(axis=0), gap)
    boxes = [Box(x, y, right, bottom) for y, bottom in rows for x, right in columns]
    if len(boxes) == 1:
        (box,) = boxes
        return [Box(left + box.left, top + box.top, left + box.right, top + box.bottom)]
    return [
        inner
        for x, y, right, bottom in boxes
        for inner in _bounds(flags[y:bottom, x:right], gap, left + x, top + y)
    ]


def _runs(flags: _Flags | np.bool_, gap: int) -> list[tuple[int, int]]:
    """The start and the end of each group in a row of flags."""
    # On so short a row, a pattern is quicker than a loop or NumPy.
    return [run.span() for run in re.finditer(rb"\x01(?:\x00{0,%d}\x01)*" % gap, flags.tobytes())]
