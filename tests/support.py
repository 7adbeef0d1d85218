"""Helpers that tests of several packages share."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pillow_heif
import pytest

from harness import ROOT

GOLDEN = ROOT / "tests" / "golden"
# What TensorRT's parser takes from 8.6 on. CumSum and TopK, which it has got wrong, are not here.
PORTABLE_OPERATORS = set(
    """Add Cast Concat ConstantOfShape Conv DepthToSpace Div Equal Erf Expand Gather Gemm
    GreaterOrEqual InstanceNormalization LayerNormalization MatMul MaxPool Mul ReduceMax ReduceSum
    Relu Reshape Resize Shape Sigmoid Slice Softmax Sqrt Sub Transpose Unsqueeze Where""".split()
)


def golden(family, name):
    return np.load(GOLDEN / family / f"{name}.npz")


def assert_close(actual, expected, tolerance):
    actual = actual.detach().numpy() if hasattr(actual, "detach") else np.asarray(actual)
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def shared_data(name, shared=ROOT.parent / "shared"):
    """Real data that may not be part of the repository; EDGECOUNT_DATA says where it is.

    Where CI has been given data, a missing set fails the test. Elsewhere the test is skipped.
    """
    named = os.environ.get("EDGECOUNT_DATA")
    path = Path(named or shared / "data") / name
    if path.exists():
        return path
    reason = f"needs the data set {name}; set EDGECOUNT_DATA to the folder that holds it"
    if os.environ.get("CI") and (named or shared.exists()):
        pytest.fail(reason)
    pytest.skip(reason)


def save_heif(image, path, **options):
    """Without registering the format with Pillow, which would hide that edgecount does not."""
    pillow_heif.from_pillow(image).save(path, **options)
    return path


def linked_copy(bundle, target):
    """A bundle that a test may add to; its large graphs are hard links, not to be written into."""

    def copy(source, destination):
        (os.link if Path(source).stat().st_size > 50e6 else shutil.copy)(source, destination)

    return shutil.copytree(bundle, target, copy_function=copy)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    def assert_refused(self, *words, status=1):
        """One line of error that says all these words, and no result."""
        errors = [line for line in self.err.splitlines() if line.startswith("error: ")]
        assert (self.status, len(errors), self.out) == (status, 1, ""), self
        assert self.err.splitlines()[-1] == errors[0]
        assert all(str(word) in errors[0] for word in words), errors[0]


def run_in_process_of_its_own(*arguments, without=(), prelude=""):
    """Run the command; the modules named in `without` cannot be imported."""
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({list(without)}))\n"
        f"{prelude}\nfrom edgecount.cli import main; main()"
    )
    command = [sys.executable, "-c", program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    return Outcome(done.returncode, done.stdout, done.stderr)


def compile_for_rtx(bundle, folder):
    """Build for an RTX 30 card, without running. Also returns how many attentions were fused."""
    log = folder / "build.log"
    verbose = (
        "import polygraphy.logger as p; p.G_LOGGER.module_severity = p.G_LOGGER.EXTRA_VERBOSE\n"
        f"p.G_LOGGER.log_file = {str(log)!r}"
    )
    outcome = run_in_process_of_its_own(
        "build", bundle, "--compute-capability", "8.6", without=["torch", "onnx"], prelude=verbose
    )
    assert outcome.status == 0, outcome.err
    return outcome, log.read_text().count("\nName: _gemm_mha")
