"""Tracks' identities."""

import numpy as np

from edgecount.analytics.tracker import Tracker

SIZE = (1000, 500)


def update(tracker, time, *points, size=SIZE):
    return tracker.update(np.reshape(points, (-1, 2)), size, time, time)


def test_two_who_pass_each_other_keep_their_identities_over_a_missed_frame():
    tracker = Tracker()
    for frame in range(41):
        rightwards = (300 + 10 * frame, 250)
        leftwards = (700 - 10 * frame, 256)
        seen = [leftwards] if frame == 12 else [rightwards, leftwards]
        tracks = update(tracker, frame / 10, *(seen[::-1] if frame % 2 else seen))
        assert tracks.identities.tolist() == [0, 1]
        assert tracks.is_seen.tolist() == [frame != 12, True]
    np.testing.assert_allclose(tracks.places, [(0.7, 0.25), (0.3, 0.256)])


def test_a_track_ends_once_and_its_identity_is_not_given_again():
    tracker = Tracker()
    first = update(tracker, 0, (100, 100))
    later = [update(tracker, frame / 10, (102, 100)) for frame in range(1, 5)]
    later += [update(tracker, frame / 10) for frame in range(5, 30)]
    assert sum(tracks.is_ending.sum() for tracks in later) == 1
    again = update(tracker, 3, (102, 100))
    assert again.identities.tolist() == [1] and again.is_new.all()
    assert first.places.tolist() == [[0.1, 0.1]]


def test_a_break_ends_every_track():
    for time, size in ((9, SIZE), (-1, SIZE), (0.1, (2000, 1000))):
        tracker = Tracker()
        update(tracker, 0, (100, 100))
        tracks = update(tracker, time, (100, 100), size=size)
        assert tracks.identities.tolist() == [0, 1] and tracks.step_s is None
        assert tracks.is_ending.tolist() == [True, False]
