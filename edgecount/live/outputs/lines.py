"""Readings as lines of text: JSON Lines or CSV, in a file or on a stream."""

import json
import os
import re
from abc import abstractmethod
from collections.abc import Callable
from io import FileIO
from pathlib import Path

from edgecount.live.outputs.base import QueuedOutput, View
from edgecount.live.outputs.room import check_room_for_counts
from edgecount.live.readings import Reading
from edgecount.runtime.errors import SiteError
from edgecount.text import csv_line

_FIRST_COLUMNS = (
    *("time", "position", "camera", "class", "status", "reason"),
    *("count", "smoothed", "zones", "alerts"),
)
_COLUMNS_BEFORE_DOUBT = (*_FIRST_COLUMNS, "lines", "lines_incomplete", "model")
_COLUMNS = (*_COLUMNS_BEFORE_DOUBT, "doubt", "spaces", "dwell")
CSV_HEADER = csv_line(_COLUMNS)
_COLUMNS_BY_HEADER = {
    csv_line(columns).encode(): columns
    for columns in (_FIRST_COLUMNS, _COLUMNS_BEFORE_DOUBT, _COLUMNS)
}
_HEAD_BYTES = 512


def as_json(reading: Reading, with_points: bool = True) -> str:
    return json.dumps(reading.as_line(with_points)) + "\n"


def as_csv(reading: Reading, columns: tuple[str, ...] = _COLUMNS) -> str:
    line = reading.as_line()
    for key in ("zones", "alerts", "lines", "spaces", "dwell"):
        line[key] = json.dumps(line[key], ensure_ascii=False) if line[key] else ""
    line["lines_incomplete"] = json.dumps(reading.lines_incomplete) if reading.lines else ""
    return csv_line(line[column] for column in columns)


class StreamOutput(QueuedOutput):
    name = "standard"

    def __init__(self, write: Callable[[str], None], text: Callable[[Reading], str]) -> None:
        super().__init__()
        self.is_closed = False
        self.may_close = False
        """Whether a reader that leaves, as `head` does, has had all that was wanted."""
        self._write, self._text = write, text

    def write(self, reading: Reading, view: View | None) -> None:
        try:
            self._write(self._text(reading))
        except BrokenPipeError:
            self.is_closed = True
            if not self.may_close:
                raise


class _AppendedFile(QueuedOutput):
    """Opened and checked anew for every line, so that it or its folder may be moved at any time.

    A pipe or a device stays open instead, or its reader would see an end after each line.
    """

    header = ""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._is_stream = path.is_fifo() or path.is_char_device()
        self._stream: FileIO | None = None
        if not self._is_stream:
            with self._open() as file:
                self._lead_in(file)

    @abstractmethod
    def text(self, reading: Reading, head: bytes) -> str:
        """For a file that begins with `head`."""

    @abstractmethod
    def _is_ours(self, head: bytes) -> bool:
        """Whether a file that begins so holds readings. A power cut may have ended it anywhere."""

    def write(self, reading: Reading, view: View | None) -> None:
        if self._is_stream:
            self._send(self.text(reading, b"").encode())
        else:
            self._append(reading)

    def close(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            stream.close()

    def _open(self) -> FileIO:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        return self._path.open("a+b", buffering=0)

    def _lead_in(self, file: FileIO) -> bytes:
        """What must be written before the next line. Raises for a file of another kind."""
        head, header = os.pread(file.fileno(), _HEAD_BYTES, 0), self.header.encode()
        if header.startswith(head):
            return header[len(head) :]
        if not self._is_ours(head):
            raise SiteError(f"{self._path}: holds something else than {self.unit}; use a new file")
        # Half a line must not spoil the next one.
        file.seek(-1, os.SEEK_END)
        return b"" if file.read(1) == b"\n" else b"\n"

    def _append(self, reading: Reading) -> None:
        with self._open() as file:
            line = self.text(reading, os.pread(file.fileno(), _HEAD_BYTES, 0)).encode()
            contents, end = self._lead_in(file) + line, file.seek(0, os.SEEK_END)
            check_room_for_counts(self._path)
            if file.write(contents) < len(contents):
                file.truncate(end)
                raise OSError(f"{self._path}: the disk is full")

    def _send(self, line: bytes) -> None:
        if self._stream is None:
            self._stream = FileIO(os.open(self._path, os.O_WRONLY | os.O_NOCTTY), "w")
            line = self.header.encode() + line
        try:
            while line:
                line = line[self._stream.write(line) :]
        except OSError:
            self.close()
            raise


class JsonLinesFile(_AppendedFile):
    name = "jsonl"
    opening = b'{"time": "0000-00-00T00:00:00.000+00:00", "position": '
    """How every line begins, with 0 for each digit."""

    def __init__(self, path: Path, with_points: bool) -> None:
        super().__init__(path)
        self._with_points = with_points

    def text(self, reading: Reading, head: bytes) -> str:
        return as_json(reading, self._with_points)

    def _is_ours(self, head: bytes) -> bool:
        for line in re.sub(rb"\d", b"0", head).splitlines():
            if line.startswith(self.opening):
                break
            # What had not reached the disk may read as zero bytes.
            if not (torn := line.rstrip(b"\0")) or not self.opening.startswith(torn):
                return False
        return True


class CsvFile(_AppendedFile):
    """A file keeps the columns that it was begun with."""

    name = "csv"
    header = CSV_HEADER

    def __init__(self, path: Path, needed: tuple[str, ...] = ()) -> None:
        """A file that lacks one of the `needed` columns is refused."""
        self._needed = needed
        super().__init__(path)

    def text(self, reading: Reading, head: bytes) -> str:
        return as_csv(reading, _columns_of(head) or _COLUMNS)

    def _is_ours(self, head: bytes) -> bool:
        columns = _columns_of(head)
        for column in self._needed:
            if columns and column not in columns:
                raise SiteError(f"{self._path}: has no column for {column}; use a new file")
        return columns is not None


def _columns_of(head: bytes) -> tuple[str, ...] | None:
    return _COLUMNS_BY_HEADER.get(head[: head.find(b"\n") + 1])
