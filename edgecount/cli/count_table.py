"""The table of counts that `count` and `eval` print."""

from collections.abc import Sequence
from typing import NamedTuple

from edgecount.cli.terminal import notify, print_table
from edgecount.runtime.results import cause_of


class Row(NamedTuple):
    cells: Sequence[str]
    may_be_low: bool
    doubt: str | None

    @property
    def doubts(self) -> list[str]:
        return self.doubt.split("; ") if self.doubt else []

    @property
    def note(self) -> str:
        notes = ["may be low"] if self.may_be_low else []
        if self.doubt:
            notes.append("doubtful: " + ", ".join(map(cause_of, self.doubts)))
        return "; ".join(notes)


def print_counts(header: Sequence[str], rows: Sequence[Row]) -> None:
    """Notes get a column only if there are any. Each remedy is given once, below the table."""
    if any(row.note for row in rows):
        print_table((*header, "note"), ((*row.cells, row.note) for row in rows))
    else:
        print_table(header, (row.cells for row in rows))
    for doubt in dict.fromkeys(doubt for row in rows for doubt in row.doubts):
        notify(doubt)
