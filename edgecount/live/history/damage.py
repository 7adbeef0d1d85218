"""Telling a damaged history from other faults and other files, and moving it out of the way."""

import itertools
import sqlite3
from contextlib import suppress
from pathlib import Path

APPLICATION_ID = b"edgc"
# Each series changes two pages at each write, so small pages spare a memory card.
PAGE_BYTES = 1024

_SQLITE_START = b"SQLite format 3\0"
_APPLICATION_ID_AT = slice(68, 72)


def is_damage(error: sqlite3.Error) -> bool:
    """A full, locked or read-only file raises a subclass. Python 3.10 gives no error codes."""
    return type(error) is sqlite3.DatabaseError


def was_history(path: Path) -> bool:
    """For a file that SQLite cannot read. If its header is gone, only its size can tell."""
    with path.open("rb") as file:
        header = file.read(_APPLICATION_ID_AT.stop)
    if not _SQLITE_START.startswith(header[: len(_SQLITE_START)]):
        return path.stat().st_size % PAGE_BYTES == 0
    return APPLICATION_ID.startswith(header[_APPLICATION_ID_AT])


def move_aside(path: Path) -> Path:
    """Returns its new path, which is numbered since the clock may be wrong."""
    names = (Path(f"{path}.damaged-{number}") for number in itertools.count(1))
    aside = next(name for name in names if not name.exists())
    with suppress(FileNotFoundError):
        Path(f"{path}-journal").rename(f"{aside}-journal")
    return path.rename(aside)
