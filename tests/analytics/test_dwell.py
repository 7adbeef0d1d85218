"""How long objects stay in a zone."""

import numpy as np
import pytest

from edgecount.analytics.dwell import TOO_SLOW
from harness.queues import ZONES, measured_queue
from harness.sightings import Follower, places_at, sightings_of, thumbnail_of
from harness.walkers import path

QUEUE = {"name": "a", "polygon": ZONES["within the picture"], "dwell": True}


@pytest.mark.parametrize(("seconds", "hidden_every_s"), [(100, np.inf), (300, 20)])
def test_a_queues_waiting_time_is_within_a_tenth_also_when_tracks_break(seconds, hidden_every_s):
    measured, true = measured_queue(0, seconds, hidden_every_s=hidden_every_s)
    assert measured == pytest.approx(true, rel=0.1)


def test_too_few_frames_make_it_doubtful_but_an_outage_does_not():
    follower = Follower([], [QUEUE])
    for times, doubts in (([0, 0.2, 30, 30.2], set()), (np.arange(31, 36, 0.5), {TOO_SLOW})):
        for time in times:
            follower.see(sightings_of([]), thumbnail_of([(20 * time, 100)]), time)
        assert follower.followed.doubts_of_dwell == doubts


def test_only_whole_stays_count_and_only_for_ten_minutes():
    follower = Follower([], [QUEUE])
    there_before = path((0, 0.5, 0.65), (3, 0.5, 0.65), (6, 0.5, 1))
    passes_in_6_s = path((2, 0.4, 0), (17, 0.4, 1))
    poster = path((3, 0.8, 0.4), (15, 0.8, 0.4))
    for time in np.arange(0, 40, 0.25):
        places = places_at([there_before, passes_in_6_s, poster], time)
        follower.see(sightings_of(places), thumbnail_of(places), time)
    dwell = follower.followed.dwells["a"]
    assert dwell.mean_s == pytest.approx(6, abs=0.3)
    follower.see(sightings_of([]), thumbnail_of([]), 700)
    assert dwell.mean_s is None
