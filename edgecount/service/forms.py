"""Taking a form apart in memory.

The ready-made readers put a large file on the disk, or keep it until the garbage is collected.
"""

import io
import logging
from dataclasses import dataclass, field

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from edgecount.runtime.errors import UsageError

_MOST_PARTS = 100

# It also logs each mistake in a client's form, with which a client could fill the log.
logging.getLogger("python_multipart").setLevel(logging.CRITICAL)


@dataclass
class Form:
    fields: list[tuple[str, str]] = field(default_factory=list)
    files: list[tuple[str, bytes]] = field(default_factory=list)
    """Each file's name and contents."""


def read_form(content_type: str, body: bytes) -> Form:
    """curl calls any body a form, so one without parts is taken for a file with no name."""
    if content_type.partition(";")[0].strip().lower() != "multipart/form-data":
        return Form(files=[("", body)])
    _, options = parse_options_header(content_type)
    parts = _Parts()
    try:
        parser = MultipartParser(
            options[b"boundary"],
            {
                "on_part_begin": parts.begin,
                "on_header_field": parts.add_to_header,
                "on_header_value": parts.add_to_value,
                "on_header_end": parts.end_header,
                "on_part_data": parts.add_to_contents,
                "on_part_end": parts.end,
            },
        )
        parser.write(body)
        parser.finalize()
    except (FormParserError, KeyError):
        raise UsageError("the form is damaged") from None
    return parts.form


class _Parts:
    """Gathers what the parser finds."""

    def __init__(self) -> None:
        self.form = Form()
        self._header = b""
        self._value = b""

    def begin(self) -> None:
        if len(self.form.fields) + len(self.form.files) >= _MOST_PARTS:
            raise UsageError(f"a form may have at most {_MOST_PARTS} parts")
        self._disposition: dict[bytes, bytes] = {}
        self._contents = io.BytesIO()

    def add_to_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def add_to_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]

    def end_header(self) -> None:
        if self._header.lower() == b"content-disposition":
            _, self._disposition = parse_options_header(self._value)
        self._header = b""
        self._value = b""

    def add_to_contents(self, data: bytes, start: int, end: int) -> None:
        self._contents.write(memoryview(data)[start:end])

    def end(self) -> None:
        contents = self._contents.getvalue()
        if b"filename" in self._disposition:
            self.form.files.append((_text(self._disposition[b"filename"]), contents))
        else:
            self.form.fields.append((_text(self._disposition[b"name"]), _text(contents)))


def _text(encoded: bytes) -> str:
    return encoded.decode(errors="replace")
