"""Opening a URL, a device or a file with FFmpeg, by a camera's settings."""

import ssl
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

from edgecount.cameras.settings import SourceSettings
from edgecount.cameras.sources.ffmpeg_log import naming_certificate_faults

# FFmpeg would study a new stream for 5 seconds, which recovery cannot spare.
QUICK_START = {"analyzeduration": "300000", "fpsprobesize": "0"}
_DEBIAN_AUTHORITIES = Path("/etc/ssl/certs/ca-certificates.crt")


def open_input(
    camera: SourceSettings, target: Any, options: dict[str, str], **how: Any
) -> InputContainer:
    """The camera's own options overrule `options`. `how` goes to `av.open`."""
    options = _tls_options(camera) | options | {k: str(v) for k, v in camera.options.items()}
    with naming_certificate_faults():
        container = av.open(target, "r", options=options, metadata_errors="replace", **how)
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
