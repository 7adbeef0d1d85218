"""Hashing files, and replacing files and folders in one step."""

import ctypes
import glob
import hashlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

_AT_CURRENT_FOLDER, _RENAME_EXCHANGE = -100, 2


def file_sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def flush_to_disk(path: Path) -> None:
    """Edge devices lose power: a rename must not reach the disk before the contents do."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def flush_folder(folder: Path) -> None:
    """Or a power cut could undo a rename in it."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with _blaming(path):
            yield temporary
            flush_to_disk(temporary)
            temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: Path, contents: bytes | memoryview) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(contents)


@contextmanager
def writing_alone(lock: Path) -> Iterator[None]:
    """One process at a time. Raises `OSError` if nothing can be stored in the lock's folder."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=lock.parent).close()
    with FileLock(lock):
        yield


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a temporary folder that takes the place of `path` only if the block succeeds."""
    path = path.resolve()
    _remove_abandoned(path)
    workplace = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    workplace.mkdir(parents=True)
    try:
        with FileLock(workplace / "lock"), _blaming(path):
            (staging := workplace / "new").mkdir()
            yield staging
            for file in filter(Path.is_file, staging.rglob("*")):
                flush_to_disk(file)
            _put_in_place(staging, path)
    finally:
        shutil.rmtree(workplace, ignore_errors=True)


def _put_in_place(staging: Path, path: Path) -> None:
    if not path.exists():
        staging.rename(path)
    elif not _exchange(staging, path):
        previous = path.rename(staging.with_name("previous"))
        try:
            staging.rename(path)
        finally:
            if not path.exists():
                previous.rename(path)


def _exchange(first: Path, second: Path) -> bool:
    """Linux can swap two folders in one step, on most file systems. Python has no call for it.

    Two renames, which other systems need, leave a moment in which a kill leaves neither in place.
    """
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if os.name == "posix" else None
    ends = (_AT_CURRENT_FOLDER, bytes(first), _AT_CURRENT_FOLDER, bytes(second))
    return swap is not None and swap(*ends, _RENAME_EXCHANGE) == 0


def _remove_abandoned(path: Path) -> None:
    """What a killed process left beside `path`. A living one holds its lock."""
    workplaces = f".{glob.escape(path.name)}.????????.partial"
    # A workplace that holds no folder may be one whose owner is about to take the lock.
    for workplace in {f.parent for f in path.parent.glob(f"{workplaces}/*") if f.is_dir()}:
        with suppress(Timeout, OSError), FileLock(workplace / "lock", timeout=0):
            if (previous := workplace / "previous").exists() and not path.exists():
                previous.rename(path)
            shutil.rmtree(workplace, ignore_errors=True)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """A failed write names no file, or a temporary one that means nothing to the user."""
    try:
        yield
    except OSError as error:
        if error.filename is None or ".partial" in str(error.filename):
            error.filename = str(path)
        raise


def is_there(path: Path) -> bool:
    """`Path.exists`, which however raises inside a folder that may not be read."""
    return os.access(path, os.F_OK)
