"""Where a server listens, and its token."""

import ipaddress
import os
import re

from edgecount.runtime.errors import SiteError
from edgecount.tables import Port, Table

TOKEN_VARIABLE = "EDGECOUNT_TOKEN"
_LEAST_TOKEN = 12
# It goes into a header, so nothing else may pass.
_ORIGIN = re.compile(r"https?://[a-z0-9-]+(\.[a-z0-9-]+)*(:[0-9]{1,5})?/?", re.I | re.ASCII)


class WebSettings(Table, frozen=True, kw_only=True):
    port: Port = 8080
    address: str = "127.0.0.1"
    token: str | None = None
    embed_in: tuple[str, ...] = ()
    """The other origins whose pages may show this one in a frame."""

    def __post_init__(self) -> None:
        if not all(map(_ORIGIN.fullmatch, self.embed_in)):
            raise ValueError('`embed_in` lists origins, such as "http://dashboard.local:8123"')
        address = "127.0.0.1" if self.address == "localhost" else self.address
        try:
            is_loopback = ipaddress.ip_address(address).is_loopback
        except ValueError:
            raise ValueError("the address must be an IP address, such as 0.0.0.0") from None
        if not is_loopback and self.token is None:
            raise ValueError("an address other than loopback needs a token")


def plain_web(address: str, port: int) -> WebSettings:
    """For the command line. The token comes from the environment, which `ps` does not show."""
    token = os.environ.get(TOKEN_VARIABLE)
    token = None if token is None else checked_token(token, TOKEN_VARIABLE)
    try:
        return WebSettings(port=port, address=address, token=token)
    except ValueError as error:
        raise SiteError(str(error).replace("a token", f"a token in {TOKEN_VARIABLE}")) from None


def checked_token(token: str, place: str) -> str:
    if len(token) < _LEAST_TOKEN:
        raise SiteError(f"{place}: it must have at least {_LEAST_TOKEN} characters")
    return token
