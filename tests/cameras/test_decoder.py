"""No frame that differs from what the camera sent may pass for whole."""

import av
import pytest

from edgecount.cameras.sources.decoder import Decoder
from harness.clips import MOVING, ffmpeg, frames_from, write_clip


def whole_frames(clip, hit=None, harm=None):
    """Each one's pixels, by its timestamp."""
    with av.open(str(clip)) as container:
        decoder, frames = Decoder.of(container, is_live=False), {}
        for index, packet in enumerate(container.demux()):
            if index == hit:
                original, packet = packet, av.Packet(harm(bytes(packet)))
                packet.pts, packet.dts = original.pts, original.dts
                packet.time_base, packet.is_keyframe = original.time_base, original.is_keyframe
            frames |= pixels_by_time(decoder.decode(packet))
    return frames


def pixels_by_time(frames):
    return {f.video.pts: f.video.to_ndarray().tobytes() for f in frames if not f.is_damaged}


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


@pytest.fixture(scope="module")
def h265(once):
    return once("h265.ts", lambda path: write_clip(path, MOVING, codec="libx265", bf="2"))


def test_no_lost_datagram_of_h265_goes_unnoticed(h265, tmp_path):
    contents, (sent, error) = h265.read_bytes(), frames_from(h265)
    assert (len(sent), error) == (30, None)
    sent, survivors = pixels_by_time(sent), []
    # A datagram is seven packets of the transport stream.
    for start in range(20 * 188, len(contents) - 20 * 188, 9 * 188):
        (hit := tmp_path / "hit.ts").write_bytes(contents[:start] + contents[start + 7 * 188 :])
        frames, error = frames_from(hit)
        assert error and pixels_by_time(frames).items() <= sent.items(), start
        survivors.append(len(pixels_by_time(frames)))
    assert len(survivors) >= 10 and max(survivors) >= 15


def test_h265_may_begin_between_key_frames(h265, tmp_path):
    with av.open(str(h265)) as whole:
        start = [packet.pos for packet in whole.demux()][3]
    (dump := tmp_path / "dump.ts").write_bytes(h265.read_bytes()[start:])
    frames, error = frames_from(dump)
    assert (len(frames), error) == (20, None)


def test_h265_whose_key_frame_is_missing_fails(h265, tmp_path):
    with av.open(str(h265)) as whole, av.open(str(hit := tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream_from_template(whole.streams.video[0])
        packets = [packet for packet in whole.demux() if packet.size]
        packets.remove([packet for packet in packets if packet.is_keyframe][1])
        for packet in packets:
            packet.stream = stream
            container.mux(packet)
    frames, error = frames_from(hit)
    assert "damaged frames" in error
    assert set(pixels_by_time(frames).values()) < set(pixels_by_time(frames_from(h265)[0]).values())


@pytest.mark.needs("ffmpeg")
@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.ts", "a.flv", "a.avi", "h265.ts"])
def test_a_file_that_ends_early_fails_and_its_last_frame_is_not_believed(h265, tmp_path, name):
    video = h265 if name == "h265.ts" else write_clip(tmp_path / "source.mp4", MOVING)
    # The sound outlasts the pictures, which is no early end.
    sound = ("-f", "lavfi", "-i", "sine=duration=5", "-c:v", "copy", "-movflags", "faststart")
    contents = ffmpeg("-i", video, *sound, tmp_path / name).read_bytes()
    sent, error = frames_from(tmp_path / name)
    assert (len(sent), error) == (30, None)
    for share in (0.2, 0.35, 0.5):
        (cut := tmp_path / f"cut-{name}").write_bytes(contents[: int(share * len(contents)) | 1])
        frames, error = frames_from(cut)
        assert error and set(pixels_by_time(frames).values()) < set(pixels_by_time(sent).values())
