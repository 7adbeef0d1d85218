"""Naming the machine, for reports."""

import os
import platform
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path


@cache
def processor_name() -> str:
    return _cpuinfo("model name") or platform.processor() or platform.machine()


@cache
def processor_features() -> str:
    """Its generation and instructions. Virtual machines give processors of any age one name."""
    fields = ("cpu family", "model", "flags", "CPU part", "Features")
    return "|".join(_cpuinfo(field) for field in fields)


def _cpuinfo(field: str) -> str:
    """Of the first core; empty where the system does not tell."""
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text(encoding="utf-8") if cpuinfo.exists() else ""
    found = re.search(rf"^{field}\s*: (.+)$", text, re.MULTILINE)
    return found[1] if found else ""


def board_model() -> str:
    """On ARM, where boards of different speeds give their processor and GPU the same name."""
    model = Path("/proc/device-tree/model")
    return model.read_text("utf-8", "replace").strip("\0") if model.exists() else ""


def restricted_cores() -> int | None:
    """How many cores this process may use, if not all. ONNX Runtime would take them regardless."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return None if allowed == os.cpu_count() else allowed


def is_jetson() -> bool:
    # A container has no release file of its own, but runs on the host's kernel.
    return Path("/etc/nv_tegra_release").exists() or "tegra" in platform.release()


def power_mode() -> str | None:
    """A Jetson's, which caps its clocks and so decides its speed."""
    if not (program := shutil.which("nvpmodel") or shutil.which("/usr/sbin/nvpmodel")):
        return None
    answer = subprocess.run([program, "-q"], capture_output=True, text=True).stdout
    named = re.search(r"Power Mode: *(\S.*)", answer)
    return named[1].strip() if named else "unknown"


def has_nvidia_driver() -> bool:
    return Path("/dev/nvidiactl").exists()
