"""The table of counts that `count` and `eval` print."""

from collections.abc import Sequence

from edgecount.cli.terminal import print_table


def print_counts(header: Sequence[str], rows: Sequence[tuple[Sequence[str], bool]]) -> None:
    """A row is its cells, and whether its count may be low. That gets a column only if one may."""
    if any(may_be_low for _, may_be_low in rows):
        noted = ((*cells, "may be low" if may_be_low else "") for cells, may_be_low in rows)
        print_table((*header, "note"), noted)
    else:
        print_table(header, (cells for cells, _ in rows))
