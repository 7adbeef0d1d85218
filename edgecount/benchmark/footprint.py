"""Start-up time and peak memory, each measured in a new process from its launch to one count."""

import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from edgecount.benchmark.contenders import open_candidate
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.choice.candidates import Candidate
from edgecount.runtime.errors import BackendError
from edgecount.runtime.predictor import Predictor


class Job(msgspec.Struct):
    bundle: str
    frame: str
    """An .npy file."""
    class_name: str
    candidate: Candidate | None
    """None for eager PyTorch in FP32."""
    model: str | None
    batch: int


@dataclass(frozen=True)
class Footprint:
    startup_s: float
    peak_mb: float | None
    """Resident host memory. None where the system does not tell."""


def measure_footprint(job: Job) -> Footprint:
    command = [sys.executable, "-m", __name__]
    started = time.time()
    done = subprocess.run(command, input=msgspec.json.encode(job), capture_output=True)
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        raise BackendError(lines[-1] if lines else f"ended with status {done.returncode}")
    counted, peak = msgspec.json.decode(done.stdout.splitlines()[-1])
    return Footprint(counted - started, peak)


def _count_once(job: Job) -> None:
    bundle = Bundle.open(job.bundle)
    pipeline = bundle.manifest.pipeline
    if job.candidate:
        backend = open_candidate(bundle, job.candidate)
    else:
        from edgecount.benchmark.baselines import eager_baseline
        from edgecount.models.checkpoint import load_source

        backend = eager_baseline(
            load_source(bundle.manifest.source, job.model), pipeline, job.batch
        )
    with backend:
        predictor = Predictor(pipeline, bundle.manifest.classes, backend)
        next(predictor.count(np.load(job.frame), [job.class_name]))
        print(msgspec.json.encode([time.time(), _peak_mb()]).decode())


def _peak_mb() -> float | None:
    # getrusage would include the parent's memory at the time of the fork.
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 / 1e6 if found else None


if __name__ == "__main__":
    _count_once(msgspec.json.decode(sys.stdin.buffer.read(), type=Job))
