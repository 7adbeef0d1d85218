"""Running only the tiles that matter and, if allowed, only those that have changed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgecount.runtime.families.base import Run, Tensors, Tiles, take_rows

# A head fills about one such cell, and moves its mean by far more than a sensor's noise does.
_CELL_PX = 8
_LEAST_CHANGE = 8


def thumbnails_of(tiles: Tiles) -> NDArray[np.int16]:
    """(tiles, rows, columns, 3): the mean colours of small cells."""
    cells = [np.asarray(Image.fromarray(tile).reduce(_CELL_PX)) for tile in tiles.inputs["tiles"]]
    return np.stack(cells).astype(np.int16)


def runs_all_tiles(needed: NDArray[np.bool_], thumbnails: NDArray[np.int16] | None) -> bool:
    """Then no earlier frame matters, and the graph may be started ahead."""
    return thumbnails is None and bool(needed.all())


class TileCache:
    """The outputs for one camera and pass."""

    def __init__(self, empty: dict[str, float], reuse_s: float) -> None:
        """`empty` has the value that means "nothing here", for the outputs where that is not 0."""
        self._empty, self._reuse_s = empty, reuse_s
        self.forget()

    def forget(self) -> None:
        self._sizes: tuple[tuple[int, int], ...] = ()

    def outputs(
        self,
        tiles: Tiles,
        needed: NDArray[np.bool_],
        thumbnails: NDArray[np.int16] | None,
        clock: float,
        run: Run,
    ) -> Tensors:
        """Valid until the next call. `thumbnails` is None where nothing is reused."""
        if runs_all_tiles(needed, thumbnails):
            return run(tiles.inputs)
        if thumbnails is None or self._sizes != (tiles.original_size, tiles.resized_size):
            # Where masks cover everything, one tile still has to give the outputs' shapes.
            found = run(take_rows(tiles.inputs, needed if needed.any() else [0]))
            outputs = {
                name: np.full((len(needed), *rows.shape[1:]), self._empty.get(name, 0), rows.dtype)
                for name, rows in found.items()
            }
            for name, rows in found.items():
                outputs[name][needed] = rows
            if thumbnails is not None:
                self._sizes = (tiles.original_size, tiles.resized_size)
                self._outputs = outputs
                self._times = np.full(len(needed), clock, float)
                self._thumbnails: Any = thumbnails.copy()
            return outputs
        # Against the picture that was counted, so that a slow change adds up.
        changed = np.abs(thumbnails - self._thumbnails).max(axis=(1, 2, 3)) >= _LEAST_CHANGE
        due = needed & (changed | (np.abs(clock - self._times) >= self._reuse_s))
        if due.any():
            for name, rows in run(take_rows(tiles.inputs, due)).items():
                self._outputs[name][due] = rows
            self._times[due], self._thumbnails[due] = clock, thumbnails[due]
        return self._outputs
