"""A student's objects: from the maps to results, zones and bundles."""

from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image

from edgecount import Counter
from edgecount.analytics.sightings import Sightings
from edgecount.calibration.site import tabulate
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.checks.parity import judge
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.errors import ParityError, UsageError
from edgecount.runtime.families.student import StudentPipeline
from edgecount.runtime.families.student_objects import ObjectsPipeline
from edgecount.runtime.manifest import fixed_classes
from edgecount.runtime.peaks import object_peaks
from edgecount.runtime.predictor import Predictor
from edgecount.runtime.results import Result
from tests.support import assert_close

pytestmark = pytest.mark.usefixtures("own_cache")

SIDE = 128
PIPELINE = ObjectsPipeline(threshold=0.4)


def maps_of(*objects):
    """Each object is x, y, score and size."""
    middles = 4 * np.arange(SIDE // 4) + 2
    bells = np.array(
        [
            score * np.exp(-((middles - x) ** 2 + (middles[:, None] - y) ** 2) / 32)
            for x, y, score, _ in objects
        ]
    )
    sizes = np.array([size for *_, size in objects])[bells.argmax(axis=0)]
    maps = {"density": bells.sum(0) / 5, "scores": bells.max(0), "log_sizes": np.log(sizes)}
    return {name: each[None, None].astype(np.float32) for name, each in maps.items()}


def decoded(*objects, scale=1.0, unsized=()):
    pipeline = replace(PIPELINE, scale=scale, unsized=unsized)
    side = round(SIDE / scale)
    found = pipeline.decode(pipeline.cut(np.zeros((side, side, 3), np.uint8)), maps_of(*objects))
    about = {"class_name": "a", "width": side, "height": side, "backend": "", "precision": ""}
    return Result(**vars(found), **about)


@pytest.mark.parametrize("scale", [1, 0.5])
def test_objects_come_back_in_the_pictures_pixels_with_the_surest_first(scale):
    # The first lies between four cells, which are equally high.
    objects = (32, 20, 0.7, 10), (61.3, 98.6, 0.9, 40), (100, 41, 0.3, 10)
    result = decoded(*objects, scale=scale)
    assert result.count == 2 and isinstance(result.count, int)
    assert_close(result.points[:, :2] * scale, [(61.3, 98.6), (32, 20)], 0.01)
    assert_close(result.sizes * scale, [40, 10], 1e-3)
    assert_close(result.faint[:, [0, 1, 3]] * scale, [(100, 41, 10)], 0.01)
    assert result.to_dict()["sizes"] == [40 / scale, 10 / scale]
    assert result.density.shape == (32, 32)


def test_a_class_whose_size_was_never_taught_has_objects_without_sizes():
    objects = (32, 20, 0.7, 16), (90, 98, 0.9, 16), (100, 41, 0.3, 16)
    result = decoded(*objects, unsized=PIPELINE.classes)
    assert result.sizes is None and "sizes" not in result.to_dict()
    assert result.scaled(2).count == 2
    assert result.within([(0, 0), (0.5, 0), (0.5, 1), (0, 1)]).count == 1
    followed = Sightings.of(result)
    assert followed.may_be_large and not Sightings.of(decoded(*objects)).may_be_large
    assert followed.sizes == pytest.approx([0.025 * SIDE] * 3)
    assert followed.scores.tolist() == Sightings.of(decoded(*objects)).scores.tolist()


@pytest.mark.parametrize(("size", "count"), [(10, 2), (60, 1)])
def test_two_peaks_on_one_large_object_are_one(size, count):
    assert decoded((50, 50, 0.9, size), (66, 50, 0.8, size)).count == count


def test_a_near_head_holds_one_point_however_sharp_its_peaks_are():
    log_sizes = np.full((64, 64), np.log(150), np.float32)
    for row, column in np.ndindex(29, 29):
        scores = np.zeros((64, 64), np.float32)
        scores[18 + row, 18 + column] = 0.6
        scores[32, 32] = 0.9
        assert object_peaks(scores, log_sizes, 0.4, 4).tolist() == [32 * 64 + 32]


def test_a_small_object_beside_a_large_one_keeps_its_point():
    assert decoded((50, 50, 0.9, 120), (90, 50, 0.6, 30)).count == 2


def with_a_half_look(full, half, scale=1.0, near_px=64):
    """What is found, and the rows of each further look. Objects are as the network sees them."""
    pipeline = replace(PIPELINE, scale=scale, near_px=near_px)
    looks = []

    def run(inputs):
        looks.append(rows := inputs["tiles"].shape[1])
        return {name: each[..., : rows // 4, : rows // 4] for name, each in maps_of(*half).items()}

    tiles = pipeline.cut(np.zeros((round(SIDE / scale),) * 2 + (3,), np.uint8))
    return pipeline.decode(tiles, maps_of(*full), run=run), looks


ENDS_OF_A_CAR = [(30, 62, 0.8, 56), (98, 62, 0.6, 56)]
HALVED_CAR = (32, 31, 0.7, 40)


@pytest.mark.parametrize("scale", [1, 0.5])
def test_a_near_object_counts_once_and_a_far_one_behind_it_stays(scale):
    full = [*ENDS_OF_A_CAR, (62, 22, 0.9, 12), (62, 102, 0.2, 50)]
    found, looks = with_a_half_look(full, [HALVED_CAR], scale)
    assert found.count == 2 and looks == [64]
    assert_close(found.points[:, :2] * scale, [(62, 22), (64, 62)], 0.01)
    assert_close(found.sizes * scale, [12, 80], 1e-3)
    assert not len(found.faint)


def test_a_car_that_both_looks_see_beside_a_bus_stays():
    full = [(42, 62, 0.9, 80), (94, 62, 0.8, 36)]
    found, _ = with_a_half_look(full, [(21, 31, 0.9, 40), (47, 31, 0.7, 18)])
    assert_close(found.sizes, [80, 36], 1e-3)
    assert with_a_half_look(full, [(21, 31, 0.9, 40)])[0].count == 1


def test_a_near_object_that_is_only_faint_at_first_is_found():
    assert with_a_half_look([(30, 62, 0.3, 56)], [HALVED_CAR])[0].count == 1


@pytest.mark.parametrize("half", [[(32, 31, 0.2, 40)], [(15, 31, 0.9, 28)]])
def test_the_half_look_changes_nothing_unless_it_finds_a_near_object(half):
    assert with_a_half_look(ENDS_OF_A_CAR, half)[0].count == 2


def test_calibrate_takes_the_half_look_at_every_threshold_and_runs_it_once(tmp_path):
    looks = []

    def run(inputs):
        looks.append(rows := inputs["tiles"].shape[1])
        maps = maps_of(*(ENDS_OF_A_CAR if rows == SIDE else [HALVED_CAR]))
        return {name: each[..., : rows // 4, : rows // 4] for name, each in maps.items()}

    backend = SimpleNamespace(run=run, shortcuts=Backend.shortcuts, name="", precision="")
    predictor = Predictor(replace(PIPELINE, near_px=64), fixed_classes(PIPELINE.classes), backend)
    Image.new("RGB", (SIDE, SIDE)).save(path := tmp_path / "car.png")
    thresholds = [{"threshold": 0.4}, {"threshold": 0.5}]
    _, (counted,), _ = tabulate(predictor, [thresholds], {path: {"people": 1}})
    assert counted.found.tolist() == [[1], [1]] and looks == [SIDE, SIDE // 2]


def test_only_a_large_object_costs_a_half_look_and_a_stored_bundle_takes_none():
    assert with_a_half_look([(30, 62, 0.8, 40)], [HALVED_CAR])[1] == []
    assert with_a_half_look(ENDS_OF_A_CAR, [HALVED_CAR], near_px=None)[1] == []


@pytest.mark.parametrize("pipeline", [PIPELINE, StudentPipeline()])
def test_a_result_keeps_its_density_when_the_outputs_are_written_over(pipeline):
    maps = maps_of((50, 50, 0.9, 10))
    expected = maps["density"][0, 0].copy()
    found = pipeline.decode(pipeline.cut(np.zeros((SIDE, SIDE, 3), np.uint8)), maps)
    maps["density"][:] = 0
    assert np.array_equal(found.make_density(), expected)


def test_objects_in_the_corners_and_none_at_all():
    corners = decoded((0, 0, 0.9, 50), (SIDE, SIDE, 0.8, 8))
    assert_close(corners.points[:, :2], [(0, 0), (SIDE, SIDE)], 1e-3)
    nothing = decoded((50, 50, 0.1, 10))
    assert nothing.count == 0 and nothing.points.shape == (0, 3) and nothing.sizes.shape == (0,)


def test_where_objects_are_too_packed_for_peaks_the_density_says_how_many():
    maps = maps_of((21, 19.5, 0.9, 6), (41, 41, 0.2, 6), (100, 100, 0.2, 6))
    tiles = PIPELINE.cut(np.zeros((SIDE, SIDE, 3), np.uint8))
    for objects, count in ((5, 1), (9.2, 9)):
        maps["density"][..., :16, :16] = objects / 256
        found = PIPELINE.decode(tiles, maps)
        assert found.count == len(np.unique(found.points[:, :2], axis=0)) == count
    assert found.points[:, :2].max() < 64
    assert np.abs(found.points[:, :2] - 41).max(axis=1).min() < 0.01


def test_a_packed_square_with_more_peaks_than_its_density_keeps_the_highest():
    grid = [(10 + 20 * x, 10 + 20 * y, 0.9 - 0.1 * x - 0.03 * y, 6) for x, y in np.ndindex(3, 3)]
    maps = maps_of(*grid, (102, 102, 0.5, 6))
    maps["density"][..., :16, :16] = 7 / 256
    found = PIPELINE.decode(PIPELINE.cut(np.zeros((SIDE, SIDE, 3), np.uint8)), maps)
    assert_close(found.points[:, :2], [each[:2] for each in (*grid[:7], (102, 102))], 0.1)


def test_zones_add_up_and_keep_their_objects_sizes():
    result = decoded((30, 30, 0.9, 10), (63, 70, 0.8, 20), (100, 30, 0.7, 30))
    left = result.within([(0, 0), (0.5, 0), (0.5, 1), (0, 1)])
    right = result.within([(0.5, 0), (1, 0), (1, 1), (0.5, 1)])
    assert (left.count, right.count) == (2, 1)
    assert_close([*left.sizes, *right.sizes], [10, 20, 30], 1e-3)
    assert_close(left.density + right.density, result.density, 1e-7)


@pytest.mark.parametrize(
    ("output", "fault"),
    [("scores", "scores_l2"), ("log_sizes", "size_share"), ("density", "density_l2")],
)
def test_a_fault_in_any_output_fails_the_check(output, fault):
    expected = maps_of((30, 30, 0.9, 10), (90, 70, 0.8, 20))
    judge(PIPELINE, "fp16", [PIPELINE.differences(expected, expected)])
    actual = expected | {output: 0.95 * expected[output]}
    with pytest.raises(ParityError, match=fault):
        judge(PIPELINE, "fp16", [PIPELINE.differences(expected, actual)])


def test_only_a_student_that_finds_objects_has_a_threshold(finding_student, site_student):
    scene = generated_scene((320, 192), 5)
    with (
        Counter(finding_student, threshold=0.05) as low,
        Counter(finding_student, threshold=0.9) as high,
    ):
        many, few = low.count(scene), high.count(scene)
    assert many.count == len(many.points) == len(many.sizes) > few.count
    with pytest.raises(UsageError, match="no threshold"):
        Counter(site_student, threshold=0.5)
    with Counter(site_student) as counter:
        result = counter.count(scene)
    assert result.sizes is None and result.count == pytest.approx(result.density.sum(), rel=1e-4)
