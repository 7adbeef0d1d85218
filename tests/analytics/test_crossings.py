"""The tracker and the lines, on points with known paths."""

import numpy as np
import pytest

from edgecount.analytics.crossings import Crossings, MissCheck
from edgecount.analytics.settings import Line
from edgecount.analytics.tracker import Tracker
from harness.walkers import DOOR, path

SIZE = (1280, 720)
ACROSS = path((0, 0.2, 0.5), (4, 0.8, 0.5))


def followed(paths, times, lines=(DOOR,), noise_px=1.5, unseen=0.0, false_points=0.0):
    """The totals as [[in, out], ...], and whether any frame said that some may be missed."""
    lines = [Line(**line) for line in lines]
    tracker, crossings, misses = Tracker(), Crossings(lines), MissCheck(lines)
    random = np.random.default_rng(0)
    totals, has_missed = 0, False
    for time in times:
        places = [place for each in paths if (place := each(time)) and random.random() >= unseen]
        places += random.random((random.poisson(false_points), 2)).tolist()
        points = np.reshape(places, (-1, 2)) * SIZE + random.normal(0, noise_px, (len(places), 2))
        tracks = tracker.update(random.permutation(points), SIZE, time, time)
        totals += crossings.update(tracks)
        has_missed |= misses.may_have_missed(tracks)
    return totals.tolist(), has_missed


def swaying(start, end, width):
    return [(t, 0.5 + width * (-1) ** n, 0.5) for n, t in enumerate(np.arange(start, end, 0.6))]


@pytest.mark.parametrize("fps", [4, 10, 30])
@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ([ACROSS], [1, 0]),
        ([ACROSS, path((0, 0.8, 0.505), (4, 0.2, 0.505))], [1, 1]),
        ([path((0, 0.3, 0.5), *swaying(2, 12, 0.015), (14, 0.7, 0.5))], [1, 0]),
        ([path((0, 0.3, 0.5), *swaying(2, 12, 0.015), (14, 0.3, 0.5))], [0, 0]),
        ([path((0, 0.3, 0.5), (2, 0.49, 0.5), (2.5, 0.49, 0.5), (4, 0.3, 0.5))], [0, 0]),
        ([path((0, 0.3, 0.5), (3, 0.6, 0.5), (3.5, 0.6, 0.5), (6, 0.3, 0.5))], [1, 1]),
        ([path((0, 0.3, 0.5), (3, 0.51, 0.5), (3.5, 0.515, 0.5))], [1, 0]),
        ([path((0, 0.3, 0.5), (2, 0.4, 0.5)), path((2, 0.6, 0.5), (4, 0.7, 0.5))], [0, 0]),
    ],
    ids=[
        "across",
        "meeting",
        "lingers",
        "lingers and returns",
        "turns",
        "there and back",
        "door",
        "two",
    ],
)
def test_known_paths_are_counted_exactly(paths, expected, fps):
    assert followed(paths, np.arange(0, 17, 1 / fps)) == ([expected], False)


def test_a_line_has_ends_and_an_inside():
    short = DOOR | {"points": [[0.5, 0.6], [0.5, 1]]}
    slanted = {"name": "a", "points": [[0.9, 1], [0.1, 0]], "inside": [0, 1]}
    around = path((0, 0.3, 0.8), (3, 0.45, 0.5), (4, 0.55, 0.5), (7, 0.7, 0.9))
    times = np.arange(0, 8, 0.1)
    assert followed([ACROSS], times, [short, slanted, DOOR])[0] == [[0, 0], [0, 1], [1, 0]]
    assert followed([around], times, [short])[0] == [[0, 0]]


def test_dropped_frames_are_bridged_but_an_outage_is_not():
    times = np.arange(0, 4, 0.1)
    assert followed([ACROSS], np.delete(times, [5, 19, 20, 30])) == ([[1, 0]], False)
    assert followed([ACROSS], np.delete(times, range(15, 25))) == ([[1, 0]], True)
    assert followed([ACROSS], np.delete(times, range(11, 29))) == ([[0, 0]], True)
    # A camera that starts again has its timestamps start again.
    assert followed([ACROSS], [*times, *times]) == ([[2, 0]], True)


def test_too_few_frames_and_too_fast_objects_are_said():
    assert followed([ACROSS], np.arange(0, 4, 0.5))[1]
    thrown = [path((t, 0, t % 1), (t + 0.5, 1, t % 1)) for t in np.arange(0, 5, 0.37)]
    assert followed(thrown, np.arange(0, 6, 0.1))[1]


@pytest.mark.parametrize("fps", [3, 5, 10, 25])
@pytest.mark.parametrize("seconds", [2, 1.2, 0.7])
def test_one_who_hurries_past_bystanders_is_counted_or_said(fps, seconds):
    standing = [path((0, x, 0.1), (30, x, 0.1)) for x in (0.1, 0.3, 0.9)]
    hurrying = [path((t, 0, 0.6), (t + seconds, 1, 0.7)) for t in range(1, 25, 5)]
    totals, has_missed = followed(standing + hurrying, np.arange(0, 30, 1 / fps))
    assert totals == [[5, 0]] or (has_missed and (seconds < 1 or fps * seconds < 4))


def test_a_crowd_with_missed_and_false_points():
    random, paths = np.random.default_rng(1), []
    for number in range(300):
        start, (y0, y1), ends = (
            random.uniform(0, 20),
            random.random(2),
            (0, 1)[:: 1 if number % 3 else -1],
        )
        paths.append(
            path((start, ends[0], y0), (start + random.uniform(7, 14), ends[1], (3 * y0 + y1) / 4))
        )
    times = np.arange(0, 36, 0.1)
    ((entered, left),), _ = followed(paths, times, unseen=0.1, false_points=1)
    assert abs(entered - 200) + abs(left - 100) <= 9
    assert followed(paths, times) == ([[200, 100]], False)
