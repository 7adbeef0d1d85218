import pytest

from edgecount.analytics.lasting import LastingDoubts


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
