"""Readings as lines of text: JSON Lines or CSV, in a file or on a stream."""

import json
import os
from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path

from edgecount.live.outputs.base import QueuedOutput, View
from edgecount.live.readings import Reading
from edgecount.runtime.errors import SiteError
from edgecount.runtime.text import csv_line

_COLUMNS = (
    *("time", "position", "camera", "class", "status", "reason"),
    *("count", "smoothed", "zones", "alerts"),
)
CSV_HEADER = csv_line(_COLUMNS)


def as_json(reading: Reading, with_points: bool = True) -> str:
    return json.dumps(reading.as_line(with_points)) + "\n"


def as_csv(reading: Reading) -> str:
    line = reading.as_line()
    for key in ("zones", "alerts"):
        line[key] = json.dumps(line[key], ensure_ascii=False) if line[key] else ""
    return csv_line(line[column] for column in _COLUMNS)


class StreamOutput(QueuedOutput):
    name = "standard"

    def __init__(self, write: Callable[[str], None], text: Callable[[Reading], str]) -> None:
        super().__init__()
        self.is_closed = False
        self._write, self._text = write, text

    def write(self, reading: Reading, view: View | None) -> None:
        try:
            self._write(self._text(reading))
        except BrokenPipeError:
            self.is_closed = True


class _AppendedFile(QueuedOutput):
    """Opened anew for every line, so that it or its folder may be moved at any time."""

    header = ""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            file.seek(0)
            if (start := file.read(len(self.header) or 1)) and not self._is_ours(start):
                raise SiteError(f"{path}: holds something else than readings; use a new file")
            if start:
                file.seek(-1, os.SEEK_END)
                # A power cut may have left half a line, which must not spoil the next one.
                file.write(b"" if file.read() == b"\n" else b"\n")

    @abstractmethod
    def text(self, reading: Reading) -> str: ...

    def _is_ours(self, start: bytes) -> bool:
        return start == (self.header or "{").encode()

    def write(self, reading: Reading, view: View | None) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab", buffering=0) as file:
            end = file.tell()
            contents = (("" if end else self.header) + self.text(reading)).encode()
            if file.write(contents) < len(contents):
                file.truncate(end)
                raise OSError(f"{self._path}: the disk is full")


class JsonLinesFile(_AppendedFile):
    name = "jsonl"

    def __init__(self, path: Path, with_points: bool) -> None:
        super().__init__(path)
        self._with_points = with_points

    def text(self, reading: Reading) -> str:
        return as_json(reading, self._with_points)


class CsvFile(_AppendedFile):
    name = "csv"
    header = CSV_HEADER

    def text(self, reading: Reading) -> str:
        return as_csv(reading)
