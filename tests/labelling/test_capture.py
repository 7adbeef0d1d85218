import os
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageChops

from edgecount.cameras.frames import Converter
from edgecount.labelling import capture
from edgecount.labelling.variety import Spread
from harness.clips import BLACK, MOVING, SCENE, frames_from, write_clip, write_mjpeg, write_site
from harness.services import HOST, free_port


def seconds(folder):
    return [float(path.stem.partition("_")[2][:-1]) for path in sorted(folder.iterdir())]


def test_a_recording_is_covered_to_its_end_with_the_pixels_that_watch_counts(
    edgecount, tmp_path, own_cache
):
    clip = write_clip(tmp_path / "a.mp4", [ImageChops.offset(SCENE, 2 * n, n) for n in range(100)])
    outcome = edgecount("capture", clip, "--output", folder := tmp_path / "out", "--frames", 6)
    assert "Saved 6 frames" in outcome.out
    times = seconds(folder)
    assert times[0] == 0 and times[-1] > 8 and np.diff(times).min() >= 1.5
    frames, last = frames_from(clip)[0], max(folder.iterdir())
    assert np.array_equal(Image.open(last), Converter().upright_rgb(frames[round(10 * times[-1])]))
    watched = edgecount("watch", "people", clip, "--rate", 1 / times[-1], "--format=jsonl").lines
    assert (
        watched[1]["count"]
        == edgecount("count", "people", last, "--format=jsonl").lines[0]["count"]
    )


def test_unusable_and_repeated_views_are_left_out_and_later_runs_add_in_order(edgecount, tmp_path):
    pictures = [BLACK] * 5 + [MOVING[0]] * 5 + [MOVING[9]] * 5 + [MOVING[0]] * 5
    folder = tmp_path / "out"
    outcome = edgecount("capture", write_clip(tmp_path / "z.mp4", pictures), "--output", folder)
    assert seconds(folder) == [0.5, 1] and "2 of 30 frames" in outcome.out
    assert "5 x the picture is blank" in outcome.out and "like an earlier" in outcome.out
    later = write_clip(tmp_path / "a.mp4", [MOVING[20], MOVING[9]])
    edgecount("capture", later, "--output", folder)
    assert seconds(folder) == [0.5, 1, 0]
    edgecount("capture", later, "--output", folder).assert_refused("is from this recording")
    alike = write_clip(tmp_path / "b.mp4", [MOVING[9]])
    edgecount("capture", alike, "--output", folder).assert_refused("no frame was saved", "like an")


def test_an_interrupt_keeps_the_frames_so_far(edgecount, tmp_path, monkeypatch):
    def wants(spread, clock):
        if clock > 0.45:
            signal.raise_signal(signal.SIGTERM)
        return True

    monkeypatch.setattr(Spread, "wants", wants)
    edgecount("capture", write_clip(tmp_path / "a.mp4", MOVING), "--output", tmp_path / "out")
    assert seconds(tmp_path / "out") == [0, 0.1, 0.2, 0.3, 0.4]


def test_at_no_moment_is_there_a_hidden_frame_for_a_kill_to_leave(edgecount, tmp_path, monkeypatch):
    folder = tmp_path / "out"
    left_by_a_kill = folder / ".capturex1y2z3_a"
    left_by_a_kill.mkdir(parents=True)
    SCENE.save(left_by_a_kill / "00000.10s.bmp")
    listings = []

    def listing_first(function):
        def listed(*arguments):
            listings.append({path.name for path in folder.rglob("*")})
            return function(*arguments)

        return listed

    monkeypatch.setattr(Spread, "add", listing_first(Spread.add))
    monkeypatch.setattr(os, "fsync", listing_first(os.fsync))
    edgecount("capture", write_clip(tmp_path / "a.mp4", MOVING), "--output", folder, "--frames", 3)
    saved = {path.name for path in folder.iterdir()}
    assert len(saved) == 3 and len(listings) > 9
    assert all(listing < saved for listing in listings)


def test_frames_are_saved_where_files_need_a_name(edgecount, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    edgecount("capture", write_clip(tmp_path / "a.mp4", MOVING[:2]), "--output", tmp_path / "out")
    assert seconds(tmp_path / "out") == [0, 0.1]


def test_every_and_damage(edgecount, tmp_path):
    clip = write_clip(tmp_path / "a.mp4", MOVING)
    edgecount("capture", clip, "--output", tmp_path / "a", "--every", 0.7, "--frames", 3)
    assert seconds(tmp_path / "a") == [0, 0.7, 1.4]
    outcome = edgecount(
        "capture", write_mjpeg(tmp_path / "b.avi", cut=[0]), "--output", tmp_path / "b"
    )
    assert seconds(tmp_path / "b") == [1] and "damaged" in outcome.out


def test_a_live_camera_in_which_nothing_happens_ends_the_wait(
    edgecount, mjpeg, no_greeting, tmp_path, monkeypatch
):
    monkeypatch.setattr(capture, "_LEAST_PATIENCE_S", 1.5)
    site = write_site(tmp_path, "people", [{"name": "door", "source": mjpeg.url}])
    arguments = ("--output", tmp_path / "out", "--every", 0.1, "--frames", 2)
    assert "1 of 2" in edgecount("capture", "door", "--config", site, *arguments).out
    mjpeg.picture = MOVING[9]
    assert edgecount("capture", mjpeg.url, *arguments).status == 0
    assert [path.name[:7] for path in sorted((tmp_path / "out").iterdir())] == [
        "0001_20",
        "0002_20",
    ]
    edgecount("capture", "hall", "--config", site, *arguments).assert_refused("door", status=2)


@pytest.mark.parametrize("times", [1, 2])
def test_a_failure_repeats_no_password(edgecount, tmp_path, times):
    url = f"http://user:secret@{HOST}:{free_port()}/video"
    outcome = edgecount("capture", *[url] * times, "--output", tmp_path)
    outcome.assert_refused(status=times)
    assert "secret" not in outcome.err


def test_a_spread_keeps_enough_when_things_happen_in_bursts(tmp_path):
    spread = Spread(0.1, 20, Path.unlink)
    for number, clock in enumerate([*np.arange(1, 900, 2) / 10, *(3000 + np.arange(900) / 10)]):
        if spread.wants(clock):
            (path := tmp_path / str(number)).touch()
            spread.add(clock, path)
    assert 10 <= len(spread.frames) <= 20 and set(spread.frames) == set(tmp_path.iterdir())
