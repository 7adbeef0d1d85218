"""What the backends on a CPU share."""

import os
import re

from edgecount.runtime.hardware import restricted_cores

LEAST_TILES_PER_WORKER = 3
"""In a batch. A tile per core beats all cores per tile, but only with tiles to spare."""

_NO_MEMORY = re.compile("bad.alloc|Failed to allocate")


def usable_cores() -> int:
    return restricted_cores() or os.cpu_count() or 1


def tells_of_no_memory(error: Exception) -> bool:
    """The libraries' errors tell it only in their text."""
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))
