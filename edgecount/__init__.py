"""Count objects and people with an exported bundle. Importing this needs no torch."""

from edgecount.runtime.counter import Counter
from edgecount.runtime.errors import EdgecountError
from edgecount.runtime.results import Result

__version__ = "0.3.0"
__all__ = ["Counter", "EdgecountError", "Result"]
