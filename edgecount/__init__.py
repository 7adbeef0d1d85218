"""Count objects and people with an exported bundle. Importing this needs no torch."""

from edgecount.runtime.counter import Counter, Result
from edgecount.runtime.errors import EdgecountError

__version__ = "0.3.0"
__all__ = ["Counter", "EdgecountError", "Result"]
