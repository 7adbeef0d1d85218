"""The lines' totals, in a file. A total is reported only once it is on the disk, so none falls."""

import logging
import threading
import time
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import msgspec
from filelock import FileLock, Timeout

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


class _Entry(msgspec.Struct, rename={"class_name": "class", "entered": "in", "left": "out"}):
    camera: str
    class_name: str
    line: str
    entered: Annotated[int, msgspec.Meta(ge=0)]
    left: Annotated[int, msgspec.Meta(ge=0)]


class _File(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(le=FORMAT)]
    totals: list[_Entry]


class Ledger(Output):
    """Lines that leave the site keep their totals, in case they come back."""

    name = "totals"

    def __init__(self, path: Path) -> None:
        self.path, self._changed = path, threading.Condition()
        self._lock = FileLock(f"{path}.lock", timeout=0, thread_local=False)
        try:
            self._lock.acquire()
            self._stored = self._read()
            self._write(self._stored)
        except Timeout:
            raise SiteError(f"{path}: another edgecount keeps its totals in it") from None
        except (OSError, ValueError, msgspec.MsgspecError) as error:
            self._lock.release()
            raise SiteError(
                f"{path}: cannot keep the lines' totals ({first_line(error)}); mend it, or name "
                "another file as `totals` under [outputs]"
            ) from None
        if self._stored:
            _log.info("the lines' totals go on from %s", path)
        self._counted = dict(self._stored)
        self._is_finishing = False
        self._failure: str | None = None
        self._unwritten_since: float | None = None
        self._thread = threading.Thread(target=self._keep, name=self.name, daemon=True)

    def add(self, key: Key, entered: int, left: int) -> None:
        with self._changed:
            before = self._counted.get(key, (0, 0))
            self._counted[key] = (before[0] + entered, before[1] + left)
            self._unwritten_since = self._unwritten_since or time.monotonic()
            self._changed.notify_all()

    def tell_of_new_lines(self, keys: Collection[Key]) -> None:
        """Given all of a site's lines. After a new name, a total of 0 must not come unannounced."""
        stored = self._stored
        new = ", ".join(dict.fromkeys(_named(key) for key in keys if key not in stored))
        unused = ", ".join(dict.fromkeys(_named(key) for key in stored if key not in keys))
        others = sorted(
            file.name for file in self.path.parent.glob("*.totals.json") if file != self.path
        )
        if new and unused:
            _log.warning(
                "the totals of %s start from 0, and %s holds those of %s; after a rename, stop "
                "watch and change the name there too",
                *(new, self.path, unused),
            )
        elif new and others and not stored:
            _log.warning(
                "the totals of %s start from 0 in %s; if the site file was renamed, stop watch and "
                "give that name to its totals file: %s",
                *(new, self.path, " or ".join(others)),
            )
        elif new:
            _log.info("the totals of %s start from 0 in %s", new, self.path)

    def totals(self, key: Key) -> Totals:
        return dict(zip(("in", "out"), self._stored.get(key, (0, 0)), strict=True))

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
        self._lock.release()

    def finish(self) -> None:
        with self._changed:
            self._is_finishing = True
            self._changed.notify_all()

    def wait(self, timeout: float) -> bool:
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _keep(self) -> None:
        is_last = False
        while not is_last:
            with self._changed:
                self._changed.wait_for(lambda: self._unwritten_since or self._is_finishing)
                counted, is_last = dict(self._counted), self._is_finishing
            try:
                if counted != self._stored:
                    self._write(counted)
                self._stored, self._failure = counted, None
            except OSError as error:
                self._failure = f"{self.path}: {first_line(error)}"
            with self._changed:
                self._unwritten_since = None if self._counted == self._stored else time.monotonic()
                self._changed.wait_for(lambda: self._is_finishing, _SECONDS_BETWEEN_WRITES)
        self._lock.release()

    def _read(self) -> dict[Key, tuple[int, int]]:
        if not self.path.exists():
            return {}
        entries = msgspec.json.decode(self.path.read_text("utf-8-sig"), type=_File).totals
        totals: dict[Key, tuple[int, int]] = {}
        # Renaming an entry by hand may give it the names of one that has been counted since.
        for entry in entries:
            key = (entry.camera, entry.class_name, entry.line)
            entered, left = totals.get(key, (0, 0))
            totals[key] = (entered + entry.entered, left + entry.left)
        return totals

    def _write(self, totals: dict[Key, tuple[int, int]]) -> None:
        file = _File(FORMAT, [_Entry(*key, *pair) for key, pair in totals.items()])
        write_atomically(self.path, msgspec.json.format(msgspec.json.encode(file)) + b"\n")
        flush_folder(self.path.parent)


def _named(key: Key) -> str:
    camera, class_name, line = key
    return f"{camera}/{line} ({class_name})"
