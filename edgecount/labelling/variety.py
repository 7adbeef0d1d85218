"""Choosing frames that are spread over time, and no two alike."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

THUMBNAIL = (160, 90)
Thumbnail = NDArray[np.float32]

# A distant person who moves changes about this many cells; a clock in a corner changes fewer.
_LEAST_CHANGED_CELLS, _LEAST_CHANGE = 25, 12
_Item = TypeVar("_Item")


def thumbnail_of(image: Image.Image) -> Thumbnail:
    """Grey levels about their mean, so that a change of exposure alone is none."""
    cells = np.asarray(image.convert("L").resize(THUMBNAIL, Image.Resampling.BOX), np.float32)
    return cells - cells.mean()


def differs(thumbnail: Thumbnail, others: Iterable[Thumbnail]) -> bool:
    changed = ((np.abs(thumbnail - other) >= _LEAST_CHANGE).sum() for other in others)
    return all(count >= _LEAST_CHANGED_CELLS for count in changed)


def evenly(items: Sequence[_Item], most: int) -> list[_Item]:
    places = np.linspace(0, len(items) - 1, min(most, len(items)))
    return [items[round(place)] for place in places]


class Spread:
    """A file for each interval of a recording, whose length may not be known.

    The intervals double whenever there are more than `most` files, and the needless are deleted.
    """

    def __init__(self, least_interval_s: float, most: int) -> None:
        self._interval_s, self._most = least_interval_s, most
        self._files: dict[int, Path] = {}

    @property
    def files(self) -> list[Path]:
        return list(self._files.values())

    def wants(self, clock: float) -> bool:
        return self._tick(clock) not in self._files

    def add(self, clock: float, file: Path) -> None:
        self._files[self._tick(clock)] = file
        while len(self._files) > self._most:
            finer, self._files = self._files, {}
            self._interval_s *= 2
            for tick, path in finer.items():
                if self._files.setdefault(tick // 2, path) != path:
                    path.unlink()

    def _tick(self, clock: float) -> int:
        return int(max(clock, 0) / self._interval_s + 1e-6)
