"""Finding TensorRT or TensorRT-RTX, and setting Polygraphy up for the one that was found."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from edgecount.runtime.backends.tensorrt_log import POLYGRAPHY_LOG
from edgecount.runtime.errors import UnavailableError
from edgecount.runtime.extras import NotInstalledError, import_optional, install_advice
from edgecount.runtime.hardware import is_jetson

_OLDEST = (10, 3)


@dataclass(frozen=True)
class Library:
    trt: Any
    is_rtx: bool

    def __str__(self) -> str:
        return f"{'TensorRT-RTX' if self.is_rtx else 'TensorRT'} {self.trt.__version__}"

    @property
    def has_weak_typing(self) -> bool:
        return not self.is_rtx and hasattr(self.trt.BuilderFlag, "FP16")

    @property
    def may_capture(self) -> bool:
        """TensorRT-RTX allocates memory and swaps kernels while it runs, unlike a CUDA graph."""
        return not self.is_rtx

    def polygraphy(self) -> Any:
        """`polygraphy.backend.trt`. It binds to one product on import, for the whole process."""
        advice = "it comes with the extras gpu, jetpack6 and jetpack7"
        import_optional("polygraphy.config", "Polygraphy", advice).USE_TENSORRT_RTX = self.is_rtx
        logger = import_module("polygraphy.logger").G_LOGGER
        # Instead of standard output.
        logger.use_python_logging_system = True
        logger.colors = logger.letter = False
        if not POLYGRAPHY_LOG.handlers:
            POLYGRAPHY_LOG.addHandler(logging.NullHandler())
        return import_module("polygraphy.backend.trt")


def find_tensorrt() -> Library:
    """TensorRT if it is there, else TensorRT-RTX, which does not run on a Jetson."""
    try:
        trt = _import_tensorrt()
    except UnavailableError:
        if not is_jetson():
            with suppress(NotInstalledError):
                return find_rtx()
        raise
    library = Library(trt, is_rtx=False)
    if tuple(map(int, library.trt.__version__.split(".")[:2])) < _OLDEST:
        raise UnavailableError(f"{library} is too old; 10.3 (JetPack 6.1) or later is needed")
    return library


def find_rtx() -> Library:
    trt = import_optional("tensorrt_rtx", "TensorRT-RTX", "pip install tensorrt-rtx")
    return Library(trt, is_rtx=True)


def _import_tensorrt() -> Any:
    if not is_jetson():
        return import_optional("tensorrt", "TensorRT", install_advice("gpu"))
    advice = (
        "it comes with JetPack: run sudo apt install nvidia-jetpack, "
        "and create the virtual environment with --system-site-packages"
    )
    try:
        return import_optional("tensorrt", "TensorRT", advice)
    except UnavailableError as error:
        if ".so" not in str(error):
            raise
        # TensorRT links to the DLA's compiler, which some JetPack 6 systems leave out.
        is_dla = "libnvdla_compiler" in str(error)
        package = "nvidia-l4t-dla-compiler" if is_dla else "nvidia-jetpack"
        raise UnavailableError(f"{error}; run sudo apt install {package}") from error
