"""The lines' totals and the spaces' occupancy, in a file.

A number is reported only once it is on the disk, so no total falls.
"""

import logging
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import msgspec
from filelock import FileLock, Timeout

from edgecount.analytics.occupancy import Occupancy
from edgecount.live.outputs.base import Output, View
from edgecount.live.readings import Reading, Totals
from edgecount.runtime.errors import SiteError, first_line
from edgecount.runtime.files import flush_folder, write_atomically

FORMAT = 1
# It spares a memory card.
_SECONDS_BETWEEN_WRITES = 1.0
_LONGEST_WAIT_S = 3.0
_log = logging.getLogger(__name__)

Key = tuple[str, str, str]
"""A camera, a class and a line."""
SpaceKey = tuple[str, str]
"""A space and its class."""


class _Entry(msgspec.Struct, rename={"class_name": "class", "entered": "in", "left": "out"}):
    camera: str
    class_name: str
    line: str
    entered: Annotated[int, msgspec.Meta(ge=0)]
    left: Annotated[int, msgspec.Meta(ge=0)]


class _SpaceEntry(msgspec.Struct, rename={"class_name": "class"}):
    space: str
    class_name: str
    occupancy: Occupancy


class _File(msgspec.Struct, omit_defaults=True):
    format: Annotated[int, msgspec.Meta(le=FORMAT)]
    totals: list[_Entry]
    spaces: list[_SpaceEntry] = []


@dataclass(frozen=True)
class _Numbers:
    totals: dict[Key, tuple[int, int]] = field(default_factory=dict)
    spaces: dict[SpaceKey, Occupancy] = field(default_factory=dict)

    def copy(self) -> "_Numbers":
        return _Numbers(dict(self.totals), dict(self.spaces))


class Ledger(Output):
    """Lines and spaces that leave the site keep their numbers, in case they come back."""

    name = "totals"

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = threading.RLock()
        """Changes that are made while it is held reach the disk together."""
        self._changed = threading.Condition(self.lock)
        self._file_lock = FileLock(f"{path}.lock", timeout=0, thread_local=False)
        try:
            self._file_lock.acquire()
            self._stored = _read(path)
            self._write(self._stored)
        except Timeout:
            raise SiteError(f"{path}: another edgecount keeps its totals in it") from None
        except (OSError, ValueError, msgspec.MsgspecError) as error:
            self._file_lock.release()
            raise SiteError(
                f"{path}: cannot keep the lines' totals ({first_line(error)}); mend it, or name "
                "another file as `totals` under [outputs]"
            ) from None
        if self._stored.totals:
            _log.info("the lines' totals go on from %s", path)
        self._counted = self._stored.copy()
        self._changes = 0
        self._stored_changes = 0
        self._is_finishing = False
        self._failure: str | None = None
        self._unwritten_since: float | None = None
        self._thread = threading.Thread(target=self._keep, name=self.name, daemon=True)

    def add(self, key: Key, entered: int, left: int) -> None:
        with self._changed:
            before = self._counted.totals.get(key, (0, 0))
            self._counted.totals[key] = (before[0] + entered, before[1] + left)
            self._note_change()

    def set_occupancy(self, key: SpaceKey, occupancy: Occupancy) -> None:
        with self._changed:
            if self._counted.spaces.get(key) != occupancy:
                self._counted.spaces[key] = occupancy
                self._note_change()

    def occupancy(self, key: SpaceKey) -> Occupancy | None:
        """While the disk fails, the one in memory: an alert must not wait for the disk."""
        return (self._counted if self.fault else self._stored).spaces.get(key)

    def wait_until_stored(self) -> bool:
        """Whether all changes so far have reached the disk within a few seconds."""
        with self._changed:
            wanted = self._changes
            return self._changed.wait_for(lambda: self._stored_changes >= wanted, _LONGEST_WAIT_S)

    def lines_of(self, camera: str) -> set[str]:
        """The names that have totals, whether or not the site still has those lines."""
        return {line for own, _, line in self._stored.totals if own == camera}

    def tell_of_new_lines(self, keys: Collection[Key]) -> None:
        """Given all of a site's lines. After a new name, a total of 0 must not come unannounced."""
        stored = self._stored.totals
        new = ", ".join(dict.fromkeys(_named(key) for key in keys if key not in stored))
        unused = ", ".join(dict.fromkeys(_named(key) for key in stored if key not in keys))
        files = sorted(self.path.parent.glob("*.totals.json")) if new and not stored else []
        others = [file.name for file in files if _has_totals_of(keys, file)]
        if new and unused:
            _log.warning(
                "the totals of %s start from 0, and %s holds those of %s; after a rename, stop "
                "watch and change the name there too",
                *(new, self.path, unused),
            )
        elif others:
            _log.warning(
                "the totals of %s start from 0 in %s; if the site file was renamed, stop watch and "
                "give that name to its totals file: %s",
                *(new, self.path, " or ".join(others)),
            )
        elif new:
            _log.info("the totals of %s start from 0 in %s", new, self.path)

    def totals(self, key: Key) -> Totals:
        return dict(zip(("in", "out"), self._stored.totals.get(key, (0, 0)), strict=True))

    @property
    def fault(self) -> str | None:
        since = self._unwritten_since
        hangs = since is not None and time.monotonic() - since > _LONGEST_WAIT_S
        return self._failure or ("a write hangs" if hangs else None)

    def offer(self, reading: Reading, view: View | None) -> None:
        """It is the readings that come from here."""

    def start(self) -> None:
        self._thread.start()

    def discard(self) -> None:
        self._file_lock.release()

    def finish(self) -> None:
        with self._changed:
            self._is_finishing = True
            self._changed.notify_all()

    def wait(self, timeout: float) -> bool:
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _note_change(self) -> None:
        self._changes += 1
        self._unwritten_since = self._unwritten_since or time.monotonic()
        self._changed.notify_all()

    def _keep(self) -> None:
        is_last = False
        while not is_last:
            with self._changed:
                self._changed.wait_for(lambda: self._unwritten_since or self._is_finishing)
                counted = self._counted.copy()
                changes = self._changes
                is_last = self._is_finishing
            try:
                if counted != self._stored:
                    self._write(counted)
                self._stored = counted
                self._stored_changes = changes
                self._failure = None
            except OSError as error:
                self._failure = f"{self.path}: {first_line(error)}"
            with self._changed:
                self._unwritten_since = (
                    None if self._changes == self._stored_changes else time.monotonic()
                )
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._is_finishing, _SECONDS_BETWEEN_WRITES)
        self._file_lock.release()

    def _write(self, numbers: _Numbers) -> None:
        file = _File(
            FORMAT,
            [_Entry(*key, *pair) for key, pair in numbers.totals.items()],
            [_SpaceEntry(*key, occupancy) for key, occupancy in numbers.spaces.items()],
        )
        write_atomically(self.path, msgspec.json.format(msgspec.json.encode(file)) + b"\n")
        flush_folder(self.path.parent)


def _read(path: Path) -> _Numbers:
    if not path.exists():
        return _Numbers()
    file = msgspec.json.decode(path.read_text("utf-8-sig"), type=_File)
    totals: dict[Key, tuple[int, int]] = {}
    # Renaming an entry by hand may give it the names of one that has been counted since.
    for entry in file.totals:
        key = (entry.camera, entry.class_name, entry.line)
        entered, left = totals.get(key, (0, 0))
        totals[key] = (entered + entry.entered, left + entry.left)
    spaces = {(entry.space, entry.class_name): entry.occupancy for entry in file.spaces}
    return _Numbers(totals, spaces)


def _has_totals_of(keys: Collection[Key], path: Path) -> bool:
    try:
        return not _read(path).totals.keys().isdisjoint(keys)
    except (OSError, ValueError, msgspec.MsgspecError):
        return False


def _named(key: Key) -> str:
    camera, class_name, line = key
    return f"{camera}/{line} ({class_name})"
