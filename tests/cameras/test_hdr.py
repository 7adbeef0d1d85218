"""HDR video is counted, and its view judged, as the ordinary video that it was made from."""

from dataclasses import replace

import av
import numpy as np
import pytest

from edgecount.cameras.frames import Converter, Frame
from edgecount.cameras.visibility import VisibilityCheck
from harness.clips import SCENE, ffmpeg, frames_from
from harness.spoiled_views import light_of, picture_of

TRANSFERS = pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"], ids=["PQ", "HLG"])


def hdr_frames(folder, pictures, transfer, white_nits=203):
    for index, picture in enumerate(pictures):
        picture.save(folder / f"{index}.bmp")
    to_hdr = f"zscale=pin=bt709:tin=bt709:p=bt2020:t={transfer}:m=bt2020nc:r=tv:npl={white_nits}"
    filters = f"format=gbrp,{to_hdr},format=yuv420p10le"
    tags = ("-color_trc", transfer, "-color_primaries", "bt2020", "-colorspace", "bt2020nc")
    clip = ffmpeg("-i", folder / "%d.bmp", "-vf", filters, "-crf", 8, *tags, folder / "hdr.mp4")
    frames, error = frames_from(clip)
    assert error is None and frames[0].video.format.name == "yuv420p10le"
    return frames


@TRANSFERS
def test_it_looks_as_its_ordinary_copy_at_any_size(tmp_path, transfer):
    (frame,) = hdr_frames(tmp_path, [SCENE], transfer)
    # It loses the same detail of colour.
    ordinary = Frame(av.VideoFrame.from_image(SCENE).reformat(format="yuv420p10le"))
    for size in (None, (128, 128)):
        expected = Converter().upright_rgb(ordinary, size).astype(int)
        error = np.abs(Converter().upright_rgb(frame, size) - expected).mean()
        unconverted = np.abs(Converter().upright_rgb(replace(frame, hdr=None), size) - expected)
        assert error < min(6, unconverted.mean() / 3)


def test_what_is_brighter_than_white_keeps_some_detail(tmp_path):
    steps = np.full((64, 64, 3), 255.0)
    steps[:32] = 170
    (frame,) = hdr_frames(tmp_path, [picture_of(steps)], "smpte2084", white_nits=600)
    pixels = Converter().upright_rgb(frame)
    assert 235 < pixels[:28].mean() < pixels[36:].mean() - 4


@TRANSFERS
def test_its_view_is_judged_by_the_converted_levels(tmp_path, transfer):
    pictures = [SCENE, picture_of(0.12 * light_of(SCENE))]
    good, dark = hdr_frames(tmp_path, pictures, transfer)
    assert VisibilityCheck().problem(good.video) is None
    assert "too dark" in VisibilityCheck().problem(dark.video)
