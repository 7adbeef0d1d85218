"""One picture's files: its accepted labels as LabelMe, and beside them the work that is no truth.

Each change writes its new file before it removes an old one, so a crash between loses nothing.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from pathlib import Path

import msgspec
from filelock import FileLock

from edgecount.labelling.marks import Mark, Written, marks_of, renamed, shapes_of
from edgecount.labels.fingerprints import fingerprint
from edgecount.labels.layouts.labelme import read_shapes
from edgecount.labels.layouts.reading import read_json, reading
from edgecount.labels.unfinished import draft_file, left_out_file
from edgecount.runtime.errors import DataError
from edgecount.runtime.files import is_there, write_atomically
from edgecount.runtime.images import upright_size

_LOCK_WAIT_S = 10


class ChangedMeanwhileError(DataError):
    """Another tab or program has saved the picture's labels."""


class State(str, Enum):
    OPEN = "open"
    DRAFT = "draft"
    ACCEPTED = "accepted"
    CORRECTED = "corrected"
    """Accepted, and with a draft since."""
    LEFT_OUT = "left out"
    MISSING = "missing"


class Draft(msgspec.Struct):
    marks: list[Mark]
    basis: str
    """The fingerprints of the picture and of the accepted labels from which it began."""
    fields: Written = {}
    """All but the shapes of a LabelMe file that was taken back."""


def folder_lock(folder: Path) -> FileLock:
    """Against other threads, and against other `label` processes, which may be another user's."""
    return FileLock(folder / ".edgecount-label.lock", timeout=_LOCK_WAIT_S, mode=0o666)


class LabelledPicture:
    """Each change takes the `version` from which the user began, and refuses an outdated one."""

    def __init__(self, path: Path, labels: Path) -> None:
        self.path = path
        self._labels = labels
        self._draft = draft_file(path)
        self._left_out = left_out_file(path)

    @property
    def state(self) -> State:
        if not is_there(self.path):
            return State.MISSING
        if is_there(self._left_out):
            return State.LEFT_OUT
        if is_there(self._labels):
            return State.CORRECTED if is_there(self._draft) else State.ACCEPTED
        return State.DRAFT if is_there(self._draft) else State.OPEN

    @property
    def version(self) -> str | None:
        return _fingerprints(self._labels, self._draft, self._left_out) or None

    @property
    def basis(self) -> str:
        return _fingerprints(self.path, self._labels)

    def accepted(self) -> list[Mark] | None:
        if not is_there(self._labels):
            return None
        with reading(self._labels):
            return marks_of(read_shapes(self._labels))

    def draft(self) -> Draft | None:
        file = self._work_file()
        return read_json(file, Draft) if is_there(file) else None

    def check_size(self) -> None:
        if is_there(self._labels):
            read_shapes(self._labels, self.path)

    def accept(self, marks: list[Mark], version: str | None) -> str | None:
        """Like the other changes, it returns the new version."""
        width, height = upright_size(self.path)
        with self._changing(version):
            for mark in marks:
                if not (mark.shapes or (0 <= mark.x <= width and 0 <= mark.y <= height)):
                    raise ValueError("a point lies outside the picture")
            # JSON cannot hold a name that is not Unicode. Readers then go by the file's own name.
            name = os.fsencode(self.path.name).decode(errors="replace")
            fresh: Written = {"version": "5.5.0", "flags": {}, "imagePath": name, "imageData": None}
            size = {"imageHeight": height, "imageWidth": width}
            self._write_labels(fresh | self._fields() | size, marks)
            _remove(self._draft, self._left_out)
            return self.version

    def keep_draft(self, marks: list[Mark], version: str | None) -> str | None:
        with self._changing(version):
            fields = {} if is_there(self._labels) else self._fields()
            _write_draft(self._work_file(), Draft(marks, self.basis, fields))
            return self.version

    def drop_draft(self, version: str | None) -> str | None:
        with self._changing(version):
            _remove(self._draft)
            return self.version

    def take_back(self, marks: list[Mark], version: str | None) -> str | None:
        """Make a draft of a picture that was accepted or left out."""
        with self._changing(version):
            self._withdraw(marks, self._draft)
            _remove(self._left_out)
            return self.version

    def leave_out(self, marks: list[Mark], version: str | None) -> str | None:
        with self._changing(version):
            self._withdraw(marks, self._left_out)
            _remove(self._draft)
            return self.version

    def rename_class(self, old: str, new: str | None) -> None:
        """With None, its points are deleted."""
        with folder_lock(self.path.parent), reading(self._labels):
            accepted = self.accepted() or []
            draft = self.draft()
            drafted = draft.marks if draft else []
            if all(mark.name != old for mark in accepted + drafted):
                return
            earlier_basis = self.basis
            if any(mark.name == old for mark in accepted):
                self._write_labels(self._fields(), renamed(accepted, {old: new}))
            if draft:
                draft.marks = renamed(drafted, {old: new})
                if draft.basis == earlier_basis:
                    draft.basis = self.basis
                _write_draft(self._work_file(), draft)

    @contextmanager
    def _changing(self, version: str | None) -> Iterator[None]:
        with folder_lock(self.path.parent), reading(self._labels):
            if self.version != version:
                raise ChangedMeanwhileError("it was changed elsewhere")
            yield

    def _work_file(self) -> Path:
        return self._left_out if is_there(self._left_out) else self._draft

    def _fields(self) -> Written:
        if is_there(self._labels):
            return {key: value for key, value in read_json(self._labels).items() if key != "shapes"}
        draft = self.draft()
        return draft.fields if draft else {}

    def _withdraw(self, marks: list[Mark], file: Path) -> None:
        _write_draft(file, Draft(marks, _fingerprints(self.path), self._fields()))
        _remove(self._labels)

    def _write_labels(self, fields: Written, marks: list[Mark]) -> None:
        text = json.dumps(fields | {"shapes": shapes_of(marks)}, indent=2)
        write_atomically(self._labels, text.encode() + b"\n")


def _fingerprints(*files: Path) -> str:
    return " ".join(fingerprint(file).hex() for file in files if is_there(file))


def _write_draft(file: Path, draft: Draft) -> None:
    write_atomically(file, msgspec.json.encode(draft))


def _remove(*files: Path) -> None:
    for file in files:
        file.unlink(missing_ok=True)
