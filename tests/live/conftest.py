import time
from types import SimpleNamespace

import pytest

from harness.clips import SCENE, jpeg_of, write_clip
from harness.web_cameras import web_server


@pytest.fixture
def no_greeting(monkeypatch):
    monkeypatch.setattr("edgecount.cameras.sources.newest._GREETING_S", 0)


@pytest.fixture(scope="session")
def clip(once):
    """Two seconds of a scene in which nothing moves."""
    return once("still.mp4", lambda path: write_clip(path, [SCENE] * 20))


@pytest.fixture
def mjpeg():
    """An HTTP camera that sends `picture` 20 times a second, or stalls while that is None.

    While there is a `cut_picture`, it sends the first half of that instead.
    """
    state = SimpleNamespace(picture=SCENE, cut_picture=None, is_open=True, connections=0)

    def answer(request):
        state.connections += 1
        request.begin({"Content-Type": "multipart/x-mixed-replace; boundary=frame"})
        while state.is_open:
            cut = state.cut_picture
            if picture := cut or state.picture:
                sent = jpeg_of(picture, is_cut=cut is not None, quality=95)
                head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(sent)}"
                request.wfile.write(f"{head}\r\n\r\n".encode() + sent + b"\r\n")
            time.sleep(0.05)

    with web_server(answer) as origin:
        state.origin, state.url = origin, f"{origin}/video"
        yield state
        state.is_open = False
