"""A recorder's segments, in a folder or joined into one file, are one recording."""

import av
import numpy as np
import pytest

from edgecount.cameras.settings import SourceSettings
from edgecount.cameras.sources.source import check_source
from edgecount.runtime.errors import SiteError
from harness.clips import MOVING, ffmpeg, frames_from, write_clip

PACKET_BYTES = 188


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """Three seconds, with B-frames and sound."""
    folder = tmp_path_factory.mktemp("clip")
    silent = write_clip(folder / "silent.mp4", MOVING, bf="2", sc_threshold="0")
    sound = ("-f", "lavfi", "-i", "sine=d=3")
    return ffmpeg("-i", silent, *sound, "-c:v", "copy", folder / "clip.mp4")


def cut(clip, folder, suffix, resets=0):
    """Into a segment for each second, numbered 9, 10 and 11."""
    how = f"-c copy -f segment -segment_time 0.9 -segment_start_number 9 -reset_timestamps {resets}"
    ffmpeg("-i", clip, *how.split(), folder / f"part%d{suffix}")
    return [folder / f"part{number}{suffix}" for number in (9, 10, 11)]


def joined(parts, folder):
    (folder / "joined.ts").write_bytes(b"".join(parts))
    return folder / "joined.ts"


def assert_plays_as(source, clip):
    frames, error = frames_from(source)
    assert error is None and not any(frame.is_damaged for frame in frames)
    for frame, expected in zip(frames, frames_from(clip)[0], strict=True):
        assert np.array_equal(frame.video.to_ndarray(), expected.video.to_ndarray())
    assert np.diff([frame.position for frame in frames]) == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize("suffix, resets", [(".ts", 0), (".ts", 1), (".mp4", 1), (".mkv", 0)])
def test_a_folder_is_played_in_the_order_of_its_names(clip, tmp_path, suffix, resets):
    cut(clip, tmp_path, suffix, resets)
    for other in ("index.m3u8", "poster.jpg", f"._part9{suffix}"):
        (tmp_path / other).write_text("no video")
    check_source(SourceSettings(name="a", source=str(tmp_path)))
    assert_plays_as(tmp_path, clip)


def test_a_missing_segment_leaves_a_pause(clip, tmp_path):
    cut(clip, tmp_path, ".mkv")[1].unlink()
    frames, _ = frames_from(tmp_path)
    assert frames[10].position - frames[9].position == pytest.approx(1.1)


def test_a_broken_segment_is_named_and_the_others_are_played(clip, tmp_path):
    broken = cut(clip, tmp_path, ".mp4", resets=1)[1]
    broken.write_bytes(broken.read_bytes()[:999])
    frames, error = frames_from(tmp_path)
    assert len(frames) == 20 and error.startswith("part10.mp4: ")


def test_a_folder_without_videos_is_refused_with_a_remedy(tmp_path):
    (tmp_path / "monday").mkdir()
    (tmp_path / "monday/1.mp4").touch()
    with pytest.raises(SiteError, match="holds no videos; name the one that"):
        check_source(SourceSettings(name="a", source=str(tmp_path)))


@pytest.mark.parametrize("resets", [0, 1])
def test_joined_transport_streams_are_whole(clip, tmp_path, resets):
    parts = [path.read_bytes() for path in cut(clip, tmp_path, ".ts", resets)]
    assert_plays_as(joined(parts, tmp_path), clip)


def test_so_are_those_of_h265_that_were_encoded_one_by_one(tmp_path):
    (folder := tmp_path / "parts").mkdir()
    paths = [write_clip(folder / f"{n}.ts", MOVING[n::3], codec="libx265") for n in range(3)]
    assert_plays_as(joined([path.read_bytes() for path in paths], tmp_path), folder)


@pytest.mark.parametrize("frame", [3, 8, 9])
def test_a_loss_before_a_join_is_still_damage(clip, tmp_path, frame):
    paths = cut(clip, tmp_path, ".ts")
    with av.open(str(paths[0])) as container:
        at = [packet.pos for packet in container.demux(video=0)][frame]
    first, *others = (path.read_bytes() for path in paths)
    first = first[:at] + first[at + PACKET_BYTES :]
    assert "damaged" in frames_from(joined([first, *others], tmp_path))[1]


def test_so_is_a_loss_in_the_key_frame_after_it(tmp_path):
    """H.265's decoder does not notice by itself."""
    whole = write_clip(tmp_path / "a.ts", MOVING[:10], codec="libx265").read_bytes()
    holed = whole[: 30 * PACKET_BYTES] + whole[31 * PACKET_BYTES :]
    frames, error = frames_from(joined([whole, holed], tmp_path))
    assert "damaged" in error and frames[-1].is_damaged and not frames[0].is_damaged
