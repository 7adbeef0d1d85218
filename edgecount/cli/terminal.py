"""Results go to standard output; progress, notices and errors to standard error."""

import json
import logging
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta

import msgspec
from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from edgecount.runtime.progress import Bar, Progress
from edgecount.text import printable

_SECONDS_BETWEEN_LOG_LINES = 30
_NUMBER = re.compile(r"[-+]?\d[\d.e+-]*[x%]?|-|")
_errors = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    """A line of the result."""
    print(printable(message))


def notify(message: str) -> None:
    _errors.print(printable(message))


def report_error(message: str) -> None:
    notify(f"error: {message}")


def print_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value)), flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Columns of numbers are aligned on the right. No cell is ever cut short."""
    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, title in enumerate(header):
        numbers = all(_NUMBER.fullmatch(row[index]) for row in rows)
        table.add_column(title, justify="right" if numbers else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def with_interval(form: str, value: float | None, interval: tuple[float, float] | None) -> str:
    span = " ({} to {})".format(*map(form.format, interval)) if interval else ""
    return "-" if value is None else form.format(value) + span


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # An unwritable log must not end the thread that logs. Rich exits on a closed pipe.
        with suppress(OSError, SystemExit):
            notify(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def show_notices() -> None:
    logger = logging.getLogger("edgecount")
    logger.handlers = [_Notices()]
    logger.setLevel(logging.INFO)
    # Some libraries give the root logger a handler, which would repeat every notice.
    logger.propagate = logging.getLogger("Polygraphy").propagate = False


class _DrawnBar(Bar):
    def __init__(self, display: bars.Progress, title: str, total: int | None) -> None:
        self._display = display
        self._task = display.add_task(title, total=total, note="")

    def update(self, done: int, note: str = "") -> None:
        self._display.update(self._task, completed=done, note=note)


class _LoggedBar(Bar):
    """A line now and then, for log files."""

    def __init__(self, title: str, total: int | None) -> None:
        self._title, self._total = title, total
        self._started = self._written = time.monotonic()

    def update(self, done: int, note: str = "") -> None:
        if (now := time.monotonic()) - self._written >= _SECONDS_BETWEEN_LOG_LINES:
            self._written = now
            share = f" {done}/{self._total}" if self._total else ""
            elapsed = timedelta(seconds=round(now - self._started))
            notify(f"{self._title}{share} after {elapsed} {note}".rstrip())


class TerminalProgress(Progress):
    @contextmanager
    def bar(self, title: str, total: int | None = None) -> Iterator[Bar]:
        if not _errors.is_terminal:
            yield _LoggedBar(title, total)
            return
        columns: list[bars.ProgressColumn] = [
            bars.TextColumn("{task.description}"),
            bars.BarColumn(20),
        ]
        if total:
            columns += [bars.MofNCompleteColumn(), bars.TimeRemainingColumn()]
        else:
            columns.append(bars.TimeElapsedColumn())
        columns.append(bars.TextColumn("{task.fields[note]}", markup=False))
        # Lines for a pipe must stay in the pipe; those for the screen go above the bar.
        with bars.Progress(
            *columns, console=_errors, transient=True, redirect_stdout=sys.stdout.isatty()
        ) as display:
            yield _DrawnBar(display, title, total)


PROGRESS = TerminalProgress()
