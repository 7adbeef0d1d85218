"""Remembering which of a bundle's graphs was the fastest on a device."""

from pathlib import Path

import msgspec

from edgecount.runtime.bundle import Bundle
from edgecount.runtime.engines.cache import cache_folder, short_digest
from edgecount.runtime.files import write_atomically
from edgecount.runtime.manifest import Graph


class WinnerRecord:
    def __init__(self, bundle: Bundle, target: str, device: str) -> None:
        """`device` names the backend and its hardware. Other graphs void the record too."""
        self._bundle = bundle
        self._graphs = {str(graph): graph for graph in bundle.approximate_graphs(target)}
        key = short_digest(f"{device}|{msgspec.json.encode(self._graphs).decode()}")
        self._path = cache_folder(bundle) / f"{key}.winner"

    @property
    def exists(self) -> bool:
        return self._found() is not None

    @property
    def winner(self) -> Graph | None:
        """None if the exact graph won, or nothing has been timed."""
        return self._graphs.get(self._lines()[0])

    @property
    def untimed(self) -> list[str]:
        """What might have won, but failed for a reason that may pass."""
        return self._lines()[1:]

    def write(self, winner: Graph | None, untimed: list[str]) -> None:
        write_atomically(self._path, "\n".join([str(winner or "exact"), *untimed]).encode())

    def _lines(self) -> list[str]:
        path = self._found()
        return (path.read_text("utf-8", "replace") if path else "").split("\n")

    def _found(self) -> Path | None:
        """A read-only bundle may hold a record from before it was made so."""
        return next(filter(Path.exists, (self._path, self._bundle.path / self._path.name)), None)
