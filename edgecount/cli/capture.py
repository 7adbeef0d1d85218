import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from edgecount.cli.signals import on_signals
from edgecount.cli.terminal import PROGRESS, say
from edgecount.runtime.errors import SourceError, UsageError

if TYPE_CHECKING:
    from edgecount.cameras.settings import SourceSettings


def capture(
    context: typer.Context,
    source: Annotated[
        str, typer.Argument(help="As for watch; or with --config, the name of a camera there.")
    ],
    output: Annotated[Path, typer.Option(metavar="DIR", help="Pictures are added to it.")],
    frames: Annotated[int, typer.Option(min=1, max=300, help="How many to save.")] = 30,
    every: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="The least time between two. Default: 10, or spread over a whole recording.",
        ),
    ] = None,
    plain_view: Annotated[
        bool, typer.Option("--plain-view", help="The view may have no detail, as an empty belt.")
    ] = False,
    config: Annotated[
        Path | None, typer.Option(metavar="site.toml", help="Take the camera's settings from it.")
    ] = None,
) -> None:
    """Save a camera's or a video's frames, to be labelled."""
    from edgecount.cameras.visibility import PLAIN_VIEW_HINT
    from edgecount.labelling.capture import Capture

    # The parser's own message would repeat them, passwords and all.
    if context.args:
        raise UsageError("capture takes one source")
    if every is not None and not 0.01 <= every <= 86_400:
        raise UsageError(f"--every is from 0.01 to 86400 seconds, not {every}")
    camera = _camera(source, config)
    capturing = Capture(
        replace(camera, plain_view=True) if plain_view else camera, output, frames, every
    )
    with on_signals(signal.default_int_handler):
        capturing.run(PROGRESS)
    skipped = "; ".join(f"{count} x {why}" for why, count in capturing.skipped.most_common(3))
    skipped = skipped.replace(PLAIN_VIEW_HINT, " (if the view is plain, give --plain-view)")
    if not capturing.saved:
        raise SourceError("no frame was saved" + (f": {skipped}" if skipped else ""))
    short = f" of {frames}" if len(capturing.saved) < frames else ""
    say(f"Saved {len(capturing.saved)}{short} frames in {output}.")
    if skipped:
        say(f"Left out: {skipped}.")


def _camera(source: str, config: Path | None) -> "SourceSettings":
    from edgecount.live.site_file import plain_site, read_site

    if config is None:
        return plain_site({"path": "none"}, [source]).cameras[0]
    cameras = {camera.name: camera for camera in read_site(config).cameras}
    if source not in cameras:
        raise UsageError(f"with --config, name one of its cameras: {', '.join(cameras)}")
    return cameras[source]
