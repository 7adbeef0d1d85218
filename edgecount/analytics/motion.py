"""What moves in a camera's picture: the whole of it, things within it, or nothing at all."""

import math
from dataclasses import dataclass

import numpy as np

from edgecount.analytics.alignment import Grey, block_sums, contrasts, likeliest_shift, shifted
from edgecount.analytics.arrays import Flags, Floats
from edgecount.runtime.changes import LEAST_CHANGE, Thumbnail, changed_cells

LONGEST_STEP_S = 0.35
"""With more time than this between two new frames, crossings may be missed."""

# Each frame is compared with a key frame, so that slow movement shows at any frame rate.
_KEY_FRAME_S = 0.095
_SLOW_KEY_FRAME_S = 1.0
_CHANGE_LASTS_S = 0.5
_UNEVEN_LIGHT = 0.7
# Longer than the pauses of a camera that gives one new frame a second.
_LONGEST_REPEAT_S = 1.2

# The whole picture has moved if one shift explains the change in half of its blocks.
_BLOCKS = 4
_LEAST_MOVED_BLOCKS = 8
_LEAST_CHANGED_SHARE = 0.01
_CLEARLY_LESS = 0.5
_UNSTEADY_FOR_S = 5.0
_LEAST_MOVED_BLOCKS_IF_UNSTEADY = 3
# An edge has this contrast. A block with such a share of edges stands if so few of them change.
_LEAST_EDGE = 24
_LEAST_EDGE_SHARE = 0.04
_STANDING_SHARE = 0.02
_LEAST_STANDING_BLOCKS = 3
# In cells: how far off an edge may be without a shift, and after one has been undone.
_TREMOR = 0.25
_SHIFT_ERROR = 0.5
# A swaying picture comes back. One that goes further than this share of its longer side does not.
_WIDEST_SWAY = 0.15
_SWAY_OVER_S = 30.0

_AROUND = np.array(list(np.ndindex(3, 3))) - 1


@dataclass(frozen=True)
class Motion:
    """Of one frame. Lengths are shares of the frame's width and height."""

    shift: Floats
    """(x, y): how far the whole picture has moved since the last frame that was no repeat."""
    is_changing: Flags
    """(rows, columns): where something has moved lately, apart from the whole picture."""
    difference: Grey | None
    """For a key frame: the levels by which its changed cells differ from the key frame before."""
    frame_step_s: float
    """Since the frame before, be it a repeat or not."""
    is_still: bool
    """Nothing has changed, for too long for this to be a slow camera's repeat."""
    is_panning: bool
    """The whole picture keeps moving one way. That is not given as a `shift`."""

    def stirs_at(self, places: Floats, reaches: Floats) -> Flags:
        """Whether the picture is changing within `reaches` (places, 2) of `places` (places, 2)."""
        cells = self.is_changing.shape[::-1]
        steps = np.maximum(reaches * cells, 1)
        probes = ((places * cells)[:, None] + _AROUND * steps[:, None]).astype(np.intp)
        probes = np.minimum(np.maximum(probes, 0), np.subtract(cells, 1))
        return np.asarray(self.is_changing[probes[..., 1], probes[..., 0]].any(axis=1))


class MotionFinder:
    def __init__(self) -> None:
        self._last: Thumbnail = np.zeros((0, 0), np.uint8)
        self._time = -math.inf
        self._frame_time = -math.inf

    def _begin(self, grey: Grey, time: float) -> None:
        self._set_key(grey, time)
        self._slow_key = grey
        self._slow_key_time = time
        self._creeps: Flags = np.zeros(grey.shape, bool)
        self._changing_until: Floats = np.full(grey.shape, -math.inf)
        self._repeats_until = time + _LONGEST_REPEAT_S
        self._unsteady_until = -math.inf
        self._sway: Floats = np.zeros(2)

    def _set_key(self, grey: Grey, time: float) -> None:
        self._key = grey
        self._key_time = time
        self._from_key: Floats = np.zeros(2)

    def update(self, thumbnail: Thumbnail, time: float, is_last: bool = False) -> Motion | None:
        """None for a frame that only repeats the last, and so tells nothing new."""
        step_s = time - self._time
        frame_step_s = time - self._frame_time
        self._frame_time = time
        is_still = False
        if thumbnail.shape != self._last.shape or step_s < 0:
            self._begin(thumbnail.astype(np.float32), time)
            step_s = 0
        elif changed_cells(self._last, thumbnail).any():
            self._repeats_until = time + _LONGEST_REPEAT_S
        elif time < self._repeats_until and frame_step_s <= LONGEST_STEP_S and not is_last:
            return None
        else:
            is_still = True
        # So that a slow change adds up.
        self._last = self._last if is_still else thumbnail
        self._time = time

        grey = thumbnail.astype(np.float32)
        is_unsteady = time < self._unsteady_until
        comparison = _compared(self._key, grey, is_unsteady)
        if comparison.moved_blocks >= _LEAST_MOVED_BLOCKS:
            self._unsteady_until = time + _UNSTEADY_FOR_S
        self._changing_until[comparison.is_changed] = time + _CHANGE_LASTS_S
        is_changing = self._changing_until >= time
        shift = comparison.shift - self._from_key
        self._from_key = comparison.shift
        is_key = time - self._key_time >= _KEY_FRAME_S
        if is_key:
            self._set_key(grey, time)
        if time - self._slow_key_time >= _SLOW_KEY_FRAME_S:
            self._creeps = _compared(self._slow_key, grey, is_unsteady).is_changed
            self._slow_key = grey
            self._slow_key_time = time
        self._sway = self._sway * math.exp(-step_s / _SWAY_OVER_S) + shift
        is_panning = math.hypot(*self._sway) > _WIDEST_SWAY * max(grey.shape)
        # It may be things that fill the view, as on a belt.
        if is_panning and shift.any():
            is_changing[:] = True
        return Motion(
            shift=np.zeros(2) if is_panning else shift / grey.shape[::-1],
            is_changing=is_changing | self._creeps,
            difference=comparison.difference * comparison.is_changed if is_key else None,
            frame_step_s=frame_step_s,
            is_still=is_still,
            is_panning=is_panning,
        )


@dataclass(frozen=True)
class _Comparison:
    shift: Floats
    """Of the whole picture, in cells."""
    difference: Grey
    """What that shift leaves."""
    is_changed: Flags
    moved_blocks: int = 0


def _compared(before: Grey, after: Grey, is_unsteady: bool) -> _Comparison:
    """A camera that `is_unsteady` has moved lately, so less evidence shows that it has again."""
    # Lamps flicker, and a camera's exposure follows whatever passes. Not all follows it alike.
    gains = np.sort((after[::8, ::8] + 1) / (before[::8, ::8] + 1), axis=None)
    gain = float(gains[gains.size // 2])
    before = before * gain
    allowed = LEAST_CHANGE + _UNEVEN_LIGHT * abs(gain - 1) * before
    difference = after - before
    changes = np.abs(difference)
    contrast = contrasts(before)
    in_place = _Comparison(np.zeros(2), difference, changes >= allowed + _TREMOR * contrast)

    is_changed = changes >= allowed
    unmoved = block_sums(is_changed, _BLOCKS)
    noticeable = _LEAST_CHANGED_SHARE * after.size / _BLOCKS**2
    least_blocks = _LEAST_MOVED_BLOCKS_IF_UNSTEADY if is_unsteady else _LEAST_MOVED_BLOCKS
    if np.count_nonzero(unmoved > noticeable) < least_blocks:
        return in_place
    if not is_unsteady and _has_standing_blocks(contrast, is_changed):
        return in_place
    shift = likeliest_shift(before, after)
    aligned = shifted(before, shift, margin=after)
    remainder = after - aligned
    changes = np.abs(remainder)
    moved = block_sums(changes >= allowed, _BLOCKS)
    better = np.count_nonzero((unmoved > noticeable) & (moved < _CLEARLY_LESS * unmoved))
    worse = np.count_nonzero((moved > noticeable) & (unmoved < _CLEARLY_LESS * moved))
    if better < least_blocks or 4 * worse > better:
        return in_place
    allowed += _SHIFT_ERROR * np.maximum(contrasts(after), contrasts(aligned))
    return _Comparison(shift, remainder, changes >= allowed, int(better))


def _has_standing_blocks(contrast: Grey, is_changed: Flags) -> bool:
    """A few blocks whose edges have not changed spare the search for a shift."""
    is_edge = contrast >= _LEAST_EDGE
    edges = block_sums(is_edge, _BLOCKS)
    has_edges = edges > _LEAST_EDGE_SHARE * contrast.size / _BLOCKS**2
    stands = block_sums(is_edge & is_changed, _BLOCKS) < _STANDING_SHARE * edges
    return bool(np.count_nonzero(has_edges & stands) >= _LEAST_STANDING_BLOCKS)
