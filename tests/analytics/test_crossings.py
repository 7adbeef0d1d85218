"""The tracker and the lines, on figures with known paths."""

from dataclasses import replace

import numpy as np
import pytest

from harness.sightings import HEAD, SIZE, Follower, places_at, sightings_of, thumbnail_of
from harness.walkers import DOOR, LEVEL, path

ACROSS = path((0, 0.2, 0.5), (4, 0.8, 0.5))


def followed(paths, times, lines=(DOOR,), unseen=0.0, false_points=0.0, size=HEAD):
    """The totals as [[in, out], ...], and why they are marked."""
    follower = Follower(lines)
    random = np.random.default_rng(0)
    for time in times:
        places = places_at(paths, time)
        points = places[random.random(len(places)) >= unseen]
        points = np.r_[points, random.random((random.poisson(false_points), 2)) * SIZE]
        points = random.permutation(points + random.normal(0, 1.5, points.shape))
        follower.see(sightings_of(points, size=size), thumbnail_of(places, size), time)
    return list(follower.totals.values()), follower.mark


def swaying(start, end, width):
    return [(t, 0.5 + width * (-1) ** n, 0.5) for n, t in enumerate(np.arange(start, end, 0.6))]


KNOWN_PATHS = {
    "across": ([ACROSS], [1, 0]),
    "meeting": ([ACROSS, path((0, 0.8, 0.505), (4, 0.2, 0.505))], [1, 1]),
    "lingers": ([path((0, 0.3, 0.5), *swaying(2, 12, 0.015), (14, 0.7, 0.5))], [1, 0]),
    "lingers and returns": ([path((0, 0.3, 0.5), *swaying(2, 12, 0.015), (14, 0.3, 0.5))], [0, 0]),
    "turns": ([path((0, 0.3, 0.5), (2, 0.49, 0.5), (2.5, 0.49, 0.5), (4, 0.3, 0.5))], [0, 0]),
    "there and back": (
        [path((0, 0.3, 0.5), (3, 0.6, 0.5), (3.5, 0.6, 0.5), (6, 0.3, 0.5))],
        [1, 1],
    ),
    "door": ([path((0, 0.3, 0.5), (3, 0.51, 0.5), (3.5, 0.515, 0.5))], [1, 0]),
    "two": ([path((0, 0.3, 0.5), (2, 0.4, 0.5)), path((2, 0.6, 0.5), (4, 0.7, 0.5))], [0, 0]),
    "creeps": ([path((0, 0.45, 0.5), (14, 0.55, 0.5))], [1, 0]),
}


@pytest.mark.parametrize("fps", [4, 10, 30])
@pytest.mark.parametrize("name", KNOWN_PATHS)
def test_known_paths_are_counted_exactly(name, fps):
    paths, expected = KNOWN_PATHS[name]
    assert followed(paths, np.arange(0, 17, 1 / fps)) == ([expected], None)


def test_a_step_across_and_back_counts_for_someone_near_as_for_someone_far():
    step = path((0, 0.3, 0.5), (3, 0.535, 0.5), (4, 0.535, 0.5), (7, 0.3, 0.5))
    for size in (20, 60):
        assert followed([step], np.arange(0, 8, 0.1), size=size) == ([[1, 1]], None)


def test_a_crossing_tells_when_and_where_even_in_the_last_frame():
    follower = Follower()
    for time in np.arange(22) / 10:
        places = places_at([path((0, 0.2, 0.3), (4, 0.8, 0.3))], time)
        follower.see(sightings_of(places), thumbnail_of(places), time, is_last=time == 2.1)
    ((time, crossing),) = follower.crossings
    assert (time, crossing.along) == pytest.approx((2, 0.3), abs=0.02)


def test_a_line_has_ends_and_an_inside():
    short = DOOR | {"name": "short", "points": [[0.5, 0.6], [0.5, 1]]}
    slanted = {"name": "a", "points": [[0.9, 1], [0.1, 0]], "inside": [0, 1]}
    around = path((0, 0.3, 0.8), (3, 0.45, 0.5), (4, 0.55, 0.5), (7, 0.7, 0.9))
    times = np.arange(0, 8, 0.1)
    assert followed([ACROSS], times, [short, slanted, DOOR])[0] == [[0, 0], [0, 1], [1, 0]]
    assert followed([around], times, [short])[0] == [[0, 0]]


def test_dropped_frames_are_bridged_but_an_outage_is_not():
    times = np.arange(0, 4, 0.1)
    assert followed([ACROSS], np.delete(times, [5, 19, 20, 30])) == ([[1, 0]], None)
    for frames, totals, cause in (
        (np.delete(times, range(15, 25)), [1, 0], "too far apart"),
        (np.delete(times, range(11, 29)), [0, 0], "too far apart"),
        ([*times, *times], [2, 0], "began anew"),
    ):
        counted, mark = followed([ACROSS], frames)
        assert counted == [totals] and cause in mark


@pytest.mark.parametrize("fps", [5, 10, 30, 60])
def test_a_models_flicker_gives_the_same_totals_at_every_rate(fps):
    """Heads fade below the threshold, have second peaks, and shoulders that pass for heads."""
    paths = [path((t, 0.35, 0.15 + t / 8), (t + 2, 0.65, 0.15 + t / 8)) for t in (0, 1.5, 3, 4.5)]
    follower = Follower()
    random = np.random.default_rng(0)
    for time in np.arange(0, 7, 1 / fps):
        heads = places_at(paths, time)
        scores = np.where(np.abs(heads[:, 0] - SIZE[0] / 2) < 2 * HEAD, 0.2, 0.8)
        doubled = heads[random.random(len(heads)) < 0.3] + (0.5 * HEAD, 0)
        shoulders = heads + np.array((0, 1.5 * HEAD))
        scores = np.r_[scores, [0.4] * len(doubled), random.uniform(0.1, 0.45, len(heads))]
        points = np.r_[heads, doubled, shoulders]
        points += random.normal(0, 3, points.shape)
        follower.see(sightings_of(points, scores), thumbnail_of(heads), time)
    assert (follower.totals, follower.mark) == ({"door": [4, 0]}, None)


@pytest.mark.parametrize(
    ("flicker", "shake_px", "sway_px"), [(0, 0, 0), (0.1, 0, 0), (0, 4, 0), (0, 0, 50)]
)
def test_only_the_one_who_walks_crosses_in_a_crowd_that_stands(flicker, shake_px, sway_px):
    random = np.random.default_rng(0)
    crowd = random.uniform((300, 200), (1000, 600), (120, 2))
    walker = path((0, 0.2, 0.08), (8, 0.8, 0.08))
    follower = Follower([DOOR, LEVEL])
    for time in np.arange(0, 8, 0.1):
        offset = shake_px * random.uniform(-1, 1, 2) + sway_px * np.sin([2 * time, 1.4 * time])
        walking = places_at([walker], time)
        thumbnail = thumbnail_of(np.r_[crowd, walking], 20, offset) * (
            1 + flicker * np.sin(9 * time)
        )
        thumbnail = (thumbnail + random.normal(0, 1.5, thumbnail.shape)).clip(0, 255)
        seen = crowd[random.random(len(crowd)) < 0.6]
        points = np.r_[seen + random.normal(0, 4, seen.shape), walking] + offset
        follower.see(sightings_of(points, size=20), thumbnail.astype(np.uint8), time)
    assert follower.totals == {"door": [1, 0], "level": [0, 0]}


def test_a_picture_that_keeps_moving_one_way_is_marked():
    follower = Follower()
    for time in np.arange(0, 3, 0.1):
        follower.see(sightings_of([]), thumbnail_of([], offset=(120 * time - 180, 0)), time)
    assert "the whole picture keeps moving" in follower.mark


def test_too_few_frames_and_too_fast_objects_are_said():
    assert "too far apart" in followed([ACROSS], np.arange(0, 4, 0.5))[1]
    thrown = [path((t, 0, t % 1), (t + 0.5, 1, t % 1)) for t in np.arange(0, 5, 0.37)]
    assert "too fast" in followed(thrown, np.arange(0, 6, 0.1))[1]


def test_a_slow_camera_is_not_hidden_by_repeated_frames():
    def in_steps(time):
        return ACROSS(time // 0.5 * 0.5)

    totals, mark = followed([in_steps], np.arange(0, 4, 0.1))
    assert totals == [[1, 0]] and "repeats its frames" in mark


@pytest.mark.parametrize("strollers", [0, 5])
def test_a_video_that_is_stamped_too_fast_is_marked(strollers):
    paths = [path((0, 0.1, y), (0.8, 0.9, y)) for y in (0.2, 0.4, 0.6, 0.8)]
    paths += [path((0, 0.1, y), (1, 0.3, y)) for y in (0.1, 0.3, 0.5, 0.7, 0.9)[:strollers]]
    assert "true speed" in followed(paths, np.arange(0, 1, 0.04), size=24)[1]


@pytest.mark.parametrize("fps", [5, 10, 30])
@pytest.mark.parametrize("way", [0.06, 0.2, 0.6])
def test_what_is_seen_in_two_frames_as_it_crosses_is_counted_or_marked(fps, way):
    glimpse = path((0.999, 0.5 - way / 2, 0.5), (1.001 + 1 / fps, 0.5 + way / 2, 0.5))
    totals, mark = followed([glimpse], np.arange(5 * fps) / fps)
    assert totals == [[1, 0]] or "too fast" in mark


@pytest.mark.parametrize("fps", [3, 5, 10, 25])
@pytest.mark.parametrize("seconds", [2, 1.2, 0.7])
def test_one_who_hurries_past_bystanders_is_counted_or_said(fps, seconds):
    standing = [path((0, x, 0.1), (30, x, 0.1)) for x in (0.1, 0.3, 0.9)]
    hurrying = [path((t, 0, 0.6), (t + seconds, 1, 0.7)) for t in range(1, 25, 5)]
    totals, mark = followed(standing + hurrying, np.arange(0, 30, 1 / fps))
    assert totals == [[5, 0]] or (mark and (seconds < 1 or fps * seconds < 4))


def test_a_line_without_room_for_a_head_beside_it_is_marked():
    near = DOOR | {"points": [[0.96, 0], [0.96, 1]]}
    leaving = path((0, 0.7, 0.5), (2, 1, 0.5))
    assert "'door' is too near" in followed([leaving], np.arange(0, 4, 0.1), [near])[1]


@pytest.mark.parametrize(
    ("seen", "masks", "is_marked"),
    [
        (6, [], False),
        (3, [], True),
        (3, [{"polygon": [[0, 0.5], [1, 0.5], [1, 1], [0, 1]]}], False),
    ],
)
def test_what_keeps_crossing_without_a_track_is_marked(seen, masks, is_marked):
    lanes = [0.1, 0.2, 0.3, 0.8, 0.8, 0.8]
    paths = [path((2 * n, 0.35, y), (2 * n + 2, 0.65, y)) for n, y in enumerate(lanes)]
    follower = Follower(masks=masks)
    for time in np.arange(0, 12, 0.1):
        sightings = sightings_of(places_at(paths[:seen], time))
        follower.see(sightings, thumbnail_of(places_at(paths, time)), time)
    assert follower.totals == {"door": [seen, 0]}
    assert "edgecount label" in follower.mark if is_marked else follower.mark is None


@pytest.mark.parametrize(
    ("seen_every", "may_be_large", "is_marked"),
    [(1, True, False), (1, False, True), (2, True, True)],
)
def test_a_thing_of_unknown_size_explains_its_own_edges(seen_every, may_be_large, is_marked):
    paths = [path((4 * n, 0.15, 0.45), (4 * n + 3.9, 0.85, 0.45)) for n in range(8)]
    follower = Follower()
    for time in np.arange(0, 32, 0.1):
        sightings = sightings_of(places_at(paths[::seen_every], time))
        thumbnail = thumbnail_of(places_at(paths, time), size=9 * HEAD)
        follower.see(replace(sightings, may_be_large=may_be_large), thumbnail, time)
    assert follower.totals == {"door": [8 // seen_every, 0]}
    assert "edgecount label" in follower.mark if is_marked else follower.mark is None


def test_a_doubtful_count_marks_a_live_cameras_totals_for_a_minute():
    follower = Follower(is_live=True)
    marks = []
    for time in np.arange(0, 62, 0.25):
        doubts = () if time else ("poor light: add a lamp",)
        follower.see(sightings_of([]), thumbnail_of([]), time, doubts=doubts)
        marks.append(follower.mark)
    assert marks == ["poor light: add a lamp"] * 240 + [None] * 8


def test_a_crowd_with_missed_and_false_points():
    random = np.random.default_rng(1)
    paths = []
    for number in range(300):
        start = random.uniform(0, 20)
        y0, y1 = random.random(2)
        x0, x1 = (0, 1) if number % 3 else (1, 0)
        paths.append(path((start, x0, y0), (start + random.uniform(7, 14), x1, (3 * y0 + y1) / 4)))
    times = np.arange(0, 36, 0.1)
    ((entered, left),), _ = followed(paths, times, unseen=0.1, false_points=1, size=16)
    assert abs(entered - 200) + abs(left - 100) <= 9
    assert followed(paths, times, size=16) == ([[200, 100]], None)
