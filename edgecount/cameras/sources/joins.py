"""Transport streams that were written one by one, and then joined into one file, as by `cat`.

At each join the packets' continuity counters start anew, which FFmpeg takes for lost data. The
timestamps may start anew too.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

from edgecount.cameras.sources.decoder import Packet

_PACKET_BYTES, _SYNC_BYTE, _HAS_PAYLOAD, _COUNTER_VALUES = 188, 0x47, 0x10, 16
_PROGRAM_TABLE = 0
_HEAD_BYTES = 1000 * _PACKET_BYTES
# FFmpeg flags the last frame before a join, and a parser moves that flag to the one before.
_FRAMES_FLAGGED = 2


def without_joins(packets: Iterable[Packet], source: str, video_id: int) -> Iterator[Packet]:
    """Every stream's packets, as if they had been written in one go."""
    # Only a file's own bytes tell a join from a loss, and a URL's are gone once they are read.
    if Path(source).is_absolute():
        packets = _unflagged(packets, Path(source), video_id)
    return _running_on(packets, video_id)


def _belongs_to(stream_id: int, packet: Packet) -> bool:
    return packet.stream is not None and packet.stream.id == stream_id


def _unflagged(packets: Iterable[Packet], path: Path, video_id: int) -> Iterator[Packet]:
    """Holds a flagged frame back until it is known whether a join follows."""
    held: deque[Packet] = deque()
    frames: deque[Packet] = deque()
    for packet in packets:
        held.append(packet)
        if _belongs_to(video_id, packet):
            if packet.is_keyframe and frames and _is_join(path, video_id, frames[0], packet):
                # A later flag stays: it is for a loss after the join.
                frames[0].is_corrupt = False
            frames.append(packet)
        while frames and (len(frames) > _FRAMES_FLAGGED or not frames[0].is_corrupt):
            frames.popleft()
        while held and not (frames and held[0] is frames[0]):
            yield held.popleft()
    yield from held


def _is_join(path: Path, video_id: int, flagged: Packet, key: Packet) -> bool:
    """Whether nothing is missing up to the key frame, where the counters begin as the file's do."""
    if flagged.pos is None or key.pos is None or key.pos <= flagged.pos:
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        file.seek(flagged.pos)
        between = file.read(key.pos - flagged.pos + _PACKET_BYTES)
    video = _counters(between, video_id)
    table = _counters(between, _PROGRAM_TABLE)
    first_table = _counters(head, _PROGRAM_TABLE)[:1]
    return (
        len(video) > 1
        and all((after - before) % _COUNTER_VALUES == 1 for before, after in pairwise(video[:-1]))
        and video[-1:] == _counters(head, video_id)[:1]
        and table[-1:] == first_table
    )


def _counters(contents: bytes, stream_id: int) -> list[int]:
    headers = (contents[at : at + 4] for at in range(0, len(contents) - 3, _PACKET_BYTES))
    return [
        header[3] % _COUNTER_VALUES
        for header in headers
        if header[0] == _SYNC_BYTE
        and int.from_bytes(header[1:3], "big") & 0x1FFF == stream_id
        and header[3] & _HAS_PAYLOAD
    ]


def _running_on(packets: Iterable[Packet], video_id: int) -> Iterator[Packet]:
    """Where the video's time goes back at a key frame, it goes on from the last frame instead."""
    shift = 0
    last_dts: int | None = None
    step = end = 0
    for packet in packets:
        if _belongs_to(video_id, packet) and packet.pts is not None and packet.dts is not None:
            if last_dts is None:
                end = packet.pts
            elif packet.dts + shift > last_dts:
                step = packet.dts + shift - last_dts
            elif packet.is_keyframe:
                shift = end - packet.pts
            packet.pts += shift
            packet.dts += shift
            last_dts = packet.dts
            end = max(end, packet.pts + (packet.duration or step))
        yield packet
