"""`${NAME}` in a site's settings."""

import os
import re
from urllib.parse import quote

from edgecount.cameras.secrets import PIPELINE_PREFIX
from edgecount.cameras.sources import gstreamer
from edgecount.runtime.errors import SiteError

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_QUOTED_PROPERTY = re.compile(r"""=(["'])(\$\{\w+\})\1""")


def expand(text: str, place: str) -> str:
    """The text with the environment's values, each escaped as its place needs."""
    if is_pipeline := text.startswith(PIPELINE_PREFIX):
        text = _QUOTED_PROPERTY.sub(r"=\2", text)

    def value(found: re.Match[str]) -> str:
        if not (given := os.environ.get(found[1])):
            raise SiteError(f"{place}: the environment variable {found[1]} is not set")
        before, after, written = text[: found.start()], text[found.end() :], given
        is_login = re.search(r"://[^\s/@]*$", before) and "@" in after
        # Inside a URL's login or query, a password's @, / or & would end it.
        if is_login or re.search(r"://\S*\?\S*=$", before):
            written = quote(given, safe="")
        elif is_pipeline and before.endswith("="):
            written = gstreamer.quote_value(given)
        return written

    return _VARIABLE.sub(value, text)
