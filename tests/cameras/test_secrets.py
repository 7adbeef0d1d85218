"""Nothing of a URL but its scheme, host and port is shown, and of a pipeline only its elements."""

import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st

from edgecount.cameras.secrets import is_address, shown_source
from edgecount.cli import app
from edgecount.live.site_file import plain_site
from harness.services import HOST, Watcher, eventually, fetch, free_port

URL = "rtsp://admin:hunter2@cam/hunter2?hunter2"


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("rtsp://admin:hunter2@cam/live", "rtsp://cam"),
        ("rtsp://admin:my hunter2@[::1]:554", "rtsp://[::1]:554"),
        ("rtsps://cam:7441/hunter2?enableSrtp", "rtsps://cam:7441"),
        ("http://cam?p=hunter2#hunter2", "http://cam"),
        ("http://cam/video.cgi?user=admin&pwd=Admin@hunter2", "http://cam"),
        ("rtsp://admin:a@hunter2/x@cam/live", "rtsp://?"),
        ("rtsp://admin:1234/5@cam/live", "rtsp://?"),
        ("rtsp://admin:hunter2/live", "rtsp://?"),
        ("rtsp:/cam/hunter2", "?"),
        ("cam.local/hunter2", "?"),
        ("admin:hunter2@cam", "?"),
        ("hunter2", "?"),
        ("absent.mp4", "absent.mp4"),
        (
            "gst:rtspsrc location=rtsp://cam user-pw=my hunter2 ! decodebin",
            "gst:rtspsrc ! decodebin",
        ),
        (
            "gst:souphttpsrc extra-headers='a ! hunter2' ! image/jpeg ! jpegdec",
            "gst:souphttpsrc ! jpegdec",
        ),
        ("gst:rtsp://admin:hunter2@cam ! decodebin", "gst:decodebin"),
        ("gst:rtspsrc user-pw=it's ! hunter2", "gst:"),
    ],
)
def test_what_is_shown_of_a_source(source, shown):
    assert shown_source(source) == shown


@given(
    st.sampled_from(
        ["rtsp://u:{}@cam/a", "http://cam/{}", "http://cam:80/a?b={}", "https://{}:@cam"]
    ),
    st.lists(st.sampled_from([*"@:/?#& ", "hunter2", "80"]), min_size=1, max_size=6),
)
def test_no_part_of_any_password_is_taken_for_the_host(place, parts):
    assert "hunter2" not in shown_source(place.format("x:" + "".join(parts)))


def test_a_file_is_no_address_whatever_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "12:00@hall.mp4").touch()
    (tmp_path / "out").mkdir()
    assert not any(map(is_address, ["12:00@hall.mp4", "out/12:00@hall", "a@2x.png", "httpd/a"]))


def test_default_names_stay_distinct():
    site = plain_site({"path": "a"}, ["rtsp://a/1", "rtsp://b/1", "rtsp://a/2"])
    assert [camera.name for camera in site.cameras] == ["rtsp://a #1", "rtsp://b", "rtsp://a #3"]


@pytest.mark.parametrize("command", [*typer.main.get_command(app).commands, URL])
def test_no_command_repeats_an_address_in_the_wrong_place(edgecount, command):
    wrong = [URL, URL.replace("//", "/"), URL[7:], "gst:rtspsrc user-pw=hunter2"]
    wrong += ["cam/video?pwd=hunter2", "u:a/hunter2@cam/x", "rtspsrc user-pw=hunter2"]
    for address in wrong:
        for arguments in ([address], ["--config", address], ["a", "b", f"--format={address}"]):
            outcome = edgecount(command, *arguments)
            assert outcome.status == 2 and "hunter2" not in outcome.err + outcome.out


def test_a_path_that_is_the_secret_reaches_no_output(crowd, mjpeg):
    port = free_port()
    sources = (f"{mjpeg.url}/hunter2?hunter2", f"rtsps://{HOST}:{free_port()}/hunter2?enableSrtp")
    with Watcher(crowd, *sources, "--rate", 2, "--port", port) as watcher:
        eventually(lambda: len({line["status"] for line in watcher.lines}) == 2, 20)
        pages = [fetch(port, path)[1] for path in ("/state", "/metrics", "/health")]
    assert mjpeg.origin in pages[0] and "hunter2" not in str([pages, watcher.lines, watcher.log])
