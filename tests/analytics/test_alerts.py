"""A doubtful count never switches an alert off."""

from edgecount.analytics.alerts import AlertState
from edgecount.analytics.settings import Alert

FULL, EMPTY = (20, False), (0, False)
FULL_IN_DOUBT, EMPTY_IN_DOUBT = (20, True), (0, True)


def states(counts, hold, smoothing=0):
    """A count each second."""
    state = AlertState(Alert(name="full", above=10, hold=hold), smoothing)
    return [state.update(clock, *count) for clock, count in enumerate(counts)]


def test_it_stays_on_for_as_long_as_the_doubt_lasts():
    found = states([FULL] * 3 + [EMPTY_IN_DOUBT] * 20 + [EMPTY] * 3, hold=2)
    assert found == [False] * 2 + [True] * 23 + [False]


def test_a_doubtful_count_may_switch_it_on():
    assert states([FULL_IN_DOUBT] * 3, hold=2)[-1] is True


def test_doubtful_counts_do_not_switch_it_off_later_through_the_median():
    assert all(states([FULL] + [EMPTY_IN_DOUBT] * 4 + [FULL], hold=0, smoothing=5))


def test_a_doubt_now_and_then_only_pauses_the_hold_time():
    found = states([FULL] * 4 + [EMPTY, EMPTY_IN_DOUBT] * 4, hold=3)
    assert found[3:] == [True] * 7 + [False] * 2
