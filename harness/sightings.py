"""What a model would see of figures on known paths, with the thumbnails of that scene."""

import numpy as np
from PIL import Image

from edgecount.analytics.following import Following, Moment
from edgecount.analytics.settings import Line, Mask, Zone
from edgecount.analytics.sightings import Sightings
from edgecount.runtime.results import in_words
from harness.walkers import DOOR

SIZE = (1280, 720)
CELL = 10
HEAD = 32
_MARGIN = 20


def ground(seed=0, shape=(SIZE[1] // CELL + 2 * _MARGIN, SIZE[0] // CELL + 2 * _MARGIN)):
    """Grey patches, as an image."""
    random = np.random.default_rng(seed)
    patches = random.integers(90, 220, (shape[0] // 5, shape[1] // 5), np.uint8)
    return Image.fromarray(patches).resize(shape[::-1], Image.Resampling.BICUBIC)


GROUND = np.asarray(ground())


def thumbnail_of(places, size=HEAD, offset=(0, 0)):
    """Each of `places`, in pixels, has a dark figure. `offset` moves the whole picture."""
    scene = GROUND.copy()
    side = max(round(size / CELL), 2)
    for left, top in (np.reshape(places, (-1, 2)) / CELL + _MARGIN - side / 2).astype(int).tolist():
        scene[top : top + 2 * side, left : left + side] = 20
        scene[top + side : top + 2 * side, left + 1 : left + side] = 55
    if not np.any(offset):
        return scene[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    left, top = _MARGIN - np.divide(offset, CELL)
    columns, rows = (side // CELL for side in SIZE)
    box = (left, top, left + columns, top + rows)
    return np.asarray(
        Image.fromarray(scene).resize((columns, rows), Image.Resampling.BILINEAR, box)
    )


def sightings_of(places, scores=0.8, size=HEAD, frame_size=SIZE):
    places = np.reshape(places, (-1, 2)).astype(float)
    scores = np.broadcast_to(scores, len(places)).astype(float)
    return Sightings(places, scores, np.full(len(places), float(size)), scores > 0.35, frame_size)


def places_at(paths, time):
    """(figures, 2), in pixels."""
    return np.reshape([place for each in paths if (place := each(time))], (-1, 2)) * SIZE


class Follower:
    """One camera and one class."""

    def __init__(self, lines=(DOOR,), zones=(), masks=(), is_live=False):
        self._following = Following(
            [Line(**line) for line in lines],
            [Zone(**zone) for zone in zones],
            [Mask(**mask) for mask in masks],
            {"people": False},
        )
        self._is_live = is_live
        self.followed = self._following.classes["people"]
        self.totals = {line["name"]: [0, 0] for line in lines}
        self.crossings = []
        """Each with its time."""

    def see(self, sightings, thumbnail, time, is_last=False, doubts=(), of_count=()):
        moment = Moment(thumbnail, time, time, self._is_live, is_last)
        for crossing in self._following.update("people", sightings, moment, doubts, of_count):
            self.totals[crossing.line][crossing.direction == "out"] += 1
            self.crossings.append((time - crossing.seconds_ago, crossing))
        return self.followed.tracks

    @property
    def mark(self):
        return in_words(self.followed.lines.why_incomplete)
