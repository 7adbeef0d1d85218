"""What may be shown of a source. A password can stand anywhere in one, so that is very little."""

import re
import shlex
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

PIPELINE_PREFIX = "gst:"

_ADDRESS = re.compile(
    r"^\s*(gst|rtsps?|rtmps?|https?):|\w:(//|\\\\)"
    # Also as people mistype them: a login, a query or a pipeline's parts without the beginning.
    r"|:.*@|\?.*=| ! |\s[\w-]+=",
    re.DOTALL | re.IGNORECASE,
)
_URL = re.compile(r"([a-z]+)://([^/?#]*)(.*)", re.DOTALL | re.IGNORECASE)
_HOST_AND_PORT = re.compile(r"([\w.-]+|\[[\da-fA-F:.]+\])(:(\d{1,5}))?")
_ELEMENT = re.compile(r"[a-z][\w-]*(?=!|$)")


def is_address(text: str) -> bool:
    """Whether it looks like a URL or a pipeline, and is no file nor a new one in a folder."""
    path = Path(text)
    return bool(_ADDRESS.search(text)) and not _exists(path.parent if "/" in text else path)


def shown_source(source: str) -> str:
    """A URL's scheme, host and port; a pipeline's element names; a path, if it really is one."""
    if source.startswith(PIPELINE_PREFIX):
        return PIPELINE_PREFIX + " ! ".join(element_names(source))
    if url := _URL.match(source):
        return f"{url[1]}://{_host_and_port(url[2], url[3])}"
    path = Path(source)
    is_misspelt_file = _exists(path.parent) and re.fullmatch(r"[\w ,.()-]+\.\w{1,5}", path.name)
    return source if _exists(path) or is_misspelt_file else "?"


def element_names(pipeline: str) -> list[str]:
    with suppress(ValueError):
        words = ["!", *shlex.split(pipeline.removeprefix(PIPELINE_PREFIX))]
        found = (_ELEMENT.match(word) for before, word in pairwise(words) if before == "!")
        return [name[0] for name in found if name]
    return []


def _host_and_port(authority: str, rest: str) -> str:
    # With a later @, this may be the first part of a login that has a /, ? or # in it.
    is_doubtful = "@" in rest and re.search("[:@]", authority)
    found = _HOST_AND_PORT.fullmatch(authority.rpartition("@")[2])
    return found[0] if found and not is_doubtful and int(found[3] or 0) < 1 << 16 else "?"


def _exists(path: Path) -> bool:
    with suppress(OSError, ValueError):
        return path.exists()
    return False
