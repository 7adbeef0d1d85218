"""A count that may be wrong says so, with its cause."""

from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from edgecount import Counter
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.families.cltr import CltrPipeline
from edgecount.runtime.families.student import (
    FEWER_THAN_TAUGHT,
    MORE_THAN_TAUGHT,
    StudentPipeline,
)
from edgecount.runtime.families.vlcounter import (
    DENSITY_SCALE,
    INDISTINCT,
    TOO_SMALL,
    VLCounterPipeline,
)
from edgecount.runtime.manifest import CountedClass
from edgecount.runtime.poor_views import BLURRED, GLARE, NO_COLOUR, NOISY, TOO_DARK
from edgecount.runtime.predictor import Predictor
from harness import plain_views
from harness.spoiled_views import filmed, gaussian_blur, light_of, picture_of, veiled

# CLTR pads this size, and cuts it into tiles.
SIZE = (608, 384)
SCENE = generated_scene(SIZE, seed=1)
LIGHT = light_of(SCENE)
STUDENT = StudentPipeline()
PIPELINES = pytest.mark.parametrize(
    "pipeline", [STUDENT, CltrPipeline(), VLCounterPipeline()], ids=lambda each: each.family
)


def doubts(pipeline, picture):
    return pipeline.doubts(pipeline.cut(picture), count=0, slot=0)


def on_camera(light, noise=2):
    return filmed(light, np.random.default_rng(0), noise, caption=True, codec="h264").to_image()


@PIPELINES
@pytest.mark.parametrize(
    ("spoil", "noise", "expected"),
    [
        (lambda light: light, 2, ()),
        (lambda light: 0.7 * gaussian_blur(light, 0.7), 3, ()),
        (lambda light: 0.2 * light, 3, (TOO_DARK,)),
        (lambda light: light, 16, (NOISY,)),
        (lambda light: gaussian_blur(light, 2.5), 2, (BLURRED,)),
        (lambda light: gaussian_blur(light, 8), 2, (BLURRED,)),
        (lambda light: veiled(light, 0.4), 2, (GLARE,)),
        (lambda light: 5 * light, 2, (GLARE,)),
    ],
    ids=["good", "dull", "dark", "noisy", "soft", "blurred", "veiled", "overexposed"],
)
def test_a_poor_view_is_marked_with_its_cause(pipeline, spoil, noise, expected):
    assert doubts(pipeline, on_camera(spoil(LIGHT), noise)) == expected


def test_crowd_needs_more_light_than_a_student():
    picture = on_camera(0.4 * LIGHT)
    assert (doubts(CltrPipeline(), picture), doubts(STUDENT, picture)) == ((TOO_DARK,), ())


@pytest.mark.parametrize(
    ("picture", "expected"),
    [
        (on_camera(LIGHT * (75 / np.quantile(LIGHT.mean(axis=2), 0.99))), TOO_DARK),
        (on_camera(gaussian_blur(LIGHT, 1.3)), BLURRED),
        (on_camera(np.concatenate([LIGHT[:120] + 255, LIGHT[120:] - 30])), GLARE),
    ],
    ids=["dim", "soft", "burnt out"],
)
def test_vehicles_declares_stricter_limits_than_people(picture, expected):
    people, vehicles = (Bundle.open(name).manifest.pipeline for name in ("people", "vehicles"))
    assert (doubts(people, picture), doubts(vehicles, picture)) == ((), (expected,))
    assert doubts(vehicles, on_camera(LIGHT)) == ()


@pytest.mark.parametrize("caption", [False, True])
def test_people_marks_a_grey_view_but_no_pale_one(caption):
    people = Bundle.open("people").manifest.pipeline
    grey = on_camera(LIGHT).convert("L").convert("RGB")
    if caption:
        ImageDraw.Draw(grey).text((60, 45), "CAMERA 1  08:15:00", fill="yellow", font_size=22)
    assert (doubts(people, grey), doubts(STUDENT, grey)) == ((NO_COLOUR,), ())
    assert doubts(people, Image.blend(grey, on_camera(LIGHT), 0.2)) == ()


@pytest.mark.parametrize("surface", plain_views.SURFACES)
def test_a_grey_surface_before_a_colour_camera_is_no_night_mode(surface):
    people = Bundle.open("people").manifest.pipeline
    assert doubts(people, on_camera(surface(SIZE, np.random.default_rng(0)))) == ()


def test_noise_is_marked_where_a_part_of_the_view_is_clipped():
    light = LIGHT.copy()
    light[100:250, :300] = -40
    assert doubts(STUDENT, on_camera(light, 16)) == (NOISY,)


@pytest.mark.parametrize("surface", plain_views.SURFACES)
def test_a_pale_plain_surface_is_neither_blurred_nor_veiled(surface):
    light = surface(SIZE, np.random.default_rng(0))
    assert doubts(STUDENT, on_camera(light * (180 / light.mean()))) == ()


def test_blur_is_judged_in_what_the_network_sees_but_our_own_enlarging_is_none():
    assert doubts(StudentPipeline(scale=3), SCENE) == ()
    assert doubts(StudentPipeline(scale=3), picture_of(gaussian_blur(LIGHT, 2.5))) == (BLURRED,)
    enlarged = SCENE.resize((1824, 1152))
    assert doubts(STUDENT, enlarged) == (BLURRED,)
    assert doubts(StudentPipeline(scale=1 / 3), enlarged) == ()


@pytest.mark.parametrize("size", [(900, 384), (608, 600)])
def test_black_bars_hide_no_veil(size):
    assert doubts(STUDENT, ImageOps.pad(picture_of(veiled(LIGHT, 0.4)), size)) == (GLARE,)
    assert doubts(STUDENT, ImageOps.pad(SCENE, size)) == ()


@PIPELINES
@pytest.mark.parametrize("size", [(64, 64), (65, 300), (257, 64), (285, 513)])
def test_padding_is_no_part_of_the_view_at_any_size(pipeline, size):
    view = pipeline.cut(Image.new("RGB", size, (30, 30, 30))).view
    assert (view.shadows, view.highlights) == pytest.approx((30, 30), abs=0.01)


def test_a_student_marks_counts_far_from_those_it_was_taught(people):
    taught = StudentPipeline(classes=("cars", "people"), taught=((0, 2), (10, 20)))
    tiles = taught.cut(SCENE)
    assert [taught.doubts(tiles, count, 1) for count in (2, 5, 30, 33)] == [
        (FEWER_THAN_TAUGHT,),
        (),
        (),
        (MORE_THAN_TAUGHT,),
    ]
    assert [taught.doubts(tiles, count, 0) for count in (0, 5, 6)] == [(), (), (MORE_THAN_TAUGHT,)]

    bundle = Bundle.open(people).changed(
        lambda now: {"pipeline": msgspec.structs.replace(now.pipeline, taught=((900, 1000),))}
    )
    with Counter(bundle.path) as counter:
        result = counter.count(picture_of(0.2 * LIGHT))
    assert result.doubt == f"{TOO_DARK}; {FEWER_THAN_TAUGHT}"
    assert result.within([(0, 0), (1, 0), (0, 1)]).doubt == result.doubt


def density_of(objects, radius):
    """The graph's output for one window, with three equal heaps of this radius in cells."""
    pen = ImageDraw.Draw(cells := Image.new("F", (48, 48)))
    for x in (17, 24, 31):
        pen.rectangle((x - radius, x - radius, x + radius, x + radius), 1)
    density = np.asarray(cells) / np.sum(cells) * objects * DENSITY_SCALE / 8**2
    return {"density": density[None, None].astype(np.float32)}


@pytest.mark.parametrize(
    ("objects", "radius", "enlarged", "looks", "expected"),
    [
        (60, 3, 150, 1, (TOO_SMALL,)),
        (60, 3, 70, 1, ()),
        (60, 0, 150, 0, ()),
        (9, 3, 150, 0, (INDISTINCT,)),
        (9, 0, 150, 0, ()),
        (1, 3, 150, 0, ()),
    ],
    ids=["grows", "steady", "distinct", "few and broad", "few and distinct", "one"],
)
def test_objects_too_small_or_too_large_are_marked(objects, radius, enlarged, looks, expected):
    pipeline, seen = VLCounterPipeline(classes_per_pass=2), []

    def run(inputs):
        seen.append(inputs["tiles"])
        return density_of(enlarged, 3)

    picture = ImageOps.expand(Image.new("RGB", (200, 200), "grey"), 92)
    found = pipeline.decode(pipeline.cut(picture), density_of(objects, radius), 0, run)
    assert found.count == pytest.approx(objects, rel=0.1) and found.doubts == expected
    assert len(seen) == looks and all((tile == 128).all() for tile in seen)


def test_the_classes_of_a_pass_share_a_closer_look():
    def for_both(objects):
        return {"density": density_of(objects, 3)["density"].repeat(2, axis=1)}

    looks = []
    backend = SimpleNamespace(name="-", precision="fp32", shortcuts=SimpleNamespace(tiling={}))
    backend.run = lambda inputs: looks.append(inputs) or for_both(150)
    classes = [CountedClass(name, name, [], np.eye(512, dtype="f4")[0].tobytes()) for name in "ab"]
    predictor = Predictor(VLCounterPipeline(classes_per_pass=2), classes, backend)
    tiles = predictor.prepare(SCENE.resize((384, 384)))
    results = predictor.decode(predictor.passes()[0], tiles, for_both(60))
    assert [result.doubts for result in results] == [(TOO_SMALL,)] * 2 and len(looks) == 1
