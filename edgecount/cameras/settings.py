"""Where a camera's frames come from, and how they are fetched."""

from typing import Annotated

from msgspec import Meta

from edgecount.tables import Name, Table, Text


class SourceSettings(Table, frozen=True, kw_only=True):
    name: Name
    source: Text
    rate: Annotated[float, Meta(gt=0, le=1000)] | None = None
    """The most counts per second."""
    timeout: Annotated[float, Meta(ge=0.5, le=600)] = 5.0
    plain_view: bool = False
    """The view may have no detail at all, as an empty belt has none."""
    ca_file: Text | None = None
    tls_verify: bool = True
    options: dict[str, str | int | float] = {}
    """For FFmpeg's reader."""

    def __post_init__(self) -> None:
        if self.ca_file and not self.tls_verify:
            raise ValueError("a ca_file is given, but tls_verify is false")

    @property
    def connection(self) -> tuple[object, ...]:
        """While these stay, a reload keeps the camera's connection."""
        return (
            *(self.source, self.options, self.timeout),
            *(self.ca_file, self.tls_verify, self.plain_view),
        )
