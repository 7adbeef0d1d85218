import logging
import os
import signal
import sys
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from edgecount.cameras.secrets import is_address
from edgecount.cli.options import (
    BackendName,
    ClassNames,
    LineFormat,
    PrecisionName,
    Scale,
    Threshold,
)
from edgecount.cli.signals import on_signals
from edgecount.cli.terminal import PROGRESS, notify, report_error
from edgecount.runtime.drawing import format_count
from edgecount.runtime.errors import EdgecountError, SiteError, UsageError
from edgecount.text import printable, split_list

if TYPE_CHECKING:
    from edgecount.live.outputs.lines import StreamOutput
    from edgecount.live.readings import Reading
    from edgecount.live.site import Site

_log = logging.getLogger(__name__)


def watch(
    bundle: Annotated[
        str | None,
        typer.Argument(metavar="BUNDLE", help="A folder written by export, or people or vehicles."),
    ] = None,
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="SOURCE...", help="rtsp://, http://, /dev/video0, gst:..., a file."),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="site.toml", help="Take all settings from this file.")
    ] = None,
    classes: ClassNames = None,
    rate: Annotated[
        float | None, typer.Option(help="The most counts per second and source.")
    ] = None,
    backend: BackendName = None,
    precision: PrecisionName = None,
    threshold: Threshold = None,
    scale: Scale = None,
    video: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Record the frames with their overlay.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65_535, help="Serve the live page on loopback.")
    ] = None,
    output_format: Annotated[
        LineFormat | None,
        typer.Option("--format", help="Default: table, or nothing if site.toml has outputs."),
    ] = None,
) -> None:
    """Count from cameras and video files until stopped."""
    from edgecount.live.site import OutputSettings
    from edgecount.live.site_file import plain_site, read_site
    from edgecount.web.settings import WebSettings

    if config:
        others = (bundle, classes, rate, backend, precision, threshold, scale, video, port)
        if any(value is not None for value in others):
            raise UsageError("with --config, all settings but --format go into that file")
        site = read_site(config)
        if not site.has_outputs:
            output_format = output_format or LineFormat.table
    elif bundle and sources and not is_address(bundle):
        try:
            site = plain_site(
                {"path": bundle, "backend": backend, "precision": precision},
                sources,
                classes=split_list(classes),
                rate=rate,
                threshold=threshold,
                scale=scale,
            )
        except SiteError as error:
            raise UsageError(str(error)) from None
        site = msgspec.structs.replace(
            site,
            outputs=OutputSettings(video=str(video) if video else None),
            web=WebSettings(port=port) if port else None,
        )
        output_format = output_format or LineFormat.table
    else:
        raise UsageError("watch takes a bundle and one or more sources, or --config site.toml")
    _run(site, config, output_format)


def _run(site: "Site", config: Path | None, output_format: LineFormat | None) -> None:
    from edgecount.live.site_file import read_site
    from edgecount.live.watch import Watch
    from edgecount.memory import share_one_heap

    share_one_heap()
    # Nothing needs flushing yet, and building an engine cannot be interrupted.
    hangups = [signal.SIGHUP]
    early: list[bool] = []
    with on_signals(signal.SIG_DFL), on_signals(lambda *_: early.append(True), hangups):
        watching = Watch(site, PROGRESS)
    for backend in watching.backends.values():
        notify(f"Counting with {backend}")
    if site.outputs.history and not site.history:
        notify("A recording leaves the site's history and stored totals as they are.")
    signals: list[int] = []
    printers = [_printer(output_format)] if output_format else []

    def should_stop() -> bool:
        return bool(signals) or (
            not watching.site.has_outputs and any(p.is_closed for p in printers)
        )

    def reload(*_: object) -> None:
        if config:
            watching.reload(lambda: read_site(config))
        else:
            _log.warning("SIGHUP is ignored: without --config there is nothing to reload")

    with on_signals(lambda number, _: signals.append(number)), on_signals(reload, hangups):
        if early:
            reload()
        try:
            status = 0 if watching.run(should_stop, *printers) else 1
        except EdgecountError as error:
            report_error(str(error))
            status = 1
        if not watching.close() or should_stop() or any(p.dropped for p in printers):
            # Threads inside a decoder or an engine cannot be interrupted, and a full standard
            # output would change the status. All that can be flushed has been.
            os._exit(status)
    raise typer.Exit(status)


def _printer(output_format: LineFormat) -> "StreamOutput":
    from edgecount.live.outputs.lines import CSV_HEADER, StreamOutput, as_csv, as_json

    def write(text: str) -> None:
        sys.stdout.write(text)
        sys.stdout.flush()

    if output_format is LineFormat.csv:
        write(CSV_HEADER)
    texts: dict[LineFormat, Callable[[Reading], str]] = {
        LineFormat.jsonl: as_json,
        LineFormat.csv: as_csv,
        LineFormat.table: _as_row,
    }
    return StreamOutput(write, texts[output_format])


def _as_row(reading: "Reading") -> str:
    when = datetime.fromtimestamp(reading.time).strftime("%H:%M:%S")
    cells = [when if reading.position is None else f"{reading.position:7.2f}s"]
    cells += [reading.camera, reading.class_name]
    if reading.count is None:
        cells.append(f"unavailable: {reading.problem}")
    else:
        cells.append(f"{format_count(reading.count):>6}")
        cells += [f"{name} {format_count(n)}" for name, n in reading.zones.items() if n is not None]
        cells += [f"{name} in {n['in']} out {n['out']}" for name, n in reading.lines.items()]
        cells += [f"ALERT {name}" for name, is_on in reading.alerts.items() if is_on]
        for space in reading.spaces:
            cells.append(f"{space.name} {space.occupancy.inside} inside")
            cells += [f"ALERT {name}" for name, is_on in space.alerts.items() if is_on]
        cells += [f"({reading.reason})"] if reading.reason else []
    return printable("  ".join(cells)) + "\n"
