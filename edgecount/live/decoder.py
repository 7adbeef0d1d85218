"""Decoding that tells whole frames from damaged ones."""

import av
from av.video.stream import VideoStream

from edgecount.runtime.errors import SourceError


class Decoder:
    """FFmpeg flags only the frame that was hit, but all up to a key frame build on that."""

    def __init__(self, stream: VideoStream, *, is_live: bool = False) -> None:
        if stream.codec_context is None:
            raise SourceError("FFmpeg has no decoder for its video")
        self._codec = stream.codec_context
        # Cameras share the cores. And on several threads, H.264 does not look for missing slices.
        if is_live or self._codec.name == "h264":
            self._codec.thread_count = 1
        if self._codec.name == "mjpeg":
            # It would hand over half a picture unflagged. Other decoders would balk at trifles.
            self._codec.options = {"err_detect": "explode"}
        # A live stream is joined between key frames.
        self._is_damaged = is_live
        # A key frame from before a lost packet may come out after it, and mends nothing.
        self._has_lost_packet = False

    def decode(self, packet: av.Packet) -> list[tuple[av.VideoFrame, bool]]:  # type: ignore[type-arg]
        """Frames, and whether each is damaged. An empty one stands for an undecodable packet."""
        try:
            videos = self._codec.decode(packet)
        except av.InvalidDataError:
            self._is_damaged = self._has_lost_packet = True
            lost = av.VideoFrame()
            lost.pts, lost.time_base = packet.dts, packet.time_base
            return [(lost, True)]
        self._has_lost_packet &= not packet.is_keyframe
        return [(video, self._judge(video)) for video in videos]

    def _judge(self, video: av.VideoFrame) -> bool:
        is_mended = video.key_frame and not self._has_lost_packet
        self._is_damaged = video.is_corrupt or (self._is_damaged and not is_mended)
        return self._is_damaged
