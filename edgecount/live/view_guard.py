"""A live camera's accepted view, kept in a file, so that a turned camera stays marked."""

import hashlib
import io
import logging
import re
import threading
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from edgecount.analytics.turning import GRID, TURNED, Edges, TurnCheck
from edgecount.runtime.changes import Thumbnail
from edgecount.runtime.errors import first_line
from edgecount.runtime.files import is_there, write_atomically

# The accepted view follows the light, and a restart at night must not find the day's.
_STORE_EVERY_S = 600.0
_log = logging.getLogger(__name__)


def view_file(totals: Path, camera: str) -> Path:
    """`site.totals.json` has the folder `site.views` beside it."""
    readable = re.sub(r"[^A-Za-z0-9]+", "-", camera).strip("-")[:40] or "camera"
    digest = hashlib.sha256(camera.encode()).hexdigest()[:8]
    folder = totals.with_name(totals.stem.removesuffix(".totals") + ".views")
    return folder / f"{readable}-{digest}.npz"


class ViewGuard:
    """Any thread may call `accept`. A slow disk holds up none."""

    def __init__(self, camera: str, path: Path) -> None:
        self.path = path
        self._camera = camera
        self._is_accepting = threading.Event()
        self._check = self._read()
        self._stored: tuple[bool, bool] = (self._check.accepted is not None, self.is_turned)
        self._stored_at: float | None = None
        self._has_file = self._check.accepted is not None
        self._has_warned = False
        self._writer: threading.Thread | None = None
        if self.is_turned:
            self._warn_of_turn()

    @property
    def is_turned(self) -> bool:
        return self._check.is_turned and not self._is_accepting.is_set()

    def accept(self) -> None:
        """The view that the next frames show."""
        self._is_accepting.set()

    def update(self, thumbnail: Thumbnail, clock: float) -> None:
        check = self._check
        was_turned = check.is_turned
        # Without the live page, deleting the file is the way to accept.
        if self._is_accepting.is_set() or (
            was_turned and self._has_file and not is_there(self.path)
        ):
            check.accept()
            self._is_accepting.clear()
            _log.info("%s: its present view is accepted", self._camera)
        check.update(thumbnail, clock)
        if check.is_turned and not was_turned:
            self._warn_of_turn()
        self._stored_at = clock if self._stored_at is None else self._stored_at
        state = (check.accepted is not None, check.is_turned)
        is_due = state != self._stored or clock - self._stored_at >= _STORE_EVERY_S
        if is_due and self.wait(0):
            self._stored = state
            self._stored_at = clock
            self._writer = threading.Thread(
                target=self._write, args=(check.accepted, check.is_turned), name="view", daemon=True
            )
            self._writer.start()

    def wait(self, timeout: float) -> bool:
        """Whether no write is under way."""
        if self._writer:
            self._writer.join(timeout)
        return not (self._writer and self._writer.is_alive())

    def _warn_of_turn(self) -> None:
        _log.warning("%s: %s, or by deleting %s", self._camera, TURNED, self.path)

    def _read(self) -> TurnCheck:
        try:
            with np.load(io.BytesIO(self.path.read_bytes())) as stored:
                edges = stored["edges"].astype(np.complex64).reshape(GRID)
                return TurnCheck(edges, bool(stored["is_turned"]))
        except FileNotFoundError:
            return TurnCheck()
        except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
            _log.warning(
                "%s: %s cannot be read (%s), so the present view is taken for the right one",
                *(self._camera, self.path, first_line(error)),
            )
            return TurnCheck()

    def _write(self, edges: Edges | None, is_turned: bool) -> None:
        try:
            if edges is None:
                self._has_file = False
                self.path.unlink(missing_ok=True)
            else:
                contents = io.BytesIO()
                np.savez(contents, edges=edges, is_turned=is_turned)
                write_atomically(self.path, contents.getvalue())
                self._has_file = True
            self._has_warned = False
        except OSError as error:
            if not self._has_warned:
                _log.warning(
                    "%s: its view cannot be kept in %s (%s), so a restart will accept any view; "
                    "name a file in a writable folder as `totals` under [outputs]",
                    *(self._camera, self.path, first_line(error)),
                )
            self._has_warned = True
