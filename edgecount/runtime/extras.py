"""Which extra brings which optional library, and what is wrong with those that are installed."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module, metadata
from typing import Any

from packaging.requirements import Requirement

from edgecount.runtime.errors import UnavailableError, first_line
from edgecount.runtime.hardware import is_jetson

# Package metadata cannot say which module a package would bring if it were installed.
EXTRA_OF_MODULE = {
    "onnxruntime": "cpu",
    "openvino": "openvino",
    **dict.fromkeys(("scipy", "matplotlib", "yaml"), "eval"),
    **dict.fromkeys(("torch", "torchvision", "open_clip", "huggingface_hub", "inflect"), "export"),
    **dict.fromkeys(("onnx", "onnx_graphsurgeon", "polygraphy"), "export"),
    **dict.fromkeys(("anyio", "prometheus_client", "python_multipart"), "serve"),
    **dict.fromkeys(("starlette", "uvicorn"), "serve"),
    **dict.fromkeys(("av", "paho", "tomli"), "live"),
}

CUDNN_PACKAGES = ("nvidia-cudnn-cu12", "nvidia-cudnn-cu13")
_CLASHES = {
    ("onnxruntime", "onnxruntime-gpu"): (
        "run pip uninstall onnxruntime onnxruntime-gpu, then install only one of them"
    ),
    CUDNN_PACKAGES: (
        "on Python 3.10, onnxruntime-gpu brings the one and torch the other; "
        "use Python 3.11 or later, or one environment for [gpu] and another for [export]"
    ),
}


class NotInstalledError(UnavailableError):
    """A library that is absent, as opposed to one that is there and does not load."""


def install_advice(extra: str) -> str:
    if extra == "gpu" and is_jetson():
        return "a Jetson does not need it: JetPack's TensorRT is used"
    # The gpu extra's onnxruntime-gpu would overwrite parts of a plain onnxruntime.
    first = "pip uninstall onnxruntime, then " if extra == "gpu" else ""
    return f"run {first}pip install '.[{extra}]' in edgecount's folder"


def import_optional(module: str, title: str, advice: str) -> Any:
    """`advice` says how to install it, and is given only if that is what is wrong."""
    try:
        return import_module(module)
    # OSError is from a package that loads its shared libraries itself.
    except (ImportError, OSError) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise NotInstalledError(f"{title} is not installed; {advice}") from error
        raise UnavailableError(
            f"{title} is installed, but does not load ({first_line(error)})"
        ) from error


def versions_of(packages: Iterable[str]) -> dict[str, str]:
    """Of those that are installed. None of them is imported."""
    versions = {}
    for package in packages:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def clashes(installed: Iterable[str]) -> list[str]:
    """For each two of these packages that install the same files, what to do about it."""
    names = set(installed)
    return [
        f"{one} and {other} overwrite each other: {advice}"
        for (one, other), advice in _CLASHES.items()
        if {one, other} <= names
    ]


def packages_of(*extras: str) -> list[str]:
    """The packages that these extras add, as pyproject.toml names them."""
    names = []
    for required in _requirements():
        if required.marker and any(required.marker.evaluate({"extra": e}) for e in extras):
            is_another_extra = required.name == "edgecount"
            names += packages_of(*required.extras) if is_another_extra else [required.name]
    return list(dict.fromkeys(names))


def unsupported(versions: Mapping[str, str]) -> list[str]:
    """Those outside edgecount's bounds. A Jetson's environment sees the system's old packages."""
    return sorted(
        {
            f"{required.name} {version}"
            for required in _requirements()
            if (version := versions.get(required.name))
            and not required.specifier.contains(version, prereleases=True)
        }
    )


@cache
def _requirements() -> list[Requirement]:
    """Empty where edgecount runs from a folder without being installed."""
    with suppress(metadata.PackageNotFoundError):
        return [Requirement(line) for line in metadata.requires("edgecount") or []]
    return []
