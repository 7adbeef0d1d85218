"""What edgecount says of its extras is what pyproject.toml declares."""

from importlib import metadata

import pytest
import tomli
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from edgecount import diagnosis
from edgecount.runtime import extras
from harness import ROOT

EXTRAS = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


@pytest.fixture(autouse=True)
def declared(monkeypatch):
    """The metadata that an install would write now; an editable install's may be older."""
    lines = [(extra, line.split(";")[0]) for extra, own in EXTRAS.items() for line in own]
    required = [Requirement(f"{line}; extra == '{extra}'") for extra, line in lines]
    monkeypatch.setattr(extras, "_requirements", lambda: required)


def test_each_module_is_advised_with_an_extra_that_brings_it():
    packages = metadata.packages_distributions()
    for module, extra in extras.EXTRA_OF_MODULE.items():
        brought = set(map(canonicalize_name, extras.packages_of(extra)))
        # The GPU's build of ONNX Runtime may be the one that is installed.
        assert brought & set(map(canonicalize_name, [module, *packages[module]])), module


@pytest.mark.parametrize(
    ("absent", "unavailable"),
    [
        (None, []),
        ("av", ["watch"]),
        ("uvicorn", ["serve, label", "watch"]),
        ("torchvision", ["export, train"]),
        ("pyyaml", ["export, train", "eval, calibrate"]),
    ],
)
def test_a_command_is_ready_only_with_all_of_its_extra(monkeypatch, absent, unavailable):
    versions = diagnosis.installed_versions()
    versions.pop(absent, None)
    monkeypatch.setattr(diagnosis, "installed_versions", lambda: versions)
    assert [name for name, advice in diagnosis.diagnose().commands.items() if advice] == unavailable
