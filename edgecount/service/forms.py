"""Taking a form apart in memory. Starlette's own parser would put a large file on the disk."""

import logging
from dataclasses import dataclass, field

from python_multipart import FormParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, parse_options_header

from edgecount.runtime.errors import UsageError

_FORM_TYPE = "multipart/form-data"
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
    if content_type.partition(";")[0].strip().lower() != _FORM_TYPE:
        return Form(files=[("", body)])
    form = Form()

    def check_room() -> None:
        if len(form.fields) + len(form.files) >= _MOST_PARTS:
            raise UsageError(f"a form may have at most {_MOST_PARTS} parts")

    def add_field(part: Field) -> None:
        check_room()
        form.fields.append((_text(part.field_name), _text(part.value)))

    def add_file(part: File) -> None:
        check_room()
        part.file_object.seek(0)
        form.files.append((_text(part.file_name), part.file_object.read()))

    try:
        boundary = parse_options_header(content_type)[1].get(b"boundary")
        in_memory = {"MAX_MEMORY_FILE_SIZE": len(body)}
        parser = FormParser(_FORM_TYPE, add_field, add_file, boundary=boundary, config=in_memory)
        parser.write(body)
        parser.finalize()
    except FormParserError:
        raise UsageError("the form is damaged") from None
    return form


def _text(encoded: bytes | None) -> str:
    return (encoded or b"").decode(errors="replace")
