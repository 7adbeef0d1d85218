"""A queue at a counter, with known waiting times."""

from dataclasses import dataclass, field

import numpy as np

from harness.sightings import HEAD, SIZE, Follower, sightings_of, thumbnail_of

_WALK = 5 * HEAD
_SPACING = 2.2 * HEAD
_COUNTER = (1050.0, 360.0)
_SERVICE_S = 7
_LONGEST_QUEUE = 7
ZONES = {
    "within the picture": [[0.25, 0.3], [0.9, 0.3], [0.9, 0.7], [0.25, 0.7]],
    "up to its edges": [[0, 0], [0.9, 0], [0.9, 1], [0, 1]],
}
_LOWS, _HIGHS = np.multiply(list(ZONES.values()), SIZE)[:, ::2].transpose(1, 0, 2)


@dataclass
class _Person:
    place: np.ndarray
    is_served: bool = False
    hidden_until: float = 0
    inside_s: np.ndarray = field(default_factory=lambda: np.zeros(len(ZONES)))


def measured_queue(seed, seconds, fps=5, hidden_every_s=np.inf):
    """For each of `ZONES`: the dwell that is measured, and the true mean stay.

    People come from the left, and leave the counter upwards. Each is hidden for 2 to 8 seconds
    about every `hidden_every_s`, which breaks the track, and is missed in a tenth of the frames.
    """
    random = np.random.default_rng(seed)
    zones = [{"name": name, "polygon": polygon, "dwell": True} for name, polygon in ZONES.items()]
    follower = Follower([], zones)
    closes = seconds - (_LONGEST_QUEUE + 3) * _SERVICE_S
    people = []
    stays = []
    arrives = 3.0
    served = None
    for time in np.arange(0, seconds, 1 / fps):
        waiting = [each for each in people if not each.is_served]
        if arrives <= time < closes and len(waiting) < _LONGEST_QUEUE:
            arrives = time + 1 + random.exponential(0.6 * _SERVICE_S)
            people.append(_Person(np.array([0, _COUNTER[1] + random.normal(0, 8)])))
        for rank, person in enumerate(waiting):
            person.place[0] = min(person.place[0] + _WALK / fps, _COUNTER[0] - rank * _SPACING)
        if waiting and waiting[0].place[0] == _COUNTER[0]:
            served = served or time + _SERVICE_S * random.uniform(0.5, 1.5)
            if time >= served:
                waiting[0].is_served = True
                served = None
        for person in people:
            person.place[1] -= person.is_served * _WALK / fps
            person.inside_s += ((person.place >= _LOWS) & (person.place < _HIGHS)).all(axis=1) / fps
            if time > person.hidden_until and random.random() < 1 / (hidden_every_s * fps):
                person.hidden_until = time + random.uniform(2, 8)
        stays += [each.inside_s for each in people if each.place[1] < 0]
        people = [each for each in people if each.place[1] >= 0]
        seen = [each for each in people if time >= each.hidden_until and random.random() > 0.1]
        points = [each.place + random.normal(0, 2, 2) for each in seen]
        follower.see(sightings_of(points), thumbnail_of([each.place for each in people]), time)
    measured = [dwell.mean_s for dwell in follower.followed.dwells.values()]
    return measured, np.mean(stays, axis=0).tolist()
