"""What a user may ask of export, and the combinations that are refused before any work."""

from dataclasses import dataclass, field
from pathlib import Path

from edgecount.runtime.errors import DataError, UsageError
from edgecount.runtime.images import require_pictures
from edgecount.runtime.manifest import FLOAT_PRECISIONS, PRECISIONS

_LEAST_PICTURES = 6


@dataclass(frozen=True)
class ExportOptions:
    classes: list[str] = field(default_factory=list)
    precisions: tuple[str, ...] = FLOAT_PRECISIONS
    images: Path | None = None
    """Pictures to calibrate and compare on. They do not go into the bundle."""
    protocol: str | None = None
    pluralise: bool | None = None
    """By default new names are put into the plural, and an earlier bundle's stay as they were."""
    max_drift: float | None = None
    """A share of the count. Without it no work is left out."""
    compete: bool | None = None
    """By default they do if the model allows it, unless an earlier bundle was told otherwise."""

    @property
    def approximates(self) -> bool:
        return "int8" in self.precisions or self.max_drift is not None


def checked_pictures(options: ExportOptions) -> list[Path]:
    if not options.precisions or not set(options.precisions) <= set(PRECISIONS):
        raise UsageError(f"--precision takes one or more of {', '.join(PRECISIONS)}")
    if options.max_drift is not None and options.protocol:
        raise UsageError("a protocol fixes the work to be done; drop --max-drift or --protocol")
    if options.approximates and not options.images:
        raise UsageError(
            "INT8 and --max-drift need pictures like those to be counted: --images DIR"
        )
    pictures = require_pictures(options.images) if options.images else []
    if options.approximates and len(pictures) < _LEAST_PICTURES:
        raise DataError(
            f"{options.images}: has {len(pictures)} pictures; "
            f"calibrating and measuring drift takes at least {_LEAST_PICTURES}, and better 30"
        )
    return pictures
