"""What is installed on this machine, what will be used, and what to mend."""

import platform
from contextlib import suppress
from dataclasses import dataclass

from edgecount.runtime.choice.candidates import automatic_backends, survey
from edgecount.runtime.engines.library import find_tensorrt
from edgecount.runtime.errors import UnavailableError
from edgecount.runtime.extras import (
    CUDNN_PACKAGES,
    clashes,
    install_advice,
    packages_of,
    unsupported,
    versions_of,
)
from edgecount.runtime.hardware import board_model, is_jetson, power_mode, processor_name

_EXTRA_OF_COMMANDS = {
    "export, train": "export",
    "eval, calibrate": "eval",
    "serve, label": "serve",
    "watch": "live",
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
    optional = packages_of("cpu", "gpu", *_EXTRA_OF_COMMANDS.values())
    packages = ("edgecount", "numpy", "pillow", *optional, "openvino", *CUDNN_PACKAGES)
    versions = {"python": platform.python_version()} | versions_of(packages)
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
    commands = {name: _advice(extra, versions) for name, extra in _EXTRA_OF_COMMANDS.items()}
    return Diagnosis(describe_machine(), versions, backends, commands, chosen, problems)


def _advice(extra: str, versions: dict[str, str]) -> str | None:
    packages = packages_of(extra)
    if not packages or not versions.keys() >= set(packages):
        return install_advice(extra)
    if unfit := unsupported({package: versions[package] for package in packages}):
        return f"it does not work with {', '.join(unfit)}; {install_advice(extra)}"
    return None
