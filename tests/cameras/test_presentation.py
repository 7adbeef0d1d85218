"""A frame is counted as a player would show it. The player here is the ffmpeg command."""

import struct

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageChops

from edgecount.cameras.frames import Converter
from harness.clips import MOVING, SCENE, ffmpeg, frames_from, write_clip
from tests.support import save_heif

WIDE = SCENE.crop((0, 0, 256, 128))
pytestmark = pytest.mark.needs("ffmpeg")


def counted_pixels(path):
    frames, error = frames_from(path)
    assert error is None
    converter = Converter()
    return [converter.upright_rgb(frame) for frame in frames]


def distance(pixels, picture):
    expected = np.asarray(picture, int)
    assert pixels.shape == expected.shape
    return np.abs(pixels - expected).mean()


def played(path, *filters):
    return Image.open(ffmpeg("-i", path, *filters, "-frames", 1, path.with_suffix(".png")))


@pytest.mark.parametrize("swaps", [False, True])
@pytest.mark.parametrize(("x", "y"), [(1, 1), (-1, 1), (1, -1), (-1, -1)])
def test_a_display_matrix_turns_and_mirrors(tmp_path, swaps, x, y):
    def matrix(a, b, c, d):
        return struct.pack(">9i", a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30)

    clip = write_clip(tmp_path / "a.mp4", [WIDE])
    before, _, after = clip.read_bytes().rpartition(matrix(1, 0, 0, 1))
    clip.write_bytes(before + (matrix(0, x, y, 0) if swaps else matrix(x, 0, 0, y)) + after)
    (pixels,) = counted_pixels(clip)
    assert distance(pixels, played(clip)) < 3 and pixels.shape[0] == (256 if swaps else 128)


@pytest.mark.parametrize("name", ["a.mp4", "a.ts"], ids=["said once", "said at each key frame"])
def test_a_rotation_in_the_stream_holds_for_every_frame(tmp_path, name):
    stored = write_clip(tmp_path / f"stored-{name}", [WIDE] * 25)
    turn = "h264_metadata=display_orientation=insert:rotate=90"
    found = counted_pixels(ffmpeg("-i", stored, "-c", "copy", "-bsf", turn, tmp_path / name))
    upright = WIDE.transpose(Image.Transpose.ROTATE_90)
    assert len(found) == 25 and max(distance(pixels, upright) for pixels in found) < 5


@pytest.mark.parametrize("size", [(128, 128), (256, 64)])
@pytest.mark.parametrize(
    "how",
    [("-c", "copy", "-aspect", "2:1"), ("-vf", "setdar=2", "-c:v", "libx264")],
    ids=["container", "stream"],
)
def test_pixels_are_made_square(tmp_path, size, how):
    stored = write_clip(tmp_path / "stored.mp4", [WIDE.resize(size)])
    name = "a.mkv" if "copy" in how else "a.ts"
    (pixels,) = counted_pixels(ffmpeg("-i", stored, *how, tmp_path / name))
    assert distance(pixels, WIDE) < 8


def test_every_interlaced_frame_is_deinterlaced_on_its_own(tmp_path):
    def woven(picture):
        pixels = np.array(picture)
        pixels[1::2] = np.asarray(ImageChops.offset(picture, 4, 0))[1::2]
        return Image.fromarray(pixels)

    pictures = [woven(picture) for picture in MOVING[::10]]
    clip = write_clip(tmp_path / "a.mp4", pictures, **{"x264-params": "tff=1"})
    found = counted_pixels(clip)
    assert len(found) == 3
    for number, pixels in enumerate(found):
        only = f"select=eq(n\\,{number})"
        deinterlaced = distance(pixels, played(clip, "-vf", f"{only},yadif"))
        assert deinterlaced < distance(pixels, played(clip, "-vf", only)) / 2


def test_a_still_picture_counts_as_in_count(edgecount, crowd, tmp_path):
    mirrored = Image.Exif()
    mirrored[ExifTags.Base.Orientation] = 5
    SCENE.transpose(Image.Transpose.TRANSPOSE).save(tmp_path / "mirrored.jpg", exif=mirrored)
    Image.fromarray(np.asarray(SCENE.convert("L"), np.uint16) << 4).save(tmp_path / "12-bits.png")
    save_heif(SCENE, tmp_path / "tiled.heic", tile_size=128)
    SCENE.crop((0, 0, 255, 251)).save(tmp_path / "no-suffix", "PNG")
    paths = [path for path in tmp_path.iterdir() if path.is_file()]

    def found(command):
        lines = edgecount(command, crowd, *paths, "--format", "jsonl").lines
        return {line["source"]: line["points"] for line in lines}

    assert found("watch") == (counted := found("count"))
    assert len(counted) == 4 and all(counted.values())


def test_a_still_that_is_cut_short_fails_and_an_animation_is_played(tmp_path):
    SCENE.save(cut := tmp_path / "a.jpg")
    cut.write_bytes(cut.read_bytes()[:-2000])
    frames, error = frames_from(cut)
    assert not frames and "truncated" in error
    SCENE.save(tmp_path / "a.gif", save_all=True, append_images=MOVING[1:3], duration=100)
    assert len(counted_pixels(tmp_path / "a.gif")) == 3
