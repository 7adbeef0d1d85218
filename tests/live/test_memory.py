"""What the process holds must not grow with the cores, the cameras or the reconnections."""

import platform
import subprocess
import sys
from pathlib import Path

import av
import pytest

from edgecount.cameras.frames import Converter, Frame
from edgecount.cameras.visibility import VisibilityCheck
from harness.clips import SCENE

# Eight decoders come and go, one after another, on threads that stay.
DECODERS = """
import resource, sys, threading
from edgecount.memory import release_memory, share_one_heap

def resident_mb():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() / 2**20

def decode(done):
    frames = [b"x" * (2 << 20) for _ in range(8)]
    del frames
    done.set()
    threading.Event().wait()

if sys.argv[1] == "watch":
    share_one_heap()
large = b"x" * (20 << 20)
del large
before = resident_mb()
for _ in range(8):
    threading.Thread(target=decode, args=[done := threading.Event()], daemon=True).start()
    done.wait()
    release_memory()
print(resident_mb() - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="about glibc's allocator")
def test_the_memory_of_lost_connections_goes_back_to_the_system():
    def kept_mb(program):
        return float(subprocess.check_output([sys.executable, "-c", DECODERS, program]))

    assert kept_mb("watch") < 4 < 50 < kept_mb("plain")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_converting_frames_starts_no_threads():
    frame = Frame(av.VideoFrame.from_image(SCENE).reformat(format="yuv420p", threads=1))
    before, converter = set(Path("/proc/self/task").iterdir()), Converter()
    VisibilityCheck().problem(frame.video)
    converter.upright_rgb(frame)
    assert set(Path("/proc/self/task").iterdir()) <= before
