"""Outputs that fail, and the files that readings may be appended to."""

import json
import os
import shutil
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest

from edgecount.live.outputs import base, lines
from edgecount.live.outputs.video import VideoOutput
from edgecount.live.readings import Reading
from edgecount.live.site_file import read_site
from edgecount.live.watch import Watch
from edgecount.runtime.errors import SiteError
from harness.clips import SCENE, write_site
from harness.services import Watcher, eventually, fetch, free_port

COUNTED = Reading(
    time=1e9, camera="c", source="s", class_name="n", count=1, size=(8, 8), backend="", precision=""
)
VIEW = SimpleNamespace(drawn=lambda: SCENE)
JSON, ROW, HEADER = lines.as_json(COUNTED), lines.as_csv(COUNTED), lines.CSV_HEADER
STORED_JSON = (
    '{"time": "2026-05-04T09:30:01.120+00:00", "position": null, "camera": "hall", "source": "a", '
    '"class": "people", "status": "ok", "reason": null, "count": 17, "smoothed": 16, "zones": {}, '
    '"alerts": {}, "width": 1920, "height": 1080, "backend": "tensorrt", "precision": "fp16"}\n'
)
STORED_CSV = (
    "time,position,camera,class,status,reason,count,smoothed,zones,alerts\n"
    "2026-05-04T09:30:01.120+00:00,,hall,people,ok,,17,16,,\n"
)
MIB = 1 << 20


def jsonl_file(path):
    return lines.JsonLinesFile(path, True)


@pytest.mark.parametrize(
    "make, stored, line", [(jsonl_file, STORED_JSON, JSON), (lines.CsvFile, HEADER + ROW, ROW)]
)
def test_a_stored_file_is_appended_to_wherever_a_power_cut_ended_it(tmp_path, make, stored, line):
    for end in range(1, len(stored) + 1):
        (path := tmp_path / "a").write_text(stored[:end])
        for _ in range(2):
            make(path).write(COUNTED, None)
        kept = HEADER if HEADER.startswith(stored[:end]) else stored[:end].rstrip("\n") + "\n"
        assert path.read_text() == kept + 2 * line


def test_a_csv_from_before_lines_keeps_its_columns(tmp_path):
    (path := tmp_path / "a").write_text(STORED_CSV)
    lines.CsvFile(path).write(COUNTED, None)
    assert path.read_text() == STORED_CSV + "2001-09-09T01:46:40.000+00:00,,c,n,ok,,1,,,\n"


@pytest.mark.parametrize("kept", [STORED_JSON[:5], STORED_JSON])
def test_zero_bytes_after_a_power_cut_spoil_no_line(tmp_path, kept):
    (path := tmp_path / "a").write_text(kept + "\0" * 100)
    for _ in range(2):
        jsonl_file(path).write(COUNTED, None)
    assert path.read_text().endswith("\0\n" + 2 * JSON)


@pytest.mark.parametrize("make, own", [(jsonl_file, JSON), (lines.CsvFile, HEADER + ROW)])
def test_a_file_of_another_kind_is_spared_even_if_it_comes_later(tmp_path, make, own):
    others = [
        json.dumps({"format": 1, "family": "cltr"}, indent=2),
        json.dumps({"images": [], "annotations": []}),
        '{"image": "a.jpg", "class": "people", "count": 3}\n',
        '{"time": "2026-05-04T09:30:01.120+00:00", "level": "info"}\n',
        "image,class,count\n",
        "\n\nnotes\n",
        "\0" * 1000,
        STORED_CSV if own == JSON else STORED_JSON,
    ]
    output = make(path := tmp_path / "a")
    for other in others:
        path.write_text(other)
        for attempt in (lambda: make(path), lambda: output.write(COUNTED, None)):
            with pytest.raises(SiteError, match="something else than readings"):
                attempt()
        assert path.read_text() == other
    path.unlink()
    output.write(COUNTED, None)
    assert path.read_text() == own


@pytest.mark.parametrize(
    "total, free, written",
    [
        (64_000, 501, {"video", "jsonl", "csv"}),
        (64_000, 499, {"jsonl", "csv"}),
        (64_000, 99, set()),
        (10, 1, {"jsonl", "csv"}),
        (10, 0.4, set()),
        (0, 0, {"jsonl", "csv"}),
    ],
)
def test_videos_stop_before_counts_and_both_leave_room(tmp_path, monkeypatch, total, free, written):
    usage = SimpleNamespace(total=total * MIB, free=free * MIB)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    for output in (
        jsonl_file(tmp_path / "a"),
        lines.CsvFile(tmp_path / "b"),
        VideoOutput(tmp_path),
    ):
        output.start()
        output.offer(COUNTED, VIEW)
        output.finish()
        assert output.wait(10)
        assert output.fault is None if output.name in written else "MiB is free" in output.fault
    assert sum(path.stat().st_size > 0 for path in tmp_path.iterdir()) == len(written)


def test_a_pipe_gets_one_header_for_each_reader_and_no_end_between_lines(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    output = lines.CsvFile(path)
    for _ in range(2):
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as reader:
            for expected in (HEADER + ROW, ROW):
                output.write(COUNTED, None)
                assert (reader.read(999), reader.read(999)) == (expected.encode(), None)
        with pytest.raises(BrokenPipeError):
            output.write(COUNTED, None)


def test_a_camera_without_frames_does_not_make_failed_video_look_well(tmp_path, monkeypatch):
    monkeypatch.setattr(base.QueuedOutput, "settle_s", 0)
    output = VideoOutput(folder := tmp_path / "videos")
    folder.rmdir()
    folder.touch()
    output.offer(COUNTED, VIEW)
    output.offer(replace(COUNTED, camera="dead", problem="no new frames"), None)
    output.start()
    output.finish()
    assert output.wait(10) and output.fault and output.dropped == 1


def test_a_hung_write_is_a_fault_and_what_waits_behind_it_is_lost(monkeypatch):
    monkeypatch.setattr(base, "_HUNG_S", 0.05)
    release = threading.Event()
    output = lines.StreamOutput(lambda _: release.wait(), lines.as_json)
    output.start()
    for _ in range(3):
        output.offer(COUNTED, None)
    assert "waiting" in eventually(lambda: output.fault) and output.dropped == 0
    output.finish()
    output.abandon()
    release.set()
    assert output.wait(10) and output.dropped == 3


def test_health_fails_while_an_output_does_and_the_status_remembers(crowd, mjpeg, tmp_path):
    port, path = free_port(), tmp_path / "private.jsonl"
    cameras = [{"name": "a", "source": mjpeg.url, "rate": 2}]
    site = write_site(tmp_path, crowd, cameras, outputs={"jsonl": path}, web={"port": port})
    with Watcher("--config", site) as watcher:
        watcher.next_line(status="ok")
        eventually(lambda: fetch(port, "/health")[0] == 200)
        (tmp_path / "other").write_text('{"images": []}')
        (tmp_path / "other").replace(path)
        eventually(lambda: fetch(port, "/health")[0] == 503)
        status, body = fetch(port, "/health?need=1")
        assert status == 503
        assert json.loads(body) == {"cameras": 1, "counting": 1, "failing_outputs": ["jsonl"]}
        path.unlink()
        eventually(lambda: fetch(port, "/health")[0] == 200)
        watcher.terminate(status=1)
    assert "something else" in "".join(watcher.log) and "lost by the jsonl" in watcher.log[-1]


def run_live(site, output, should_stop):
    """Whether all went well."""
    watch = Watch(read_site(site))
    went_well = watch.run(should_stop, output)
    eventually(watch.close)
    return went_well


@pytest.mark.parametrize("outputs", [{}, {"csv": "a.csv"}])
def test_a_closed_pipe_is_a_loss_unless_it_was_the_only_output(crowd, mjpeg, tmp_path, outputs):
    def closed(_):
        raise BrokenPipeError

    output = lines.StreamOutput(closed, lines.as_json)
    site = write_site(tmp_path, crowd, [{"name": "a", "source": mjpeg.url}], outputs=outputs)
    assert run_live(site, output, lambda: output.is_closed) == (not outputs)


def test_a_reading_that_is_unwritten_at_the_end_is_a_failure(crowd, mjpeg, tmp_path):
    taken, release = threading.Event(), threading.Event()
    output = lines.StreamOutput(lambda _: (taken.set(), release.wait()), lines.as_json)
    site = write_site(tmp_path, crowd, [{"name": "a", "source": mjpeg.url, "rate": 1}])
    assert not run_live(site, output, taken.is_set)
    release.set()


@pytest.mark.parametrize("is_broken", [False, True])
def test_among_live_cameras_only_a_broken_file_is_a_failure(
    crowd, clip, mjpeg, tmp_path, is_broken
):
    (text := tmp_path / "text.mp4").write_text("no video")
    cameras = [
        {"name": "file", "source": text if is_broken else clip, "rate": 0.1},
        {"name": "live", "source": mjpeg.url},
    ]
    seen = []
    output = lines.StreamOutput(seen.append, lambda reading: (reading.camera, reading.status))
    site = write_site(tmp_path, crowd, cameras)
    assert run_live(site, output, lambda: ("file", "unavailable") in seen) != is_broken
