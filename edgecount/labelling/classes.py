"""A folder's classes, with what the user has added, renamed and deleted, which is kept there."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import msgspec

from edgecount.labelling.folder import LabelFolder
from edgecount.labelling.marks import Mark, renamed
from edgecount.labelling.picture import folder_lock
from edgecount.labelling.suggester import Suggester
from edgecount.labels.layouts.reading import read_json
from edgecount.runtime.errors import DataError
from edgecount.runtime.files import is_there, write_atomically

_log = logging.getLogger(__name__)


class _Changes(msgspec.Struct):
    added: list[str] = []
    renamed: dict[str, str | None] = {}
    """What the bundle's and other layouts' classes are called here; None if they are deleted."""


class Classes:
    def __init__(self, folder: LabelFolder, suggester: Suggester) -> None:
        self._folder = folder
        self._suggester = suggester
        self._file = folder.root / "edgecount.classes"
        for old, new in self._read().renamed.items():
            if old in suggester.classes and old != new:
                fate = f"renamed '{new}'" if new else "deleted"
                _log.warning("The class '%s' was %s on this folder's page", old, fate)

    def names(self) -> list[str]:
        changes = self._read()
        first = [changes.renamed.get(name, name) for name in self._suggester.classes]
        return list(dict.fromkeys(filter(None, first + changes.added)))

    def as_called_here(self, marks: list[Mark]) -> list[Mark]:
        return renamed(marks, self._read().renamed)

    def usual_names(self, typed: Iterable[str], without: str | None = None) -> dict[str, str]:
        """For each, the class that is there already, if it is another word for that."""
        names = [name for name in self.names() if name != without]
        try:
            return {name: self._suggester.usual_name(name, names) for name in typed}
        except ValueError as error:
            raise DataError(str(error)) from error

    def add(self, names: Iterable[str]) -> None:
        known = self.names()
        new = [name for name in names if name not in known]
        if not new:
            return
        with self._changing() as changes:
            changes.added += new
            changes.renamed = {
                old: name for old, name in changes.renamed.items() if name or old not in new
            }

    def rename(self, old: str, new: str | None) -> None:
        """In every picture. The name of another class merges the two, and None deletes it."""
        # The pictures come first, so that after a failure the class is there to try again.
        for picture in self._folder.pictures:
            picture.rename_class(old, new)
        with self._changing() as changes:
            # Once no label has the old name, the next run suggests under the bundle's own.
            for first in (old, *self._suggester.counted_under(old)):
                changes.renamed.setdefault(first, old)
            for first, name in changes.renamed.items():
                if name == old:
                    changes.renamed[first] = new
            added = [new if name == old else name for name in (*changes.added, old)]
            changes.added = list(dict.fromkeys(filter(None, added)))

    def _read(self) -> _Changes:
        return read_json(self._file, _Changes) if is_there(self._file) else _Changes()

    @contextmanager
    def _changing(self) -> Iterator[_Changes]:
        with folder_lock(self._folder.root):
            changes = self._read()
            yield changes
            write_atomically(self._file, msgspec.json.encode(changes))
