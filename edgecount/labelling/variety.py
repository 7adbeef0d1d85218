"""Choosing frames that are spread over time, and no two alike."""

from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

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


class Spread(Generic[_Item]):
    """A frame for each interval of a recording, whose length may not be known.

    The intervals double whenever there are more than `most` frames, and the needless are discarded.
    """

    def __init__(
        self, least_interval_s: float, most: int, discard: Callable[[_Item], None]
    ) -> None:
        self._interval_s = least_interval_s
        self._most = most
        self._discard = discard
        self._frames: dict[int, _Item] = {}

    @property
    def frames(self) -> list[_Item]:
        return list(self._frames.values())

    def wants(self, clock: float) -> bool:
        return self._tick(clock) not in self._frames

    def add(self, clock: float, frame: _Item) -> None:
        self._frames[self._tick(clock)] = frame
        while len(self._frames) > self._most:
            finer = self._frames
            self._frames = {}
            self._interval_s *= 2
            for tick, kept in finer.items():
                if self._frames.setdefault(tick // 2, kept) is not kept:
                    self._discard(kept)

    def _tick(self, clock: float) -> int:
        return int(max(clock, 0) / self._interval_s + 1e-6)
