"""Bundles that earlier releases exported count as they did then. Those releases come from git."""

import io
import json
import subprocess
import sys
import tarfile

import pytest

from edgecount.runtime.checks.scenes import generated_scene
from harness import ROOT
from tests.support import assert_close

RELEASES = {"format 1": "dfa6c86", "format 2": "b9851a3"}


@pytest.mark.parametrize("commit", RELEASES.values(), ids=RELEASES)
@pytest.mark.parametrize(
    "starter",
    [["crowd"], pytest.param(["objects", "--classes", "balls,people"], marks=pytest.mark.slow)],
    ids=lambda words: words[0],
)
def test_a_released_bundle_counts_as_it_did(edgecount, tmp_path, commit, starter):
    archive = subprocess.run(["git", "archive", commit, "edgecount"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a clone with the commit {commit}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path, filter="data")

    def released(*arguments):
        command = [sys.executable, "-m", "edgecount", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    # Two windows, so that their blending counts too.
    generated_scene((300, 256), seed=7).save(photo := tmp_path / "photo.png")
    released("export", *starter, "--output", bundle := tmp_path / "bundle", "--precision", "fp32")
    counting = ("count", bundle, photo, "--format", "jsonl", "--backend", "onnxruntime-cpu")
    then, now = (
        [json.loads(line) for line in released(*counting).splitlines()],
        edgecount(*counting),
    )
    assert json.loads((bundle / "manifest.json").read_text())["format"] < 3
    assert max(line["count"] for line in then) > 5
    for old, new in zip(then, now.lines, strict=True):
        assert new.pop("count") == pytest.approx(old.pop("count"), rel=1e-5)
        assert_close(new.pop("points", []), old.pop("points", []), 0.011)
        assert old.items() <= new.items()
