"""A queue at a counter, with known waiting times."""

import numpy as np

from harness.sightings import HEAD, SIZE, Follower, sightings_of, thumbnail_of

_WALK = 5 * HEAD
_SPACING = 2.2 * HEAD
_COUNTER = (1050.0, 360.0)
_LEFT, _RIGHT = 0.25, 0.9
ZONES = {
    "within the picture": [[_LEFT, 0.3], [_RIGHT, 0.3], [_RIGHT, 0.7], [_LEFT, 0.7]],
    "up to its edges": [[0, 0], [_RIGHT, 0], [_RIGHT, 1], [0, 1]],
}


def measured_queue(seed, polygon, seconds=150, fps=5, hidden_every_s=np.inf, service_s=7):
    """The dwell that is measured, and the true mean stay of those who have left.

    People come from the left, and leave the counter upwards. Each is hidden for 2 to 8 seconds
    about every `hidden_every_s`, which breaks the track, and is missed in a tenth of the frames.
    """
    random = np.random.default_rng(seed)
    follower = Follower([], [{"name": "queue", "polygon": polygon, "dwell": True}])
    low, high = np.min(polygon, axis=0) * SIZE, np.max(polygon, axis=0) * SIZE
    people = []
    stays = []
    arrives = 3.0
    served = None
    for time in np.arange(0, seconds, 1 / fps):
        waiting = [each for each in people if not each["is_served"]]
        if time >= arrives and len(waiting) < 7 and time < seconds - 8 * service_s:
            arrives = time + 1 + random.exponential(0.6 * service_s)
            place = np.array([0, _COUNTER[1] + random.normal(0, 8)])
            people.append({"place": place, "is_served": False, "inside_s": 0, "hidden_until": 0})
        for rank, person in enumerate(waiting):
            goal = _COUNTER[0] - rank * _SPACING
            person["place"][0] = min(person["place"][0] + _WALK / fps, goal)
        if waiting and waiting[0]["place"][0] == _COUNTER[0]:
            served = served or time + service_s * random.uniform(0.5, 1.5)
            if time >= served:
                waiting[0]["is_served"] = True
                served = None
        for person in people:
            person["place"][1] -= person["is_served"] * _WALK / fps
            person["inside_s"] += ((low <= person["place"]) & (person["place"] < high)).all() / fps
            if time > person["hidden_until"] and random.random() < 1 / (hidden_every_s * fps):
                person["hidden_until"] = time + random.uniform(2, 8)
        stays += [each["inside_s"] for each in people if each["place"][1] < 0]
        people = [each for each in people if each["place"][1] >= 0]
        seen = [each for each in people if time >= each["hidden_until"] and random.random() > 0.1]
        points = [each["place"] + random.normal(0, 2, 2) for each in seen]
        follower.see(sightings_of(points), thumbnail_of([each["place"] for each in people]), time)
    return follower.followed.dwells["queue"].mean_s, float(np.mean(stays))
