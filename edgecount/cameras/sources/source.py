"""Telling what a camera's `source` is, and connecting to it."""

import re
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
from av.container import InputContainer

from edgecount.cameras.frames import Frame
from edgecount.cameras.secrets import PIPELINE_PREFIX, shown_source
from edgecount.cameras.settings import SourceSettings
from edgecount.cameras.sources import gstreamer, hls, jpeg_stream, snapshots
from edgecount.cameras.sources.decoder import Decoder, Packet, video_packets
from edgecount.cameras.sources.http_body import Body
from edgecount.cameras.sources.newest import new_frames
from edgecount.cameras.sources.reader import QUICK_START, open_input
from edgecount.cameras.sources.recording import is_still, recorded_frames, still_frames
from edgecount.cameras.sources.segments import find_segments, segment_frames
from edgecount.cameras.sources.thinning import LiveThinner
from edgecount.runtime.errors import SiteError, SourceError

_SCHEMES = ("rtsp", "rtsps", "http", "https")
_URL = re.compile(r"(\w+)://")
_DEVICES = ("/dev/video", "/dev/v4l/")
# A JPEG, with or without a boundary and headers before it.
_MJPEG = re.compile(rb"[\t\r\n -~]*" + jpeg_stream.START)
_HEAD_BYTES = 512
_RECORDING_OPEN_FACTOR = 6
# However low the rate, a covered lens should be noticed soon.
_LONGEST_UNSEEN_S = 2.0


def is_file(source: str) -> bool:
    return not (_URL.match(source) or source.startswith((PIPELINE_PREFIX, *_DEVICES)))


def check_source(camera: SourceSettings) -> None:
    """Refuse what no waiting will mend. The message does not repeat a URL."""
    source = camera.source
    if camera.ca_file and not Path(camera.ca_file).is_file():
        raise SiteError(f"its ca_file {camera.ca_file} is no file")
    if source.startswith(PIPELINE_PREFIX):
        if camera.ca_file or not camera.tls_verify:
            raise SiteError("a pipeline takes no ca_file or tls_verify; set its element's own")
        gstreamer.check_pipeline(source)
    elif url := _URL.match(source):
        if url[1] not in _SCHEMES:
            raise SiteError(f"a URL must begin with one of {', '.join(_SCHEMES)}, not {url[1]}")
        if re.match(r"\w+://[^/:@\[]*:(?!\d+(/|\?|$))[^@]*[/#?].*@", source):
            raise SiteError("a password's /, # and ? must be written %2F, %23 and %3F in a URL")
    elif Path(source).is_dir():
        if not find_segments(Path(source)):
            raise SiteError(
                f"the folder {source} holds no videos; name the one that holds a camera's "
                "segments itself, or for pictures use 'edgecount count'"
            )
    elif is_file(source) and not Path(source).is_file():
        shown = source if shown_source(source) == source else "its source"
        raise SiteError(f"{shown} is no file, rtsp:// or http:// URL, /dev/video* or gst: pipeline")


@dataclass(frozen=True)
class Feed:
    frames: Generator[Frame, None, None]
    """A recording's every frame, or a live source's newest."""
    is_recording: bool = False
    may_turn_live: bool = False
    """A closed playlist may be that of a camera that will come back."""


class Source:
    """One camera's, from connection to connection."""

    def __init__(self, camera: SourceSettings) -> None:
        self._camera = camera
        self.timeout = camera.timeout
        """For how long a live source may give no frame."""
        self.rate = camera.rate
        """Frames that this leaves uncounted need not be decoded."""
        self._beginning: set[tuple[int | None, int]] = set()

    @contextmanager
    def connect(self) -> Iterator[Feed]:
        """Connecting, and each read from anything but a file, give up after the timeout."""
        with ExitStack() as opened:
            feed = self._open(opened)
            with closing(feed.frames):
                yield feed

    def _open(self, opened: ExitStack) -> Feed:
        camera, source = self._camera, self._camera.source
        if source.startswith(PIPELINE_PREFIX):
            container = opened.enter_context(gstreamer.open_pipeline(source, self.timeout))
            return self._live(container, may_replay=gstreamer.plays_a_file(source))
        if is_file(source):
            # FFmpeg would take what stands before a colon in a relative path for a protocol.
            path = Path(source).absolute()
            if path.is_dir():
                return Feed(segment_frames(camera, path), is_recording=True)
            if is_still(path):
                return Feed(still_frames(path), is_recording=True)
            return self._recording(opened.enter_context(open_input(camera, str(path), {})))
        if source.startswith("http"):
            return self._open_http(opened)
        # Over UDP a lost packet smears the picture until the next key frame.
        options = QUICK_START | {"rtsp_transport": "tcp"}
        kind = "v4l2" if source.startswith(_DEVICES) else None
        container = opened.enter_context(
            open_input(camera, source, options, format=kind, timeout=self.timeout)
        )
        return self._live(container, may_replay=bool(container.duration))

    def _open_http(self, opened: ExitStack) -> Feed:
        """By the first bytes, since small cameras' headers cannot be believed."""
        camera = self._camera
        body = opened.enter_context(closing(Body(camera, camera.source)))
        if snapshots.is_snapshot(body):
            return Feed(snapshots.polled_frames(camera, body))
        if (head := body.peek(_HEAD_BYTES)).startswith(hls.START):
            segment_s = hls.longest_segment_s(camera, body)
            body.close()
            self.timeout = camera.timeout + segment_s
            container = opened.enter_context(hls.open_playlist(camera, self.timeout))
            if container.duration:
                return Feed(recorded_frames(container), is_recording=True, may_turn_live=True)
            decoder = Decoder.of(container, is_live=True)
            packets = hls.after_first_segment(video_packets(container), segment_s)
            return self._newest(packets, decoder)
        if _MJPEG.match(head) and not (body.has_length and head.startswith(jpeg_stream.START)):
            decoder = Decoder(av.CodecContext.create("mjpeg", "r"), is_live=True)
            return self._newest(self._only_once(_jpeg_packets(body), 2), decoder)
        if body.has_length:
            # Opened anew, since an MP4's index may be at its end. That can take a while.
            body.close()
            options = {"reconnect": "1", "reconnect_max_retries": "2"}
            timeouts = (_RECORDING_OPEN_FACTOR * self.timeout, self.timeout)
            container = open_input(camera, camera.source, options, timeout=timeouts)
            return self._recording(opened.enter_context(container))
        options = QUICK_START | {"protocol_whitelist": "none"}
        return self._live(opened.enter_context(open_input(camera, body, options)), may_replay=True)

    def _live(self, container: InputContainer, *, may_replay: bool) -> Feed:
        decoder, packets = Decoder.of(container, is_live=True), video_packets(container)
        packets = self._only_once(packets, 1) if may_replay else packets
        return self._newest(packets, decoder)

    def _newest(self, packets: Iterator[Packet | None], decoder: Decoder) -> Feed:
        longest_wait_s = min(self._camera.timeout / 2, _LONGEST_UNSEEN_S)
        thinner = LiveThinner(decoder, lambda: self.rate, longest_wait_s)
        return Feed(new_frames(packets, thinner, self.timeout))

    def _recording(self, container: InputContainer) -> Feed:
        return Feed(recorded_frames(container, lambda: self.rate), is_recording=True)

    def _only_once(self, packets: Iterator[Packet | None], keys: int) -> Iterator[Packet | None]:
        """A recording that passes for live begins each connection with the same key frames.

        `keys` is how many different ones it takes: a camera may greet with one JPEG every time.
        """
        beginning: set[tuple[int | None, int]] = set()
        for packet in packets:
            if packet and packet.is_keyframe and len(beginning) < keys:
                beginning.add((packet.pts, zlib.crc32(packet)))
                if len(beginning) == keys:
                    if beginning == self._beginning:
                        raise SourceError("it is a recording, which is not played again")
                    self._beginning = beginning
            yield packet


def _jpeg_packets(body: Body) -> Iterator[Packet]:
    for jpeg in jpeg_stream.split_jpegs(iter(body.read, b"")):
        packet = av.Packet(jpeg)
        packet.is_keyframe = True
        yield packet
