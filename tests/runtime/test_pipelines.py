import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgecount.models.vlcounter.family import VLCounterFamily
from edgecount.models.vlcounter.head import to_window
from edgecount.models.vlcounter.network import VLCounterConfig
from edgecount.runtime.errors import PictureError
from edgecount.runtime.families import cltr, vlcounter
from edgecount.runtime.families.cltr import CltrPipeline
from edgecount.runtime.families.vlcounter import VLCounterPipeline
from edgecount.runtime.polygons import Region
from edgecount.runtime.results import Found
from tests.support import assert_close


def count(pipeline, image, run):
    tiles = pipeline.cut(image)
    return pipeline.decode(tiles, run(tiles.inputs), run=run)


sides = st.integers(1, 1500)


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def dots(size, places, radius=0):
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    for x, y in places:
        pixels[max(y - radius, 0) : y + radius + 1, max(x - radius, 0) : x + radius + 1] = 255
    return Image.fromarray(pixels)


def brightest_spot(inputs):
    """A one-query CLTR beside an idle query: it finds the centre of what is bright in a tile."""
    light = inputs["tiles"][..., 0].astype(float)
    light[light < 16] = 0  # Lanczos leaves a faint ring around a dot, which may cross a seam.
    total, index = light.sum(axis=(1, 2)), np.arange(256) + 0.5
    centres = np.stack([light.sum(axis=2) @ index, light.sum(axis=1) @ index], axis=1)
    points = (centres / np.maximum(total, 1)[:, None] / 256)[:, None].repeat(2, axis=1)
    return {"logits": np.stack([np.sign(total - 0.5), -np.ones_like(total)], 1), "points": points}


@given(sides, sides)
def test_cltr_tiles_hold_every_pixel_once(width, height):
    image = noise(width, height)
    tiles = CltrPipeline().cut(image)
    top, left = -height % 256, -width % 256
    grid = tiles.inputs["tiles"].reshape((height + top) // 256, -1, 256, 256, 3)
    joined = grid.transpose(0, 2, 1, 3, 4).reshape(height + top, width + left, 3)
    assert np.array_equal(joined[top:, left:], np.asarray(image))
    assert (256 - tiles.inputs["padding"]).prod(axis=1).sum() == width * height


@given(st.integers(40, 3000), st.integers(40, 3000), st.floats(0.2, 0.8), st.floats(0.2, 0.8))
def test_cltr_points_come_back_in_the_originals_pixels(width, height, across, down):
    x, y = int(across * width), int(down * height)
    found = count(CltrPipeline(max_side=1000), dots((width, height), [(x, y)], 1), brightest_spot)
    # A dot on a seam is seen by up to four tiles.
    assert 1 <= found.count <= 4
    assert (
        np.abs(found.points[:, :2] - (x + 0.5, y + 0.5)).max()
        <= 3 * max(width, height, 1000) / 1000
    )


@pytest.mark.parametrize(
    ("protocol", "size", "resized"),
    [
        (None, (4096, 3000), (2048, 1500)),
        (None, (300, 200), (300, 200)),
        ("jhu", (720, 450), (819, 512)),
        ("jhu", (8192, 1024), (4096, 512)),
        ("nwpu", (6000, 4000), (4096, 2731)),
        ("nwpu-test", (6000, 4000), (6000, 4000)),
    ],
)
def test_cltr_resizing_rules(protocol, size, resized):
    assert cltr.PROTOCOLS.get(protocol, CltrPipeline()).resize_steps(size)[-1] == resized


def twenty_queries(inputs):
    from scipy import ndimage

    logits, points = (
        np.full((len(inputs["tiles"]), 20), -5.0),
        np.zeros((len(inputs["tiles"]), 20, 2)),
    )
    for index, tile in enumerate(inputs["tiles"][..., 0] > 127):
        labels, count = ndimage.label(tile)
        centres = ndimage.center_of_mass(tile, labels, range(1, min(count, 20) + 1))
        logits[index, : len(centres)] = 5
        points[index, : len(centres)] = (np.reshape(centres, (-1, 2)) + 0.5) / 256
    return {"logits": logits, "points": points}


def test_a_full_tile_is_counted_again_at_a_finer_scale():
    crowded = [(x, y) for x in range(160, 400, 32) for y in range(16, 256, 32)]
    image = dots((400, 256), [(20, 30), *crowded], 1)
    found = count(CltrPipeline(), image, twenty_queries)
    assert_close(
        np.array(sorted(found.points[:, :2].round(1).tolist())),
        np.add([(20, 30), *crowded], 0.5),
        0.3,
    )
    assert not found.may_be_low
    once = count(cltr.PROTOCOLS["nwpu"], image, twenty_queries)
    assert (once.count, once.may_be_low, once.full_boxes) == (21, True, ((144, 0, 400, 256),))


@pytest.mark.parametrize("factor", [1, 2])
def test_a_tile_that_stays_full_is_located_in_the_original(factor):
    # 64 heads in a square of 64 pixels, which fills a tile after two doublings.
    crowded = np.mgrid[276:336:8, 68:128:8].reshape(2, -1).T
    image = dots((400 * factor, 256 * factor), np.vstack([crowded, (20, 30)]) * factor, factor)
    found = count(CltrPipeline(scale=1 / factor), image, twenty_queries)
    assert (found.count, found.may_be_low) == (21, True)
    assert_close(found.full_boxes, factor * np.array([(272, 64, 336, 128)]), 1e-9)


def test_a_count_scale_keeps_the_doubt():
    found = Found(4, make_density=lambda: np.ones((2, 2)), full_boxes=((0, 0, 2, 2),)).scaled(2)
    assert (found.count, found.may_be_low) == (8, True)


def brightness(inputs):
    return {"density": inputs["tiles"][..., 0].astype(np.float32) * 60}


SCALED_SIZES = st.tuples(st.integers(50, 900), st.integers(50, 900), st.just(1)) | st.tuples(
    st.integers(300, 700), st.integers(300, 700), st.sampled_from([1.125, 2, 2.5])
)


@given(SCALED_SIZES)
def test_vlcounter_windows_blend_back_into_the_picture(case):
    width, height, scale = case
    image, pipeline = noise(width, height), VLCounterPipeline(scale=scale)
    size = pipeline.resized_size(image.size)
    assert min(size) == 384 * scale and max(size) % 16 == 0
    assert (size[0] - size[1]) * (width - height) >= 0
    assert len(pipeline.cut(image).origins) == pipeline.tile_count(image.size)
    found = count(pipeline, image, brightness)
    assert_close(
        found.density, np.asarray(image.resize(size, Image.Resampling.BILINEAR))[..., 0], 1e-3
    )
    assert found.count == pytest.approx(found.density.sum(dtype=float))


@pytest.mark.parametrize("size", [(640, 384), (384, 640)])
def test_later_windows_weigh_more_along_either_side(size):
    def numbered(inputs):
        return {
            "density": np.ones((3, 384, 384), np.float32)
            * np.float32([60, 120, 240])[:, None, None]
        }

    density = count(VLCounterPipeline(), noise(*size), numbered).density
    along = density[0] if size[0] > size[1] else density[:, 0]
    assert along[::128].tolist() == [1, 1.5, 1 / 4 + 2 / 4 + 4 / 2, 3, 4]


@given(SCALED_SIZES)
def test_coarse_windows_count_and_blend_as_the_networks_own_enlargement_does(case):
    tiles = VLCounterPipeline(scale=case[2]).cut(noise(*case[:2]))
    coarse = torch.rand(len(tiles.origins), 2, 48, 48, generator=torch.manual_seed(0))
    enlarged = VLCounterPipeline().decode(tiles, {"density": to_window(coarse)[:, 1].numpy()})
    found = VLCounterPipeline(classes_per_pass=8).decode(tiles, {"density": coarse.numpy()}, 1)
    assert found.count == pytest.approx(enlarged.count, rel=1e-5)
    assert_close(found.density, enlarged.density, 1e-6)
    corner = Region([[(0, 0), (0.7, 0), (0, 0.4)]])
    inside = found.density.sum(where=corner.mask(*found.density.shape[::-1]), dtype=float)
    assert found.count_in(corner) == pytest.approx(inside, rel=1e-5)


def test_a_class_loses_the_places_where_it_is_behind_but_less_among_many():
    pipeline = VLCounterFamily().pipeline(VLCounterConfig(spt=False, stages=2, cosine=True), None)
    lead = np.float32([0, -0.05]).repeat(12) * np.ones((1, 1, 24, 1), np.float32)
    outputs = {"density": np.full((1, 1, 48, 48), 60, np.float32), "lead": lead}
    few, many = (pipeline.among(n).decode(pipeline.cut(noise(99, 99)), outputs) for n in (2, 200))
    assert_close(few.density[0, [0, 180, 260, 383]], [1, 1, 0, 0], 1e-5)
    assert_close(many.density, np.ones((384, 384)), 1e-5)


def test_the_car_park_protocol():
    image, pipeline = noise(1280, 720), vlcounter.PROTOCOLS["carpk"]
    tiles = pipeline.cut(image)
    assert tiles.origins[:, 0].tolist() == [0, 128, 256, 299]
    pixels = torch.tensor(np.asarray(image)).permute(2, 0, 1)[None].float()
    expected = torch.nn.functional.interpolate(pixels, (384, 683), mode="bilinear")[0].permute(
        1, 2, 0
    )
    assert_close(tiles.inputs["tiles"][3], expected[:, 299:].numpy(), 0.55)

    maps = np.zeros((4, 384, 384), np.float32)
    maps[0, 0, 0], maps[0, 20, 0], maps[3, 0, -1] = 60 * 1.2, 60 * 1.3, 60 * 7
    assert pipeline.decode(tiles, {"density": maps}).count == pytest.approx(1.2 + 0.3)


@pytest.mark.parametrize("pipeline", [VLCounterPipeline(), cltr.PROTOCOLS["jhu"]])
def test_a_sliver_that_would_make_too_many_tiles_is_refused(pipeline):
    with pytest.raises(PictureError, match="the limit is 2048"):
        pipeline.cut(noise(2000, 1))


@pytest.mark.parametrize("shortcut", VLCounterPipeline.tiling_shortcuts)
@given(st.integers(40, 400), st.integers(40, 400))
def test_cheaper_tilings_still_cover_every_pixel(shortcut, width, height):
    pipeline = VLCounterPipeline().with_tiling(shortcut)

    def even(inputs):
        assert len(inputs["tiles"]) == pipeline.tile_count((width, height))
        return {"density": np.full((len(inputs["tiles"]), 384, 384), 60, np.float32)}

    assert (count(pipeline, noise(width, height), even).density == 1).all()
