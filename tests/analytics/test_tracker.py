"""Tracks' identities."""

import numpy as np

from harness.sightings import SIZE, Follower, sightings_of, thumbnail_of


def update(follower, time, *points, scores=0.8, frame_size=SIZE):
    """One cell flashes, so that no frame is a repeat."""
    thumbnail = thumbnail_of(points).copy()
    thumbnail[0, 0] = 50 * (round(10 * time) % 2)
    return follower.see(sightings_of(points, scores, frame_size=frame_size), thumbnail, time)


def test_two_who_pass_each_other_keep_their_identities_over_a_missed_frame():
    follower = Follower()
    for frame in range(41):
        rightwards = (300 + 10 * frame, 250)
        leftwards = (700 - 10 * frame, 256)
        seen = [leftwards] if frame == 12 else [rightwards, leftwards]
        tracks = update(follower, frame / 10, *(seen[::-1] if frame % 2 else seen))
        assert tracks.identities.tolist() == [0, 1]
        assert tracks.is_seen.tolist() == [frame != 12, True]
    np.testing.assert_allclose(tracks.places, [(700, 250), (300, 256)])


def test_a_track_ends_once_and_its_identity_is_not_given_again():
    follower = Follower()
    first = update(follower, 0, (100, 100))
    later = [update(follower, frame / 10, (102, 100)) for frame in range(1, 5)]
    later += [update(follower, frame / 10) for frame in range(5, 30)]
    assert sum(tracks.is_ending.sum() for tracks in later) == 1
    again = update(follower, 3, (102, 100))
    assert again.identities.tolist() == [1] and again.is_new.all()
    assert first.places.tolist() == [[100, 100]]


def test_a_faint_peak_continues_a_track_but_begins_none():
    follower = Follower()
    for frame in range(30):
        scores = (0.8 if frame < 3 else 0.2, 0.2)
        tracks = update(follower, frame / 10, (100 + 10 * frame, 100), (600, 400), scores=scores)
    assert tracks.identities.tolist() == [0] and tracks.is_seen.all()


def test_a_break_ends_every_track():
    for time, size in ((9, SIZE), (-1, SIZE), (0.1, (2000, 1000))):
        follower = Follower()
        update(follower, 0, (100, 100))
        tracks = update(follower, time, (100, 100), frame_size=size)
        assert tracks.identities.tolist() == [0, 1] and tracks.step_s is None
        assert tracks.is_ending.tolist() == [True, False]


def test_faint_peaks_keep_no_track_on_a_still_background():
    follower = Follower()
    for frame in range(30):
        tracks = update(follower, frame / 10, (600, 400), scores=0.8 if frame < 5 else 0.2)
    assert not len(tracks.identities)


def test_a_track_that_was_lost_standing_does_not_leap_to_a_passer_by():
    follower = Follower()
    for frame in range(15):
        seen = [(600, 400)] if frame < 8 else [] if frame < 12 else [(570 + 10 * frame, 400)]
        tracks = update(follower, frame / 10, *seen)
    assert tracks.is_seen.tolist() == [False, True]
