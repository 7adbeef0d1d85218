import pytest

from edgecount.analytics.lasting import LastingDoubts
from harness.sightings import SIZE, Follower, sightings_of, thumbnail_of
from harness.walkers import DOOR


def first_mark(is_glaring, fps):
    """In seconds, within a minute."""
    lasting = LastingDoubts()
    for time in (frame / fps for frame in range(60 * fps)):
        if lasting.among(["glare"] * is_glaring(time), time):
            return time
    return None


@pytest.mark.parametrize("fps", [5, 30])
def test_a_flash_leaves_the_totals_complete_but_glare_that_stays_or_returns_does_not(fps):
    assert first_mark(lambda time: 5 <= time % 10 < 6, fps) is None
    assert first_mark(lambda time: time >= 5, fps) == pytest.approx(6.5, abs=0.21)
    assert first_mark(lambda time: time % 2 >= 1, fps) < 5
    assert first_mark(lambda time: True, fps) == 0


def test_doubts_that_follow_each_other_add_up():
    lasting = LastingDoubts()
    doubts = [[], *[["glare"]] * 10, *[["blur"]] * 10]
    assert [lasting.among(each, frame / 10) for frame, each in enumerate(doubts)][-1] == ["blur"]


@pytest.mark.parametrize("fps", [5, 30])
@pytest.mark.parametrize(
    ("line", "glare_from", "entered"),
    [(0.5, 4.4, 1), (0.7, 1.95, 1), (0.5, 7.2, 1), (0.12, 1.95, 0), (0.88, 6.8, 0)],
    ids=["at the line", "arrives far off", "leaves far off", "arrives across", "leaves across"],
)
def test_a_flash_marks_the_totals_only_if_it_hides_a_crossing(line, glare_from, entered, fps):
    follower = Follower([DOOR | {"points": [[line, 0], [line, 1]]}])
    for time in (frame / fps for frame in range(11 * fps)):
        x = 220 * (time - 2)
        places = [(x, 300)] * (0 < x < SIZE[0])
        doubts = ["glare"] * (glare_from < time < glare_from + 1.1)
        seen = sightings_of([] if doubts else places)
        follower.see(seen, thumbnail_of(places), time, of_count=doubts)
    assert sum(follower.totals["door"]) == entered
    assert follower.mark == (None if entered else "glare")
