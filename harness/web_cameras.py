"""HTTP servers on loopback that behave as cameras do."""

import ssl
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from harness.clips import SCENE, jpeg_of
from harness.services import HOST


def make_certificate(folder, name="camera", subject=f"IP:{HOST}"):
    """Self-signed. Returns the paths of the certificate and of its key."""
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    command = ["openssl", *request.split(), f"subjectAltName={subject}"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return certificate, key


class _Request(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.answer(self)

    do_POST = do_GET

    # RTSP's first request looks enough like HTTP's.
    def parse_request(self):
        self.server.heard.append(self.raw_requestline)
        return super().parse_request()

    def begin(self, headers=(), status=200):
        self.send_response(status)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()

    def send(self, contents, seconds=0, has_length=True):
        """Spread over that many seconds, as on a slow link."""
        headers, status = {"Accept-Ranges": "bytes"} if has_length else {}, 200
        if has_length and (start := int(self.headers.get("Range", "bytes=0-")[6:].split("-")[0])):
            headers["Content-Range"] = f"bytes {start}-{len(contents) - 1}/{len(contents)}"
            contents, status = contents[start:], 206
        self.begin(headers | ({"Content-Length": len(contents)} if has_length else {}), status)
        step = len(contents) // 20 + 1
        for start in range(0, len(contents), step):
            self.wfile.write(contents[start : start + step])
            time.sleep(seconds / 20)

    def log_message(self, *_):
        pass


@contextmanager
def web_server(answer, certificate=None, heard=None):
    """Gives its origin. `answer` gets each request, and the list `heard` each one's first line."""
    with ThreadingHTTPServer((HOST, 0), _Request) as server:
        server.answer, server.heard = answer, [] if heard is None else heard
        server.handle_error = lambda *_: None
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http{'s' * bool(certificate)}://{HOST}:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def mjpeg_camera():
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
