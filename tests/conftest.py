import logging
import os
import sys
from dataclasses import dataclass

import msgspec
import pytest
import torch
from filelock import FileLock
from hypothesis import settings

from edgecount.cli import main
from edgecount.export.exporter import export_bundle
from edgecount.export.options import ExportOptions
from edgecount.models.checkpoint import Description, load_checkpoint, save_checkpoint
from edgecount.models.vlcounter.network import VLCounter, VLCounterConfig
from edgecount.runtime.bundle import READY, Bundle
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.choice import selection
from edgecount.runtime.choice.contest import AUTOTUNE_VARIABLE
from edgecount.runtime.engines import loader
from edgecount.runtime.errors import UnavailableError
from edgecount.training.student.start import new_student
from harness.services import HOST, find_program
from tests.golden.make_checkpoint import write_checkpoint
from tests.stand_ins.binding_names import VERSIONS
from tests.stand_ins.cuda import CudaStandIn
from tests.stand_ins.tensorrt import Behaviour, OnnxExecutor, make_tensorrt
from tests.support import GOLDEN, Outcome, linked_copy

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    # Or each test would pay for a contest, and count in whichever precision had won it.
    os.environ[AUTOTUNE_VARIABLE] = "0"
    # Parallel workers get cores of their own, or their libraries' threads would fight.
    if (worker := getattr(config, "workerinput", None)) and hasattr(os, "sched_setaffinity"):
        cores, workers = sorted(os.sched_getaffinity(0)), worker["workercount"]
        own = cores[int(worker["workerid"][2:]) :: workers] or cores
        os.sched_setaffinity(0, own)
        torch.set_num_threads(len(own))


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    if item.get_closest_marker("tensorrt"):
        try:
            loader.probe()
        except UnavailableError as error:
            pytest.skip(f"needs TensorRT and a GPU: {error}")


@pytest.fixture(autouse=True)
def surroundings(request, monkeypatch, tmp_path):
    """Only the tests that are marked for a GPU, or for OpenVINO, see the real one."""
    if not any(map(request.node.get_closest_marker, ("cuda", "tensorrt"))):
        monkeypatch.setitem(sys.modules, "tensorrt", None)
        monkeypatch.setitem(sys.modules, "tensorrt_rtx", None)
        monkeypatch.setitem(sys.modules, "cuda.bindings.runtime", None)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setattr(selection, "has_nvidia_driver", lambda: False)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    if not request.node.get_closest_marker("openvino"):
        monkeypatch.setitem(sys.modules, "openvino", None)
    logger = logging.getLogger("edgecount")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)


@pytest.fixture(autouse=True)
def programs(request):
    for marker in request.node.iter_markers("needs"):
        if missing := [name for name in marker.args if not find_program(name)]:
            reason = f"needs {', '.join(missing)}; .ci/run shows how to install"
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture
def page():
    """A page in Chromium. A script error, or a request to any host but loopback, fails the test."""
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_program("chromium"), args=quiet)
        context = browser.new_context(permissions=["clipboard-read"])
        requests, errors = [], []
        context.on("request", lambda request: requests.append(request.url))
        context.on("weberror", lambda error: errors.append(error.error))
        yield context.new_page()
        browser.close()
    assert not errors and all(
        url.removeprefix("blob:").startswith(f"http://{HOST}:") for url in requests
    )


@pytest.fixture
def own_cache(monkeypatch, tmp_path_factory):
    """For tests of the ready bundle, whose engines and checks go into the user's cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder := tmp_path_factory.mktemp("cache")))
    return folder / "edgecount"


@pytest.fixture
def edgecount(capsys):
    """Run the command in this process."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exited:
            main([os.fspath(a) if isinstance(a, os.PathLike) else str(a) for a in arguments])
        return Outcome(exited.value.code, *capsys.readouterr())

    return run


@dataclass
class StandIns:
    version: str
    cuda: CudaStandIn
    tensorrt: Behaviour

    @property
    def built(self):
        return [build.kind for build in self.tensorrt.builds]


@pytest.fixture
def install_stand_ins(monkeypatch):
    """Returns a function that puts a TensorRT version and a GPU in place. Leaks fail the test."""
    installed = []

    def forget_polygraphy():
        for name in [name for name in sys.modules if name.startswith("polygraphy")]:
            del sys.modules[name]

    def install(version):
        forget_polygraphy()
        cuda = CudaStandIn()
        module, behaviour = make_tensorrt(version, OnnxExecutor(cuda))
        monkeypatch.setitem(sys.modules, "cuda.bindings.runtime", cuda)
        monkeypatch.setitem(sys.modules, "tensorrt", module)
        installed.append(StandIns(version, cuda, behaviour))
        return installed[-1]

    yield install
    forget_polygraphy()
    for stand_ins in installed:
        assert stand_ins.cuda.leaks() == []
        assert list(stand_ins.tensorrt.alive) == []


@pytest.fixture(params=VERSIONS)
def stand_ins(request, install_stand_ins):
    return install_stand_ins(request.param)


@pytest.fixture(scope="session")
def once(request, tmp_path_factory):
    """Returns a function that makes a file or folder, unless another worker has."""
    base = tmp_path_factory.getbasetemp()
    store = (base.parent if hasattr(request.config, "workerinput") else base) / "store"
    store.mkdir(exist_ok=True)

    def make(name, write):
        with FileLock(store / f"{name}.lock"):
            if not (store / name).exists():
                write(store / name)
        return store / name

    return make


@pytest.fixture(scope="session")
def photo(once):
    return once("photo.png", generated_scene((400, 300), seed=7).save)


@pytest.fixture(scope="session")
def cltr_pth(once):
    return once("cltr.pth", lambda path: write_checkpoint(GOLDEN / "cltr" / "manifest.json", path))


@pytest.fixture(scope="session")
def vlcounter_pth(once):
    layout = GOLDEN / "vlcounter" / "manifest.json"
    return once("vlcounter.pth", lambda path: write_checkpoint(layout, path))


@pytest.fixture(scope="session")
def golden_cltr(cltr_pth):
    return load_checkpoint(cltr_pth)


@pytest.fixture(scope="session")
def golden_vlcounter(vlcounter_pth):
    return load_checkpoint(vlcounter_pth)


@pytest.fixture(scope="session")
def cltr_bundle(once, cltr_pth):
    return once("cltr", lambda path: export_bundle(cltr_pth, path, ExportOptions()))


@pytest.fixture(scope="session")
def vlcounter_bundle(once, vlcounter_pth):
    options = ExportOptions(["apple", "cars"])
    return once("vlcounter", lambda path: export_bundle(vlcounter_pth, path, options))


def random_vlcounter(path, **switches):
    """Narrow and shallow, with no text tower of its own."""
    config = VLCounterConfig(width=64, blocks=3, **switches)
    torch.manual_seed(0)
    network = VLCounter(config)
    torch.nn.init.normal_(network.head.t_proj.weight, std=1)
    # This seed's counts would be negative.
    network.head.output.weight.data.neg_()
    description = Description(family="vlcounter", config=msgspec.to_builtins(config))
    save_checkpoint(path, description, network.state_dict(), {})


@pytest.fixture(autouse=True)
def seeded_torch():
    """Or a test's random inputs would depend on which tests ran before it."""
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def small_vlcounter(once):
    """Built like the authors' model, so that each class takes a pass."""
    return once("small.safetensors", random_vlcounter)


@pytest.fixture(scope="session")
def small_objects(once):
    """Built like `objects`, so that the classes share a pass and compete."""
    switches = {"spt": False, "stages": 2, "cosine": True, "rectified": True}
    return once("objects.safetensors", lambda path: random_vlcounter(path, **switches))


@pytest.fixture
def competing(once, small_objects, tmp_path):
    """The test's own copy of its bundle."""
    options = ExportOptions(["apples", "cars", "toys"])
    exported = once("competing", lambda path: export_bundle(small_objects, path, options))
    return linked_copy(exported, tmp_path / "competing")


@pytest.fixture(scope="session")
def exported_crowd(once):
    return once("crowd", lambda path: export_bundle("crowd", path, ExportOptions()))


def changed_people(once, name, **changes):
    """The bundle of `people` with another configuration."""

    def write(path):
        people = load_checkpoint("people").network
        network = new_student(msgspec.structs.replace(people.config, **changes), people)
        description = Description(family="student", config=msgspec.to_builtins(network.config))
        save_checkpoint(path, description, network.state_dict(), {})

    model = once(f"{name}.safetensors", write)
    return once(name, lambda path: export_bundle(model, path, ExportOptions()))


@pytest.fixture(scope="session")
def site_student(once):
    """It sums a density, as a student of `objects` does, and works at 192 rows."""
    return changed_people(once, "site", working_height=192, finds_objects=False)


@pytest.fixture(scope="session")
def finding_student(once):
    return changed_people(once, "finding", finds_objects=True)


@pytest.fixture(scope="session")
def exported_small(once, small_vlcounter):
    options = ExportOptions(["apples", "cars"])
    return once("small", lambda path: export_bundle(small_vlcounter, path, options))


@pytest.fixture(scope="session")
def scenes(once):
    """Nine pictures that just miss fitting into two of CLTR's tiles."""

    def write(folder):
        folder.mkdir()
        for seed in range(9):
            generated_scene((540, 256), 209 + seed).save(folder / f"{seed}.png")

    return once("scenes", write)


@pytest.fixture(scope="session")
def exported_fast_crowd(once, scenes):
    """The budget admits a smaller scale, at which these scenes drift by about a tenth."""
    options = ExportOptions(precisions=("int8",), images=scenes, max_drift=0.15)
    return once("fast-crowd", lambda path: export_bundle("crowd", path, options))


@pytest.fixture
def fast_crowd(exported_fast_crowd, tmp_path):
    """The test's own copy of a bundle with approximate graphs, which no device has timed."""
    return linked_copy(exported_fast_crowd, tmp_path / "fast")


@pytest.fixture(scope="session")
def exported_fast_people(once, scenes):
    options = ExportOptions(precisions=("int8",), images=scenes)
    return once("fast-people", lambda path: export_bundle("people", path, options))


@pytest.fixture
def fast_people(exported_fast_people, tmp_path):
    """The test's own copy of a student's bundle with INT8 graphs, which no device has timed."""
    return linked_copy(exported_fast_people, tmp_path / "fast-people")


@pytest.fixture
def crowd(exported_crowd, tmp_path):
    """The test's own copy of the starter's bundle."""
    return linked_copy(exported_crowd, tmp_path / "crowd")


@pytest.fixture
def people(tmp_path):
    """The test's own copy of the ready bundle, without INT8, and with a small frame for checks."""
    copy = Bundle.open(linked_copy(READY / "people", tmp_path / "people"))
    graphs = copy.exact().manifest.graphs
    return copy.changed(lambda _: {"frame": (320, 160), "graphs": graphs}).path


@pytest.fixture
def small(exported_small, tmp_path):
    """The test's own copy of the small VLCounter's bundle."""
    return linked_copy(exported_small, tmp_path / "small")
