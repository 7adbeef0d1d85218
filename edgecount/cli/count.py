import os
import re
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer
from PIL import Image

from edgecount.cli.count_table import Row, print_counts
from edgecount.cli.options import (
    BackendName,
    BundlePath,
    ClassNames,
    PrecisionName,
    Scale,
    Threshold,
)
from edgecount.cli.terminal import (
    PROGRESS,
    notify,
    print_json,
    report_error,
)
from edgecount.labels.suggestions import Suggestions
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.counter import Counter
from edgecount.runtime.counting import started_ahead
from edgecount.runtime.drawing import format_count
from edgecount.runtime.errors import NonFiniteError, PictureError, UsageError
from edgecount.runtime.files import replacing
from edgecount.runtime.images import as_image, require_pictures
from edgecount.runtime.results import Drawing, Result
from edgecount.text import csv_line, split_list

_CSV_COLUMNS = (
    *("source", "class", "count", "width", "height"),
    *("backend", "precision", "may_be_low", "doubt"),
)


class CountFormat(str, Enum):
    table = "table"
    jsonl = "jsonl"
    csv = "csv"
    coco = "coco"


def count(
    bundle: BundlePath,
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Pictures or folders.")],
    classes: ClassNames = None,
    backend: BackendName = None,
    precision: PrecisionName = None,
    output_format: Annotated[CountFormat, typer.Option("--format")] = CountFormat.table,
    draw: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write each picture with what was found.")
    ] = None,
    threshold: Threshold = None,
    max_side: Annotated[
        int | None,
        typer.Option(metavar="PIXELS", help="CLTR or a student: shrink larger pictures to this."),
    ] = None,
    scale: Scale = None,
) -> None:
    """Count in pictures and folders of pictures."""
    opened = Bundle.open(bundle)
    names = list(dict.fromkeys(opened.find_class(n).name for n in split_list(classes)))
    names = names or opened.classes
    paths, failed = _gather(inputs, draw)
    drawings = _Drawings(draw, paths) if draw else None
    with Counter(
        opened,
        backend=backend,
        precision=precision,
        threshold=threshold,
        max_side=max_side,
        scale=scale,
        progress=PROGRESS,
    ) as counter:
        notify(f"Counting with {counter}")
        is_coco = output_format is CountFormat.coco
        printer = _CocoPrinter(names, inputs) if is_coco else _Printer(output_format)
        try:
            started = started_ahead(lambda path: counter.predictor.start(path, names), paths)
            for path, counting in zip(PROGRESS.track("Counting", paths), started, strict=True):
                try:
                    drawing = Drawing()
                    for result in counting.result().results():
                        printer.add(path, result)
                        if drawings:
                            drawing.add(result)
                    if drawings:
                        drawn = drawing.over(as_image(counting.result().tiles.picture))
                        drawings.write(path, "all" if names[1:] else names[0], drawn)
                except (PictureError, NonFiniteError) as error:
                    report_error(f"{path}: {str(error).removeprefix(f'{path}: ')}")
                    failed = True
        finally:
            printer.finish()
    if failed:
        raise typer.Exit(1)


def _gather(inputs: list[Path], draw: Path | None) -> tuple[list[Path], bool]:
    """The pictures, and whether a folder had none. Earlier drawings are not counted again."""
    paths, failed = [], False
    for given in inputs:
        if not given.is_dir():
            paths.append(given)
            continue
        if draw and draw.resolve() == given.resolve():
            raise UsageError(f"{draw}: --draw needs another folder than the pictures' own")
        drawn = draw.resolve() if draw and given.resolve() in draw.resolve().parents else None
        try:
            paths += [p for p in require_pictures(given) if drawn not in p.resolve().parents]
        except PictureError as error:
            report_error(str(error))
            failed = True
    return paths, failed


class _Printer:
    """Prints lines as they come; a table has to wait for its last row."""

    def __init__(self, output_format: CountFormat) -> None:
        self._format = output_format
        self._table: list[Row] = []
        if output_format is CountFormat.csv:
            _print_csv(_CSV_COLUMNS)

    def add(self, path: Path, result: Result) -> None:
        line = {"source": str(path), **result.to_dict()}
        if self._format is CountFormat.jsonl:
            print_json(line)
        elif self._format is CountFormat.csv:
            line["may_be_low"] = "true" if result.may_be_low else "false"
            _print_csv(tuple(line[column] for column in _CSV_COLUMNS))
        else:
            cells = (str(path), result.class_name, format_count(result.count))
            self._table.append(Row(cells, result.may_be_low, result.doubt))

    def finish(self) -> None:
        if self._table:
            print_counts(("source", "class", "count"), self._table)


class _CocoPrinter:
    """Names the pictures from the folder that holds all inputs, as tools are given them."""

    def __init__(self, classes: list[str], inputs: list[Path]) -> None:
        folders = [_absolute(path if path.is_dir() else path.parent) for path in inputs]
        self._suggestions = Suggestions(classes, Path(os.path.commonpath(folders)))

    def add(self, path: Path, result: Result) -> None:
        self._suggestions.add(_absolute(path), result)
        if result.doubt:
            notify(f"{path}: its points for {result.class_name} are doubtful: {result.doubt}")

    def finish(self) -> None:
        print_json(self._suggestions.to_dict())


def _absolute(path: Path) -> Path:
    """Without "..", but a link keeps its name."""
    return Path(os.path.normpath(path.absolute()))


def _print_csv(cells: tuple[Any, ...]) -> None:
    print(csv_line(cells), end="", flush=True)


class _Drawings:
    """Names drawings `PICTURE.CLASS.jpg`, with a number where that is taken or is an input."""

    def __init__(self, folder: Path, inputs: list[Path]) -> None:
        self._folder = folder.resolve()
        self._folder.mkdir(parents=True, exist_ok=True)
        resolved = (path.resolve() for path in inputs)
        self._taken = {path.name.casefold() for path in resolved if path.parent == self._folder}
        self._repeats: dict[str, int] = {}

    def write(self, source: Path, class_name: str, drawing: Image.Image) -> None:
        stem = source.stem[:50] + "." + re.sub(r"[^\w-]+", "_", class_name)[:20]
        name = f"{stem}.jpg"
        while name.casefold() in self._taken:
            self._repeats[stem] = self._repeats.get(stem, 1) + 1
            name = f"{stem}.{self._repeats[stem]}.jpg"
        self._taken.add(name.casefold())
        with replacing(self._folder / name) as temporary:
            drawing.save(temporary, "JPEG", quality=90)
