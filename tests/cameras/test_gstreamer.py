import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgecount.cameras.frames import Converter
from edgecount.cameras.sources import gstreamer
from edgecount.live.site_file import read_site
from harness.clips import SCENE, frames_from, write_site
from harness.services import Watcher, eventually

pytestmark = pytest.mark.needs("gst-launch-1.0")


def showing(picture, then=""):
    return f"gst:filesrc location={picture} ! pngdec ! imagefreeze is-live=true {then}"


def first_pixels(source):
    frames, error = frames_from(source, 1)
    assert error is None
    return Converter().upright_rgb(frames[0]).astype(int)


@pytest.mark.parametrize("size", [(854, 480), (1366, 768), (640, 360), (256, 131), (251, 130)])
def test_frames_of_any_width_keep_their_shape_and_colours(tmp_path, size, no_greeting):
    (picture := SCENE.resize(size)).save(path := tmp_path / "a.png")
    pixels = first_pixels(showing(path, "! videoconvert ! video/x-raw,format=I420"))
    assert pixels.shape[:2] == size[::-1] and np.abs(pixels - np.asarray(picture)).mean() < 4


def test_frames_are_stretched_turned_and_deinterlaced(tmp_path, no_greeting):
    SCENE.save(path := tmp_path / "a.png")
    wide = '! capssetter caps="video/x-raw,pixel-aspect-ratio=2/1"'
    assert first_pixels(showing(path, wide)).shape == (256, 512, 3)
    turned = first_pixels(showing(path, "! taginject tags=image-orientation=rotate-180"))
    assert np.abs(turned - np.asarray(SCENE)[::-1, ::-1]).mean() < 4
    combed = np.array(SCENE)
    combed[1::2] = 0
    Image.fromarray(combed).save(path)
    pixels = first_pixels(
        showing(path, '! capssetter caps="video/x-raw,interlace-mode=interleaved"')
    )
    assert abs(pixels[::2].mean() - pixels[1::2].mean()) < 5


@pytest.mark.parametrize("written", ["${VALUE}", '"${VALUE}"', "'${VALUE}'"])
@pytest.mark.parametrize("value", ["my hunter2", "it's hunter2", 'a"b hunter2"', "a\\b!hunter2"])
def test_an_element_gets_a_value_from_the_environment_as_it_is(
    tmp_path, monkeypatch, no_greeting, written, value
):
    monkeypatch.setenv("VALUE", value)
    monkeypatch.chdir(tmp_path)
    SCENE.save(value, "PNG")
    site = read_site(write_site(tmp_path, "crowd", [{"name": "a", "source": showing(written)}]))
    assert first_pixels(site.cameras[0].source).shape == (256, 256, 3)


@pytest.mark.parametrize(
    ("pipeline", "reason"),
    [
        ("nosuchsrc", 'no element "nosuchsrc"'),
        ("videotestsrc name=my hunter2", "the pipeline is not valid"),
        ("videotestsrc hunter2=1", 'an unknown property of "videotestsrc"'),
        ("videotestsrc pattern=hunter2", 'a wrong value for a property of "videotestsrc"'),
        ("audiotestsrc ! videoscale", 'cannot link "audiotestsrc" and "videoscale"'),
        ("filesrc location=hunter2 ! pngdec", "Resource not found"),
    ],
)
def test_an_error_names_elements_but_no_value(pipeline, reason):
    assert frames_from(f"gst:{pipeline}") == ([], f"GStreamer: {reason}")


def test_the_pipeline_is_stopped_in_order_and_not_killed(tmp_path, monkeypatch, no_greeting):
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(
        gstreamer.subprocess, "Popen", lambda *a, **k: started.append(popen(*a, **k)) or started[0]
    )
    SCENE.save(path := tmp_path / "a.png")
    first_pixels(showing(path))
    assert started[0].returncode == 0


def test_no_password_is_on_a_command_line_and_no_pipeline_outlives_watch(crowd, tmp_path):
    SCENE.save(tmp_path / "hunter2.png")
    camera = {"name": "a", "source": showing("${PICTURE}"), "rate": 2}
    site = write_site(tmp_path, crowd, [camera])
    with Watcher("--config", site, PICTURE=str(tmp_path / "hunter2.png")) as watcher:
        line = watcher.next_line(20, status="ok")
        tasks = Path(f"/proc/{watcher.process.pid}/task")
        (child,) = [
            pid for task in tasks.iterdir() for pid in (task / "children").read_text().split()
        ]
        command = Path(f"/proc/{child}/cmdline")
        assert b"hunter2" not in command.read_bytes()
    assert line["count"] > 0 and line["source"] == "gst:filesrc ! pngdec ! imagefreeze"
    eventually(lambda: not command.exists() or not command.read_bytes())
