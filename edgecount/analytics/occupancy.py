"""How many are inside a space, from the crossings of its doors."""

import bisect
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime, time, timedelta, tzinfo
from itertools import accumulate
from typing import Annotated

import msgspec
from msgspec.structs import replace

# A clock that is behind the stored day is usually set within minutes of the boot.
_WAIT_FOR_CLOCK_S = 3600
# What happened this long ago is no longer dated anew when the clock is set.
_REMEMBERED_S = 86_400
_MOST_REMEMBERED = 20_000
_LEAST_STEP_S = 1.0

Number = Annotated[int, msgspec.Meta(ge=0)]


@dataclass(frozen=True)
class Schedule:
    """When a space's days begin."""

    reset: time | None
    """Without one, a day begins at midnight, and whoever is inside stays."""
    zone: tzinfo | None = None
    """None is the device's."""

    def day_around(self, now: float) -> tuple[float, float]:
        """Its beginning and its end. All three are Unix times.

        Where daylight saving repeats the time, the first counts. Where it skips it, the day begins
        as much later.
        """
        today = datetime.fromtimestamp(now, self.zone).date()
        dates = (today + timedelta(days) for days in range(-2, 3))
        starts = [
            datetime.combine(date, self.reset or time(), self.zone).timestamp() for date in dates
        ]
        following = bisect.bisect_right(starts, now)
        return starts[following - 1], starts[following]


class Figures(msgspec.Struct, frozen=True, rename={"entered": "in", "left": "out"}):
    """Of one day."""

    entered: Number = 0
    left: Number = 0
    imbalance: int = 0
    """Entries less exits that nobody inside accounts for: the counter's own error."""


class Occupancy(msgspec.Struct, frozen=True):
    inside: Number = 0
    today: Figures = Figures()
    last_day: Figures | None = None
    day: tuple[float, float] | None = None
    """Today's beginning and end, as Unix times. None until the clock has been believed."""
    may_have_missed: bool = False
    """Whether a door has gone uncounted since the last reset or correction."""

    def after_entry(self) -> "Occupancy":
        today = replace(self.today, entered=self.today.entered + 1)
        return replace(self, inside=self.inside + 1, today=today)

    def after_exit(self) -> "Occupancy":
        today = replace(self.today, left=self.today.left + 1)
        if self.inside:
            return replace(self, inside=self.inside - 1, today=today)
        return replace(self, today=replace(today, imbalance=today.imbalance - 1))

    def after_gap(self) -> "Occupancy":
        return replace(self, may_have_missed=True)

    def corrected(self, inside: int) -> "Occupancy":
        today = replace(self.today, imbalance=self.today.imbalance + self.inside - inside)
        return replace(self, inside=inside, today=today, may_have_missed=False)


Change = Callable[[Occupancy], Occupancy]


class LiveOccupancy:
    """Follows a space through its days. `clock` is always in seconds on a clock that nobody sets.

    The device's own clock may be wrong at first. So the recent changes are kept, and when it is
    set, they are made again at their true times. That makes up for a reset that was missed, takes
    back one that came too soon, and keeps whoever has entered since.
    """

    def __init__(self, stored: Occupancy, schedule: Schedule, clock: float) -> None:
        self.now = stored
        self.schedule = schedule
        self._started = clock
        self._offset: float | None = None
        """Unix time less `clock`."""
        self._changes: deque[tuple[float, Change]] = deque()
        self._before_changes = stored
        self._day = (0.0, 0.0)

    def advance(self, clock: float, unix_time: float | None) -> None:
        """`unix_time` is of the same moment, or None if the device's clock cannot be believed."""
        if unix_time is not None:
            offset = unix_time - clock
            was_set = self._offset is None or abs(offset - self._offset) > _LEAST_STEP_S
            self._offset = offset
            if was_set:
                self.now = self._before_changes
                for when, change in self._changes:
                    self.now = change(self._dated(self.now, when))
        self.now = self._dated(self.now, clock)

    def apply(self, clock: float, change: Change) -> None:
        self.now = change(self._dated(self.now, clock))
        changes = self._changes
        changes.append((clock, change))
        while len(changes) > _MOST_REMEMBERED or changes[0][0] < clock - _REMEMBERED_S:
            when, oldest = changes.popleft()
            self._before_changes = oldest(self._dated(self._before_changes, when))

    def _dated(self, occupancy: Occupancy, clock: float) -> Occupancy:
        if self._offset is None:
            return occupancy
        now = clock + self._offset
        if not self._day[0] <= now < self._day[1]:
            self._day = self.schedule.day_around(now)
        if occupancy.day == self._day:
            return occupancy
        began, ends = occupancy.day or self._day
        if now >= ends:
            closed = occupancy.corrected(0) if self.schedule.reset else occupancy
            return replace(closed, today=Figures(), last_day=closed.today, day=self._day)
        if now < began and clock - self._started < _WAIT_FOR_CLOCK_S:
            return occupancy
        # The schedule is new, or the stored day was a wrong clock's. Nobody has left for that.
        return replace(occupancy, day=self._day)


class PlayedOccupancy:
    """Of recordings that begin together. Each is played at its own pace, so they are sorted."""

    def __init__(self) -> None:
        self._crossings: list[tuple[float, bool, str]] = []
        """Each one's position, whether it is an exit, and its camera."""
        self._states = [Occupancy()]
        """Before each crossing, and after the last."""

    @property
    def now(self) -> Occupancy:
        return self._states[-1]

    def add(self, camera: str, position: float, is_exit: bool) -> None:
        crossing = (position, is_exit, camera)
        place = bisect.bisect_right(self._crossings, crossing)
        self._crossings.insert(place, crossing)
        self._count_from(place)

    def keep_only(self, cameras: Collection[str]) -> None:
        self._crossings = [crossing for crossing in self._crossings if crossing[2] in cameras]
        self._count_from(0)

    def _count_from(self, place: int) -> None:
        self._states[place:] = accumulate(
            (is_exit for _, is_exit, _ in self._crossings[place:]),
            lambda state, is_exit: state.after_exit() if is_exit else state.after_entry(),
            initial=self._states[place],
        )
