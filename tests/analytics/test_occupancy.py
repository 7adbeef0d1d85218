from datetime import datetime, time
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgecount.analytics.occupancy import (
    Figures,
    LiveOccupancy,
    Occupancy,
    PlayedOccupancy,
    Schedule,
)

BERLIN = ZoneInfo("Europe/Berlin")
NIGHTLY = Schedule(time(4), BERLIN)
HOUR = 3600


def at(text):
    return datetime.fromisoformat(f"2026-{text}").replace(tzinfo=BERLIN).timestamp()


def seven_inside(schedule=NIGHTLY):
    """As stored on the 4th of May."""
    return Occupancy(7, Figures(20, 13), day=schedule.day_around(at("05-04T12:00")))


def booted(unix_time, entries=0, stored=None, schedule=NIGHTLY):
    """Its own clock is at 0."""
    space = LiveOccupancy(stored or seven_inside(schedule), schedule, 0)
    space.advance(0, unix_time)
    for _ in range(entries):
        space.apply(0, Occupancy.after_entry)
    return space


@given(st.lists(st.sampled_from(["in", "out"]) | st.integers(0, 5)))
def test_it_is_never_below_zero_and_the_imbalance_holds_the_rest(steps):
    space = Occupancy()
    for step in steps:
        changes = {"in": space.after_entry, "out": space.after_exit}
        space = changes[step]() if step in changes else space.corrected(step)
        assert space.inside >= 0
    assert (space.today.entered, space.today.left) == (steps.count("in"), steps.count("out"))
    assert space.inside + space.today.imbalance == steps.count("in") - steps.count("out")


def test_an_exit_from_an_empty_space_takes_nothing_from_the_next_entry():
    assert Occupancy().after_exit().after_entry() == Occupancy(1, Figures(1, 1, -1))


@pytest.mark.parametrize(
    ("start", "reset", "expected"),
    [
        ("03-28T12:00", time(4), ["03-29T04:00+02:00", "03-30T04:00+02:00"]),
        ("03-28T12:00", time(2, 30), ["03-29T03:30+02:00", "03-30T02:30+02:00"]),
        ("10-24T12:00", time(2, 30), ["10-25T02:30+02:00", "10-26T02:30+01:00"]),
    ],
)
def test_one_reset_a_night_also_when_daylight_saving_changes(start, reset, expected):
    space = booted(at(start), 1, Occupancy(), Schedule(reset, BERLIN))
    resets = []
    for clock in range(0, 48 * HOUR, 600):
        space.advance(clock, at(start) + clock)
        if not space.now.inside:
            moment = datetime.fromtimestamp(at(start) + clock, BERLIN)
            resets.append(moment.isoformat(timespec="minutes").removeprefix("2026-"))
            space.apply(clock, Occupancy.after_entry)
    assert resets == expected


@pytest.mark.parametrize("clock_at_boot", ["right", "unset", "stopped", "weeks ago", "years on"])
@pytest.mark.parametrize("was_down_at_night", [False, True])
def test_a_boot_ends_the_same_whatever_the_clock_said_at_first(clock_at_boot, was_down_at_night):
    true = at("05-05T08:00" if was_down_at_night else "05-04T14:00")
    said = {
        "right": true,
        "unset": None,
        "stopped": at("05-04T12:00"),
        "weeks ago": at("04-01T03:58"),
        "years on": true + 3e8,
    }[clock_at_boot]
    space = booted(said, entries=5)
    space.advance(290, said and said + 290)
    space.advance(300, true + 300)
    if was_down_at_night:
        assert (space.now.inside, space.now.last_day) == (5, Figures(20, 13, imbalance=7))
    else:
        assert (space.now.inside, space.now.today, space.now.last_day) == (
            12,
            Figures(25, 13),
            None,
        )


def test_a_second_boot_with_a_clock_that_is_behind_loses_nobody():
    again = booted(at("05-04T14:00"), stored=booted(at("04-01T12:00"), entries=1).now)
    assert again.now.inside == 8


def test_a_clock_that_steps_back_over_the_reset_closes_the_day_once():
    space = booted(at("05-05T03:59"))
    space.advance(90, at("05-05T04:00:30"))
    space.advance(100, at("05-05T03:59:30"))
    space.advance(200, at("05-05T04:01:10"))
    assert (space.now.inside, space.now.last_day) == (0, Figures(20, 13, imbalance=7))


def test_a_day_that_a_wrong_clock_stored_does_not_stop_the_resets():
    stored = booted(at("05-04T14:00") + 3e8, entries=2).now
    space = booted(at("05-04T14:00"), stored=stored)
    space.advance(2 * HOUR, at("05-04T16:00"))
    assert space.now.inside == 2
    space.advance(15 * HOUR, at("05-05T05:00"))
    assert space.now.inside == 0


def test_what_is_forgotten_still_counts_when_the_clock_is_set():
    start = at("05-04T12:00")
    carrying = Schedule(None, BERLIN)
    space = booted(start, schedule=carrying)
    for hour in range(60):
        space.apply(hour * HOUR, Occupancy.after_entry)
    space.advance(59.5 * HOUR, start + 59.5 * HOUR + 20)
    assert (space.now.inside, space.now.today, space.now.last_day) == (67, Figures(24), Figures(24))


def test_another_hour_for_the_reset_sends_nobody_home():
    space = booted(at("05-04T14:00"), stored=seven_inside(), schedule=Schedule(time(13), BERLIN))
    space.advance(20 * HOUR, at("05-05T10:00"))
    assert space.now.inside == 7
    space.advance(23 * HOUR, at("05-05T13:00"))
    assert space.now.inside == 0


@given(
    st.permutations(
        [("front", 1, False), ("back", 2, True), ("back", 3, True), ("front", 4, False)]
    )
)
def test_recordings_give_one_answer_whichever_is_played_first(crossings):
    space = PlayedOccupancy()
    for crossing in crossings:
        space.add(*crossing)
    assert space.now == Occupancy(1, Figures(2, 2, -1))
    space.keep_only(["front"])
    assert space.now == Occupancy(2, Figures(2))
