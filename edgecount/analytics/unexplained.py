"""Noticing things that move across a line without a track. It needs no labels.

Lengths are cells of a thumbnail. Each line is cut into short pieces. At each piece, the latest
change of the picture is matched with the change before it, which shows how far it moved across.
"""

import math

import numpy as np

from edgecount.analytics.alignment import Grey
from edgecount.analytics.arrays import Flags, Floats, Integers
from edgecount.analytics.crossings import Crossing
from edgecount.analytics.geometry import LineGeometry
from edgecount.analytics.tracker import Tracks
from edgecount.runtime.polygons import Region

# A piece's length, how far it reaches to each side, and the longest move that is looked for.
_PIECE = 3
_DEPTH = 4
_LONGEST_MOVE = 14
_LEAST_CHANGED_CELLS = 5
_LEAST_LIKENESS = 0.6
# (moves, across): the cells that a piece's change may have come from.
_SOURCES = np.add.outer(np.arange(2 * _LONGEST_MOVE + 1), np.arange(2 * _DEPTH + 1))

# Something has passed once neighbouring pieces have moved this far one way. Leaves do not.
_PASSAGE = 7.0
_PASSAGE_OVER_S = 1.0
# One thing takes this long to pass, and its parts do so within this many pieces.
_PASSING_S = 1.5
_PASSING_PIECES = 12
# A belt or an escalator moves for more than this share of the time.
_ALWAYS = 0.7
_ALWAYS_OVER_S = 3.0

# In sizes: how far from a body its limbs and its shadow may be, and its length.
_NEAR = 3.0
_BODY_LENGTH = 7.0
# The first for a thing of unknown size, as a share of the frame's longer side.
_NEAR_IF_LARGE = 0.2
# Under a low camera, feet are this share of the way from their head to the picture's middle.
_LEANING = 0.55

# A line is marked once this many things have passed unseen, and this share of all.
_LEAST_PASSAGES = 2.5
_LEAST_SHARE = 0.2
_REMEMBERED_S = 300.0


class UnexplainedMovement:
    """For all of a camera's lines, and the tracks of all its classes."""

    def __init__(self, geometry: LineGeometry, shape: tuple[int, ...], unmasked: Region) -> None:
        """`shape` is that of the thumbnails."""
        self._geometry = geometry
        cell = geometry.frame_size[0] / shape[1]
        counts = np.maximum(geometry.lengths // (_PIECE * cell), 1).astype(int)
        self._line_of = np.repeat(np.arange(len(counts)), counts)
        forward = geometry.forward[self._line_of]
        self._inward = geometry.inward[self._line_of]
        along = np.concatenate([np.arange(count) + 0.5 for count in counts]) * _PIECE * cell
        self._middles = geometry.starts[self._line_of] + along[:, None] * forward
        self._is_watched = unmasked.holds(self._middles / geometry.frame_size)

        beside = (np.arange(_PIECE) - _PIECE // 2)[:, None, None]
        across = np.arange(-_DEPTH - _LONGEST_MOVE, _DEPTH + _LONGEST_MOVE + 1)[:, None]
        steps = beside * forward[:, None, None] + across * self._inward[:, None, None]
        cells = (self._middles[:, None, None] / cell + steps).astype(np.intp)
        columns, rows = np.moveaxis(cells.clip(0, (shape[1] - 1, shape[0] - 1)), -1, 0)
        self._cells = rows * shape[1] + columns
        """(pieces, along, across): flat indices."""

        self._before: Grey | None = None
        self._time = -math.inf
        self._travel = np.zeros(len(along))
        self._busy_share = np.zeros(len(along))
        self._passing_until = np.full(len(along), -math.inf)
        self._passages = np.zeros(len(counts))
        self._crossings = np.zeros(len(counts))

    def note(self, crossings: list[Crossing]) -> None:
        for crossing in crossings:
            self._crossings[self._geometry.number_of(crossing.line)] += 1

    def update(self, difference: Grey, time: float, every_class: list[Tracks]) -> str | None:
        """The name of a line that something has just passed, and that too much passes unseen."""
        step_s = abs(time - self._time)
        self._time = time
        moves = self._moves(difference) * self._is_watched
        self._passages *= math.exp(-step_s / _REMEMBERED_S)
        self._crossings *= math.exp(-step_s / _REMEMBERED_S)
        self._travel *= math.exp(-step_s / _PASSAGE_OVER_S)
        self._busy_share += ((moves != 0) - self._busy_share) * min(step_s / _ALWAYS_OVER_S, 1)
        moving = np.flatnonzero(moves)
        if not len(moving):
            return None
        for tracks in every_class:
            moving = moving[~self._are_explained(moving, moves[moving], tracks)]
        self._travel[moving] += moves[moving]
        self._travel[(self._passing_until > time) | (self._busy_share > _ALWAYS)] = 0
        both = np.minimum(np.abs(self._travel[1:]), np.abs(self._travel[:-1]))
        if not len(both) or both.max() < _PASSAGE:
            return None
        piece = int(both.argmax())
        line = int(self._line_of[piece])
        is_near = np.abs(np.arange(len(self._travel)) - piece) <= _PASSING_PIECES
        self._passing_until[is_near & (self._line_of == line)] = time + _PASSING_S
        self._passages[line] += 1
        least = max(_LEAST_PASSAGES, _LEAST_SHARE * (self._passages[line] + self._crossings[line]))
        return self._geometry.lines[line].name if self._passages[line] >= least else None

    def _moves(self, difference: Grey) -> Floats:
        """(pieces,): how far inwards the change at each has moved, or 0."""
        before = self._before
        self._before = difference
        moves = np.zeros(len(self._cells))
        now = difference.take(self._cells[..., _LONGEST_MOVE:-_LONGEST_MOVE])
        changed = np.flatnonzero(np.count_nonzero(now, axis=(1, 2)) >= _LEAST_CHANGED_CELLS)
        if before is None or not len(changed):
            return moves
        now = now[changed].reshape(len(changed), -1, 1)
        earlier = before.take(self._cells[changed]).take(_SOURCES, axis=2).swapaxes(1, 2)
        earlier = earlier.reshape(len(changed), len(_SOURCES), -1)
        powers = (earlier**2).sum(axis=2) * (now**2).sum(axis=1)
        likeness = (earlier @ now)[..., 0] / np.sqrt(powers + 1)
        is_alike = likeness.max(axis=1) >= _LEAST_LIKENESS
        moves[changed] = is_alike * (_LONGEST_MOVE - likeness.argmax(axis=1))
        # One chance likeness must not make a passage.
        return moves.clip(-_PASSAGE / 2, _PASSAGE / 2)

    def _are_explained(self, pieces: Integers, moves: Floats, tracks: Tracks) -> Flags:
        rows = np.flatnonzero(tracks.is_firm & tracks.is_stirring)
        sizes = tracks.sizes[rows]
        heads = tracks.expected[rows]
        # Seen from the side a body hangs below its head, and from above towards the middle.
        below = np.outer(sizes, (0, _BODY_LENGTH))
        inwards = _LEANING * (np.divide(tracks.frame_size, 2) - heads)
        from_heads = self._middles[pieces, None] - heads
        from_bodies = np.minimum(_distances(from_heads, below), _distances(from_heads, inwards))
        reaches = _NEAR_IF_LARGE * max(tracks.frame_size) if tracks.may_be_large else _NEAR * sizes
        is_near = from_bodies < reaches
        speeds = self._inward[pieces] @ tracks.velocities[rows].T * np.sign(moves)[:, None]
        return np.asarray((is_near & (speeds > -sizes)).any(axis=1))


def _distances(places: Floats, ways: Floats) -> Floats:
    """(places, ways): of `places` (places, ways, 2) from the straight `ways` (ways, 2) out of 0."""
    shares = ((places * ways).sum(axis=2) / ((ways**2).sum(axis=1) + 1e-9)).clip(0, 1)
    return np.asarray(np.linalg.norm(places - shares[..., None] * ways, axis=2))
