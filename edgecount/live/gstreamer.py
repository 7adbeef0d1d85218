"""Frames from a GStreamer pipeline. It runs in its own process, so a vendor's decoder may crash."""

import re
import shlex
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

import av
from av.container import InputContainer

from edgecount.runtime.errors import SiteError, SourceError

PREFIX = "gst:"
PROGRAM = "gst-launch-1.0"
# Matroska carries each frame's size and time. Standard output will not do: NVIDIA's elements print.
_ENDING = "! videoconvert ! video/x-raw,format=I420 ! matroskamux streamable=true ! fdsink fd={}"
_CHUNK = 1 << 20


def command(source: str, output: int) -> list[str]:
    """`output` is the file descriptor that gets the frames. No shell is involved."""
    try:
        words = shlex.split(source.removeprefix(PREFIX))
    except ValueError as error:
        raise SiteError(f"its pipeline cannot be read: {error}") from None
    if not words or words[-1] == "!" or "appsink" in words or words[-1].endswith("sink"):
        raise SiteError("its pipeline must end in an element that gives raw video, without a sink")
    return [PROGRAM, "--quiet", "--no-fault", *words, *_ENDING.format(output).split()]


def quote_value(value: str) -> str:
    """What to write after `property=`, so that the element gets just this value."""
    if re.search(r"""[\s\\"']""", value):
        value = '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return shlex.quote(value)


@contextmanager
def open_pipeline(source: str, timeout: float) -> Iterator[InputContainer]:
    ours, theirs = socket.socketpair()
    complaints: list[str] = []
    try:
        with ours, theirs, ExitStack() as running:
            process = running.enter_context(
                subprocess.Popen(
                    command(source, theirs.fileno()),
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    pass_fds=[theirs.fileno()],
                )
            )
            theirs.close()
            listener = threading.Thread(
                target=_listen, args=(process.stderr, complaints), daemon=True
            )
            listener.start()
            running.callback(listener.join, timeout)
            running.callback(process.kill)
            # The first frame waits for the camera's key frame and the decoder's start.
            ours.settimeout(3 * timeout)
            options = {"probesize": "32", "fpsprobesize": "0"}
            stream = _UntilSilent(ours)
            with av.open(stream, "r", "matroska", options, buffer_size=_CHUNK) as container:
                ours.settimeout(timeout)
                yield container
    except (av.FFmpegError, SourceError):
        if complaints:
            raise SourceError(f"GStreamer: {complaints[0]}") from None
        raise


def _listen(errors: IO[bytes], complaints: list[str]) -> None:
    """Keep the first complaint, and drain the rest so that the process never blocks."""
    for line in errors:
        if not complaints and line.startswith((b"ERROR:", b"WARNING: erroneous")):
            complaints.append(line.decode(errors="replace").partition(": ")[2].strip())


class _UntilSilent:
    """A file that ends when nothing arrives in time."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._has_ended = False

    def read(self, size: int) -> bytes:
        try:
            return b"" if self._has_ended else self._connection.recv(size)
        except TimeoutError:
            self._has_ended = True
            return b""
