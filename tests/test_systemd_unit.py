"""The manual's unit, started as systemd would start it for an account that has no home."""

import configparser
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from edgecount.runtime.checks.scenes import generated_scene
from harness import ROOT
from harness.services import find_program
from tests.support import Outcome

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="is about systemd")

UNIT = (ROOT / "docs" / "watch.md").read_text("utf-8").split("```ini\n")[1].split("```")[0]
SITE = """
[bundles.people]
path = "../../../opt/people"

[[cameras]]
name = "door"
source = "door.png"

[outputs]
jsonl = "counts.jsonl"
"""
PROGRAM = f"""#!{sys.executable}
import sys
sys.path.insert(0, {str(ROOT)!r})
from tests.stand_ins.cuda import CudaStandIn
from tests.stand_ins.tensorrt import OnnxExecutor, make_tensorrt
cuda = CudaStandIn()
sys.modules["cuda.bindings.runtime"] = cuda
sys.modules["tensorrt"] = make_tensorrt("10.3", OnnxExecutor(cuda))[0]
from edgecount.cli import main
main()
"""


class Machine:
    """A folder in the place of `/`. The service may write only where the unit says."""

    def __init__(self, root, bundle):
        self.root = root
        self.unit = UNIT.replace("/opt/", f"{root}/opt/").replace("/var/", f"{root}/var/")
        parser = configparser.ConfigParser(interpolation=None)
        parser.read_string(self.unit)
        self.service = parser["Service"]
        self.command = shlex.split(self.service["ExecStart"])
        program = Path(self.command[0])
        program.parent.mkdir(parents=True)
        program.write_text(PROGRAM)
        program.chmod(0o755)
        shutil.copytree(bundle, root / "opt" / "people")
        self.site = Path(self.command[-1])
        self.site.parent.mkdir(parents=True, exist_ok=True)
        self.site.write_text(SITE)
        generated_scene((320, 192), seed=1).save(self.site.with_name("door.png"))

    def start(self):
        """Returns the outcome, and the first thing that systemd was told."""
        own = [
            self.root / "var" / folder / self.service[key]
            for key, folder in (("StateDirectory", "lib"), ("CacheDirectory", "cache"))
            if key in self.service
        ]
        for folder in own:
            folder.mkdir(parents=True, exist_ok=True)
        for folder in filter(Path.is_dir, [self.root, *self.root.rglob("*")]):
            folder.chmod(0o755 if any(map(folder.is_relative_to, own)) else 0o555)
        environment = dict(pair.split("=") for pair in self.service.get("Environment", "").split())
        environment["HOME"] = str(self.root / "home" / self.service["User"])
        # Permissions hold for root too once it has no capabilities.
        unprivileged = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
        command = [*unprivileged, *self.command] if os.geteuid() == 0 else self.command
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.bind(f"\0edgecount-test-{os.getpid()}")
            systemd.setblocking(False)
            environment["NOTIFY_SOCKET"] = f"@edgecount-test-{os.getpid()}"
            done = subprocess.run(command, env=environment, cwd="/", capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            return Outcome(done.returncode, done.stdout, done.stderr), systemd.recv(100)

    def readings(self):
        return list(map(json.loads, self.site.with_name("counts.jsonl").read_text().splitlines()))


@pytest.fixture
def machine(tmp_path, people):
    return Machine(tmp_path / "root", people)


def test_it_counts_on_the_gpu_and_keeps_its_engine(machine):
    first, told = machine.start()
    assert told == b"READY=1"
    assert "building the FP16 engine" in first.err and "warning" not in first.err
    assert "building" not in machine.start()[0].err
    assert [(each["status"], each["backend"]) for each in machine.readings()] == 2 * [
        ("ok", "tensorrt")
    ]


def test_a_unit_without_a_cache_counts_and_says_what_it_lacks(machine):
    del machine.service["CacheDirectory"]
    del machine.service["Environment"]
    outcome, told = machine.start()
    assert told == b"READY=1"
    assert "Permission denied" in outcome.err and "XDG_CACHE_HOME" in outcome.err
    assert [each["backend"] for each in machine.readings()] == ["tensorrt"]


@pytest.mark.needs("systemd-analyze")
def test_systemd_finds_no_fault_in_it(machine):
    path = machine.root / "edgecount.service"
    path.write_text(machine.unit)
    command = [find_program("systemd-analyze"), "verify", path]
    done = subprocess.run(command, capture_output=True, text=True)
    # It only warns of a key that it does not know.
    assert done.returncode == 0 and path.name not in done.stderr, done.stderr
