import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from edgecount.analytics.alerts import AlertState
from edgecount.analytics.settings import Alert, Mask, Zone
from edgecount.analytics.smoothing import RunningMedian
from edgecount.analytics.zones import Zones
from edgecount.live.tile_cache import TileCache, thumbnails_of
from edgecount.runtime.families.cltr import CltrPipeline
from edgecount.runtime.families.vlcounter import VLCounterPipeline
from edgecount.runtime.results import Found, Result

shares = st.floats(0.02, 0.98)


def box(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def result(found, size=(200, 100)):
    return Result(
        **vars(found), class_name="", width=size[0], height=size[1], backend="", precision=""
    )


def test_the_count_covers_the_union_without_the_masks():
    zones = [Zone(name="a", polygon=box(0, 0, 0.6, 1)), Zone(name="b", polygon=box(0.4, 0, 0.8, 1))]
    region = Zones(zones, [Mask(polygon=box(0, 0, 1, 0.25))])
    points = np.float32([[10, 50, 1], [100, 50, 1], [150, 99, 1], [190, 50, 1], [100, 10, 1]])
    zoned = region.apply(result(Found(5, points)))
    assert (zoned.result.count, zoned.zones) == (3, {"a": 2, "b": 2})
    assert np.array_equal(zoned.result.points, points[:3])
    zoned = region.apply(result(Found(800, points, lambda: np.ones((20, 40), np.float32))))
    assert (zoned.result.count, zoned.zones) == (480, {"a": 360, "b": 240})
    assert (zoned.result.density.sum(), len(zoned.result.points)) == (480, 3)


@pytest.mark.parametrize(
    ("zones", "masks", "may_be_low"),
    [
        ([], [], True),
        ([box(0, 0, 0.45, 1)], [], False),
        ([box(0, 0, 1, 0.15)], [], False),
        ([box(0, 0, 0.1, 1), box(0.6, 0.3, 0.61, 0.31)], [], True),
        ([], [box(0.45, 0.1, 0.8, 0.8)], False),
        ([], [box(0.6, 0.1, 0.8, 0.8)], True),
        ([box(0, 0, 1, 1)], [box(0.45, 0.1, 0.8, 0.8)], False),
    ],
)
def test_a_full_tile_makes_a_count_doubtful_only_if_it_touches_the_region(zones, masks, may_be_low):
    region = Zones(
        [Zone(name=str(n), polygon=polygon) for n, polygon in enumerate(zones)],
        [Mask(polygon=polygon) for polygon in masks],
    )
    found = Found(1, points=np.float32([[120, 40, 1]]), full_boxes=((100, 20, 150, 70),))
    assert region.apply(result(found)).result.may_be_low is may_be_low


@given(shares, shares)
def test_zones_that_share_an_edge_count_everything_once(top, bottom):
    left = Zone(name="left", polygon=[(0, 0), (top, 0), (bottom, 1), (0, 1)])
    right = Zone(name="right", polygon=[(top, 0), (1, 0), (1, 1), (bottom, 1)])
    y = np.linspace(0, 1, 33)
    xy = np.concatenate([np.c_[top + y * (bottom - top), y], box(0, 0, 1, 1)]) * 64
    points = np.c_[xy, np.ones(len(xy))].astype(np.float32)
    zoned = Zones([left, right], []).apply(result(Found(len(xy), points), (64, 64)))
    assert zoned.result.count == sum(zoned.zones.values()) == len(xy)


def fake_network(inputs):
    """Each tile's outputs depend on its pixels alone."""
    light = inputs["tiles"][..., 0].astype(np.float32) / 255
    points = np.stack([light[:, -1, -40:], light[:, -2, -40:]], axis=-1)
    return {"density": light, "logits": light[:, -3, -40:] - 1, "points": points}


@pytest.mark.parametrize("pipeline", [CltrPipeline(), VLCounterPipeline()])
@given(st.integers(300, 1200), st.integers(300, 700), shares, shares, st.booleans())
def test_leaving_tiles_out_does_not_change_the_count(pipeline, width, height, x, y, as_mask):
    polygon = box(0, 0, x, 1) if as_mask else [(x, y), (min(x + 0.2, 1), y), (x, min(y + 0.3, 1))]
    region = (
        Zones([], [Mask(polygon=polygon)])
        if as_mask
        else Zones([Zone(name="z", polygon=polygon)], [])
    )
    tiles = pipeline.cut(np.random.default_rng(0).integers(0, 255, (height, width, 3), np.uint8))
    whole = fake_network(tiles.inputs)
    part = TileCache(pipeline.empty_outputs, 0).outputs(
        tiles, region.needed_tiles(tiles), None, 0, fake_network
    )
    counts = [
        region.apply(result(pipeline.decode(tiles, o), (width, height))).result.count
        for o in (whole, part)
    ]
    assert counts[0] == counts[1]


def test_only_tiles_that_touch_a_zone_are_needed():
    tiles = CltrPipeline().cut(np.zeros((512, 1024, 3), np.uint8))
    needed = Zones([Zone(name="z", polygon=box(0.3, 0.6, 0.6, 0.9))], []).needed_tiles(tiles)
    assert np.flatnonzero(needed).tolist() == [5, 6]


def test_a_tile_is_reused_until_it_changes_or_its_time_is_up():
    memory, random = TileCache({}, reuse_s=10), np.random.default_rng(0)

    def tiles_run(clock, head=None):
        image, ran = Image.new("RGB", (512, 256), "grey"), [0]
        if head:
            ImageDraw.Draw(image).ellipse((*head, head[0] + 7, head[1] + 7), "black")
        noisy = np.asarray(image) + random.normal(0, 3, (256, 512, 3))
        tiles = CltrPipeline().cut(noisy.clip(0, 255).astype(np.uint8))

        def run(inputs):
            ran[0] = len(inputs["tiles"])
            return {"n": np.full(ran[0], clock)}

        times = memory.outputs(tiles, np.ones(2, bool), thumbnails_of(tiles), clock, run)["n"]
        return ran[0], times.tolist()

    assert tiles_run(1) == (2, [1, 1]) and tiles_run(2) == (0, [1, 1])
    assert tiles_run(3, head=(300, 100)) == (1, [1, 3])
    assert tiles_run(11, head=(300, 100)) == (1, [11, 3])
    memory.forget()
    assert tiles_run(12, head=(300, 100)) == (2, [12, 12])


def test_the_median_ignores_one_odd_frame_and_forgets_old_ones():
    median = RunningMedian(3)
    assert [median.add(t, n) for t, n in enumerate([5, 5, 90, 5, 9, 9])] == [5, 5, 5, 5, 9, 9]


def test_an_alert_waits_its_hold_time_both_ways():
    state = AlertState(Alert(name="full", above=10, hold=2), smoothing_s=0)
    counts = [11, 11, 10, 11, 11, 11, 3, 11, 3, 3, 3]
    assert "".join("-X"[state.update(t, n)] for t, n in enumerate(counts)) == "-----XXXXX-"
    state.update(20, 11)
    state.forget()
    assert not state.update(60, 11)


@pytest.mark.parametrize(
    ("outage_s", "counts", "states"),
    [
        (8, [0, 0, 0, 0], [True, True, True, False]),
        (86_400, [0, 0, 0, 0], [None, None, None, False]),
        (86_400, [11, 11], [True, True]),
        (60, [4, 11, 0], [None, True, True]),
    ],
    ids=["short", "long over", "still so", "half uncovered at first"],
)
def test_an_outage_neither_ends_an_alert_nor_revives_one(outage_s, counts, states):
    state = AlertState(Alert(name="full", above=10, hold=30), smoothing_s=0)
    assert [state.update(t, 11) for t in (0, 100, 200)] == [False, True, True]
    state.forget()
    assert [state.update(200 + outage_s + 10 * n, c) for n, c in enumerate(counts)] == states
