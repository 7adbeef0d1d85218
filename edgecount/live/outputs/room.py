"""The free space that outputs leave on a disk. Videos stop first, then counts."""

import shutil
from pathlib import Path

_MIB = 1 << 20


def check_room_for_video(path: Path) -> None:
    _check_room(path, 500 * _MIB)


def check_room_for_counts(path: Path) -> None:
    """A small disk, such as a tmpfs, keeps only a twentieth of its size free."""
    _check_room(path, min(100 * _MIB, shutil.disk_usage(path).total // 20))


def _check_room(path: Path, least_bytes: int) -> None:
    if shutil.disk_usage(path).free < least_bytes:
        raise OSError(f"{path}: less than {least_bytes / _MIB:.3g} MiB is free")
