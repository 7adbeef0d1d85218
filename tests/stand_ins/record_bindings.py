"""Record the names in a real TensorRT bindings wheel, for the stand-in to be held to.

    pip download --no-deps tensorrt-cu12-bindings==10.3.0
    python tests/stand_ins/record_bindings.py tensorrt_cu12_bindings-10.3.0-*.whl

The bindings import without TensorRT's libraries if empty ones stand in for them. That needs a C
compiler and binutils, and gives true names and signatures but no behaviour.
"""

import ctypes
import importlib
import json
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

CLASSES = """Builder IBuilderConfig ICudaEngine IExecutionContext IHostMemory ILayer ILogger
INetworkDefinition IOptimizationProfile IProgressMonitor ITensor ITimingCache Logger OnnxParser
Runtime""".split()
ENUMS = """BuilderFlag DataType DeviceType ExecutionContextAllocationStrategy LayerType
MemoryPoolType NetworkDefinitionCreationFlag ProfilingVerbosity TensorIOMode""".split()


def import_bindings(wheel, folder):
    zipfile.ZipFile(wheel).extractall(folder)
    binary = folder / "tensorrt_bindings" / "tensorrt.so"
    symbols = subprocess.check_output(["nm", "-D", "-u", binary], text=True)
    wanted = re.findall(r"U ((?:create|get|init)[A-Z]\w+)$", symbols, re.MULTILINE)
    (folder / "empty.c").write_text("".join(f"void *{name}() {{ return 0; }}\n" for name in wanted))
    needed = subprocess.check_output(["readelf", "-d", binary], text=True)
    for name in re.findall(r"\[(libnv.+)\]", needed):
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", name, "empty.c"]
        subprocess.run(command, cwd=folder, check=True)
        ctypes.CDLL(folder / name, ctypes.RTLD_GLOBAL)
    sys.path.insert(0, str(folder))
    return importlib.import_module("tensorrt_bindings")


def describe(member):
    """A property's access, or the parameter names of each of a method's overloads."""
    if isinstance(member, property):
        return "read-write" if member.fset else "read-only"
    if not callable(member):
        return "constant"
    signatures = re.findall(r"^(?:\d\. )?\w+\((self: .*)\) -> ", member.__doc__ or "", re.MULTILINE)
    return [" ".join(re.findall(r"(?:^|, )(\w+): ", text)[1:]) for text in signatures]


def main():
    with tempfile.TemporaryDirectory() as folder:
        trt = import_bindings(sys.argv[1], Path(folder))
    record = {
        "version": trt.__version__,
        "module": " ".join(name for name in dir(trt) if not name.startswith("_")),
        "enums": {
            name: {key: int(value) for key, value in getattr(trt, name).__members__.items()}
            for name in ENUMS
        },
        "classes": {
            name: {
                key: describe(getattr(getattr(trt, name), key))
                for key in dir(getattr(trt, name))
                if not key.startswith("_")
            }
            for name in CLASSES
        },
    }
    release = ".".join(trt.__version__.split(".")[:2])
    Path(__file__).with_name(f"tensorrt-{release}.json").write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    main()
