import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.live.clips import SCENE, jpeg_of, write_clip
from tests.live.services import HOST, find_program


@pytest.fixture(autouse=True)
def programs(request):
    for marker in request.node.iter_markers("needs"):
        if missing := [name for name in marker.args if not find_program(name)]:
            reason = f"needs {', '.join(missing)}; .ci/run shows how to install"
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def clip(once):
    """Two seconds of a scene in which nothing moves."""
    return once("still.mp4", lambda path: write_clip(path, [SCENE] * 20))


@pytest.fixture
def mjpeg():
    """An HTTP camera that sends `picture` 20 times a second, or stalls while that is None.

    While there is a `cut_picture`, it sends the first half of that instead.
    """
    state = SimpleNamespace(picture=SCENE, cut_picture=None, is_open=True)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            while state.is_open:
                cut = state.cut_picture
                if picture := cut or state.picture:
                    sent = jpeg_of(picture, is_cut=cut is not None, quality=95)
                    head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(sent)}"
                    self.wfile.write(f"{head}\r\n\r\n".encode() + sent + b"\r\n")
                time.sleep(0.05)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        server.handle_error = lambda *_: None
        state.url = f"http://{HOST}:{server.server_port}/video"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield state
        state.is_open = False
        server.shutdown()
