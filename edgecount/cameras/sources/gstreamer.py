"""Frames from a GStreamer pipeline. It runs in its own process, so a vendor's decoder may crash."""

import ctypes.util
import json
import re
import shlex
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import av
from av.container import InputContainer

from edgecount.cameras.secrets import PIPELINE_PREFIX, element_names
from edgecount.cameras.sources import gst_child
from edgecount.runtime.errors import SiteError, SourceError

PACKAGES = "gstreamer1.0-plugins-base and gstreamer1.0-plugins-good"

# GStreamer pads I420's rows at other sizes, and FFmpeg does not know. YUY2 is slower to convert.
_FORMATS = "video/x-raw,format=I420,width=[8,32768,8],height=[2,32768,2];video/x-raw,format=YUY2"
# Matroska carries each frame's size, shape and time.
_ENDING = (
    "! identity drop-buffer-flags=corrupted ! videoconvert ! deinterlace fields=top "
    f"! videoflip video-direction=auto ! videoconvert ! {_FORMATS} "
    "! matroskamux streamable=true ! fdsink fd={}"
)
_CHUNK = 1 << 20
_RELEASE_S = 2.0
_PARSE_FAULTS = {
    1: "no element",
    2: "an unknown property of",
    3: "cannot link",
    4: "a wrong value for a property of",
}


def check_pipeline(source: str) -> None:
    _words(source)
    if not ctypes.util.find_library("gstreamer-1.0"):
        raise SiteError(f"GStreamer is not installed; it is in {PACKAGES}")


def plays_a_file(source: str) -> bool:
    return bool({"filesrc", "souphttpsrc", "uridecodebin"} & set(element_names(source)))


def quote_value(value: str) -> str:
    """What to write after `property=`, so that the element gets just this value."""
    if re.search(r"""[\s\\"']""", value):
        value = '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return shlex.quote(value)


@contextmanager
def open_pipeline(source: str, timeout: float) -> Iterator[InputContainer]:
    child = _Child(_words(source))
    try:
        with closing(child):
            # The first frame waits for the camera's key frame and the decoder's start.
            child.frames.settimeout(3 * timeout)
            options = {"probesize": "32", "fpsprobesize": "0"}
            stream = _UntilSilent(child.frames)
            with av.open(stream, "r", "matroska", options, buffer_size=_CHUNK) as container:
                child.frames.settimeout(timeout)
                yield container
    except (av.FFmpegError, SourceError):
        if child.failure:
            names = element_names(f"{source} {_ENDING}")
            raise SourceError(f"GStreamer: {_describe(child.failure, names)}") from None
        raise


class _Child:
    def __init__(self, words: list[str]) -> None:
        self.failure: dict[str, Any] = {}
        self.frames, theirs = socket.socketpair()
        with theirs:
            self._process: Any = subprocess.Popen(
                [sys.executable, "-I", "-S", gst_child.__file__],
                text=True,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
            words = [*words, *_ENDING.format(theirs.fileno()).split()]
        print(json.dumps(words), file=self._process.stdin, flush=True)

    def close(self) -> None:
        with self._process as process:
            process.stdin.close()
            # It cannot stop while it waits to hand over a frame.
            self.frames.close()
            try:
                process.wait(_RELEASE_S)
                self.failure = json.loads(process.stdout.read() or "{}")
            except subprocess.TimeoutExpired:
                process.kill()


def _words(source: str) -> list[str]:
    try:
        words = shlex.split(source.removeprefix(PIPELINE_PREFIX))
    except ValueError as error:
        raise SiteError(f"its pipeline cannot be read: {error}") from None
    if not words or words[-1] == "!" or "appsink" in words or words[-1].endswith("sink"):
        raise SiteError("its pipeline must end in an element that gives raw video, without a sink")
    return words


def _describe(failure: dict[str, Any], names: list[str]) -> str:
    """GStreamer's own messages quote the pipeline, so only element names are taken from them."""
    if "summary" in failure:
        return str(failure["summary"]).rstrip(".")
    said = re.findall(r"[\w-]+", failure["message"])
    named = [
        f'"{name}"'
        for name in dict.fromkeys(names)
        if any(re.fullmatch(rf"{name}\d*", word) for word in said)
    ]
    if not named or failure["parse_code"] not in _PARSE_FAULTS:
        return "the pipeline is not valid"
    return f"{_PARSE_FAULTS[failure['parse_code']]} {' and '.join(named)}"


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
