"""Finding TensorRT or TensorRT-RTX, and setting Polygraphy up for the one that was found."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from edgecount.runtime.errors import BackendError, UnavailableError, first_line
from edgecount.runtime.extras import NotInstalledError, import_optional, install_advice
from edgecount.runtime.hardware import is_jetson

POLYGRAPHY_LOG = logging.getLogger("Polygraphy")
"""Where Polygraphy's and TensorRT's own messages go, instead of standard output."""

_OLDEST = (10, 3)
# TensorRT-RTX logs this about the missing driver whatever else went wrong.
_NOISE = "driver version is insufficient"


@dataclass(frozen=True)
class Library:
    trt: Any
    is_rtx: bool

    def __str__(self) -> str:
        return f"{'TensorRT-RTX' if self.is_rtx else 'TensorRT'} {self.trt.__version__}"

    @property
    def has_weak_typing(self) -> bool:
        return not self.is_rtx and hasattr(self.trt.BuilderFlag, "FP16")

    def polygraphy(self) -> Any:
        """`polygraphy.backend.trt`. It binds to one product on import, for the whole process."""
        advice = "it comes with the extras gpu, jetpack6 and jetpack7"
        import_optional("polygraphy.config", "Polygraphy", advice).USE_TENSORRT_RTX = self.is_rtx
        logger = import_module("polygraphy.logger").G_LOGGER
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


@contextmanager
def tensorrt_errors(kind: type[BackendError], lead: str = "") -> Iterator[None]:
    """TensorRT gives its reasons only in its log: raise them with whatever fails in the block."""
    messages: dict[str, None] = {}

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.levelno == logging.ERROR and _NOISE not in record.getMessage():
                messages[" ".join(record.getMessage().split())] = None

    polygraphy_error = import_module("polygraphy.exception").PolygraphyException
    POLYGRAPHY_LOG.addHandler(collector := Collector())
    try:
        yield
    # The bindings raise TypeError when they cannot create a builder or a runtime.
    except (polygraphy_error, RuntimeError, TypeError) as error:
        raise kind(lead + ("; ".join(list(messages)[-3:]) or first_line(error))) from error
    finally:
        POLYGRAPHY_LOG.removeHandler(collector)
