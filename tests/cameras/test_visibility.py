"""Which views can be counted, and the reasons given for those that cannot."""

import av
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from edgecount.cameras.visibility import BLANK, VisibilityCheck
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.images import read_picture, require_pictures
from harness import plain_views
from harness import spoiled_views as views
from harness.clips import BLACK, SCENE
from harness.spoiled_views import filmed, light_of, picture_of
from tests.support import shared_data

SIZE = (640, 360)
PICTURE = generated_scene(SIZE, seed=1)
LIGHT = light_of(PICTURE)
CODECS = (None, "h264", "mjpeg")


@pytest.fixture
def random():
    return np.random.default_rng(0)


def problem(view, **settings):
    frame = av.VideoFrame.from_image(view) if isinstance(view, Image.Image) else view
    return VisibilityCheck(**settings).problem(frame)


def takes(light, random, noise):
    """Clean and noisy, with each codec. The noisy ones have a clock."""
    for codec in CODECS:
        yield filmed(light, random, 0, codec=codec)
        yield filmed(light, random, noise, int(random.integers(1, 3)), caption=True, codec=codec)


def assert_refused(frames, words, **settings):
    for frame in frames:
        assert words in (problem(frame, **settings) or "")


@pytest.mark.parametrize("cover", views.COVERS)
def test_a_covered_lens_is_refused(cover, random):
    for _ in range(3):
        assert_refused(takes(cover(LIGHT, random), random, noise=12), "covered")


@pytest.mark.parametrize("noise, grain", [(25, 1), (14, 3), (10, 4)])
def test_heavy_or_blotchy_noise_is_not_taken_for_detail(noise, grain, random):
    light = np.full_like(LIGHT, 70)
    assert_refused([filmed(light, random, noise, grain, codec=c) for c in CODECS], "covered")


@pytest.mark.parametrize("plain_view", [False, True])
class TestWhatNoPlainSurfaceExplains:
    @pytest.mark.parametrize("glare", [views.torch, views.sun, lambda light, _: light + 255])
    def test_glare(self, glare, random, plain_view):
        assert_refused(takes(glare(LIGHT, random), random, 3), "dazzled", plain_view=plain_view)

    @pytest.mark.parametrize("blur, size", [(views.gaussian_blur, 4), (views.disc_blur, 8)])
    def test_defocus(self, blur, size, random, plain_view):
        frames = takes(blur(LIGHT, size), random, 3)
        assert_refused(frames, "badly out of focus", plain_view=plain_view)

    @pytest.mark.parametrize("share", [0.04, 0.12])
    def test_darkness(self, share, random, plain_view):
        assert_refused(takes(share * LIGHT, random, 5), "too dark", plain_view=plain_view)

    @pytest.mark.parametrize("colour", ["black", "blue", "#202060", "#008700"])
    def test_a_no_signal_screen(self, colour, random, plain_view):
        for screen in (Image.new("RGB", SIZE, colour), no_signal(colour)):
            for frame in takes(light_of(screen), random, 2):
                assert problem(frame, plain_view=plain_view) == BLANK


def no_signal(colour, text="NO SIGNAL"):
    screen = Image.new("RGB", SIZE, colour)
    ImageDraw.Draw(screen).text((320, 180), text, "white", anchor="mm", font_size=36)
    return screen


@pytest.mark.parametrize("text", ["NO SIGNAL", "CH 1\nNO\nVIDEO"])
def test_a_grey_no_signal_screen_is_blank(text, random):
    assert_refused(takes(light_of(no_signal("grey", text)), random, 2), "blank")


@pytest.mark.parametrize("light", [0.12 * LIGHT + 220, 5 * LIGHT])
def test_a_washed_out_or_overexposed_view_is_dazzled(light, random):
    assert_refused(takes(light, random, 2), "dazzled")


def test_a_view_blurred_beyond_recognition_is_refused(random):
    assert_refused(takes(views.gaussian_blur(LIGHT, 14), random, 3), "covered")


def test_sharp_text_and_black_borders_do_not_hide_a_cover(random):
    cloth = filmed(views.cloth(LIGHT, random) + 40, random, 6, caption=True).to_image()
    circle, titled = Image.new("L", SIZE), cloth.copy()
    ImageDraw.Draw(circle).circle((320, 180), 190, 255)
    ImageDraw.Draw(titled).text((200, 100), "North entrance", "white", font_size=30)
    fisheye = Image.composite(cloth, BLACK.resize(SIZE), circle)
    pillarbox, sideways = ImageOps.pad(cloth, (960, 360)), cloth.rotate(90, expand=True)
    assert_refused([titled, fisheye, pillarbox, sideways], "covered")
    assert problem(Image.composite(PICTURE, BLACK.resize(SIZE), circle)) is None


@pytest.mark.parametrize("seed", range(4))
def test_good_views_pass_in_half_the_light_and_enlarged(seed, random):
    picture = generated_scene(SIZE, seed)
    for light in (light_of(picture), light_of(picture) / 2):
        assert [problem(frame) for frame in takes(light, random, 8)] == [None] * 6
    assert problem(picture.resize((1280, 720))) is None
    assert problem(picture, plain_view=True) is None


def test_an_empty_room_passes_as_the_light_halves(random):
    room = Image.new("RGB", SIZE, "#b8b4a8")
    pen = ImageDraw.Draw(room)
    pen.rectangle((0, 250, 640, 360), "#807060")
    pen.rectangle((400, 90, 480, 250), "#907050")
    for share in np.linspace(1, 0.5, 6):
        light = share * views.gaussian_blur(light_of(room), 1)
        assert problem(filmed(light, random, 3, codec="h264")) is None


@pytest.mark.parametrize("surface", plain_views.SURFACES)
@pytest.mark.parametrize("codec", CODECS)
def test_a_plain_floor_or_road_passes_unless_it_is_blurred(surface, codec, random):
    light = surface(SIZE, random)
    assert problem(filmed(light, random, 1, caption=True, codec=codec)) is None
    assert_refused([filmed(views.gaussian_blur(light, 8), random, 3, codec=codec)], "covered")


@pytest.mark.parametrize("box", [(300, 0, 303, 360), (0, 170, 640, 173)], ids=["down", "across"])
def test_one_faint_line_in_either_direction_shows_that_the_lens_is_free(box, random):
    light = np.float32(np.linspace(100, 130, SIZE[0]))[None, :, None] + 0 * LIGHT
    assert_refused([filmed(light, random)], "covered")
    light[box[1] : box[3], box[0] : box[2]] -= 12
    assert problem(filmed(light, random)) is None


def test_specks_show_that_the_lens_is_free_but_hot_pixels_do_not(random):
    shading = np.float32(np.linspace(100, 130, SIZE[0]))[None, :, None] + 0 * LIGHT
    hot, gritty = shading.copy(), shading.copy()
    for x, y in random.integers(0, SIZE, (80, 2)):
        hot[y, x] += 25
        gritty[y : y + 3, x : x + 3] += 14
    assert_refused([filmed(hot, random, 0.5)], "covered")
    assert problem(filmed(gritty, random, 0.5)) is None


@pytest.mark.parametrize("colour", ["yellow", "#30c030", "black"])
def test_a_coloured_title_is_no_line_on_a_floor(colour, random):
    tape = filmed(views.tape(LIGHT, random), random).to_image()
    ImageDraw.Draw(tape).text((200, 100), "North entrance", colour, font_size=30)
    assert_refused([tape], "covered")


@pytest.mark.parametrize("colour", ["#202020", "#505050", "#e6e6e6", "#287846", "#285ab4"])
@pytest.mark.parametrize("things", [0, 1, 12])
def test_a_plain_belt_passes_with_the_setting_that_its_reason_names(colour, things, random):
    belt = Image.new("RGB", SIZE, colour)
    for x, y in random.uniform(0, SIZE, (things, 2)):
        ImageDraw.Draw(belt).circle((x, y), 14, "orange")
    for frame in takes(light_of(belt), random, 6):
        assert problem(frame, plain_view=True) is None
        reason = problem(frame)
        assert "plain_view = true" in reason if reason else things > 1


@pytest.mark.parametrize(
    "name",
    "yuv420p yuvj420p yuv422p yuyv422 uyvy422 nv12 yuv420p10le p010le gray gray16be "
    "rgb24 bgr24 bgra gbrp".split(),
)
def test_each_pixel_format_gives_the_same_reasons(name):
    lights = LIGHT, 0.12 * LIGHT, 0.3 * LIGHT, LIGHT + 255, views.gaussian_blur(LIGHT, 4), 0 * LIGHT
    frames = [av.VideoFrame.from_image(picture_of(light[:-2, :-6])) for light in lights]
    expected = [problem(frame) for frame in frames]
    assert len(set(expected)) == 5
    assert [problem(frame.reformat(format=name)) for frame in frames] == expected


def test_levels_are_read_in_the_frames_own_range():
    planes = np.full((540, 640), 128, np.uint8)
    planes[:360] = 30
    frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
    assert "too dark" in problem(frame, plain_view=True)
    frame.color_range = av.video.reformatter.ColorRange.JPEG
    assert problem(frame, plain_view=True) is None


@pytest.mark.parametrize("name", ["yuv420p", "gray"])
def test_rows_may_be_stored_from_the_bottom_up(name):
    frame = av.VideoFrame.from_image(PICTURE).reformat(format=name)
    graph = av.filter.Graph()
    source = graph.add_buffer(width=640, height=360, format=name, time_base="1/25")
    graph.link_nodes(source, graph.add("vflip"), graph.add("buffersink")).configure()
    graph.push(frame)
    flipped = graph.pull()
    assert flipped.planes[0].line_size < 0 and problem(flipped) is None


@pytest.mark.parametrize("size", [(1, 1), (2, 300), (33, 3), (97, 65), (1921, 1081), (3840, 2160)])
@pytest.mark.parametrize("name", ["yuv420p", "rgb24"])
def test_any_size_is_judged(size, name):
    def frame_of(picture):
        return av.VideoFrame.from_image(picture).reformat(format=name)

    assert problem(frame_of(Image.new("RGB", size))) == BLANK
    if min(size) > 64:
        tiled = np.tile(np.asarray(SCENE.reduce(2)), (17, 30, 1))[: size[1], : size[0]]
        assert problem(frame_of(Image.fromarray(tiled))) is None


def test_real_streets_pass_and_are_refused_when_blurred_or_dark(random):
    for path in require_pictures(shared_data("ShanghaiTech/part_B_final/test_data/images"))[::40]:
        light = light_of(read_picture(path))
        assert problem(filmed(light, random)) is problem(filmed(light / 2, random)) is None
        assert_refused([filmed(views.gaussian_blur(light, 4), random)], "badly out of focus")
        assert_refused([filmed(0.1 * light, random)], "too dark")


def test_a_dim_heap_of_things_is_not_taken_for_noise(random):
    heap = Image.new("L", SIZE, 60)
    for x, y in random.uniform(0, SIZE, (4000, 2)):
        ImageDraw.Draw(heap).circle((x, y), 9, int(random.integers(45, 76)))
    assert problem(filmed(light_of(heap), random)) is None
