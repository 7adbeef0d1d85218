"""As a library, edgecount leaves its host program alone. As a command, it is quiet and private."""

import json
import subprocess
import sys

import pytest
from PIL import Image

from edgecount.runtime.checks.scenes import generated_scene
from harness import ROOT
from tests.support import run_in_process_of_its_own, save_heif

STATE_AROUND_THE_IMPORT = """
import atexit, gc, json, locale, logging, mimetypes, os, random, signal, socket
import sys, threading, warnings

# What these do when they are imported is their own matter.
import filelock, numpy, pillow_heif
from PIL import Image, ImageFile

Image.init()


def settings_of(module):
    return {name: value for name, value in vars(module).items() if name.isupper()}


def state():
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    found = {
        "environment": dict(os.environ),
        "warning filters": (warnings.filters, warnings.showwarning),
        "Pillow": (settings_of(Image), settings_of(ImageFile)),
        "pillow_heif": settings_of(pillow_heif.options),
        "NumPy": (numpy.geterr(), numpy.get_printoptions(), numpy.random.get_state()),
        "loggers": [
            (each, each.handlers, each.filters, each.propagate)
            for each in loggers
            if isinstance(each, logging.Logger) and (each.handlers or each.level or each.filters)
        ],
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "threads": threading.enumerate(),
        "hooks": (sys.excepthook, threading.excepthook, sys.meta_path, sys.path_hooks),
        "interpreter": (sys.path, sys.getrecursionlimit(), sys.getswitchinterval()),
        "streams": (sys.stdin, sys.stdout, sys.stderr, sys.stdout.errors),
        "collector": (gc.isenabled(), gc.get_threshold(), gc.callbacks),
        "process": (os.getcwd(), locale.setlocale(locale.LC_ALL), socket.getdefaulttimeout()),
        "random": random.getstate(),
        "media types": mimetypes.types_map,
    }
    return {name: repr(value) for name, value in found.items()}


def changes(before):
    return [name for name, value in state().items() if value != before[name]]


before = state()
import edgecount
after_import = changes(before)
from edgecount.runtime.images import read_picture
size = read_picture(sys.argv[1]).size
print(json.dumps([after_import, changes(before), size]))
"""

# Ends the process at the import, so that nothing could be sent even if this test fails.
TELEMETRY_AT_THE_IMPORT = """
import os
def tell(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)
sys.addaudithook(tell)
"""


@pytest.fixture
def telemetry_unset(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)


def test_importing_it_and_reading_a_heif_change_nothing(tmp_path, telemetry_unset):
    path = save_heif(generated_scene((96, 64), seed=1), tmp_path / "a.heic")
    command = [sys.executable, "-c", STATE_AROUND_THE_IMPORT, path]
    assert json.loads(subprocess.check_output(command, cwd=ROOT)) == [[], [], [96, 64]]


@pytest.mark.parametrize(
    "program",
    [
        "import edgecount; edgecount.Counter('people', backend='onnxruntime-cpu')",
        # Other libraries import it too, as in an export.
        "from edgecount import cli; cli.app = lambda *_, **__: __import__('onnxruntime')",
    ],
    ids=["library", "command"],
)
def test_telemetry_is_off_before_onnx_runtime_is_imported(telemetry_unset, program):
    assert run_in_process_of_its_own(prelude=TELEMETRY_AT_THE_IMPORT + program).out == "1\n"


# As above, the process ends before anything could be sent.
CALLS_OF_HOME = """
import os
def tell(event, arguments):
    is_import = event == "import" and arguments[0].startswith("openvino_telemetry")
    is_barred = sys.modules.get("openvino_telemetry", "absent") is None
    is_call = event in ("socket.connect", "socket.getaddrinfo", "os.fork")
    if is_call or (is_import and not is_barred):
        print(event, flush=True)
        os._exit(0)
sys.addaudithook(tell)
"""


def test_openvino_counts_without_its_telemetry(photo, tmp_path, monkeypatch, own_cache):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    assert run_in_process_of_its_own(prelude=CALLS_OF_HOME + "import openvino").out == "import\n"
    counting = ("count", "people", photo, "--backend=openvino", "--format=jsonl")
    outcome = run_in_process_of_its_own(*counting, without=["onnxruntime"], prelude=CALLS_OF_HOME)
    assert outcome.lines[0]["backend"] == "openvino" and not any(home.iterdir())


def test_a_command_passes_on_none_of_pillows_warnings(tmp_path, own_cache):
    path = tmp_path / "odd.jpg"
    generated_scene((96, 64), seed=1).save(path, exif=b"Exif\0\0II*\0\xff\xff\xff\x7f")
    with pytest.warns(UserWarning, match="EXIF"), Image.open(path) as image:
        image.getexif()
    # Past this Pillow warns, and past twice this it refuses.
    large = "from PIL import Image; Image.MAX_IMAGE_PIXELS = 96 * 64 - 1"
    outcome = run_in_process_of_its_own(
        "count", "people", path, "--backend", "onnxruntime-cpu", prelude=large
    )
    assert outcome.status == 0 and "Warning" not in outcome.err
