"""What moves in a camera's picture: the whole of it, things within it, or nothing at all."""

import math
from dataclasses import dataclass

import numpy as np

from edgecount.analytics.alignment import (
    Grey,
    block_counts,
    contrasts,
    contrasts_at,
    likeliest_shift,
    shifted,
)
from edgecount.analytics.arrays import Flags, Floats, Integers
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
# A view that stays still for longer is followed only this often.
_STILL_STEP_S = 0.29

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
# In cells: how far off an edge may be in a steady camera, and in one that moves.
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

    def _begin(self, thumbnail: Thumbnail, time: float) -> None:
        self._set_key(thumbnail, time)
        self._slow_key = thumbnail
        self._slow_key_time = time
        self._creeping: Integers = np.zeros(0, np.int64)
        self._changing_until: Floats = np.full(thumbnail.shape, -math.inf)
        self._repeats_until = time + _LONGEST_REPEAT_S
        self._unsteady_until = -math.inf
        self._sway: Floats = np.zeros(2)

    def _set_key(self, thumbnail: Thumbnail, time: float) -> None:
        self._key = thumbnail
        self._key_time = time
        self._from_key: Floats = np.zeros(2)

    def update(self, thumbnail: Thumbnail, time: float, is_last: bool = False) -> Motion | None:
        """None for a frame that only repeats the last, and so tells nothing new."""
        step_s = time - self._time
        frame_step_s = time - self._frame_time
        self._frame_time = time
        is_still = False
        if thumbnail.shape != self._last.shape or step_s < 0:
            self._begin(thumbnail, time)
            step_s = 0
        elif changed_cells(self._last, thumbnail).any():
            self._repeats_until = time + _LONGEST_REPEAT_S
        else:
            is_due = time >= self._repeats_until and step_s >= _STILL_STEP_S
            if not (is_due or is_last or frame_step_s > LONGEST_STEP_S):
                return None
            is_still = True
        # So that a slow change adds up.
        self._last = self._last if is_still else thumbnail
        self._time = time

        is_unsteady = time < self._unsteady_until
        comparison = _compared(self._key, thumbnail, is_unsteady)
        if comparison.moved_blocks >= _LEAST_MOVED_BLOCKS:
            self._unsteady_until = time + _UNSTEADY_FOR_S
        self._changing_until.put(comparison.changed, time + _CHANGE_LASTS_S)
        is_changing = self._changing_until >= time
        shift = comparison.shift - self._from_key
        self._from_key = comparison.shift
        is_key = time - self._key_time >= _KEY_FRAME_S
        if is_key:
            self._set_key(thumbnail, time)
        if time - self._slow_key_time >= _SLOW_KEY_FRAME_S:
            self._creeping = _compared(self._slow_key, thumbnail, is_unsteady).changed
            self._slow_key = thumbnail
            self._slow_key_time = time
        is_changing.put(self._creeping, True)
        self._sway = self._sway * math.exp(-step_s / _SWAY_OVER_S) + shift
        is_panning = math.hypot(*self._sway) > _WIDEST_SWAY * max(thumbnail.shape)
        # It may be things that fill the view, as on a belt.
        if is_panning and shift.any():
            is_changing[:] = True
        return Motion(
            shift=np.zeros(2) if is_panning else shift / thumbnail.shape[::-1],
            is_changing=is_changing,
            difference=comparison.as_picture(thumbnail.shape) if is_key else None,
            frame_step_s=frame_step_s,
            is_still=is_still,
            is_panning=is_panning,
        )


@dataclass(frozen=True)
class _Comparison:
    shift: Floats
    """Of the whole picture, in cells."""
    changed: Integers
    """The flat indices of the cells whose change that shift does not explain."""
    levels: Grey
    """By how much each of those has changed."""
    moved_blocks: int = 0

    def as_picture(self, shape: tuple[int, ...]) -> Grey:
        picture = np.zeros(shape, np.float32)
        picture.put(self.changed, self.levels)
        return picture


def _compared(before: Thumbnail, after: Thumbnail, is_unsteady: bool) -> _Comparison:
    """A camera that `is_unsteady` has moved lately, so less evidence shows that it has again."""
    # Lamps flicker, and a camera's exposure follows whatever passes. Not all follows it alike.
    samples = [each[::8, ::8].astype(np.float32) + 1 for each in (before, after)]
    gains = np.sort(samples[1] / samples[0], axis=None)
    gain = float(gains[gains.size // 2])
    # Few cells change in most frames, so all further work is done on those alone.
    least = LEAST_CHANGE - 255 * abs(gain - 1) * max(1 - _UNEVEN_LIGHT * gain, 0)
    cells = np.flatnonzero(changed_cells(before, after, max(int(least), 0)))
    expected = before.take(cells).astype(np.float32) * gain
    levels = after.take(cells) - expected
    excess = np.abs(levels) - _allowed(expected, gain)
    beyond_noise = cells[excess >= 0]

    unmoved = block_counts(beyond_noise, after.shape, _BLOCKS)
    if np.count_nonzero(_are_noticeable(unmoved, after)) >= _least_blocks(is_unsteady):
        scaled = before.astype(np.float32) * gain
        may_have_moved = is_unsteady or not _has_standing_blocks(contrasts(scaled), beyond_noise)
        if may_have_moved and (moved := _aligned(scaled, after, gain, unmoved, is_unsteady)):
            return moved
    tremor = _SHIFT_ERROR if is_unsteady else _TREMOR
    is_changed = excess >= tremor * gain * contrasts_at(before, cells)
    return _Comparison(np.zeros(2), cells[is_changed], levels[is_changed])


def _aligned(
    before: Grey, thumbnail: Thumbnail, gain: float, unmoved: Integers, is_unsteady: bool
) -> _Comparison | None:
    """If a shift explains the change. `unmoved` has each block's changed cells without one."""
    after = thumbnail.astype(np.float32)
    shift = likeliest_shift(before, after)
    aligned = shifted(before, shift, margin=after)
    remainder = after - aligned
    excess = np.abs(remainder) - _allowed(before, gain)
    cells = np.flatnonzero(excess >= 0)
    moved = block_counts(cells, after.shape, _BLOCKS)
    better = np.count_nonzero(
        _are_noticeable(unmoved, thumbnail) & (moved < _CLEARLY_LESS * unmoved)
    )
    worse = np.count_nonzero(_are_noticeable(moved, thumbnail) & (unmoved < _CLEARLY_LESS * moved))
    if better < _least_blocks(is_unsteady) or 4 * worse > better:
        return None
    contrast = np.maximum(contrasts_at(after, cells), contrasts_at(aligned, cells))
    cells = cells[excess.take(cells) >= _SHIFT_ERROR * contrast]
    return _Comparison(shift, cells, remainder.take(cells), int(better))


def _allowed(levels: Grey, gain: float) -> Grey:
    return LEAST_CHANGE + _UNEVEN_LIGHT * abs(gain - 1) * levels


def _are_noticeable(changed_cells_by_block: Integers, picture: Thumbnail) -> Flags:
    return changed_cells_by_block > _LEAST_CHANGED_SHARE * picture.size / _BLOCKS**2


def _least_blocks(is_unsteady: bool) -> int:
    return _LEAST_MOVED_BLOCKS_IF_UNSTEADY if is_unsteady else _LEAST_MOVED_BLOCKS


def _has_standing_blocks(contrast: Grey, changed: Integers) -> bool:
    """A few blocks whose edges have not changed spare the search for a shift."""
    is_edge = contrast >= _LEAST_EDGE
    edges = block_counts(np.flatnonzero(is_edge), contrast.shape, _BLOCKS)
    has_edges = edges > _LEAST_EDGE_SHARE * contrast.size / _BLOCKS**2
    changed_edges = block_counts(changed[is_edge.take(changed)], contrast.shape, _BLOCKS)
    stands = changed_edges < _STANDING_SHARE * edges
    return bool(np.count_nonzero(has_edges & stands) >= _LEAST_STANDING_BLOCKS)
