import io
import os
from contextlib import suppress

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps, PngImagePlugin

from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.errors import PictureError, UndecodableError
from edgecount.runtime.images import find_pictures, read_picture, stored_size, upright_size
from harness.clips import ffmpeg, jpeg_of
from tests.support import save_heif

GREY = np.arange(24, dtype=np.uint8).reshape(4, 6) * 10
RGB = np.stack([GREY] * 3, axis=-1)
PALETTED = Image.fromarray(GREY // 10)
PALETTED.putpalette(RGB.tobytes())


def save(image, path, format, **options):
    if format == "HEIF":
        save_heif(image, path, **options)
    else:
        image.save(path, format, **options)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(RGB).save(path := tmp_path / "turned.png", exif=exif)
    expected = ImageOps.exif_transpose(Image.open(path))
    assert expected.size == upright_size(path) == ((4, 6) if orientation > 4 else (6, 4))
    assert np.array_equal(read_picture(path), expected)
    assert np.array_equal(read_picture(read_picture(Image.open(path))), expected)


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("grey.png", Image.fromarray(GREY)),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("deep.tif", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("deep.pgm", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("12-bit.tif", Image.fromarray(GREY.astype(np.uint16) * 16)),
        ("palette.png", PALETTED),
        ("print.tif", Image.fromarray(RGB).convert("CMYK")),
        ("opaque.png", Image.fromarray(RGB).convert("RGBA")),
    ],
)
def test_every_kind_of_pixel_becomes_the_same_rgb(tmp_path, name, image):
    image.save(tmp_path / name)
    assert np.array_equal(read_picture(tmp_path / name), RGB)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("IMG 01.JPG", {"format": "JPEG", "progressive": True, "quality": 95}),
        ("写真.heic", {"format": "HEIF", "quality": 95}),
        ("really-heic.jpg", {"format": "HEIF", "quality": 95}),
        ("really-webp.png", {"format": "WEBP", "quality": 95}),
        ("scan.TIFF", {"format": "TIFF", "compression": "tiff_lzw"}),
        ("old.bmp", {"format": "BMP"}),
    ],
)
def test_formats_are_told_by_their_contents_and_come_upright(tmp_path, name, options):
    upright, exif = generated_scene((96, 64), seed=1), Image.Exif()
    exif[274] = 6
    stored = upright if options["format"] == "BMP" else upright.transpose(Image.Transpose.ROTATE_90)
    save(stored, tmp_path / name, exif=exif.tobytes(), **options)
    assert find_pictures(tmp_path) == [tmp_path / name] and upright_size(tmp_path / name) == (
        96,
        64,
    )
    assert np.abs(np.asarray(read_picture(tmp_path / name), int) - upright).mean() < 5


def test_a_heif_is_read_from_bytes_and_pipes_and_only_where_it_is_allowed(tmp_path):
    path = save_heif(generated_scene((96, 64), seed=1), tmp_path / "a.heic")
    contents = path.read_bytes()
    reading, writing = os.pipe()
    os.write(writing, contents)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        for picture in (contents, pipe):
            assert np.array_equal(read_picture(picture), read_picture(path))
    assert stored_size(contents, ["JPEG", "HEIF"]) == (96, 64)
    with pytest.raises(PictureError, match="not a picture"):
        stored_size(contents, ["JPEG"])


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
def test_damage_anywhere_gives_a_picture_or_a_message(tmp_path, kind):
    exif, random = Image.Exif(), np.random.default_rng(0)
    exif[274] = 6
    save(generated_scene((48, 32), seed=1), path := tmp_path / "a", kind, exif=exif.tobytes())
    whole, refusals = np.fromfile(path, np.uint8), 0
    for attempt in range(40):
        damaged = whole[: random.integers(1, len(whole))].copy() if attempt % 2 else whole.copy()
        damaged[random.integers(min(len(damaged), 200))] ^= 0x55
        damaged.tofile(path)
        try:
            assert read_picture(path).mode == "RGB"
        except PictureError as error:
            refusals += str(error).startswith(f"{path}: ")
    assert refusals >= 10


@pytest.mark.parametrize("factor", [16, 257])
@pytest.mark.parametrize(
    "options", [{}, {"byteorder": ">"}, {"compression": "zlib"}, {"rowsperstrip": 1}]
)
def test_colours_of_12_bits_in_16_are_read_at_their_depth(tmp_path, factor, options):
    colours = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint16)
    tifffile.imwrite(path := tmp_path / "a.tif", colours * factor, photometric="rgb", **options)
    assert np.array_equal(read_picture(path), colours)
    assert np.array_equal(read_picture(path.read_bytes()), colours)
    with Image.open(path) as image:
        assert all(np.array_equal(read_picture(image), colours) for _ in range(2))


@pytest.mark.parametrize("factor", [16, 257])
def test_so_are_those_with_alpha_and_those_of_a_ppm(tmp_path, factor):
    colours = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint16)
    ppm = b"P6 8 6 65535\n" + (colours * factor).astype(">u2").tobytes()
    assert np.array_equal(read_picture(ppm), colours)
    opaque = np.dstack([colours * factor, np.full((6, 8), 65535, np.uint16)])
    tifffile.imwrite(path := tmp_path / "a.tif", opaque, photometric="rgb", extrasamples=[2])
    assert np.array_equal(read_picture(path), colours)


@pytest.mark.parametrize("is_long", [False, True])
def test_a_damaged_or_long_note_stops_no_png(tmp_path, is_long):
    notes, exif = PngImagePlugin.PngInfo(), Image.Exif()
    notes.add_text("note", "abc" * (10**6 if is_long else 1), zip=is_long)
    exif[274] = 6
    Image.fromarray(RGB).save(path := tmp_path / "a.png", pnginfo=notes, exif=exif)
    path.write_bytes(png := path.read_bytes().replace(b"abc", b"abd"))
    assert upright_size(path) == (4, 6)
    for picture in (path, png, io.BytesIO(png)):
        assert np.array_equal(read_picture(picture), np.rot90(RGB, -1))
    with pytest.raises(PictureError):
        read_picture(png[:-40])


@pytest.mark.parametrize("tag", [(274, "H", 1, 6), (700, "B", 20, b'tiff:Orientation="6"')])
def test_a_turned_tiff_has_the_size_of_its_pixels(tmp_path, tag):
    tifffile.imwrite(path := tmp_path / "a.tif", RGB, extratags=[tag])
    assert upright_size(path) == read_picture(path).size == (4, 6)


@pytest.mark.parametrize(("factor", "compression"), [(257, None), (16, None), (16, "zlib")])
def test_deep_planes_that_would_be_misread_are_refused(tmp_path, factor, compression):
    planes = RGB.transpose(2, 0, 1).astype(np.uint16) * factor
    options = {"photometric": "rgb", "planarconfig": "separate", "compression": compression}
    tifffile.imwrite(tmp_path / "a.tif", planes, **options)
    with pytest.raises(PictureError, match="separate planes"):
        read_picture(tmp_path / "a.tif")


@pytest.mark.parametrize("exif", [b"\xff" * 4 + bytes(12), b"II*\0\xff\xff\xff\x7f", b"MM"])
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_metadata_that_cannot_be_read_stops_no_picture(tmp_path, exif, kind):
    scene = generated_scene((96, 64), seed=1)
    scene.save(clean := tmp_path / "clean", kind, dpi=(72, 72))
    scene.save(odd := tmp_path / "odd", kind, dpi=(72, 72), exif=b"Exif\0\0" + exif)
    assert upright_size(odd) == (96, 64) and np.array_equal(read_picture(odd), read_picture(clean))


@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}, {"progressive": True}])
def test_a_jpeg_may_lack_its_end_marker_but_none_of_its_pixels(tmp_path, options):
    generated_scene((48, 64), seed=1).save(path := tmp_path / "a.jpg", **options)
    whole, expected, read = path.read_bytes(), read_picture(path), []
    for length in range(1, len(whole)):
        with suppress(PictureError):
            assert np.array_equal(read_picture(whole[:length]), expected), length
            read.append(length)
    assert "progressive" in options or len(whole) - 2 in read


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}, {"progressive": True}])
def test_an_end_marker_does_not_make_a_part_of_a_jpeg_whole(tmp_path, mode, options):
    scene = generated_scene((203, 161), seed=1).convert(mode)
    # As a thumbnail has one.
    whole = jpeg_of(scene, comment=b"\xff\xd9", **options)
    assert read_picture(whole + bytes(9)).size == scene.size
    for share in (0.25, 0.4, 0.6):
        cut = whole[: int(share * len(whole))] + b"\xff\xd9"
        (path := tmp_path / "a.jpg").write_bytes(cut)
        with Image.open(path) as opened:
            for picture in (cut, cut + bytes(999), cut + whole, path, opened):
                with pytest.raises(UndecodableError):
                    read_picture(picture)


@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}, {"optimize": True}])
@pytest.mark.parametrize("top", [0, 40])
def test_a_whole_jpeg_may_end_in_grey(options, top):
    scene = generated_scene((203, 161), seed=1)
    scene.paste((128, 128, 128), (0, top, *scene.size))
    jpeg = jpeg_of(scene, comment=b"\xff\xd9", **options)
    assert np.array_equal(read_picture(jpeg + b"more"), Image.open(io.BytesIO(jpeg)))


@pytest.mark.parametrize("stray", [1024, 4095, 65535])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_few_bright_pixels_do_not_darken_a_deep_picture(tmp_path, mode, stray):
    expected = np.array(generated_scene((96, 64), seed=1).convert(mode))
    values = expected.astype(np.uint16) * 4
    values[5, 7:10] = stray
    expected[5, 7:10] = 255
    tifffile.imwrite(path := tmp_path / "a.tif", values)
    assert np.array_equal(read_picture(path), Image.fromarray(expected).convert("RGB"))


def test_a_bright_part_of_a_deep_picture_is_not_clipped():
    values = np.full((64, 96), 800, np.uint16)
    values[:8, :8] = 3200
    assert set(np.unique(read_picture(Image.fromarray(values)))) == {50, 200}


@pytest.mark.parametrize("transfer, level", [(16, 115), (18, 136)], ids=["PQ", "HLG"])
def test_an_hdr_heif_is_tone_mapped(tmp_path, transfer, level):
    """By BT.2100 these levels are about 57 nits, which an ordinary picture has at 150."""
    tags = {"transfer_characteristics": transfer, "color_primaries": 9, "matrix_coefficients": 9}
    save_heif(Image.new("RGB", (64, 64), (level,) * 3), tmp_path / "a.heic", **tags)
    assert np.asarray(read_picture(tmp_path / "a.heic")).mean() == pytest.approx(150, abs=5)


@pytest.mark.parametrize("transfer, level", [(16, 115), (18, 136), (13, 150)])
def test_an_hdr_png_is_tone_mapped_even_beside_a_damaged_note(transfer, level):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text("note", "whole")
    chunks.add(b"cICP", bytes([9, transfer, 0, 1]))
    Image.new("RGB", (8, 8), (level,) * 3).save(file := io.BytesIO(), "PNG", pnginfo=chunks)
    for picture in (file.getvalue(), file.getvalue().replace(b"whole", b"wrong"), Image.open(file)):
        assert np.asarray(read_picture(picture)).mean() == pytest.approx(150, abs=5)


@pytest.mark.needs("ffmpeg")
@pytest.mark.parametrize("transfer, level", [("smpte2084", 115), ("bt709", 150)])
def test_an_hdr_avif_is_tone_mapped(tmp_path, transfer, level):
    Image.new("RGB", (64, 64), (level,) * 3).save(tmp_path / "a.bmp")
    tags = ("-color_trc", transfer, "-color_primaries", "bt2020", "-colorspace", "bt2020nc")
    path = ffmpeg("-i", tmp_path / "a.bmp", "-pix_fmt", "yuv420p10le", *tags, tmp_path / "a.avif")
    assert np.asarray(read_picture(path)).mean() == pytest.approx(150, abs=5)


def test_what_is_transparent_is_white():
    assert np.asarray(read_picture(Image.new("RGBA", (2, 2), (9, 9, 9, 0)))).min() == 255


@pytest.mark.parametrize("array", [GREY[0], RGB.astype(np.float32), RGB.transpose(2, 0, 1)])
def test_arrays_must_be_uint8_with_their_channels_last(array):
    with pytest.raises(PictureError, match="uint8 array of shape"):
        read_picture(array)


def test_folders_are_searched_without_hidden_files(tmp_path):
    for name in (
        "b.JPG",
        "deeper/a.png",
        "._b.JPG",
        ".thumbnails/c.png",
        "@eaDir/b.JPG/S.jpg",
        "notes.txt",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert find_pictures(tmp_path) == [tmp_path / "b.JPG", tmp_path / "deeper/a.png"]
