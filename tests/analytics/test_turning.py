"""Telling a turned camera from a view that changes in other ways."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from edgecount.analytics.turning import TurnCheck
from harness.streets import VIEW, street, view_of

STREET = street()


def grey(picture):
    return np.asarray(picture.convert("L"), float)


def with_caption(picture):
    """As cameras print their name and the time into two corners."""
    pen = ImageDraw.Draw(picture := picture.copy())
    for place in ((2, 2), (VIEW[0] - 80, VIEW[1] - 14)):
        pen.text(place, "2026-05-04 09:30", "white", stroke_width=1, stroke_fill="black")
    return picture


def verdicts(*stages):
    """Whether it is turned after each stage: its seconds, and its view for each share of those."""
    random = np.random.default_rng(0)
    check = TurnCheck()
    clock = 0
    found = []
    for seconds, view_at in ((6, lambda _: view_of(STREET)), *stages):
        for share in np.linspace(0, 1, seconds // 2):
            picture = grey(with_caption(view_at(share)))
            picture += random.normal(0, 1, picture.shape)
            clock += 2
            check.update(picture.clip(0, 255).astype(np.uint8), clock)
        found.append(check.is_turned)
    return found[1:]


def lit(light, **turn):
    return view_of(STREET, **turn).point(lambda level: light * level)


@pytest.mark.parametrize(
    "turned",
    [
        view_of(STREET, right=0.04),
        view_of(STREET, right=-0.3, down=0.2),
        view_of(STREET, degrees=8),
        view_of(STREET, zoom=1.3),
        view_of(street(seed=1)),
    ],
    ids=["knocked", "panned", "tilted", "zoomed", "another view"],
)
def test_a_turn_is_noticed_within_a_minute(turned):
    assert verdicts((10, lambda _: view_of(STREET)), (50, lambda _: turned)) == [False, True]


def with_van(_):
    picture = view_of(STREET)
    van = view_of(street(seed=2)).crop((0, 0, 0.7 * VIEW[0], 0.7 * VIEW[1]))
    picture.paste(van, (0, VIEW[1] - van.height))
    return picture


def with_crowd(share):
    pen = ImageDraw.Draw(picture := view_of(STREET))
    random = np.random.default_rng(round(1000 * share))
    for x, y, level in random.random((250, 3)) * (*VIEW, 255):
        pen.ellipse((x - 5, y - 10, x + 5, y + 10), (int(level),) * 3)
    return picture


@pytest.mark.parametrize(
    "view_at",
    [
        with_van,
        with_crowd,
        lambda share: lit(1 - 0.97 * share),
        lambda _: Image.eval(view_of(STREET), lambda level: 255 - level),
        lambda share: view_of(STREET, right=0.015 * np.sin(200 * share)),
    ],
    ids=["a van", "a crowd", "dusk", "infrared", "wind"],
)
def test_other_changes_are_no_turn(view_at):
    stages = (10, lambda _: view_of(STREET)), (70, view_at), (20, lambda _: view_of(STREET))
    assert verdicts(*stages) == [False] * 3


def test_the_mark_outlasts_a_night_and_goes_when_the_view_is_back():
    assert verdicts(
        (10, lambda _: lit(1)),
        (50, lambda _: lit(1, right=0.2)),
        (60, lambda _: lit(0, right=0.2)),
        (30, lambda _: lit(1)),
    ) == [False, True, True, False]
