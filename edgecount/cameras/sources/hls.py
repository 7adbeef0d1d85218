"""HLS playlists."""

import re
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any
from urllib.parse import urljoin

import av
from av.container import InputContainer

from edgecount.cameras.settings import SourceSettings
from edgecount.cameras.sources.decoder import Packet
from edgecount.cameras.sources.http_body import Body
from edgecount.cameras.sources.reader import QUICK_START, open_input
from edgecount.runtime.errors import SourceError

START = b"#EXTM3U"

_HEAD_BYTES = 1 << 16
_USUAL_SEGMENT_S, _LONGEST_SEGMENT_S = 10, 600


def longest_segment_s(camera: SourceSettings, playlist: Body) -> float:
    """For how long a live playlist may bring nothing new. Refuses one that has been closed."""
    text = playlist.peek(_HEAD_BYTES)
    if variant := re.search(rb"#EXT-X-STREAM-INF.*\s+(\S+)", text):
        url = urljoin(camera.source, variant[1].decode(errors="replace"))
        # After a redirection it is elsewhere.
        with suppress(av.HTTPClientError), closing(_fetch(camera, url)) as body:
            text = body.peek(_HEAD_BYTES)
    # A recording begins with its first segment, whose number is 0 or 1.
    first = re.search(rb"#EXT-X-MEDIA-SEQUENCE:\s*(\d+)", text)
    if b"#EXT-X-ENDLIST" in text and b"TYPE:VOD" not in text and first and int(first[1]) > 1:
        raise SourceError("the stream ended")
    stated = re.search(rb"#EXT-X-TARGETDURATION:\s*(\d+)", text)
    # It is stated to the nearest second.
    return min(int(stated[1]) if stated else _USUAL_SEGMENT_S, _LONGEST_SEGMENT_S) + 0.5


def open_playlist(camera: SourceSettings, timeout: float) -> InputContainer:
    options, how = QUICK_START | {"live_start_index": "-1"}, dict[str, Any]()
    if camera.tls_verify and camera.source.startswith("https:"):
        # By itself, FFmpeg verifies the first connection only.
        options |= {"http_persistent": "0", "http_multiple": "0"}
        how["io_open"] = lambda url, _, wanted: _fetch(camera, url, wanted)
    return open_input(camera, camera.source, options, format="hls", timeout=timeout, **how)


def after_first_segment(
    packets: Iterator[Packet | None], segment_s: float
) -> Iterator[Packet | None]:
    """A playlist whose camera is long dead still has its last segment. Only a live one has more."""
    first = None
    for packet in packets:
        if packet and packet.pts is not None and packet.time_base:
            first = packet.pts if first is None else first
            if abs(packet.pts - first) * packet.time_base >= segment_s:
                yield packet
                break
        yield None
    yield from packets


def _fetch(camera: SourceSettings, url: str, options: dict[str, str] | None = None) -> Body:
    # A playlist must not name a file of this machine.
    allowed = {"protocol_whitelist": "http,https,tcp,tls,httpproxy,crypto"}
    return Body(camera, url, (options or {}) | allowed)
