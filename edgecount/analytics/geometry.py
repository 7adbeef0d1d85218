"""A camera's lines in the pixels of its frames."""

import numpy as np

from edgecount.analytics.arrays import Flags, Floats
from edgecount.analytics.settings import Line


class LineGeometry:
    """Each array has a row for each line."""

    def __init__(self, lines: list[Line], frame_size: tuple[int, int]) -> None:
        corners = np.array([(*line.points, line.inside) for line in lines]) * frame_size
        starts, ends, insides = corners.transpose(1, 0, 2)
        self.lines = lines
        self.frame_size = frame_size
        self.starts: Floats = starts
        self.lengths: Floats = np.hypot(*(ends - starts).T)
        self.forward: Floats = (ends - starts) / self.lengths[:, None]
        """(lines, 2), of length 1, as `inward` is."""
        across = self.forward[:, ::-1] * (1, -1)
        self.inward: Floats = across * np.sign(((insides - starts) * across).sum(axis=1))[:, None]
        self._zero_distances = (starts * self.inward).sum(axis=1)
        self._zero_alongs = (starts * self.forward).sum(axis=1)

    def number_of(self, name: str) -> int:
        return [line.name for line in self.lines].index(name)

    def room(self, name: str) -> float:
        """From a line to the frame's edge, on the side that has less, where there is most."""
        number = self.number_of(name)
        way = self.forward[number] * self.lengths[number]
        places = self.starts[number] + np.outer((0.1, 0.5, 0.9), way)
        directions = np.array([self.inward[number], -self.inward[number]])[:, None]
        to_edges = np.where(directions > 0, self.frame_size - places, places)
        rooms = (to_edges / np.maximum(np.abs(directions), 1e-9)).min(axis=2)
        return float(rooms.min(axis=0).max())

    def distances(self, places: Floats) -> Floats:
        """(places, lines): towards the inside."""
        return np.asarray(places @ self.inward.T - self._zero_distances)

    def alongs(self, places: Floats) -> Floats:
        """(places, lines): as a share of the way from a line's first end to its second."""
        return np.asarray((places @ self.forward.T - self._zero_alongs) / self.lengths)

    def pass_through(self, before: Floats, after: Floats) -> Flags:
        """(ways, lines): whether each straight way crosses a line between its ends."""
        first = self.distances(before)
        second = self.distances(after)
        is_across = first * second < 0
        shares = first / np.where(is_across, first - second, 1)
        alongs = self.alongs(before) * (1 - shares) + self.alongs(after) * shares
        return np.asarray(is_across & (alongs >= 0) & (alongs <= 1))
