"""Hashing files and replacing them in one step."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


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


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield temporary
        flush_to_disk(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: Path, contents: bytes | memoryview) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(contents)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a temporary folder that takes the place of `path` only if the block succeeds."""
    path = path.resolve()
    staging = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    previous = staging.with_suffix(".previous")
    staging.mkdir(parents=True)
    try:
        yield staging
        for file in staging.iterdir():
            flush_to_disk(file)
        if path.exists():
            path.rename(previous)
        staging.rename(path)
    finally:
        if previous.exists() and not path.exists():
            previous.rename(path)
        shutil.rmtree(staging, ignore_errors=True)
        shutil.rmtree(previous, ignore_errors=True)
