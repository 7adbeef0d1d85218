"""Digest logins (RFC 7616) by the algorithms that an FFmpeg before 9.1 lacks."""

import hashlib
import http.client
import re
import secrets
import socket
import ssl
from contextlib import ExitStack
from dataclasses import dataclass
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import parse_http_list

import av

FFMPEG_HAS_THEM = av.library_versions["libavformat"] >= (63, 16)

_PORTS = {"http": 80, "https": 443, "rtsp": 554, "rtsps": 322}
_HASHES = {"SHA-256": "sha256", "SHA-512-256": "sha512_256"}
_SESSION = "-SESS"
_LONGEST_STATUS_LINE = 1024
_FIRST_USE = "00000001"


@dataclass(frozen=True)
class Challenge:
    fields: dict[str, str]

    @property
    def algorithm(self) -> str:
        return self.fields.get("algorithm", "MD5").upper().removesuffix(_SESSION)

    def authorization(self, url: str) -> str:
        """The header's value for one GET of a URL, by the login in it."""
        parts = urlsplit(url)
        user = unquote(parts.username or "")
        realm = self.fields.get("realm", "")
        nonce = self.fields.get("nonce", "")
        own_nonce = secrets.token_hex(16)
        secret = self._hash(user, realm, unquote(parts.password or ""))
        if self.fields["algorithm"].upper().endswith(_SESSION):
            secret = self._hash(secret, nonce, own_nonce)
        request = self._hash("GET", _path(parts))
        quoted = {"username": user, "realm": realm, "nonce": nonce, "uri": _path(parts)}
        bare = {"algorithm": self.fields["algorithm"]}
        if "opaque" in self.fields:
            quoted["opaque"] = self.fields["opaque"]
        if "qop" in self.fields:
            bare |= {"qop": "auth", "nc": _FIRST_USE}
            quoted["cnonce"] = own_nonce
            quoted["response"] = self._hash(secret, nonce, _FIRST_USE, own_nonce, "auth", request)
        else:
            quoted["response"] = self._hash(secret, nonce, request)
        fields = [f'{name}="{_escaped(value)}"' for name, value in quoted.items()]
        fields += [f"{name}={value}" for name, value in bare.items()]
        return "Digest " + ", ".join(fields)

    def _hash(self, *parts: str) -> str:
        return hashlib.new(_HASHES[self.algorithm], ":".join(parts).encode()).hexdigest()


def challenge_beyond_ffmpeg(url: str, timeout: float) -> Challenge | None:
    """After a 401: what the camera asks for, if FFmpeg cannot have tried the URL's login."""
    try:
        parts = urlsplit(url)
        if FFMPEG_HAS_THEM or parts.username is None or parts.scheme not in _PORTS:
            return None
        offers = _offers(parts, timeout)
    except (OSError, ValueError, http.client.HTTPException):
        # The 401 remains all that is known, and is what the caller reports.
        return None
    digests = re.split(r"(?i)(?:^|,)\s*Digest\s+", ",".join(offers))[1:]
    # FFmpeg heeds only the last.
    last = Challenge(_fields(digests[-1]) if digests else {})
    return last if last.algorithm in _HASHES else None


def without_login(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def _offers(parts: SplitResult, timeout: float) -> list[str]:
    """FFmpeg does not tell them, so the camera is asked once more, without a login."""
    host = parts.netloc.rpartition("@")[2]
    if parts.scheme.startswith("rtsp"):
        request = f"DESCRIBE {without_login(parts.geturl())} RTSP/1.0\r\nCSeq: 1\r\n\r\n"
    else:
        request = f"GET {_path(parts)} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n"
    address = (parts.hostname, parts.port or _PORTS[parts.scheme])
    with ExitStack() as opened:
        connection = opened.enter_context(socket.create_connection(address, timeout))
        if parts.scheme.endswith("s"):
            # FFmpeg has just verified the camera, and does so again before it sends the login.
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
            connection = context.wrap_socket(connection, server_hostname=parts.hostname)
            opened.enter_context(connection)
        connection.sendall(request.encode())
        answer = opened.enter_context(connection.makefile("rb"))
        answer.readline(_LONGEST_STATUS_LINE)
        return http.client.parse_headers(answer).get_all("WWW-Authenticate", [])


def _fields(challenge: str) -> dict[str, str]:
    fields: dict[str, str] = {}
    for field in parse_http_list(" ".join(challenge.splitlines())):
        name, _, value = field.partition("=")
        fields.setdefault(name.strip().lower(), value.strip().removeprefix('"').removesuffix('"'))
    return fields


def _path(parts: SplitResult) -> str:
    return (parts.path or "/") + (f"?{parts.query}" if parts.query else "")


def _escaped(text: str) -> str:
    return re.sub(r'["\\]', r"\\\g<0>", text)
