"""Keeping the connections few, so that no number of slow or idle clients can starve `/health`.

Uvicorn waits for a request for ever, and accepts until the process has no descriptor left. Its
`http` setting takes any asyncio protocol, so one that sets these limits stands in front of its own.
"""

import asyncio
import time
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, cast

from starlette.types import Scope
from uvicorn.protocols.http.h11_impl import H11Protocol

# A service has 1024 descriptors, cameras included.
MOST_CONNECTIONS = 128
ACCEPTED_AT_ONCE = 8
STALL_S = 10
# Longer than the minute for which proxies keep theirs, or they would send into a closing one.
KEEP_ALIVE_S = 75

# These may not have been read yet, which takes the loop a few turns.
_SPARED_NEWEST = 3 * ACCEPTED_AT_ONCE

_Ends = tuple[Any, Any]


class Phase(Enum):
    RECEIVING = auto()
    ANSWERING = auto()
    ANSWERED = auto()


class Connection(asyncio.Protocol):
    """It passes every event on to `http`, and knows for how long the client has done nothing."""

    def __init__(self, http: asyncio.Protocol, owner: "Connections") -> None:
        self.phase = Phase.RECEIVING
        self.on_departure: Callable[[], None] | None = None
        self._http = http
        self._owner = owner
        self._last_progress = owner.clock()
        self._unsent_bytes = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.ends = _ends(
            transport.get_extra_info("peername"), transport.get_extra_info("sockname")
        )
        self._http.connection_made(transport)
        self._owner.add(self)

    def data_received(self, data: bytes) -> None:
        self._last_progress = self._owner.clock()
        if self.phase is Phase.ANSWERED:
            self.phase = Phase.RECEIVING
        self._http.data_received(data)

    def eof_received(self) -> bool:
        """True keeps it open, for a client that has shut its sending side and waits."""
        return self.phase is Phase.ANSWERING and not self._owner.takes_eof_for_departure

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._last_progress = self._owner.clock()
        self._http.resume_writing()

    def connection_lost(self, error: Exception | None) -> None:
        self._owner.discard(self)
        self._http.connection_lost(error)
        if self.on_departure:
            self.on_departure()

    @property
    def awaits_answer(self) -> bool:
        return self.phase is Phase.ANSWERING or self._transport.get_write_buffer_size() > 0

    def close_if_stalled(self) -> None:
        now = self._owner.clock()
        unsent = self._transport.get_write_buffer_size()
        is_servers_turn = self.phase is Phase.ANSWERING and not unsent
        if is_servers_turn or unsent != self._unsent_bytes:
            self._last_progress = now
        self._unsent_bytes = unsent
        is_resting = self.phase is Phase.ANSWERED and not unsent
        if now - self._last_progress > (KEEP_ALIVE_S if is_resting else STALL_S):
            self.close()

    def close(self) -> None:
        self._owner.discard(self)
        self._transport.abort()


class Connections:
    """All of one server's, oldest first. Only the event loop uses it."""

    def __init__(
        self, takes_eof_for_departure: bool, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.takes_eof_for_departure = takes_eof_for_departure
        self.clock = clock
        self._open: dict[_Ends, Connection] = {}

    def protocol(self, **arguments: Any) -> Connection:
        """For uvicorn's `http` setting.

        h11 and not httptools, which bounds neither headers nor pipelined requests, and drops the
        body of a request that offers HTTP/2, as Java's client does.
        """
        return Connection(H11Protocol(**arguments), self)

    def all(self) -> list[Connection]:
        return list(self._open.values())

    def of(self, scope: Scope) -> Connection | None:
        """None if the client has gone already."""
        return self._open.get(_ends(scope["client"], scope["server"]))

    def add(self, connection: Connection) -> None:
        """The oldest makes room for the newest, if possible one that waits for no answer."""
        if None in connection.ends:
            connection.close()
            return
        if replaced := self._open.get(connection.ends):
            replaced.close()
        self._open[connection.ends] = connection
        if len(self._open) > MOST_CONNECTIONS:
            older = self.all()[:-_SPARED_NEWEST]
            min(older, key=lambda each: each.awaits_answer).close()

    def discard(self, connection: Connection) -> None:
        if self._open.get(connection.ends) is connection:
            del self._open[connection.ends]


def _ends(client: Any, server: Any) -> _Ends:
    """Each as (host, port), or None once the socket is reset. IPv6 adds two numbers to them."""
    return client and tuple(client[:2]), server and tuple(server[:2])
