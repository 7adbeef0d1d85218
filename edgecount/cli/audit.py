import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgecount.cli.terminal import PROGRESS, notify, print_table, say
from edgecount.runtime.errors import EdgecountError, UsageError, first_line
from edgecount.runtime.files import write_atomically

if TYPE_CHECKING:
    from edgecount.live.audit.run import Audit


def audit(
    recording: Annotated[
        Path, typer.Argument(metavar="RECORDING", help="A video file, or a folder of segments.")
    ],
    config: Annotated[Path, typer.Option(metavar="site.toml", help="It has the camera's lines.")],
    output: Annotated[Path, typer.Option(metavar="audit.html", help="The page to write.")],
    camera: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the only one that has lines.")
    ] = None,
    truth: Annotated[
        list[str] | None,
        typer.Option(metavar="LINE=IN/OUT", help="Your own tally of a line, as in door=10/13."),
    ] = None,
) -> None:
    """Play a recording against a camera's lines, and write a page that shows each crossing."""
    from edgecount.live.audit.page import as_html
    from edgecount.live.audit.run import run_audit
    from edgecount.live.audit.site import site_to_audit
    from edgecount.live.audit.totals import read_tallies

    site = site_to_audit(config, camera, recording)
    tallies = read_tallies(truth or [], [line.name for line in site.cameras[0].lines])
    _check_output(output)
    done = run_audit(site, tallies, PROGRESS)
    write_atomically(output, as_html(done).encode())
    _print_summary(done)
    notify(f"Wrote {output}. It holds pictures of whoever crossed.")
    raise typer.Exit(0 if done.is_whole else 1)


def _check_output(output: Path) -> None:
    """Before a recording of hours is played."""
    if output.suffix.lower() not in (".html", ".htm") or output.is_dir():
        raise UsageError(f"{output}: --output must name a file that ends in .html")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output.parent).close()
    except OSError as error:
        raise EdgecountError(f"{output} cannot be written: {first_line(error)}") from None


def _print_summary(done: "Audit") -> None:
    from edgecount.live.audit.page import as_percent

    names = [line.name for line in done.camera.lines]
    rows = []
    for name in names:
        counted = done.findings.totals(name)
        true = done.tallies.get(name)
        tallied = (true.entered, true.left) if true else ("-", "-")
        cells = (name, counted.entered, counted.left, *tallied, as_percent(done.accuracy(name)))
        rows.append([str(cell) for cell in cells])
    print_table(("line", "in", "out", "tallied in", "tallied out", "accuracy"), rows)
    for mark in done.findings.marks:
        say(f"Incomplete: {mark}.")
    for name in names:
        for advice in done.advice(name):
            say(f"{name}: {advice}")
