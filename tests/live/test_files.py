"""`watch` on video files, and the outputs that need no server."""

import csv
import io
import json
import shutil
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image

from edgecount import Counter
from edgecount.live.outputs import lines
from edgecount.live.outputs.base import slug
from edgecount.live.outputs.video import VideoOutput
from edgecount.live.readings import Reading
from edgecount.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from edgecount.runtime.errors import BackendError
from harness.clips import (
    BLACK,
    MOVING,
    SCENE,
    damaged_copy,
    frames_from,
    write_clip,
    write_mjpeg,
    write_site,
)
from harness.spoiled_views import cloth, filmed, light_of

READING = Reading(
    time=0, camera="c", source="s", class_name="n", count=1, backend="b", precision="p"
)


def watch(edgecount, *arguments):
    return edgecount("watch", *arguments, "--format", "jsonl")


def test_every_frame_is_counted_as_count_would(edgecount, crowd, tmp_path):
    pictures = [SCENE, SCENE.transpose(Image.Transpose.FLIP_LEFT_RIGHT), BLACK, SCENE.rotate(10)]
    outcome = watch(edgecount, crowd, clip := write_clip(tmp_path / "a:b.mp4", pictures))
    with Counter(crowd) as counter, av.open(str(clip)) as video:
        expected = [counter.count(frame.to_image()).count for frame in video.decode(video=0)]
    assert outcome.status == 0 and expected[0] > 0
    assert [line["count"] for line in outcome.lines] == [*expected[:2], None, expected[3]]
    assert [line["position"] for line in outcome.lines] == [0, 0.1, 0.2, 0.3]
    assert outcome.lines[2]["status"] == "unavailable" and "blank" in outcome.lines[2]["reason"]
    assert outcome.lines[3]["smoothed"] == expected[3] == len(outcome.lines[3]["points"])


def test_a_covered_lens_switches_no_alert_off(edgecount, crowd, tmp_path):
    random = np.random.default_rng(0)
    covered = [filmed(cloth(light_of(SCENE), random), random).to_image() for _ in range(4)]
    clip = write_clip(tmp_path / "a.mp4", [SCENE] * 3 + covered + [SCENE] * 2, fps=1)
    camera = {"name": "a", "source": clip, "alerts": [{"name": "full", "above": 1, "hold": 2}]}
    found = watch(edgecount, "--config", write_site(tmp_path, crowd, [camera])).lines
    assert [line["status"] for line in found] == ["ok"] * 3 + ["unavailable"] * 4 + ["ok"] * 2
    assert [line["alerts"]["full"] for line in found[2:]] == [True, *[None] * 4, True, True]


def test_a_plain_view_counts_0_once_the_site_says_so(edgecount, crowd, tmp_path):
    clip = write_clip(tmp_path / "belt.mp4", [Image.new("RGB", SCENE.size, (120, 120, 115))])
    cameras = [{"name": "a", "source": clip}, {"name": "b", "source": clip, "plain_view": True}]
    found = watch(edgecount, "--config", write_site(tmp_path, crowd, cameras)).lines
    refused, counted = sorted(found, key=lambda line: line["camera"])
    assert refused["count"] is None and "plain_view = true" in refused["reason"]
    assert (counted["status"], counted["count"]) == ("ok", 0)


def test_files_are_sampled_at_a_rate_and_take_turns(edgecount, crowd, clip):
    found = watch(edgecount, crowd, clip, clip, "--rate", 2).lines
    for number in "12":
        own = [line["position"] for line in found if line["camera"].endswith(f"#{number}")]
        assert own == [0, 0.5, 1, 1.5]
    assert found[-1]["camera"] != found[-2]["camera"] or found[-2]["camera"] != found[-3]["camera"]


def test_a_file_has_no_counts_from_damage_to_the_next_key_frame(edgecount, crowd, tmp_path):
    clip = damaged_copy(write_clip(tmp_path / "a.mp4", [SCENE] * 30), tmp_path / "b.mp4", 1)
    reasons = [line["reason"] for line in watch(edgecount, crowd, clip, "--rate", 2).lines]
    summary = "it has damaged frames: 10"
    assert reasons == [None, None, *["the frame is damaged"] * 2, None, None, summary]


def test_half_a_jpeg_is_not_counted_and_the_file_goes_on(edgecount, crowd, tmp_path):
    outcome = watch(edgecount, crowd, write_mjpeg(tmp_path / "a.avi", cut=[1]))
    found = [(line["position"], line["reason"]) for line in outcome.lines]
    assert found[:4] == [(0, None), (1, "the frame is damaged"), (2, None), (3, None)]
    assert outcome.status == 1 and "it has damaged frames: 1" in outcome.err


def test_a_file_that_ends_in_damage_still_says_why_it_failed(edgecount, crowd, tmp_path):
    outcome = watch(edgecount, crowd, write_mjpeg(tmp_path / "a.avi", cut=[2, 3]))
    assert outcome.status == 1 and "it has damaged frames: 2" in outcome.err


def test_an_unknown_codec_is_named_as_the_cause(edgecount, crowd, tmp_path):
    clip = write_mjpeg(tmp_path / "a.avi", cut=[])
    clip.write_bytes(clip.read_bytes().replace(b"MJPG", b"QQQQ"))
    outcome = watch(edgecount, crowd, clip)
    assert outcome.status == 1 and "no decoder" in outcome.err


def test_outputs_go_on_after_their_folder_is_cleared_away(tmp_path):
    folder, reading = tmp_path / "out", replace(READING, size=SCENE.size)
    outputs = [lines.CsvFile(folder / "a.csv"), VideoOutput(folder)]
    for _ in range(2):
        shutil.rmtree(folder)
        for output in outputs:
            output.write(reading, SimpleNamespace(drawn=lambda: SCENE))
    outputs[1].close()
    assert (folder / "a.csv").read_text() == lines.CSV_HEADER + lines.as_csv(reading)
    with av.open(str(next(folder.glob("*.mp4")))) as video:
        assert len(list(video.decode(video=0))) == 1


def test_a_broken_file_is_reported_and_the_others_are_counted(edgecount, crowd, clip, tmp_path):
    (tmp_path / "text.mp4").write_text("no video")
    outcome = watch(edgecount, crowd, tmp_path / "text.mp4", clip, "--rate", 1)
    assert outcome.status == 1 and "text.mp4: unavailable: Invalid data" in outcome.err
    assert sorted(line["status"] for line in outcome.lines) == ["ok", "ok", "unavailable"]
    watch(edgecount, crowd, tmp_path / "absent.mp4").assert_refused("absent.mp4 is no file")


def test_zones_alerts_and_files_from_a_site(edgecount, crowd, clip, tmp_path):
    halves = [
        {"name": name, "polygon": [[x, 0], [x + 0.5, 0], [x + 0.5, 1], [x, 1]]}
        for name, x in (("left", 0), ("right", 0.5))
    ]
    alerts = [{"name": "busy", "above": 0, "hold": 0.9}]
    camera = {"name": "=../door", "source": clip, "rate": 2, "zones": halves, "alerts": alerts}
    outputs = {"jsonl": "out/a.jsonl", "csv": "out/a.csv", "video": "out", "points": False}
    site = write_site(tmp_path, crowd, [camera], outputs=outputs)
    assert [edgecount("watch", "--config", site).out for _ in range(2)] == ["", ""]

    found = [json.loads(line) for line in (tmp_path / "out/a.jsonl").read_text().splitlines()]
    assert [line["alerts"]["busy"] for line in found] == [False, False, True, True] * 2
    assert all(sum(n["zones"].values()) == n["count"] > 0 and "points" not in n for n in found)
    rows = list(csv.DictReader(io.StringIO((tmp_path / "out/a.csv").read_text())))
    assert [int(row["count"]) for row in rows] == [line["count"] for line in found]
    assert (rows[0]["camera"], json.loads(rows[0]["zones"])) == ("'=../door", found[0]["zones"])
    videos = sorted((tmp_path / "out").glob("door-*.people.*.mp4"))
    with av.open(str(videos[0])) as video:
        frames = list(video.decode(video=0))
    assert len(videos) == 2 and [frame.time for frame in frames] == [0, 0.5, 1, 1.5]
    assert frames[0].to_image().getpixel((128, 128))[2] > 180


def test_density_in_zones_for_each_class(edgecount, small, tmp_path):
    clip = write_clip(tmp_path / "wide.mp4", [SCENE.resize((1152, 384))])
    zone = {"name": "left", "polygon": [[0, 0], [0.25, 0], [0.25, 1], [0, 1]]}
    site = write_site(tmp_path, small, [{"name": "shelf", "source": clip, "zones": [zone]}])
    found = watch(edgecount, "--config", site).lines
    with Counter(small) as counter, av.open(str(clip)) as video:
        frame = next(video.decode(video=0)).to_image()
        expected = [counter.count(frame, n).density[:, :288].sum() for n in ("apples", "cars")]
    assert [line["count"] for line in found] == pytest.approx(expected, rel=1e-5)


def test_a_file_waits_for_a_slow_output(edgecount, crowd, clip, monkeypatch):
    write = lines.StreamOutput.write
    monkeypatch.setattr(lines.StreamOutput, "capacity", 8)
    monkeypatch.setattr(lines.StreamOutput, "write", lambda *a: (time.sleep(0.12), write(*a)))
    assert len(watch(edgecount, crowd, clip).lines) == 20


def test_a_hung_output_takes_readings_without_blocking_or_growing():
    release, written = threading.Event(), []
    output = lines.StreamOutput(lambda text: (release.wait(), written.append(text)), lines.as_json)
    output.start()
    for _ in range(5000):
        output.offer(READING, None)
    release.set()
    output.finish()
    assert output.wait(10) and len(written) + output.dropped == 5000 and len(written) <= 1001


def test_lines_survive_rotation_and_a_torn_end_but_spare_other_files(
    edgecount, crowd, clip, tmp_path
):
    (path := tmp_path / "a.jsonl").write_text('{"time": "20')
    lines.JsonLinesFile(path, True).write(READING, None)
    assert json.loads(path.read_text().splitlines()[1])["count"] == 1
    output = lines.CsvFile(path := tmp_path / "a.csv")
    for _ in range(2):
        path.unlink()
        output.write(READING, None)
        assert path.read_text() == lines.CSV_HEADER + lines.as_csv(READING)
    path.write_text("image,class,count\n")
    site = write_site(tmp_path, crowd, [{"name": "a", "source": clip}], outputs={"csv": path})
    edgecount("watch", "--config", site).assert_refused("something else")


def test_a_full_disk_is_reported_and_counting_goes_on(
    edgecount, crowd, clip, tmp_path, monkeypatch
):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(lines.CsvFile, "write", full)
    camera = {"name": "a", "source": clip, "rate": 2}
    outcome = watch(
        edgecount, "--config", write_site(tmp_path, crowd, [camera], outputs={"csv": "a"})
    )
    assert (outcome.status, len(outcome.lines), outcome.err.count("No space left")) == (1, 4, 1)


def test_nan_is_no_count_and_a_failed_engine_ends_the_process(
    edgecount, crowd, tmp_path, monkeypatch
):
    clip = write_clip(tmp_path / "moving.mp4", MOVING[:5])
    results = iter([{"logits": np.float32([[np.nan]])}])

    def run_batch(self, inputs):
        if (outputs := next(results, None)) is None:
            raise BackendError("the GPU fell off the bus")
        return outputs

    monkeypatch.setattr(OnnxRuntimeBackend, "run_batch", run_batch)
    outcome = watch(edgecount, crowd, clip)
    (line,) = outcome.lines
    assert line["count"] is None and "NaN" in line["reason"]
    assert outcome.status == 1 and "fell off the bus" in outcome.err


def test_a_usb_camera_is_opened_through_v4l2_with_its_options(clip, monkeypatch):
    asked, real = {}, av.open
    monkeypatch.setattr(av, "open", lambda *_, **how: asked.update(how) or real(str(clip)))
    frames_from("/dev/video0", options={"framerate": 5})
    assert av.ContainerFormat(asked["format"]).is_input and asked["options"]["framerate"] == "5"


def test_slugs_are_safe_and_distinct():
    names = ["door", "Door", "a/b", "a+b", "#", "$SYS", "入口", "出口", "..", "x" * 300]
    assert len(set(map(slug, names))) == len(names) and slug("door") == "door"
    assert all(slug(name).replace("-", "").replace("_", "").isalnum() for name in names)
