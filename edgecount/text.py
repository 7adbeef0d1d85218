"""Keeping users' names text, on a terminal and in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable

# Control characters, and the surrogates that stand for a file name's undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def csv_line(cells: Iterable[object]) -> str:
    # The quote keeps a spreadsheet from running a name as a formula.
    safe = [
        re.sub(r"^(?=\s*[=+@-])", "'", printable(c)) if isinstance(c, str) else c for c in cells
    ]
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(safe)
    return line.getvalue()


def split_list(values: list[str] | None) -> list[str]:
    """Options may be repeated, or hold several values between commas."""
    return [item.strip() for value in values or [] for item in value.split(",") if item.strip()]
