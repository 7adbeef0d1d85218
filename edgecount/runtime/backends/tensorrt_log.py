"""TensorRT gives its reasons only in its log, which reaches Python's through Polygraphy."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from edgecount.runtime.errors import BackendError, first_line

POLYGRAPHY_LOG = logging.getLogger("Polygraphy")

# TensorRT-RTX logs this about the missing driver whatever else went wrong.
_NOISE = "driver version is insufficient"
_MOST_REASONS = 3


class _Reasons(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._messages: dict[str, None] = {}

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.ERROR and _NOISE not in record.getMessage():
            self._messages[" ".join(record.getMessage().split())] = None

    def latest(self) -> str:
        return "; ".join(list(self._messages)[-_MOST_REASONS:])


@contextmanager
def tensorrt_errors(kind: type[BackendError] = BackendError, lead: str = "") -> Iterator[None]:
    """Whatever fails in the block is raised with the reasons that were logged meanwhile."""
    polygraphy_error = import_module("polygraphy.exception").PolygraphyException
    reasons = _Reasons()
    POLYGRAPHY_LOG.addHandler(reasons)
    try:
        yield
    except BackendError as error:
        raise kind(lead + ": ".join(filter(None, [str(error), reasons.latest()]))) from error
    # The bindings raise TypeError when they cannot create a builder or a runtime.
    except (polygraphy_error, RuntimeError, TypeError) as error:
        raise kind(lead + (reasons.latest() or first_line(error))) from error
    finally:
        POLYGRAPHY_LOG.removeHandler(reasons)
