"""What is installed on this machine, what will be used, and what to mend."""

import platform
from contextlib import suppress
from dataclasses import dataclass

from edgecount.runtime.engines.library import find_tensorrt
from edgecount.runtime.errors import UnavailableError
from edgecount.runtime.extras import (
    CUDNN_PACKAGES,
    clashes,
    install_advice,
    unsupported,
    versions_of,
)
from edgecount.runtime.hardware import board_model, is_jetson, power_mode, processor_name
from edgecount.runtime.selection import automatic_backends, survey

_PACKAGES = (
    *("edgecount", "numpy", "pillow", "onnxruntime", "onnxruntime-gpu", "polygraphy"),
    *("cuda-bindings", "torch", "open_clip_torch", "onnx", "scipy", "matplotlib"),
    *("av", "paho-mqtt", *CUDNN_PACKAGES),
)
_FEATURES = {
    "export, train": ("export", ("torch", "open_clip_torch", "onnx", "polygraphy")),
    "eval, calibrate": ("eval", ("scipy", "matplotlib")),
    "watch": ("live", ("av", "paho-mqtt")),
}


@dataclass(frozen=True)
class Diagnosis:
    machine: str
    versions: dict[str, str]
    backends: dict[str, str | UnavailableError]
    """Each backend's device, or why it cannot run."""
    commands: dict[str, str | None]
    """What to install for each group of commands; None if nothing."""
    chosen: str | None
    problems: list[str]


def describe_machine() -> str:
    kind = f"{board_model() or 'Jetson'}, " if is_jetson() else ""
    power = f", power mode {mode}" if (mode := power_mode()) else ""
    return f"{kind}{processor_name()}, {platform.system()} {platform.machine()}{power}"


def installed_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()} | versions_of(_PACKAGES)
    with suppress(UnavailableError):
        product, version = str(find_tensorrt()).split()
        versions[product.lower()] = version
    return versions


def diagnose() -> Diagnosis:
    versions, backends = installed_versions(), survey()
    problems = clashes(versions)
    try:
        chosen = automatic_backends(backends)[0]
    except UnavailableError as error:
        chosen = None
        problems.append(str(error))
    commands = {
        name: _advice(extra, packages, versions) for name, (extra, packages) in _FEATURES.items()
    }
    return Diagnosis(describe_machine(), versions, backends, commands, chosen, problems)


def _advice(extra: str, packages: tuple[str, ...], versions: dict[str, str]) -> str | None:
    if not versions.keys() >= set(packages):
        return install_advice(extra)
    if unfit := unsupported({package: versions[package] for package in packages}):
        return f"it does not work with {', '.join(unfit)}; {install_advice(extra)}"
    return None
