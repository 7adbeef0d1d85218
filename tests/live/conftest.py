import pytest

from harness.clips import SCENE, write_clip
from harness.web_cameras import mjpeg_camera


@pytest.fixture
def no_greeting(monkeypatch):
    monkeypatch.setattr("edgecount.cameras.sources.newest._GREETING_S", 0)


@pytest.fixture(scope="session")
def clip(once):
    """Two seconds of a scene in which nothing moves."""
    return once("still.mp4", lambda path: write_clip(path, [SCENE] * 20))


@pytest.fixture
def mjpeg():
    with mjpeg_camera() as camera:
        yield camera
