"""Demuxing and decoding that tell whole frames from damaged ones."""

from collections.abc import Iterator
from fractions import Fraction
from typing import TYPE_CHECKING, Any, SupportsFloat

import av
from av.container import InputContainer
from av.video.codeccontext import VideoCodecContext

from edgecount.cameras.frames import Frame, Orientation
from edgecount.cameras.sources.ffmpeg_log import Complaints
from edgecount.runtime.errors import SourceError
from edgecount.runtime.hdr import Hdr

if TYPE_CHECKING:
    Packet = av.Packet[Any]
else:
    Packet = av.Packet


def all_packets(container: InputContainer) -> Iterator[Packet]:
    """The first video's are flagged as corrupt after any loss. Each stream ends in an empty one."""
    video, packets, has_lost = container.streams.video[0], container.demux(), False
    corrupt = rf"Packet corrupt \(stream = {video.index},"
    while True:
        with Complaints() as complaints:
            packet = next(packets, None)
        # A parser drops the flag of a packet for which it hands nothing out.
        has_lost |= complaints.tell_of_lost_data or complaints.mention(corrupt)
        if packet is None:
            return
        if packet.stream is video:
            packet.is_corrupt, has_lost = packet.is_corrupt or has_lost, False
        yield packet


def video_packets(container: InputContainer) -> Iterator[Packet | None]:
    """None stands for another stream's, so that the caller has a say while only sound goes on."""
    video = container.streams.video[0]
    return (packet if packet.stream is video else None for packet in all_packets(container))


class Decoder:
    """FFmpeg flags only the frame that was hit, but all up to a key frame build on that."""

    def __init__(
        self, codec: VideoCodecContext, pixel_aspect: SupportsFloat | None = None, *, is_live: bool
    ) -> None:
        """`pixel_aspect` is the container's."""
        self._codec = codec
        # Cameras share the cores. And on several threads, H.264 does not look for missing slices.
        if is_live or codec.name == "h264":
            codec.thread_count = 1
        if codec.name == "mjpeg":
            # It would hand over half a picture unflagged. Other decoders would balk at trifles.
            codec.options = {"err_detect": "explode"}
        # Unless the container overrules it, the stream's own holds, and may change.
        self._pixel_aspect = None if pixel_aspect == codec.sample_aspect_ratio else pixel_aspect
        self._orientation, self._oriented_key_frames = Orientation(), 0
        # A live stream is joined between key frames.
        self._is_damaged = is_live
        # A key frame from before a lost packet may come out after it, and mends nothing.
        self._has_lost_packet = self._follows_corrupt = False
        self._key_pts: int | None = None
        self._key_pts_before_loss: int | None = None

    @classmethod
    def of(cls, container: InputContainer, *, is_live: bool) -> "Decoder":
        if not container.streams.video:
            raise SourceError("it has no video")
        stream = container.streams.video[0]
        if stream.codec_context is None:
            raise SourceError("FFmpeg has no decoder for its video")
        return cls(stream.codec_context, stream.sample_aspect_ratio, is_live=is_live)

    @property
    def reorders(self) -> bool:
        return self._codec.has_b_frames

    def decode(self, packet: Packet) -> list[Frame]:
        """A damaged frame without pixels stands for a packet that cannot be decoded."""
        is_flagged = packet.is_corrupt or self._follows_corrupt
        # A parser holds each frame back until the next begins, and gives it that one's flag.
        self._follows_corrupt = packet.is_corrupt and self._codec.name != "mjpeg"
        if packet.is_keyframe:
            self._key_pts, self._has_lost_packet = packet.pts, False
        with Complaints() as complaints:
            try:
                videos = self._codec.decode(packet)
                is_lost = complaints.tell_of_lost_data and not self._leads_key_frame(packet)
            except av.InvalidDataError:
                videos, is_lost = [], True
        if is_lost or (is_flagged and packet.size):
            self._is_damaged = self._has_lost_packet = True
            self._key_pts_before_loss = self._key_pts
        if is_lost and not videos:
            lost = av.VideoFrame()
            lost.pts, lost.time_base = packet.dts or packet.pts, packet.time_base or Fraction(1)
            return [Frame(lost, is_damaged=True)]
        return [self._judge(video) for video in videos]

    def _leads_key_frame(self, packet: Packet) -> bool:
        """Nothing builds on such a frame, which is dropped where a stream is joined or cut."""
        return self._key_pts is not None and packet.pts is not None and packet.pts < self._key_pts

    def _judge(self, video: av.VideoFrame) -> Frame:
        is_late = video.pts is not None and video.pts == self._key_pts_before_loss
        is_mended = video.key_frame and not (self._has_lost_packet or is_late)
        self._is_damaged = video.is_corrupt or (self._is_damaged and not is_mended)
        # A stream may give it only once. One that repeats it ends it by leaving it out.
        if orientation := Orientation.of(video):
            self._orientation = orientation
            self._oriented_key_frames += video.key_frame
        elif video.key_frame and self._oriented_key_frames > 1 and not self._is_damaged:
            self._orientation = Orientation()
        return Frame(
            video,
            is_damaged=self._is_damaged,
            pixel_aspect=float(self._pixel_aspect or self._codec.sample_aspect_ratio or 1),
            orientation=self._orientation,
            hdr=Hdr.of(video.color_trc, video.color_primaries),
        )
