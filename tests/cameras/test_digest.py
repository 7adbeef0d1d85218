"""Cameras that want a digest login by another algorithm than MD5."""

import hashlib
import re
import socketserver
import threading

import pytest

from edgecount.cameras.sources.digest import FFMPEG_HAS_THEM
from harness.clips import SCENE, frames_from, jpeg_of
from harness.services import HOST
from harness.web_cameras import make_certificate, web_server

HASHES = {"MD5": "md5", "SHA-256": "sha256", "SHA-512-256": "sha512_256"}
REMEDY = "digest login by SHA-256, .* set the digest algorithm to MD5"


def challenge(algorithm):
    return f'Digest realm="hall, east", qop="auth", nonce="5f2c", opaque="o", algorithm={algorithm}'


def is_right(header, path):
    """By RFC 7616, for the user viewer with the password p@ss."""
    sent = {name: a or b for name, a, b in re.findall(r'(\w+)=(?:"(.*?)"|([^, ]+))', header)}
    algorithm = sent["algorithm"]

    def digest(*parts):
        name = HASHES[algorithm.removesuffix("-sess")]
        return hashlib.new(name, ":".join(parts).encode()).hexdigest()

    secret = digest(sent["username"], "hall, east", "p@ss")
    if algorithm.endswith("-sess"):
        secret = digest(secret, "5f2c", sent["cnonce"])
    right = digest(secret, "5f2c", sent["nc"], sent["cnonce"], "auth", digest("GET", path))
    return (sent["response"], sent["uri"], sent["opaque"]) == (right, path, "o")


def camera(algorithms, logins, contents=None):
    def answer(request):
        if header := request.headers["Authorization"]:
            logins.append(is_right(header, request.path))
            if logins[-1]:
                return request.send(contents or jpeg_of(SCENE))
        request.send_response(401)
        for algorithm in algorithms:
            request.send_header("WWW-Authenticate", challenge(algorithm))
        request.send_header("Content-Length", 0)
        return request.end_headers()

    return answer


def url(origin, password="p%40ss"):
    return origin.replace("://", f"://viewer:{password}@") + "/picture?channel=1"


@pytest.mark.parametrize(
    "offers", ["MD5", "SHA-256", "MD5 SHA-256", "SHA-256 MD5", "SHA-256-sess", "SHA-512-256"]
)
def test_an_http_camera_gets_its_login_and_never_a_wrong_one(offers):
    with web_server(camera(offers.split(), logins := [])) as origin:
        frames, error = frames_from(url(origin), 2, rate=100)
    assert (len(frames), error, logins) == (2, None, [True, True])


def test_a_wrong_password_is_reported_as_one():
    with web_server(camera(["SHA-256"], logins := [])) as origin:
        _, error = frames_from(url(origin, "other"), 1)
    assert "401" in error and set(logins) == {False}


def test_only_a_trusted_camera_gets_the_login(tmp_path):
    certificate = make_certificate(tmp_path)
    with web_server(camera(["SHA-256"], logins := []), certificate) as origin:
        assert "not trusted" in frames_from(url(origin), 1)[1] and not logins
        assert frames_from(url(origin), 1, ca_file=str(certificate[0]))[1] is None


def test_a_playlist_gets_its_login_or_is_refused_with_the_cause_and_the_remedy():
    with web_server(camera(["SHA-256"], logins := [], b"#EXTM3U\n")) as origin:
        _, error = frames_from(url(origin), 1)
    assert logins == [True] * (2 if FFMPEG_HAS_THEM else 1)
    assert bool(re.search(REMEDY, error)) != FFMPEG_HAS_THEM


@pytest.mark.parametrize("offers", ["SHA-256", "MD5 SHA-256", "SHA-256 MD5"])
def test_so_is_rtsp_unless_its_login_was_tried(offers):
    class Refusal(socketserver.StreamRequestHandler):
        def handle(self):
            for line in self.rfile:
                if line.startswith(b"CSeq"):
                    headers = [f"WWW-Authenticate: {challenge(name)}" for name in offers.split()]
                    lines = ["RTSP/1.0 401 Unauthorized", line.decode().strip(), *headers]
                elif not line.strip():
                    self.wfile.write("\r\n".join([*lines, "", ""]).encode())

    with socketserver.ThreadingTCPServer((HOST, 0), Refusal) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        _, error = frames_from(url(f"rtsp://{HOST}:{server.server_address[1]}"), 1)
        server.shutdown()
    assert re.search("401" if FFMPEG_HAS_THEM or offers.endswith("MD5") else REMEDY, error)
