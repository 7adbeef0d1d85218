"""No frame that differs from what the camera sent may pass for whole."""

import av
import pytest
from PIL import ImageChops

from edgecount.live.decoder import Decoder
from tests.live.clips import SCENE, write_clip

MOVING = [ImageChops.offset(SCENE, 3 * step, 0) for step in range(30)]


def whole_frames(clip, hit=None, harm=None):
    """Each one's pixels, by its timestamp."""
    with av.open(str(clip)) as container:
        decoder, frames = Decoder(container.streams.video[0]), {}
        for index, packet in enumerate(container.demux()):
            if index == hit:
                original, packet = packet, av.Packet(harm(bytes(packet)))
                packet.pts, packet.dts = original.pts, original.dts
                packet.time_base, packet.is_keyframe = original.time_base, original.is_keyframe
            for video, is_damaged in decoder.decode(packet):
                if not is_damaged:
                    frames[video.pts] = video.to_ndarray().tobytes()
    return frames


def first_slice_only(contents):
    return contents[: 4 + int.from_bytes(contents[:4], "big")]


@pytest.mark.parametrize(
    ("options", "hit", "harm"),
    [
        ({"bf": "2"}, 11, lambda contents: contents[: len(contents) // 2]),
        ({"slices": "4"}, 10, first_slice_only),
    ],
    ids=["lost while the key frame is held back", "slices missing"],
)
def test_what_passes_for_whole_is_whole(tmp_path, options, hit, harm):
    clip = write_clip(tmp_path / "a.mp4", MOVING, sc_threshold="0", **options)
    sent, passed = whole_frames(clip), whole_frames(clip, hit, harm)
    assert len(sent) == 30 and 18 <= len(passed) <= 21
    assert all(sent[timestamp] == pixels for timestamp, pixels in passed.items())
