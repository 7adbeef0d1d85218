"""What an http:// URL may turn out to be."""

import base64
import io
import itertools
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgecount.cameras.camera import Camera
from edgecount.cameras.frames import Converter
from edgecount.cameras.settings import SourceSettings
from edgecount.cameras.sources.jpeg_stream import split_jpegs
from edgecount.cameras.sources.source import Source
from edgecount.runtime.errors import SourceError
from harness.clips import MOVING, SCENE, ffmpeg, frames_from, jpeg_of, write_clip
from harness.services import eventually
from harness.web_cameras import make_certificate, web_server

JPEG = jpeg_of(SCENE)
HEADERS = b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(JPEG)


@pytest.mark.parametrize(
    "part",
    [
        HEADERS + JPEG + b"\r\n--frame\r\n",
        b"\r\n--frame\r\n" + HEADERS + JPEG,
        b"frame\ncontent-type:image/jpeg\n\n" + JPEG + bytes(5),
        b"--frame\r\nContent-Length: 1\r\n\r\n" + JPEG,
        JPEG,
    ],
    ids=["boundary last", "boundary first", "sloppy", "wrong length", "no boundary"],
)
def test_mjpeg_as_small_cameras_send_it(part, no_greeting):
    def answer(request):
        kind = "multipart/x-mixed-replace;boundary=frame"
        request.begin({"Content-Type": kind, "Content-Length": 2**31 - 1})
        for _ in range(200):
            request.wfile.write(part)
            time.sleep(0.01)

    with web_server(answer, heard=(heard := [])) as origin:
        frames, error = frames_from(origin, 3)
    assert (len(frames), error, len(heard)) == (3, None, 1)
    assert np.abs(Converter().upright_rgb(frames[0]) - np.asarray(SCENE, int)).mean() < 6


@given(st.lists(st.sampled_from(["whole", "cut", "padding"]), max_size=6), st.integers(1, 5000))
def test_jpegs_are_found_however_the_bytes_arrive(parts, chunk):
    small = jpeg_of(SCENE.resize((32, 32)))
    whole = jpeg_of(SCENE.resize((96, 96)), comment=small, progressive=True)
    contents = {"whole": whole, "cut": JPEG[:2000], "padding": b"\0\0\xff\xff\0"}
    stream = b"--frame\r\n".join(contents[part] for part in parts)
    chunks = (stream[start : start + chunk] for start in range(0, len(stream), chunk))
    assert list(split_jpegs(chunks)) == [whole] * parts.count("whole")


@pytest.mark.parametrize(("kind", "has_length"), [("JPEG", True), ("JPEG", False), ("PNG", True)])
def test_a_snapshot_url_is_polled_with_its_login(kind, has_length):
    sizes = itertools.count(100)

    def answer(request):
        if request.headers["Authorization"] != "Basic " + base64.b64encode(b"u:p@").decode():
            return request.begin({"WWW-Authenticate": 'Basic realm="a"', "Content-Length": 0}, 401)
        SCENE.resize((next(sizes), 64)).save(picture := io.BytesIO(), kind)
        return request.send(picture.getvalue(), has_length=has_length)

    with web_server(answer) as origin:
        frames, error = frames_from(origin.replace("//", "//u:p%40@"), 3, rate=50)
    assert [(frame.video.width, frame.position) for frame in frames] == [
        (width, None) for width in (100, 101, 102)
    ]
    assert error is None


@pytest.mark.parametrize(
    "contents", [JPEG[:-500], b"<html>busy</html>", JPEG * 9], ids=["cut", "a page", "a stream"]
)
def test_a_snapshot_that_is_no_whole_picture_is_no_frame(contents):
    answers = iter([JPEG, contents])
    with web_server(lambda request: request.send(next(answers))) as origin:
        frames, error = frames_from(origin, rate=50)
    assert (len(frames), error) == (1, "its answer is no whole picture")


def test_a_recording_at_a_url_is_played_once_as_a_file_is(edgecount, crowd, clip):
    with web_server(lambda request: request.send(clip.read_bytes(), seconds=0.2)) as origin:
        remote, local = (
            edgecount("watch", crowd, source, "--rate", 2, "--format", "jsonl")
            for source in (f"{origin}/a.mp4", clip)
        )
    assert remote.status == 0 and len(remote.lines) == 4
    for key in ("position", "count"):
        assert [line[key] for line in remote.lines] == [line[key] for line in local.lines]


def test_a_recording_whose_download_breaks_off_fails(edgecount, crowd, tmp_path):
    contents = write_clip(tmp_path / "a.mkv", MOVING).read_bytes()

    def answer(request):
        request.begin({"Content-Length": len(contents)})
        request.wfile.write(contents[: 2 * len(contents) // 3])

    with web_server(answer) as origin:
        outcome = edgecount("watch", crowd, origin, "--rate", 1, "--format", "jsonl")
    assert outcome.status == 1 and outcome.lines[-1]["status"] == "unavailable"


@pytest.mark.parametrize("kind", ["Matroska", "MJPEG"])
def test_a_recording_that_passes_for_live_is_not_played_again(tmp_path, no_greeting, kind):
    contents, seen = write_clip(tmp_path / "a.mkv", MOVING).read_bytes(), []
    if kind == "MJPEG":
        contents = b"".join(HEADERS + jpeg_of(picture) for picture in MOVING)
    with web_server(lambda request: request.send(contents, 1, has_length=False)) as origin:
        source = Source(SourceSettings(name="a", source=origin))
        for ending in ("the stream ended", "not played again"):
            seen.append(0)
            with pytest.raises(SourceError, match=ending), source.connect() as feed:
                for _ in feed.frames:
                    seen[-1] += 1
    assert seen[0] > 0 == seen[1]


@pytest.fixture(scope="module")
def segments(once):
    """Of one second each."""

    def write(folder):
        folder.mkdir()
        clip = write_clip(folder / "a.mp4", MOVING * 4, sc_threshold="0")
        names = ("-hls_segment_filename", folder / "%d.ts")
        ffmpeg("-i", clip, "-c", "copy", "-hls_time", 1, *names, folder / "a.m3u8")

    return once("segments", write)


def playlist_camera(segments, newest, end=b"", elsewhere="", slowness=0):
    def answer(request):
        if request.path.endswith(".ts"):
            return request.send((segments / request.path[1:]).read_bytes(), slowness)
        if request.path == "/master.m3u8":
            return request.send(b"#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\nlive.m3u8\n")
        last = min(newest(), 11)
        listed = "".join(f"#EXTINF:1,\n{elsewhere}/{n}.ts\n" for n in range(last - 2, last + 1))
        head = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:{last - 2}\n"
        return request.send((head + listed).encode() + end)

    return answer


@pytest.mark.needs("ffmpeg", "openssl")
@pytest.mark.parametrize("is_secure", [False, True], ids=["http", "https"])
def test_a_live_playlist_is_followed(segments, tmp_path, is_secure, no_greeting):
    started, certificate = time.monotonic(), make_certificate(tmp_path)
    answer = playlist_camera(segments, lambda: 2 + int(time.monotonic() - started))
    with web_server(answer, certificate if is_secure else None) as origin:
        frames, error = frames_from(f"{origin}/master.m3u8", 2, ca_file=str(certificate[0]))
    assert (len(frames), error, frames[0].position) == (2, None, None)


@pytest.mark.needs("ffmpeg")
def test_a_dead_playlist_gives_no_frame_even_on_a_slow_link(segments, no_greeting):
    with web_server(playlist_camera(segments, lambda: 5, slowness=0.5)) as origin:
        frames, error = frames_from(f"{origin}/live.m3u8", timeout=0.5)
    assert not frames and error


@pytest.mark.needs("ffmpeg")
def test_a_finished_playlist_is_a_recording(segments):
    with web_server(playlist_camera(segments, lambda: 2, end=b"#EXT-X-ENDLIST\n")) as origin:
        frames, error = frames_from(f"{origin}/live.m3u8")
    assert (len(frames), error, frames[-1].position) == (30, None, pytest.approx(2.9))


@pytest.mark.needs("ffmpeg")
@pytest.mark.parametrize("closed_at", [2, 5], ids=["from its first segment", "a live window"])
def test_a_closed_playlist_is_followed_when_its_camera_comes_back(segments, no_greeting, closed_at):
    answers = [playlist_camera(segments, lambda: closed_at, end=b"#EXT-X-ENDLIST\n")]
    with web_server(lambda request: answers[-1](request)) as origin:
        camera = Camera(SourceSettings(name="a", source=f"{origin}/live.m3u8", rate=0.01))
        camera.start()
        eventually(lambda: camera.has_ended or camera.error)
        assert camera.frames == (closed_at == 2)
        started = time.monotonic()
        answers.append(playlist_camera(segments, lambda: 2 + int(time.monotonic() - started)))
        eventually(lambda: camera.frames > 1 and camera.is_live and not camera.error, 20)
        camera.stop()


@pytest.mark.needs("ffmpeg", "openssl")
def test_a_playlists_segments_need_a_trusted_certificate_too(segments, tmp_path):
    trusted, false = make_certificate(tmp_path), make_certificate(tmp_path, "false")
    with web_server(playlist_camera(segments, None), false, heard := []) as elsewhere:
        answer = playlist_camera(segments, lambda: 2, b"#EXT-X-ENDLIST\n", elsewhere)
        with web_server(answer, trusted) as origin:
            frames, error = frames_from(f"{origin}/live.m3u8", ca_file=str(trusted[0]))
    assert not frames and not heard and "not trusted" in error


@pytest.mark.needs("openssl")
@pytest.mark.parametrize("scheme", ["https", "rtsps"])
def test_nothing_is_sent_to_a_camera_whose_certificate_is_not_trusted(
    tmp_path, monkeypatch, scheme
):
    def attempt(certificate, **settings):
        with web_server(lambda request: request.send(JPEG), certificate, heard := []) as origin:
            url = origin.replace("https://", f"{scheme}://user:password@")
            error = frames_from(url, 1, timeout=1, **settings)[1]
        return bool(heard), error or ""

    own, other = make_certificate(tmp_path), make_certificate(tmp_path, "other", "DNS:other")
    for settings in ({}, {"ca_file": str(other[0])}):
        is_heard, error = attempt(own, **settings)
        assert not is_heard and "ca_file" in error and "tls_verify" in error
    is_heard, error = attempt(other, ca_file=str(other[0]))
    assert not is_heard and "another host name" in error
    assert attempt(other, ca_file=str(other[0]), options={"verifyhost": "other"})[0]
    assert attempt(own, ca_file=str(own[0]))[0] and attempt(own, tls_verify=False)[0]
    # The system's authorities.
    monkeypatch.setenv("SSL_CERT_FILE", str(own[0]))
    assert attempt(own)[0]
