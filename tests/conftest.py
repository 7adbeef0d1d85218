import logging
import os
import sys
from dataclasses import dataclass

import msgspec
import pytest
import torch
from hypothesis import settings

from edgecount.cli import main
from edgecount.evaluation.scenes import generated_scene
from edgecount.export.exporter import ExportOptions, export_bundle
from edgecount.models.checkpoint import Description, load_checkpoint, save_checkpoint
from edgecount.models.vlcounter.network import VLCounter, VLCounterConfig
from edgecount.runtime import selection
from edgecount.runtime.engines import supply
from edgecount.runtime.errors import UnavailableError
from tests.golden.make_checkpoint import write_checkpoint
from tests.stand_ins.binding_names import VERSIONS
from tests.stand_ins.cuda import CudaStandIn
from tests.stand_ins.tensorrt import Behaviour, OnnxExecutor, make_tensorrt
from tests.support import GOLDEN, Outcome, linked_copy

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    if item.get_closest_marker("tensorrt"):
        try:
            supply.probe()
        except UnavailableError as error:
            pytest.skip(f"needs TensorRT and a GPU: {error}")


@pytest.fixture(autouse=True)
def surroundings(request, monkeypatch, tmp_path):
    """Only the tests that are marked for a GPU see a real one."""
    if not any(map(request.node.get_closest_marker, ("cuda", "tensorrt"))):
        monkeypatch.setitem(sys.modules, "tensorrt", None)
        monkeypatch.setitem(sys.modules, "tensorrt_rtx", None)
        monkeypatch.setitem(sys.modules, "cuda.bindings.runtime", None)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setattr(selection, "has_nvidia_driver", lambda: False)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    logger = logging.getLogger("edgecount")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)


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
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="session")
def photo(store):
    generated_scene((400, 300), seed=7).save(store / "photo.png")
    return store / "photo.png"


@pytest.fixture(scope="session")
def cltr_pth(store):
    write_checkpoint(GOLDEN / "cltr" / "manifest.json", store / "cltr.pth")
    return store / "cltr.pth"


@pytest.fixture(scope="session")
def vlcounter_pth(store):
    write_checkpoint(GOLDEN / "vlcounter" / "manifest.json", store / "vlcounter.pth")
    return store / "vlcounter.pth"


@pytest.fixture(scope="session")
def golden_cltr(cltr_pth):
    return load_checkpoint(cltr_pth)


@pytest.fixture(scope="session")
def golden_vlcounter(vlcounter_pth):
    return load_checkpoint(vlcounter_pth)


@pytest.fixture(scope="session")
def cltr_bundle(store, cltr_pth):
    return export_bundle(cltr_pth, store / "cltr", ExportOptions()).path


@pytest.fixture(scope="session")
def vlcounter_bundle(store, vlcounter_pth):
    return export_bundle(vlcounter_pth, store / "vlcounter", ExportOptions(["apple", "cars"])).path


@pytest.fixture(scope="session")
def small_vlcounter(store):
    """A narrow, shallow VLCounter with random weights and no text tower of its own."""
    config = VLCounterConfig(width=64, blocks=3)
    torch.manual_seed(0)
    network = VLCounter(config)
    torch.nn.init.normal_(network.head.t_proj.weight, std=1)
    description = Description(family="vlcounter", config=msgspec.to_builtins(config))
    save_checkpoint(store / "small.safetensors", description, network.state_dict(), {})
    return store / "small.safetensors"


@pytest.fixture(scope="session")
def exported_crowd(store):
    return export_bundle("crowd", store / "crowd", ExportOptions()).path


@pytest.fixture(scope="session")
def exported_small(store, small_vlcounter):
    return export_bundle(small_vlcounter, store / "small", ExportOptions(["apples", "cars"])).path


@pytest.fixture
def crowd(exported_crowd, tmp_path):
    """The test's own copy of the starter's bundle."""
    return linked_copy(exported_crowd, tmp_path / "crowd")


@pytest.fixture
def small(exported_small, tmp_path):
    """The test's own copy of the small VLCounter's bundle."""
    return linked_copy(exported_small, tmp_path / "small")
