"""Opening a URL, a device or a file with FFmpeg, by a camera's settings."""

import ssl
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

from edgecount.cameras.settings import SourceSettings
from edgecount.cameras.sources import digest
from edgecount.cameras.sources.ffmpeg_log import naming_certificate_faults
from edgecount.runtime.errors import SourceError

# FFmpeg would study a new stream for 5 seconds, which recovery cannot spare.
QUICK_START = {"analyzeduration": "300000", "fpsprobesize": "0"}
# The format that hands over a response's bytes as they are.
ONE_RESPONSE = "data"
_DEBIAN_AUTHORITIES = Path("/etc/ssl/certs/ca-certificates.crt")
# Before version 19, PyAV refuses a tag that is not UTF-8 unless told otherwise. Since, it has no
# such argument.
_ANY_TAGS: dict[str, Any] = (
    {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
)


def open_input(
    camera: SourceSettings, target: Any, options: dict[str, str], **how: Any
) -> InputContainer:
    """The camera's own options overrule `options`. `how` goes to `av.open`."""
    options = _tls_options(camera) | options | {k: str(v) for k, v in camera.options.items()}
    try:
        return _open(target, options, how)
    except av.HTTPUnauthorizedError:
        is_url = isinstance(target, str)
        challenge = digest.challenge_beyond_ffmpeg(target, camera.timeout) if is_url else None
        if challenge is None:
            raise
    # A header serves for one request. RTSP, playlists and files with an index make several.
    if how.get("format") != ONE_RESPONSE:
        raise SourceError(
            f"it asks for a digest login by {challenge.algorithm}, which FFmpeg lacks; "
            "in the camera's settings, set the digest algorithm to MD5 alone"
        )
    login = f"Authorization: {challenge.authorization(target)}\r\n"
    options["headers"] = login + options.get("headers", "")
    return _open(digest.without_login(target), options, how)


def _open(target: Any, options: dict[str, str], how: dict[str, Any]) -> InputContainer:
    with naming_certificate_faults():
        container = av.open(target, "r", options=options, **_ANY_TAGS, **how)
    assert isinstance(container, InputContainer)
    return container


def _tls_options(camera: SourceSettings) -> dict[str, str]:
    """Whatever the scheme, since a redirection may change it."""
    # PyAV's own TLS library looks for the system's authorities only where Red Hat keeps them.
    authorities = camera.ca_file or ssl.get_default_verify_paths().cafile
    if not authorities and _DEBIAN_AUTHORITIES.exists():
        authorities = str(_DEBIAN_AUTHORITIES)
    options = {"tls_verify": str(int(camera.tls_verify))}
    return options | ({"ca_file": authorities} if authorities and camera.tls_verify else {})
