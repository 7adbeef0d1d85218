"""Keeping the process's memory level while cameras come and go."""

import ctypes
import gc
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Call before threads start.

    glibc would make up to eight heaps per core, and each keeps the most that it ever held. Every
    new connection has a new thread, so in time each heap would have held a decoder.
    """
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def release_memory() -> None:
    """Hand back to the system what a lost connection held."""
    # A decoder's megabytes hang in reference cycles, which a steady process never collects.
    gc.collect()
    if _GLIBC:
        _GLIBC.malloc_trim(0)
