"""Playing a file, or a recording at a URL, from its first frame to its last."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from itertools import chain, dropwhile
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from edgecount.cameras.frames import Frame
from edgecount.cameras.sources.decoder import Decoder, Packet, all_packets
from edgecount.cameras.sources.joins import without_joins
from edgecount.cameras.sources.thinning import Rate, RecordingThinner
from edgecount.cameras.sources.timing import REORDERED_FRAMES, Stamped, positioned
from edgecount.runtime.errors import SourceError
from edgecount.runtime.images import PICTURE_SUFFIXES, read_picture
from edgecount.runtime.picture_files import open_image

_TRANSPORT_PACKET_BYTES = (188, 192, 204)
# The others state no length, or FFmpeg itself tells when it is not reached.
_STATE_THEIR_LENGTH = ("flv", "matroska,webm")
_LENGTH_MARGIN_S = 0.5
_BARE_STREAMS = ("h264", "hevc", "mjpeg", "jpeg_pipe", "mpjpeg")
# What an AVI that was written to a pipe states.
_UNKNOWN_AVI_FRAMES = 1 << 30


def is_still(path: Path) -> bool:
    """Whether it is a picture, which is read as `count` reads it, and no animation or video."""
    try:
        with open_image(path) as image:
            if image.format in ("GIF", "PNG", "WEBP", "AVIF"):
                return not getattr(image, "is_animated", False)
            return image.format != "MPEG" and path.suffix.lower() not in (".mjpeg", ".mjpg")
    except Exception:  # `read_picture` will say what is wrong with it.
        return path.suffix.lower() in PICTURE_SUFFIXES


def still_frames(path: Path) -> Generator[Frame, None, None]:
    yield Frame(av.VideoFrame.from_ndarray(np.asarray(read_picture(path))), position=0.0)


def recorded_frames(
    container: InputContainer, rate: Rate = lambda: None
) -> Generator[Frame, None, None]:
    """Every frame, the damaged ones too; with a `rate`, at least those that are counted.

    Raises after the last unless all was there, and all that was decoded was whole.
    """
    whole_decoder = Decoder.of(container, is_live=False)
    stream = container.streams.video[0]
    step_s = float(1 / (stream.guessed_rate or 25))
    is_timed = _states_its_times(container)
    decoder = RecordingThinner(whole_decoder, rate) if is_timed else whole_decoder
    packets = _Packets(container)
    failures: list[Exception] = []

    def stamped() -> Iterator[Stamped]:
        # A dump of a stream begins between key frames. Only H.265's decoder takes that for a loss.
        is_joining = stream.codec_context.name == "hevc"
        wanted = dropwhile(lambda packet: is_joining and not packet.is_keyframe, packets)
        try:
            for index, frame in enumerate(chain.from_iterable(map(decoder.decode, wanted))):
                time = frame.video.time
                yield replace(frame, is_timed=is_timed), index * step_s if time is None else time
        except Exception as error:  # It must wait for the frames that are held back.
            failures.append(error)

    count = 0
    damaged = 0
    reordered = REORDERED_FRAMES if stream.codec_context.has_b_frames else 0
    for frame in positioned(stamped(), step_s, reordered):
        count += 1
        damaged += frame.is_damaged
        yield frame
    if failures:
        raise failures[0]
    if packets.end_early:
        raise SourceError("it ends early")
    if damaged or not count:
        raise SourceError(f"it has damaged frames: {damaged}" if damaged else "it has no frames")


def _states_its_times(container: InputContainer) -> bool:
    """FFmpeg takes a bare stream that does not for one of 25 frames a second."""
    is_bare = container.format.name in _BARE_STREAMS
    has_rate = container.streams.video[0].codec_context.framerate
    return bool(not is_bare or has_rate or "framerate" in container.options)


def frame_duration_s(container: InputContainer) -> float:
    stream = container.streams.video[0]
    return float(1 / (stream.average_rate or 25))


class _Packets:
    """The video's, read one ahead: only what follows a packet shows that its end is missing."""

    def __init__(self, container: InputContainer) -> None:
        self._container, self._video = container, container.streams.video[0]
        self.end_early = False

    def __iter__(self) -> Iterator[Packet]:
        packets = all_packets(self._container)
        if size := self._transport_stream_bytes():
            # Opening has read the first packets, and nobody listened to what it found in them.
            self._container.seek(0, unsupported_byte_offset=True)
            packets = without_joins(packets, self._container.name, self._video.id)
        held: Packet | None = None
        end_s, longest_step_s = 0.0, frame_duration_s(self._container)
        for packet in packets:
            if packet.size:
                self.end_early = packet.is_corrupt and packet.stream is not self._video
            if packet.pts is not None:
                ends = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                longest_step_s = max(longest_step_s, ends - end_s if end_s else 0)
                end_s = max(end_s, ends)
            if packet.stream is not self._video:
                continue
            if not packet.size:
                packet.is_corrupt |= size > 0 and all(size % n for n in _TRANSPORT_PACKET_BYTES)
                # The last frame may last as long as any, and need not say so.
                is_short = end_s + longest_step_s + _LENGTH_MARGIN_S < self._stated_s()
                self.end_early |= packet.is_corrupt or is_short
            if held is not None:
                # A whole JPEG proves itself by its end marker.
                is_jpeg = self._video.codec_context.name == "mjpeg"
                held.is_corrupt |= packet.is_corrupt and not is_jpeg
                yield held
            held = packet
        if held is not None:
            yield held

    def _stated_s(self) -> float:
        name = self._container.format.name
        if name == "avi" and self._video.frames < _UNKNOWN_AVI_FRAMES:
            return float(self._video.frames * (self._video.time_base or 0))
        return (self._container.duration or 0) / av.time_base if name in _STATE_THEIR_LENGTH else 0

    def _transport_stream_bytes(self) -> int:
        """0 for any other format."""
        return max(self._container.size or 0, 0) if self._container.format.name == "mpegts" else 0
