"""What earlier releases stored gives the same counts and figures. Those releases come from git."""

import io
import json
import shutil
import subprocess
import sys
import tarfile
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from edgecount.live.history.queries import Range, Reader
from edgecount.runtime.checks.scenes import generated_scene
from harness import ROOT
from harness.clips import write_site
from harness.services import Watcher
from harness.walkers import DOOR, PASSING, frame_of, walking_clip
from harness.web_cameras import mjpeg_camera
from tests.live.test_reload import walk_in
from tests.support import assert_close

COMMITS = {1: "dfa6c86", 2: "b9851a3", 3: "ef06233"}
"""By the format of their bundles."""

# Its page is not asked for, and needs libraries that are no longer installed. PyAV 19 has lost
# an argument that it gives.
COMMAND = """
import av, sys, unittest.mock
av.open = lambda *given, metadata_errors=None, _open=av.open, **named: _open(*given, **named)
for name in ("access", "metrics", "server"):
    sys.modules[f"edgecount.live.web.{name}"] = unittest.mock.MagicMock()
from edgecount.cli import main
main()
"""
HISTORY = """
import json, pathlib, sys
from edgecount.live.history.queries import Range, Reader
reader = Reader(pathlib.Path(sys.argv[1]), Range.parse(*sys.argv[2:], ""))
heat = [reader.heat(n).tolist() for s, n in reader.series(None, None).items() if s.kind == "count"]
print(json.dumps(["".join(reader.csv(None, None)), heat]))
"""


@dataclass
class Release:
    folder: Path

    def python(self, program, *arguments):
        command = [sys.executable, "-c", program, *map(str, arguments)]
        return subprocess.check_output(command, cwd=self.folder, text=True)

    def run(self, *arguments):
        return self.python(COMMAND, *arguments)

    def lines(self, *arguments):
        return [json.loads(line) for line in self.run(*arguments, "--format=jsonl").splitlines()]


@pytest.fixture
def release(once, own_cache):
    def extract(bundle_format):
        commit = COMMITS[bundle_format]

        def write(folder):
            command = ["git", "archive", commit, "edgecount"]
            archive = subprocess.run(command, cwd=ROOT, capture_output=True)
            if archive.returncode:
                pytest.skip(f"needs a clone with the commit {commit}")
            with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
                files.extractall(folder, filter="data")

        return Release(once(commit, write))

    return extract


def assert_near(actual, expected, **tolerance):
    assert actual == (None if expected is None else pytest.approx(expected, **tolerance))


def assert_same_counts(then, now):
    for old, new in zip(then, now, strict=True):
        assert_near(new.pop("count"), old.pop("count"), rel=1e-5)
        assert_close(new.pop("points", []), old.pop("points", []), 0.011)
        assert old.items() <= new.items()


OBJECTS = ["objects", "--classes", "balls,people"]
# For those names, the first release's own check refuses its export on some processors.
FIRST_OBJECTS = ["objects", "--classes", "people,cars"]


@pytest.mark.parametrize(
    ("bundle_format", "starter"),
    [
        *(pytest.param(number, ["crowd"], marks=pytest.mark.slow) for number in COMMITS),
        pytest.param(1, FIRST_OBJECTS, marks=pytest.mark.slow),
        *(pytest.param(number, OBJECTS, marks=pytest.mark.slow) for number in (2, 3)),
        (3, ["people"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else f"format {value}",
)
def test_a_released_bundle_counts_as_it_did(edgecount, release, tmp_path, bundle_format, starter):
    released = release(bundle_format)
    photo = tmp_path / "photo.png"
    bundle = tmp_path / "bundle"
    # Two windows, so that their blending counts too.
    generated_scene((300, 256), seed=7).save(photo)
    released.run("export", *starter, "--output", bundle, "--precision", "fp32")
    assert json.loads((bundle / "manifest.json").read_text())["format"] == bundle_format
    counting = ("count", bundle, photo, "--backend", "onnxruntime-cpu")
    then = released.lines(*counting)
    assert max(line["count"] for line in then) > 5
    assert_same_counts(then, edgecount(*counting, "--format=jsonl").lines)


def test_a_released_students_checkpoint_counts_as_it_did(edgecount, release, photo, tmp_path):
    released = release(3)
    checkpoint = released.folder / "edgecount/models/starters/people.safetensors"
    assert (
        edgecount("export", checkpoint, "--output", tmp_path / "a", "--precision=fp32").status == 0
    )
    now = edgecount("count", tmp_path / "a", photo, "--format=jsonl").lines
    assert_same_counts(released.lines("count", "people", photo), now)


def history_now(path, start, end, step):
    with closing(Reader(path, Range.parse(start, end, step, ""))) as reader:
        series = reader.series(None, None).items()
        heat = [reader.heat(number).tolist() for each, number in series if each.kind == "count"]
        return ["".join(reader.csv(None, None)), heat]


def test_a_released_site_goes_on_with_its_totals_and_history(edgecount, release, tmp_path):
    released = release(3)
    bundle = shutil.copytree(
        released.folder / "edgecount/runtime/ready/people", tmp_path / "bundle"
    )
    camera = {
        "name": "door",
        "source": walking_clip(tmp_path / "a.mp4", PASSING, 4),
        "smoothing": 1,
        "lines": [DOOR],
        "zones": [{"name": "left", "polygon": [[0, 0], [0.5, 0], [0.5, 1], [0, 1]]}],
        "masks": [{"polygon": [[0, 0], [0.05, 0], [0, 0.05]]}],
        "alerts": [{"name": "busy", "above": 1.5, "hold": 0.3, "zone": "left"}],
    }
    outputs = {"csv": "counts.csv", "history": "history.db"}
    (tmp_path / "then").mkdir()
    # It stored what it counted in a recording.
    then = released.lines(
        "watch", "--config", write_site(tmp_path / "then", bundle, [camera], outputs=outputs)
    )
    shutil.copytree(tmp_path / "then", tmp_path / "now")

    hour = datetime.now(timezone.utc).replace(minute=0, second=0, microsecond=0)
    span = [(hour + timedelta(hours=hours)).isoformat() for hours in (-1, 1)]
    for step in ("minute", "hour"):
        stored = released.python(HISTORY, tmp_path / "then/history.db", *span, step)
        assert history_now(tmp_path / "now/history.db", *span, step) == json.loads(stored)

    now = edgecount("watch", "--config", tmp_path / "now/site.toml", "--format=jsonl").lines
    assert then[-1]["lines"] == {"door": {"in": 2, "out": 1}}
    # Where nobody is in view, the plain floor is taken for a cover.
    assert {line["alerts"]["busy"] for line in then} == {True, False, None}
    for old, new in zip(then, now, strict=True):
        del old["time"]
        assert_near(new.pop("zones")["left"], old.pop("zones")["left"], abs=1e-4)
        assert_near(new.pop("smoothed"), old.pop("smoothed"), abs=1e-4)
    assert_same_counts(then, now)

    for name in ("site.totals.json", "history.db"):
        assert (tmp_path / "now" / name).read_bytes() == (tmp_path / "then" / name).read_bytes()

    with mjpeg_camera() as live:
        live.picture = frame_of([(0.4, 0.3)])
        camera |= {"source": live.url, "rate": 8}
        site = write_site(tmp_path / "now", bundle, [camera], outputs=outputs)
        with Watcher("--config", site) as watcher:
            assert watcher.next_line(30, status="ok")["lines"] == then[-1]["lines"]
            walk_in(live, watcher, 3, out=1)
            watcher.terminate()
    span[1] = (hour + timedelta(hours=2)).isoformat()
    table, _ = history_now(tmp_path / "now/history.db", *span, "day")
    assert ",in,door,,,3,3," in table and ",out,door,,,1,1," in table
    totals = [(tmp_path / each / "site.totals.json").read_text() for each in ("then", "now")]
    assert totals[0].replace('"in": 2', '"in": 3') == totals[1]
