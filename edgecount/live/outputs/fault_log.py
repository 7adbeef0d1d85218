"""Telling the user which outputs fail, and at the end what they lost."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from edgecount.live.outputs.base import Output

_TICK_S, _LAST_WORDS_S = 0.25, 0.1
_log = logging.getLogger(__name__)


@contextmanager
def logging_faults(outputs: Callable[[], list[Output]]) -> Iterator[None]:
    """On a thread of its own: an output that hangs cannot speak, and the log may hang with it."""
    ending = threading.Event()
    thread = threading.Thread(target=_follow, args=(outputs, ending), name="faults", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ending.set()
        thread.join(_LAST_WORDS_S)


def _follow(outputs: Callable[[], list[Output]], ending: threading.Event) -> None:
    told: dict[Output, str | None] = {}
    has_ended = False
    while not has_ended:
        has_ended = ending.wait(_TICK_S)
        told = {output: told.get(output) for output in outputs()}
        for output, before in told.items():
            told[output] = output.fault
            if told[output] not in (None, before):
                _log.warning("the %s output fails: %s", output.name, told[output])
            elif before and not told[output]:
                _log.info("the %s output works again", output.name)
    log_losses(told)


def log_losses(outputs: Iterable[Output]) -> None:
    for output in outputs:
        if output.dropped:
            _log.warning("%s lost by the %s output: %d", output.unit, output.name, output.dropped)
