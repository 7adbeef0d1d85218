"""Naming the machine, for reports."""

import platform
import re
from functools import cache
from pathlib import Path


@cache
def processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text(encoding="utf-8") if cpuinfo.exists() else ""
    named = re.search(r"^model name\s*: (.+)$", text, re.MULTILINE)
    return named[1] if named else platform.processor() or platform.machine()


def is_jetson() -> bool:
    # A container has no release file of its own, but runs on the host's kernel.
    return Path("/etc/nv_tegra_release").exists() or "tegra" in platform.release()


def has_nvidia_driver() -> bool:
    return Path("/dev/nvidiactl").exists()
