"""Kills, full disks, two at once, and input past the limits."""

import errno
import os
import struct
import subprocess
import sys
import threading
import zlib

import numpy as np
import pytest
from PIL import Image

from edgecount import Counter
from edgecount.runtime import files
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.files import new_folder
from tests.support import run_in_process_of_its_own

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's process limits")

KILLED_WHILE_WRITING = "import os; os.fsync = lambda _: os.kill(os.getpid(), 9)"


def contents(folder):
    return {p.name: p.read_bytes() for p in folder.iterdir() if not p.name.startswith(".")}


def limit(kind, size):
    return f"import resource; resource.setrlimit(resource.RLIMIT_{kind}, ({size}, {size}))"


@pytest.mark.slow
def test_a_killed_export_leaves_the_old_bundle_and_the_next_one_tidies_up(edgecount, crowd):
    before, export = contents(crowd), ("export", "crowd", "--output", crowd, "--precision", "fp32")
    assert run_in_process_of_its_own(*export, prelude=KILLED_WHILE_WRITING).status == -9
    assert contents(crowd) == before and len(list(crowd.parent.iterdir())) == 2
    with pytest.raises(ZeroDivisionError), new_folder(crowd):
        raise ZeroDivisionError
    assert contents(crowd) == before and list(crowd.parent.iterdir()) == [crowd]


@pytest.mark.parametrize("prelude", [KILLED_WHILE_WRITING, limit("FSIZE", 1000)])
def test_classes_killed_or_out_of_room_changes_nothing(small, prelude):
    before = contents(small)["manifest.json"]
    outcome = run_in_process_of_its_own("classes", small, "--remove", "cars", prelude=prelude)
    assert outcome.status == -9 or "manifest.json: File too large" in outcome.err
    assert contents(small)["manifest.json"] == before


@pytest.mark.parametrize("command", ["export", "build", "calibrate"])
def test_a_full_disk_is_named_and_what_was_there_still_works(
    install_stand_ins, edgecount, crowd, photo, tmp_path, monkeypatch, command
):
    arguments = ["export", "crowd", "--output", crowd, "--precision", "fp32"]
    if command == "build":
        install_stand_ins("11.4")
        arguments = ["build", crowd, "--max-batch", 1]
    elif command == "calibrate":
        monkeypatch.setattr("edgecount.runtime.families.scaling._SITE_SCALES", ())
        for number in range(10):
            Image.open(photo).crop((0, 0, 256, 256)).save(tmp_path / f"{number}.bmp")
        rows = "".join(f"{number}.bmp,60\n" for number in range(10))
        (tmp_path / "counts.csv").write_text(f"image,count\n{rows}")
        arguments = ["calibrate", crowd, tmp_path / "counts.csv"]
    before = contents(crowd)

    def no_room(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", no_room)
        edgecount(*arguments).assert_refused(crowd, "No space left")
    assert {k: v for k, v in contents(crowd).items() if not k.endswith(".lock")} == before
    assert edgecount("count", crowd, photo, "--backend", "onnxruntime-cpu").status == 0


@pytest.mark.parametrize("can_exchange", [True, False])
def test_of_two_folders_written_at_once_one_is_left_whole(tmp_path, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(files, "_exchange", lambda *_: False)
    with new_folder(tmp_path / "b") as first:
        (first / "a").write_text("first")
        with new_folder(tmp_path / "b") as second:
            (second / "b").write_text("second")
        assert contents(tmp_path / "b") == {"b": b"second"}
    assert contents(tmp_path / "b") == {"a": b"first"} and len(list(tmp_path.iterdir())) == 1


def test_changes_at_once_all_arrive(crowd):
    def raise_batch():
        Bundle.open(crowd).changed(lambda now: {"max_batch": now.max_batch + 1})

    threads = [threading.Thread(target=raise_batch) for _ in range(8)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert Bundle.open(crowd).manifest.max_batch == 12 + 8


def claiming(path, width, height):
    """A tiny PNG whose header claims this size."""
    Image.new("RGB", (1, 1)).save(path)
    png = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])


def test_past_the_limits_comes_a_quick_refusal_within_a_memory_cap(small, tmp_path):
    (folder := tmp_path / "pictures").mkdir()
    claiming(folder / "huge.png", 13_000, 13_000)
    claiming(folder / "vast.png", 60_000, 60_000)
    Image.new("RGB", (60_000, 2)).save(folder / "thread.png")
    Image.new("RGB", (1, 1)).save(folder / "dot.png")
    cap = limit("DATA", 500 << 20)
    outcome = run_in_process_of_its_own("count", small, folder, "--class", "cars", prelude=cap)
    assert outcome.status == 1 and "dot.png" in outcome.out
    assert outcome.err.count("150,000,000") == 2 and "the limit is 2048" in outcome.err


def test_too_many_classes_are_refused_before_any_is_embedded(edgecount, small):
    names = ",".join(f"thing {number}" for number in range(2001))
    edgecount("classes", small, "--add", names).assert_refused("limit of 2000", status=2)


@pytest.mark.parametrize("size", [(1, 1), (5120, 256)])
def test_extreme_shapes_are_counted(crowd, size):
    with Counter(crowd) as counter:
        result = counter.count(np.full((size[1], size[0], 3), 120, np.uint8))
    assert (result.count, result.width, result.height) == (0, *size)


def test_help_loads_no_heavy_library():
    heavy = "torch onnx onnxruntime scipy matplotlib av starlette uvicorn polygraphy".split()
    program = f"import sys, edgecount.cli; print([m for m in {heavy} if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
