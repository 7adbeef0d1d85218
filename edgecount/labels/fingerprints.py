"""Remembering which picture files a model has learnt from, without keeping them."""

from collections.abc import Iterable
from pathlib import Path

from edgecount.runtime.files import file_sha256

_BYTES = 8


def fingerprint(path: Path) -> bytes:
    """The beginning of the file's SHA-256, so a copy under any name is recognised."""
    return bytes.fromhex(file_sha256(path))[:_BYTES]


def packed(paths: Iterable[Path], earlier: bytes = b"") -> bytes:
    """Their fingerprints and the earlier ones, as they are stored."""
    return b"".join(sorted({*map(fingerprint, paths), *_unpacked(earlier)}))


def known(paths: Iterable[Path], stored: bytes) -> set[Path]:
    """Those whose fingerprints are stored."""
    fingerprints = _unpacked(stored)
    return {path for path in set(paths) if fingerprints and fingerprint(path) in fingerprints}


def _unpacked(stored: bytes) -> set[bytes]:
    return {stored[start : start + _BYTES] for start in range(0, len(stored), _BYTES)}
