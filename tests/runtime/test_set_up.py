"""What a user is told on a machine that is set up wrongly, in the ways that are known to happen."""

import os
import platform
import re
import sys

import numpy as np
import pytest

from edgecount.runtime import extras
from edgecount.runtime.backends import onnx_runtime
from edgecount.runtime.errors import BackendError
from tests.support import run_in_process_of_its_own

JETSON_KERNEL = "5.15.148-tegra"


@pytest.fixture
def jetson(monkeypatch):
    monkeypatch.setattr(platform, "release", lambda: JETSON_KERNEL)
    yield
    onnx_runtime._import_in_child.cache_clear()


@pytest.fixture
def fake_module(tmp_path, monkeypatch):
    """Returns a function that puts a module of this source in the place of the real one."""
    (folder := tmp_path / "modules").mkdir()

    def install(name, source):
        (folder / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(folder)
        monkeypatch.delitem(sys.modules, name, raising=False)

    return install


@pytest.fixture
def aborting_onnxruntime(jetson, fake_module, tmp_path):
    """Returns a file that exists once an import was tried. In pytest's own process that fails."""
    tried = tmp_path / "tried"
    fake_module(
        "onnxruntime",
        f"import os, resource\nopen({str(tried)!r}, 'w').close()\n"
        f"assert os.getpid() != {os.getpid()}, 'this would have aborted'\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\nos.abort()",
    )
    return tried


@pytest.fixture
def pretend_installed(monkeypatch):
    real, versions = extras.metadata.version, {}
    monkeypatch.setattr(extras.metadata, "version", lambda name: versions.get(name) or real(name))
    return versions


def test_a_jetson_builds_and_counts_without_importing_onnx_runtime(
    install_stand_ins, edgecount, small, photo, aborting_onnxruntime
):
    install_stand_ins("10.3")
    assert edgecount("build", small, "--max-batch", 1).status == 0
    assert edgecount("count", small, photo, "--format", "jsonl").lines[0]["backend"] == "tensorrt"
    assert not aborting_onnxruntime.exists()


def test_surveys_outlive_an_onnx_runtime_that_aborts(
    install_stand_ins, edgecount, small, photo, monkeypatch, aborting_onnxruntime
):
    gpu = install_stand_ins("10.3")
    monkeypatch.setitem(sys.modules, "edgecount.models.checkpoint", None)
    monkeypatch.setattr("edgecount.cli.report._SCENES", 1)
    monkeypatch.setattr("edgecount.cli.report._SCENE_SIZE", (384, 384))
    monkeypatch.setattr("edgecount.benchmark.latency.WARM_UP_RUNS", 0)
    for precision in ("fp16", "fp32"):
        edgecount("build", small, "--precision", precision, "--max-batch", 1)
    doctor = edgecount("doctor")
    assert doctor.status == 0 and "Counting will use tensorrt" in doctor.out
    assert "onnxruntime-cpu: unavailable: importing ONNX Runtime crashes" in doctor.out

    bench = edgecount("bench", small, "--image", photo, "--runs", 1, "--no-footprint")
    assert bench.status == 0 and "No row for onnxruntime-cpu: importing" in bench.err

    report = edgecount("report", small, "--runs", 0)
    assert report.status == 0 and "Against tensorrt fp32" in report.out

    gpu.tensorrt.faults = {"fp32": lambda out: {k: np.zeros_like(v) for k, v in out.items()}}
    report = edgecount("report", small, "--runs", 0)
    assert report.status == 1 and "no counts to measure drift against" in report.out
    assert "tensorrt fp16 - passed" in " ".join(report.out.split())


def test_a_named_onnx_runtime_that_aborts_gives_a_message(small, photo, aborting_onnxruntime):
    prelude = (
        f"import platform; platform.release = lambda: {JETSON_KERNEL!r}\n"
        f"sys.path.insert(0, {sys.path[0]!r})"
    )
    arguments = ("count", small, photo, "--backend", "onnxruntime-cpu")
    outcome = run_in_process_of_its_own(*arguments, prelude=prelude)
    outcome.assert_refused("crashes", "cores are switched off", "nvpmodel")


def test_a_jetson_without_tensorrt_counts_on_its_cpu_only_when_told(small, photo):
    options = {"prelude": f"import platform; platform.release = lambda: {JETSON_KERNEL!r}"}
    refused = run_in_process_of_its_own("count", small, photo, without=["tensorrt"], **options)
    refused.assert_refused("--system-site-packages")
    named = ("count", small, photo, "--backend", "onnxruntime-cpu")
    assert run_in_process_of_its_own(*named, **options).status == 0


@pytest.mark.parametrize(
    ("failure", "words"),
    [
        ("ImportError('libnvdla_compiler.so: cannot open')", "install nvidia-l4t-dla-compiler"),
        ("OSError('libnvinfer.so.10: cannot open')", "install nvidia-jetpack"),
        ("ModuleNotFoundError('No module named x', name='x')", "No module named x"),
    ],
)
def test_a_tensorrt_that_does_not_load_is_not_called_missing(
    jetson, fake_module, edgecount, small, failure, words
):
    fake_module("tensorrt", f"raise {failure}")
    outcome = edgecount("build", small)
    outcome.assert_refused("is installed, but does not load", words)
    assert "--system-site-packages" not in outcome.err


@pytest.mark.parametrize("is_jetson", [False, True])
@pytest.mark.parametrize("module", ["tensorrt", "onnxruntime"])
def test_a_missing_shared_library_is_named(request, fake_module, edgecount, module, is_jetson):
    if is_jetson:
        request.getfixturevalue("jetson")
    fake_module(module, "raise ImportError('libstdc++.so.6: cannot open')")
    assert re.search(r"is installed, but does not load \(.*libstdc", edgecount("doctor").out)


def test_a_driver_that_is_too_old_is_told_from_none(
    install_stand_ins, edgecount, small, monkeypatch
):
    cuda = install_stand_ins("11.4").cuda
    cuda.driver_version = 12040
    edgecount("build", small).assert_refused("for CUDA 13", "only for CUDA 12", "580")
    assert "580" in edgecount("doctor").out
    cuda.driver_version = 0
    assert "580" not in edgecount("doctor").out
    cuda.driver_version = 12060
    monkeypatch.setattr(platform, "release", lambda: JETSON_KERNEL)
    edgecount("build", small).assert_refused("jetpack6 has CUDA 12")


def test_a_driver_of_an_older_minor_version_is_not_blamed_on_groups(
    jetson, install_stand_ins, edgecount, small, monkeypatch
):
    cuda = install_stand_ins("10.3").cuda
    cuda.CUDART_VERSION = 12090
    cuda.driver_version = 12060
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    too_old = edgecount("build", small)
    too_old.assert_refused("for CUDA 12.9", "only for CUDA 12.6")
    assert "groups" not in too_old.err
    # These two versions normally work together.
    cuda.refusal = cuda.cudaError_t.cudaErrorNotSupported
    edgecount("build", small).assert_refused("CUDA 12.9", "CUDA 12.6", "video,render")


@pytest.mark.parametrize("user", [0, 1000])
def test_a_jetsons_user_is_told_of_the_groups(
    jetson, install_stand_ins, edgecount, monkeypatch, user
):
    install_stand_ins("10.3").cuda.fail = {"cudaGetDeviceCount": 0}
    monkeypatch.setattr(os, "geteuid", lambda: user)
    outcome = edgecount("doctor")
    assert outcome.status == 1 and ("video,render" in outcome.out) == bool(user)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_two_cudnns_are_named_by_doctor_and_by_the_error(
    edgecount, small, monkeypatch, pretend_installed
):
    pretend_installed.update(dict.fromkeys(extras.CUDNN_PACKAGES, "9.1"))
    outcome = edgecount("doctor")
    assert outcome.status == 1 and "Problem: nvidia-cudnn-cu12 and nvidia-cudnn-cu13" in outcome.out
    monkeypatch.setattr(onnx_runtime, "probe_cuda", lambda: "A GPU")
    with pytest.raises(BackendError, match=r"overwrite each other.*Python 3\.11"):
        onnx_runtime.OnnxRuntimeBackend(small / "absent.onnx", "fp16", 1, cuda=True)


def test_the_systems_old_packages_do_not_pass_for_an_extra(
    edgecount, small, tmp_path, pretend_installed
):
    assert "eval, calibrate: ready" in edgecount("doctor").out
    pretend_installed.update(scipy="1.8.0", matplotlib="3.5.1")
    assert "does not work with matplotlib 3.5.1, scipy 1.8.0" in edgecount("doctor").out
    outcome = edgecount("bench", small, "--plot", tmp_path / "plot.png")
    outcome.assert_refused("matplotlib 3.5.1", "'.[eval]'")
