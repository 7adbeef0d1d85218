"""Repositories, and the real Triton server on loopback. scripts/install_triton.sh installs it."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from edgecount import Counter
from edgecount.runtime.bundle import READY, Bundle
from edgecount.runtime.checks.scenes import generated_scene
from harness.clips import BLACK, jpeg_of
from harness.services import HOST, Service, eventually, fetch, free_port, listens

pytestmark = pytest.mark.usefixtures("own_cache")

PICTURES = [jpeg_of(generated_scene((400, 300), seed)) for seed in (7, 8)]


@pytest.fixture
def people(tmp_path):
    return shutil.copytree(READY / "people", tmp_path / "people")


def doubled(bundle):
    Bundle.open(bundle).changed(lambda now: {"classes": [replace(now.classes[0], count_scale=2.0)]})


def test_a_changed_bundle_becomes_the_next_version(edgecount, people, tmp_path):
    write, model = ("triton", people, "--output", tmp_path / "models"), tmp_path / "models/people"
    assert "wrote version 1" in edgecount(*write, "--instances", 3).out
    again = edgecount(*write)
    assert "unchanged at version 1" in again.out and "no token" in again.err
    doubled(people)
    assert "wrote version 2" in edgecount(*write, "--max-batch", 16).out
    assert all(line in (model / "config.pbtxt").read_text() for line in ("count: 3", "size: 16"))
    (people / "built.engine").touch()
    assert "wrote version 3" in edgecount(*write).out and (model / "3/bundle/built.engine").exists()
    (people / "model.fp16.onnx").write_text("no graph")
    edgecount(*write).assert_refused("damaged")
    assert sorted(path.name for path in model.iterdir()) == ["1", "2", "3", "config.pbtxt"]
    edgecount("triton", "people", "--output", tmp_path).assert_refused("something else", status=2)


@contextmanager
def triton(repository, *options):
    """Yields its ports by protocol."""
    ports = {name: free_port() for name in ("http", "grpc", "metrics")}
    where = [
        f"--{n}-{k}={v}"
        for n, port in ports.items()
        for k, v in (("address", HOST), ("port", port))
    ]
    server = Service("tritonserver", f"--model-repository={repository}", *where, *options).start()
    try:
        eventually(lambda: not server.is_running or listens(ports["http"]), 90)
        assert server.is_running
        yield ports
    finally:
        # Killed, it would leave its Python processes and their shared memory.
        server._process.terminate()
        server._process.wait(60)


def infer(ports, protocol, model, pictures, classes=None):
    library = import_module(f"tritonclient.{protocol}")
    given = {"picture": [[picture] for picture in pictures]}
    given |= {"classes": [classes] * len(pictures)} if classes else {}
    arrays = {name: np.array(values, object) for name, values in given.items()}
    inputs = [
        library.InferInput(name, a.shape, "BYTES").set_data_from_numpy(a)
        for name, a in arrays.items()
    ]
    with library.InferenceServerClient(f"{HOST}:{ports[protocol]}") as client:
        result = client.infer(model, inputs)
    outputs = ("class_names", "counts", "may_be_low", "doubt", "points")
    return {name: result.as_numpy(name) for name in outputs}


@pytest.mark.slow
@pytest.mark.needs("tritonserver")
def test_all_families_count_as_count_does(edgecount, people, crowd, small, tmp_path):
    from tritonclient.utils import InferenceServerException

    edgecount("triton", people, crowd, small, "--output", tmp_path / "models")
    with triton(tmp_path / "models") as ports:
        for bundle in (people, crowd, small):
            with Counter(bundle) as counter:
                expected = [list(counter.count_all(picture).values()) for picture in PICTURES]
            for protocol in ("http", "grpc"):
                found = infer(ports, protocol, bundle.name, PICTURES)
                for row, results in enumerate(expected):
                    assert [name.decode() for name in found["class_names"][row]] == counter.classes
                    assert found["counts"][row] == pytest.approx(
                        [r.count for r in results], rel=1e-5
                    )
                    points = found["points"][row]
                    for number, result in enumerate(results):
                        np.testing.assert_allclose(
                            points[points[:, 3] == number, :3], result.locate(), atol=0.01
                        )
        black = infer(ports, "grpc", "crowd", [jpeg_of(BLACK)])
        assert black["points"].shape == (1, 0, 4) and black["doubt"][0, 0].startswith(b"poor light")

        def ask(number):
            """Requests that share a batch differ in their classes, and some are no picture."""
            picture = b"no picture" if number % 4 == 3 else PICTURES[number % 2]
            try:
                return infer(
                    ports, "grpc", "small", [picture], ["Car", "apples"][: 1 + number % 3 % 2]
                )["counts"][0, 0]
            except InferenceServerException as error:
                return error.message()

        with ThreadPoolExecutor(16) as clients:
            for number, answer in enumerate(clients.map(ask, range(32))):
                assert (
                    "not a picture" in answer
                    if number % 4 == 3
                    else answer == pytest.approx(expected[number % 2][1].count, rel=1e-4)
                )
        (statistics,) = json.loads(fetch(ports["http"], "/v2/models/small/stats")[1])["model_stats"]
        assert max(batch["batch_size"] for batch in statistics["batch_stats"]) > 2


@pytest.mark.slow
@pytest.mark.needs("tritonserver")
def test_a_new_version_takes_over_under_load(edgecount, site_student, tmp_path):
    # Only a density's sum takes a count scale.
    people = shutil.copytree(site_student, tmp_path / "people")
    write, stopping = ("triton", people, "--output", tmp_path / "models"), threading.Event()
    edgecount(*write, "--instances", 2)
    counts = []

    def load(protocol):
        while not stopping.is_set():
            counts.append(infer(ports, protocol, "people", PICTURES[:1])["counts"][0, 0])

    polling = ("--model-control-mode=poll", "--repository-poll-secs=1")
    with triton(tmp_path / "models", *polling) as ports, ThreadPoolExecutor(4) as clients:
        running = [clients.submit(load, protocol) for protocol in ("http", "grpc") * 2]
        try:
            first = eventually(lambda: counts)[0]
            doubled(people)
            edgecount(*write)
            eventually(
                lambda: fetch(ports["http"], "/v2/models/people/versions/1/ready")[0] != 200, 60
            )
            so_far = len(counts)
            eventually(lambda: len(counts) > so_far + 50)
        finally:
            stopping.set()
        assert [client.exception() for client in running] == [None] * 4
    assert set(counts) == {first, 2 * first} and counts[-1] == 2 * first
    assert not [p for p in (tmp_path / "models").rglob("*") if p.suffix in (".checked", ".pyc")]


@pytest.mark.slow
@pytest.mark.needs("tritonserver")
def test_a_damaged_bundle_does_not_become_ready(edgecount, people, crowd, tmp_path):
    edgecount("triton", people, crowd, "--output", tmp_path / "models")
    (tmp_path / "models/crowd/1/bundle/model.fp32.onnx").write_text("no graph")
    with triton(tmp_path / "models", "--exit-on-error=false") as ports:
        ready = [
            fetch(ports["http"], f"/v2/models/{name}/ready")[0] == 200
            for name in ("people", "crowd")
        ]
    assert ready == [True, False]


FAILING_MODEL = """
import os

from edgecount.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from edgecount.runtime.errors import BackendError
from edgecount.service.triton_model import CountingModel


def fail(*_):
    raise BackendError("an illegal memory access")


class TritonPythonModel(CountingModel):
    def initialize(self, arguments):
        super().initialize(arguments)
        OnnxRuntimeBackend.run_batch = fail
        with open({pid_file!r}, "w") as file:
            file.write(str(os.getpid()))
"""


@pytest.mark.slow
@pytest.mark.needs("tritonserver")
def test_an_engines_error_is_answered_and_ends_the_models_process(edgecount, people, tmp_path):
    from tritonclient.utils import InferenceServerException

    edgecount("triton", people, "--output", tmp_path / "models")
    pid_file = tmp_path / "pid"
    (tmp_path / "models/people/1/model.py").write_text(FAILING_MODEL.format(pid_file=str(pid_file)))
    with triton(tmp_path / "models") as ports:
        status = Path("/proc", pid_file.read_text(), "status")
        assert "zombie" not in status.read_text()
        with pytest.raises(InferenceServerException, match="illegal memory"):
            infer(ports, "http", "people", PICTURES)
        eventually(lambda: not status.exists() or "zombie" in status.read_text())
        with pytest.raises(InferenceServerException, match="not healthy"):
            infer(ports, "http", "people", PICTURES)
