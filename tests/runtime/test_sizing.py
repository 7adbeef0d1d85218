"""The size at which a single picture is counted."""

import io
import json

import numpy as np
import pytest
from PIL import ExifTags, Image

from edgecount import Counter
from edgecount.runtime.bundle import READY
from edgecount.runtime.checks.scenes import scene_with_heads
from edgecount.runtime.errors import PictureError
from edgecount.runtime.families.sizing import Ladder, Sightings
from edgecount.runtime.families.student import CELL
from edgecount.runtime.families.student_objects import ObjectsPipeline
from edgecount.runtime.images import as_image, read_pixels, scaled_pixels
from harness.clips import jpeg_of
from harness.crowds import crowd_of
from tests.support import linked_copy

pytestmark = pytest.mark.usefixtures("own_cache")
FULL_HD = Ladder.of((1920, 1080), 2048, 12)


def seen(*sizes):
    return Sightings(np.zeros((len(sizes), 2)), np.full(len(sizes), 0.9), np.array(sizes))


def rows_seen(result):
    return CELL * len(result.density)


@pytest.fixture(scope="module")
def people():
    with Counter("people") as counter:
        yield counter


@pytest.mark.parametrize(
    ("sizes", "rows"),
    [
        ([], 540),
        ([12] * 20, 540),
        ([40] * 3, 382),
        ([10] * 20, 764),
        ([6] * 20, 1080),
        ([6] * 20 + [60] * 10, 1080),
        # Two specks are no crowd.
        ([3, 3, 13, 13, 13], 540),
    ],
)
def test_the_smaller_objects_decide(sizes, rows):
    assert round(1080 * FULL_HD.scales[FULL_HD.rung_for(seen(*sizes))]) == rows


def test_both_looks_take_a_quarter_more_pixels_at_most():
    for size in np.random.default_rng(0).integers(1, 2049, (300, 2)).tolist():
        ladder = Ladder.of(size, 2048, 12)
        most = ladder.scales[ladder.first] ** 2 + ladder.offers_second_look * ladder.scales[-1] ** 2
        assert most <= 1.25
        assert max(size) * ladder.scales[-1] <= 2048
        assert len(ladder.scales) <= 5


def test_only_a_crowd_is_enlarged_and_never_past_max_side():
    ladder = Ladder.of((320, 240), 2048, 12)
    assert ladder.scales[ladder.rung_for(seen(*[6] * 6))] == 1
    assert ladder.scales[ladder.rung_for(seen(*[6] * 30))] > 1.4
    assert Ladder.of((320, 240), 320, 12).scales == (1,)


@pytest.mark.parametrize("factor", [0.7, 1, 1.5, 2, 2.83, 3, 3.75, 4, 5, 6, 7.5, 8, 12])
def test_an_array_is_scaled_exactly_as_an_image_is(factor):
    pixels = np.random.default_rng(0).integers(0, 256, (168, 120, 3), np.uint8)
    pixels[:30] = 255
    views = (pixels[..., ::-1], pixels[::-1, 15:, ::-1], pixels[48:], pixels.swapaxes(0, 1))
    for array in (pixels, *views):
        size = (round(array.shape[1] / factor), round(array.shape[0] / factor))
        expected = scaled_pixels(Image.fromarray(array.copy()), size)
        np.testing.assert_array_equal(scaled_pixels(array, size), expected)


def test_a_fitted_scale_is_kept():
    assert ObjectsPipeline(object_px=12).ladder((1920, 1080))
    assert ObjectsPipeline(object_px=12, scale=0.7).ladder((1920, 1080)) is None


@pytest.mark.parametrize("factor", [2.25, 6.3])
def test_an_enlarged_picture_counts_as_before(people, factor):
    scene, heads = scene_with_heads((640, 480), seed=2)
    enlarged = scene.resize((round(640 * factor), round(480 * factor)), Image.Resampling.BICUBIC)
    before, after = people.count(scene), people.count(enlarged)
    assert before.count > len(heads) / 2
    assert after.count == pytest.approx(before.count, rel=0.15)
    assert rows_seen(after) < 800
    assert np.median(after.points[:, 0]) == pytest.approx(
        factor * np.median(before.points[:, 0]), rel=0.15
    )


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_large_jpeg_that_is_decoded_smaller_counts_and_is_drawn_upright(orientation):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
    upright = scene_with_heads((320, 240), seed=2)[0].resize((801, 601), Image.Resampling.BICUBIC)
    stored = upright if orientation == 1 else upright.transpose(Image.Transpose.ROTATE_90)
    jpeg = jpeg_of(stored, quality=95, exif=exif)
    assert read_pixels(jpeg, longest_side=410).pixels.size == (401, 301)
    with Counter("people", max_side=410) as counter:
        with io.BytesIO(jpeg) as file:
            counting = counter.predictor.start(file)
        (result,), expected = counting.results(), counter.count(upright)
        with pytest.raises(PictureError, match="cut short"):
            counter.count(jpeg[: len(jpeg) // 4] + b"\xff\xd9")
    assert (result.width, result.height) == as_image(counting.tiles.picture).size == upright.size
    assert result.count == pytest.approx(expected.count, rel=0.2) and result.count > 5
    distances = np.linalg.norm(result.points[:, None, :2] - expected.points[:, :2], axis=2)
    assert np.median(distances.min(axis=1)) < 2


def test_a_far_crowd_is_counted_as_at_the_full_size(people):
    picture = crowd_of((1280, 720), has_far_crowd=True)
    result = people.count(picture)
    assert rows_seen(result) > 360 and result.count > 20
    with Counter("people", scale=1) as fixed:
        assert result.count == pytest.approx(fixed.count(picture).count, rel=0.15)


def test_a_scale_or_a_stored_bundle_keeps_the_size_but_a_threshold_does_not(people, tmp_path):
    picture = crowd_of((1280, 720), near=3)
    stored = linked_copy(READY / "people", tmp_path / "stored")
    manifest = json.loads((stored / "manifest.json").read_text())
    del manifest["pipeline"]["object_px"]
    (stored / "manifest.json").unlink()
    (stored / "manifest.json").write_text(json.dumps(manifest))
    assert rows_seen(people.count(picture)) == 360
    for bundle, options, rows in (
        (stored, {}, 720),
        ("people", {"scale": 1}, 720),
        ("people", {"threshold": 0.9}, 360),
    ):
        with Counter(bundle, precision="fp32", **options) as counter:
            assert rows_seen(counter.count(picture)) == rows
