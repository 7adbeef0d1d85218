"""A plain `counts.csv`: image, class, count. Returns {} for any other layout."""

import csv
import io
import re
from pathlib import Path

from edgecount.labels.layouts.reading import read_text, reading, relative_picture
from edgecount.labels.samples import Sample, Splits
from edgecount.runtime.manifest import class_key

# "1,234" and "1.234" are a thousand or one, depending on who saved them, so neither is allowed.
_COUNT = re.compile(r"\d+([.,](?!\d{3}$)\d+)?(e[+-]?\d\d?)?", re.IGNORECASE)
# A spreadsheet saves `false` in its own language. Any other word may mean true.
_FALSE = {
    *("", "0", "no", "false", "falsch", "faux", "falso", "fals", "onwaar", "falsk", "falskt"),
    *("usann", "epätosi", "fałsz", "nepravda", "hamis", "yanliş", "ложь"),
}


def read_counts_csv(root: Path) -> Splits:
    path = root / "counts.csv" if root.is_dir() else root
    if path.suffix.lower() not in (".csv", ".tsv") or not path.exists():
        return {}
    with reading(path):
        samples: dict[tuple[Path, str], Sample] = {}
        rows = _rows(read_text(path))
        has_classes = any(row.get("class") for _, row in rows)
        for line, row in rows:
            if not row["image"]:
                raise ValueError(f"line {line} names no image")
            if not _COUNT.fullmatch(row["count"]):
                raise ValueError(
                    f"line {line}: the count '{row['count']}' must be a number from 0 up, without "
                    "a thousands separator or three decimals that look like one"
                )
            if row.get("may_be_low", "").lower() not in _FALSE:
                raise ValueError(
                    f"line {line}: its count is marked may_be_low ('{row['may_be_low']}'); "
                    "correct it, and put false"
                )
            if row.get("doubt"):
                raise ValueError(
                    f"line {line}: its count is marked as doubtful; correct it, and empty 'doubt'"
                )
            count = float(row["count"].replace(",", "."))
            picture, name = _picture(path, row["image"]), class_key(row.get("class", ""))
            if count and not name and has_classes:
                raise ValueError(f"line {line} has no class, though other lines have")
            if not picture.is_file():
                raise ValueError(f"line {line}: there is no picture '{row['image']}'")
            sample = samples.setdefault((picture, name), Sample(picture, name, count))
            if sample.count != count:
                raise ValueError(f"line {line} gives '{row['image']}' a second, different count")
        named = {picture for (picture, name), sample in samples.items() if name and sample.count}
        if both := next((p for p, name in samples if not name and p in named), None):
            raise ValueError(f"'{both.name}' has objects in one line, and none at all in another")
    return {"all": list(samples.values())}


def _picture(table: Path, name: str) -> Path:
    """`count` gives a picture's path as it was typed, which may lead through the table's folder."""
    name = re.sub(r"^'(?=[=+@-])", "", name)  # `count` puts it there for spreadsheets.
    _, through, rest = f"/{name}".replace("\\", "/").rpartition(f"/{table.resolve().parent.name}/")
    picture = relative_picture(table, name)
    return relative_picture(table, rest) if through and not picture.is_file() else picture


def _rows(text: str) -> list[tuple[int, dict[str, str]]]:
    """The rows below the header with their line numbers. The header decides the delimiter."""
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        header: list[str] = []
        rows = []
        try:
            for cells in ([cell.strip() for cell in row] for row in reader):
                names = [cell.lower() for cell in cells]
                if "image" not in names:
                    # As `count` calls it.
                    names = ["image" if name == "source" else name for name in names]
                if {"image", "count"} <= set(names):
                    if any(names.count(name) > 1 for name in ("image", "class", "count")):
                        raise ValueError(f"line {reader.line_num} names a column twice")
                    header = names
                elif header and any(cells):
                    if any(cells[len(header) :]):
                        raise ValueError(f"line {reader.line_num} has more cells than the header")
                    cells += [""] * len(header)
                    rows.append((reader.line_num, dict(zip(header, cells, strict=False))))
        except csv.Error as error:
            raise ValueError(f"line {reader.line_num}: {error}") from error
        if header:
            return rows
    raise ValueError("it needs a header row with the columns image, class and count")
